"""Instructions that kernels need and Numba lacks, written as LLVM IR."""

from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

_ROWS_AHEAD = 256
# A copy of a constant size takes a move or two, where calling `memcpy` takes several times as long.
_INLINED_COPY_BYTES = (8, 12, 16, 32, 64)
_instruction: Callable[[Callable[..., Any]], Any] = intrinsic


def _address(context: Any, builder: Any, array_type: Any, array: Any, byte: Any) -> Any:
    data = context.make_array(array_type)(context, builder, array).data
    return builder.gep(builder.bitcast(data, cgutils.voidptr_t), [byte])


def fetch_line(builder: Any, address: Any, for_writing: bool) -> None:
    """Emit a prefetch."""
    flag = ir.IntType(32)
    signature = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, flag, flag, flag])
    function = cgutils.get_or_insert_function(builder.module, signature, "llvm.prefetch.p0")
    keep_in_l1, data_cache = flag(3), flag(1)
    builder.call(function, [address, flag(int(for_writing)), keep_in_l1, data_cache])


def _fetching_a_line(for_writing: bool) -> Any:
    @_instruction
    def fetch(_context: Any, array: Any, byte: Any) -> Any:
        def generate(context: Any, builder: Any, _signature: Any, args: Any) -> None:
            fetch_line(builder, _address(context, builder, array, *args), for_writing)

        return numba.void(array, numba.int64), generate

    return fetch


def _fetching_a_later_row(for_writing: bool) -> Any:
    @_instruction
    def fetch_row(_context: Any, matrix: Any, _row: Any) -> Any:
        def generate(context: Any, builder: Any, _signature: Any, args: Any) -> None:
            array = context.make_array(matrix)(context, builder, args[0])
            row = builder.add(args[1], args[1].type(_ROWS_AHEAD))
            columns = [row.type(0)]
            if matrix.layout == "F":
                columns.append(builder.sub(builder.extract_value(array.shape, 1), row.type(1)))
            for column in columns:
                item = cgutils.get_item_pointer(context, builder, matrix, array, [row, column])
                fetch_line(builder, builder.bitcast(item, cgutils.voidptr_t), for_writing)

        return numba.void(matrix, numba.int64), generate

    return fetch_row


prefetch = _fetching_a_line(for_writing=False)
"""`(array, byte)` asks for the cache line so far into `array`. Harmless out of bounds."""
prefetch_to_write = _fetching_a_line(for_writing=True)
"""Also takes the line from other cores, or the write would have to ask them a second time."""
read_ahead = _fetching_a_later_row(for_writing=False)
"""`(matrix, row)` asks for a later row, since the hardware's own prefetching stops at each page."""
write_ahead = _fetching_a_later_row(for_writing=True)
"""Does the same for a row that will be written."""


@_instruction
def branchless_where(_context: Any, condition: Any, if_true: Any, if_false: Any) -> Any:
    """Pick one of two values without a branch, which LLVM would otherwise use for floats."""

    def generate(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        is_true = args[0]
        if isinstance(if_true, numba.types.Float):
            # Before AVX-512, x86 selects floats only by comparing floats. All ones make a NaN.
            ones = builder.sext(is_true, ir.IntType(if_true.bitwidth))
            probe = builder.bitcast(ones, args[1].type)
            is_true = builder.fcmp_unordered("uno", probe, probe)
        chosen = builder.select(is_true, *args[1:])
        chosen.set_metadata("unpredictable", builder.module.add_metadata([]))
        return chosen

    return if_true(condition, if_true, if_true), generate


@_instruction
def copy_bytes(_context: Any, target: Any, _to: Any, source: Any, _from: Any, _count: Any) -> Any:
    """Copy bytes between offsets into two arrays. On short rows, a vectorised loop is slower."""

    def generate(context: Any, builder: Any, _signature: Any, args: Any) -> None:
        to = _address(context, builder, target, args[0], args[1])
        start = _address(context, builder, source, args[2], args[3])
        any_size, done = builder.append_basic_block(), builder.append_basic_block()
        switch = builder.switch(args[4], any_size)
        for size in (*map(args[4].type, _INLINED_COPY_BYTES), args[4]):
            block = any_size if size is args[4] else builder.append_basic_block()
            if block is not any_size:
                switch.add_case(size, block)
            builder.position_at_end(block)
            cgutils.raw_memcpy(builder, to, start, size, 1)
            builder.branch(done)
        builder.position_at_end(done)

    return numba.void(target, numba.int64, source, numba.int64, numba.int64), generate


@_instruction
def stack_array(_context: Any, size: Any) -> Any:
    """Return room for a constant number of int64 on the kernel's stack."""
    if not isinstance(size, numba.types.IntegerLiteral):
        return None

    def generate(_context: Any, builder: Any, _signature: Any, _args: Any) -> Any:
        return cgutils.alloca_once(builder, ir.IntType(64), size.literal_value)

    return numba.types.CPointer(numba.int64)(size), generate


@_instruction
def pointer_like(_context: Any, array: Any, _address: Any) -> Any:
    """Return a pointer to items of the dtype of `array`, at an address."""
    kind = numba.types.CPointer(array.dtype)

    def generate(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return builder.inttoptr(args[1], context.get_value_type(kind))

    return kind(array, numba.int64), generate


@_instruction
def assume(_context: Any, _condition: Any) -> Any:
    """State a fact. That `shape[1]` is a tuple's length fixes the stride, so loops vectorise."""

    def generate(_context: Any, builder: Any, _signature: Any, args: Any) -> None:
        builder.assume(args[0])

    return numba.void(numba.boolean), generate


def _counting_zeros(count: Callable[..., Any]) -> Any:
    @_instruction
    def count_zeros(_context: Any, integer: Any) -> Any:
        def generate(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
            return count(builder, args[0], cgutils.false_bit)

        return integer(integer), generate

    return count_zeros


leading_zeros, trailing_zeros = map(_counting_zeros, (ir.IRBuilder.ctlz, ir.IRBuilder.cttz))


@_instruction
def tuple_setitem(_context: Any, numbers: Any, _index: Any, _number: Any) -> Any:
    """Return a tuple of `numbers` with one of them replaced."""

    def generate(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        copy = cgutils.alloca_once_value(builder, args[0])
        builder.store(args[2], builder.gep(copy, [args[1].type(0), args[1]], inbounds=True))
        return builder.load(copy)

    return numbers(numbers, numba.int64, numbers.dtype), generate


def _load_bytes(context: Any, builder: Any, text_type: Any, args: Any, size: int) -> Any:
    """Return `size` bytes from a position on, as a vector. It obeys `NUMBA_BOUNDSCHECK`."""
    text, position = context.make_array(text_type)(context, builder, args[0]), args[1]
    if context.enable_boundscheck:
        for byte in (position, builder.add(position, position.type(size - 1))):
            cgutils.do_boundscheck(context, builder, byte, text.nitems)
    vector = ir.VectorType(ir.IntType(8), size)
    address = builder.bitcast(builder.gep(text.data, [position]), vector.as_pointer())
    return builder.load(address, align=1)


@_instruction
def load_word(_context: Any, text: Any, _position: Any) -> Any:
    """Return eight bytes as a uint64, the first one lowest."""

    def generate(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return builder.bitcast(_load_bytes(context, builder, text, args, 8), ir.IntType(64))

    return numba.uint64(text, numba.int64), generate


@_instruction
def white_space_bits(_context: Any, text: Any, _position: Any) -> Any:
    """Return a bit for each of 64 bytes, which is set for a space and for the codes 9 to 13."""

    def generate(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        data = _load_bytes(context, builder, text, args, 64)
        space, tab, five = (data.type([byte] * 64) for byte in (32, 9, 5))
        is_control = builder.icmp_unsigned("<", builder.sub(data, tab), five)
        is_white = builder.or_(builder.icmp_unsigned("==", data, space), is_control)
        return builder.bitcast(is_white, ir.IntType(64))

    return numba.uint64(text, numba.int64), generate
