"""Numba types for some columns of a row that are held in vector registers, and their arithmetic.

LLVM unrolls a short loop of constant length before it would vectorise it, and Numba switches off
the pass that could pack it again.
"""

import operator
from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

from coalesce._kernels.runtime.llvm import fetch_line

_instruction: Callable[[Callable[..., Any]], Any] = intrinsic
_CACHE_LINE = 64


class Lanes(types.Type):  # type: ignore[misc]
    """A constant number of values."""

    def __init__(self, scalar: Any, count: int) -> None:
        super().__init__(f"Lanes({scalar}, {count})")
        self.scalar, self.count = scalar, count


class Tile(types.Type):  # type: ignore[misc]
    """A constant number of columns, which may be a whole row. Its value is the first of them."""

    def __init__(self, count: int, is_whole: bool) -> None:
        super().__init__(f"Tile({count}, {is_whole})")
        self.count, self.is_whole = count, is_whole


@register_model(Tile)
@register_model(Lanes)
class _Model(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: Lanes | Tile) -> None:
        held = ir.IntType(64)
        if isinstance(kind, Lanes):
            held = ir.VectorType(manager.lookup(kind.scalar).get_value_type(), kind.count)
        super().__init__(manager, kind, held)


@_instruction
def make_tile(_context: Any, _column: Any, count: Any, is_whole: Any) -> Any:
    """Return the tile from a column on. The other arguments are constants."""
    if not isinstance(count, types.IntegerLiteral):
        return None
    tile = Tile(count.literal_value, is_whole.literal_value)
    return tile(numba.int64, count, is_whole), lambda _context, _builder, _signature, args: args[0]


def _pointer(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    """Point at a tile, given a matrix whose columns are adjacent, a row and the tile."""
    (matrix, _, tile, *_), (array, row, column, *_) = signature.args, args
    array = context.make_array(matrix)(context, builder, array)
    if tile.is_whole and matrix.is_c_contig:
        first = builder.gep(array.data, [builder.mul(row, row.type(tile.count))])
    else:
        first = cgutils.get_item_pointer(context, builder, matrix, array, [row, column])
    item = ir.IntType(16) if isinstance(matrix.dtype, types.Record) else array.data.type.pointee
    return builder.bitcast(first, ir.VectorType(item, tile.count).as_pointer())


def _cast(context: Any, builder: Any, value: Any, given: Any, wanted: Any) -> Any:
    """Floats stay floats. Bools count as bytes in memory, and as bits in registers."""
    target = context.get_value_type(Lanes(wanted, value.type.count))
    if target == value.type:
        return value
    is_wider = wanted.bitwidth > getattr(given, "bitwidth", 1)
    if isinstance(given, types.Float):
        return (builder.fpext if is_wider else builder.fptrunc)(value, target)
    if isinstance(wanted, types.Float):
        return builder.uitofp(value, target)
    return (builder.sext if getattr(given, "signed", False) else builder.zext)(value, target)


def _widened(builder: Any, halves: Any, name: str) -> Any:
    """By their bits, since not every processor can convert them."""
    integers, floats = (
        ir.VectorType(one, halves.type.count) for one in (cgutils.int32_t, ir.FloatType())
    )

    def all_of(number: int) -> Any:
        return integers([number] * integers.count)

    bits = builder.shl(builder.zext(halves, integers), all_of(16))
    if name == "float16":
        # The exponent has three bits fewer. Multiplying by 2**112 makes up for its bias.
        size = builder.lshr(builder.and_(bits, all_of(0x7FFF0000)), all_of(3))
        finite = builder.fmul(*(builder.bitcast(one, floats) for one in (size, all_of(239 << 23))))
        is_finite = builder.icmp_unsigned("<", size, all_of(31 << 23))
        size = builder.select(
            is_finite, builder.bitcast(finite, integers), builder.or_(size, all_of(255 << 23))
        )
        bits = builder.or_(size, builder.and_(bits, all_of(-(1 << 31))))
    return builder.bitcast(bits, floats)


def _spread(builder: Any, number: Any, count: int) -> Any:
    first = builder.insert_element(
        ir.VectorType(number.type, count)(None), number, cgutils.int32_t(0)
    )
    return builder.shuffle_vector(first, first, ir.VectorType(cgutils.int32_t, count)(None))


@_instruction
def load_lanes(_context: Any, matrix: Any, _row: Any, tile: Tile) -> Any:
    """Read a tile of a row. Half precision, which comes as records, becomes float32."""
    is_half = isinstance(matrix.dtype, types.Record)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        lanes = builder.load(_pointer(context, builder, signature, args), align=1)
        if is_half:
            return _widened(builder, lanes, *matrix.dtype.fields)
        is_bool = matrix.dtype == types.boolean
        return builder.icmp_unsigned("!=", lanes, lanes.type(None)) if is_bool else lanes

    scalar = types.float32 if is_half else matrix.dtype
    return Lanes(scalar, tile.count)(matrix, numba.int64, tile), generate


@_instruction
def store_lanes(_context: Any, matrix: Any, _row: Any, tile: Tile, lanes: Lanes) -> Any:
    """Write a tile of a row, in the dtype of the matrix."""
    stored = types.uint8 if matrix.dtype == types.boolean else matrix.dtype

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        value = _cast(context, builder, args[3], lanes.scalar, stored)
        builder.store(value, _pointer(context, builder, signature, args), align=1)

    return numba.void(matrix, numba.int64, tile, lanes), generate


@_instruction
def prefetch_lanes(_context: Any, matrix: Any, _row: Any, tile: Tile, for_writing: Any) -> Any:
    """Ask for the cache lines of a tile of a row. Harmless out of bounds."""
    if not isinstance(for_writing, types.BooleanLiteral):
        return None

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        size = tile.count * context.get_abi_sizeof(context.get_data_type(matrix.dtype))
        start = builder.bitcast(_pointer(context, builder, signature, args), cgutils.voidptr_t)
        for byte in {*range(0, size, _CACHE_LINE), size - size // tile.count}:
            fetch_line(builder, builder.gep(start, [args[1].type(byte)]), for_writing.literal_value)

    return numba.void(matrix, numba.int64, tile, for_writing), generate


@_instruction
def cast_lanes(_context: Any, lanes: Lanes, kind: Any) -> Any:
    """Convert lanes to a dtype, or to a class of NumPy's numbers."""

    def generate(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return _cast(context, builder, args[0], lanes.scalar, kind.dtype)

    return Lanes(kind.dtype, lanes.count)(lanes, kind), generate


@_instruction
def full_lanes(_context: Any, tile: Tile, number: Any) -> Any:
    """Return one number for each column of a tile."""

    def generate(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return _spread(builder, args[1], tile.count)

    return Lanes(number, tile.count)(tile, number), generate


@_instruction
def any_lane(_context: Any, flags: Lanes) -> Any:
    """Return whether any of the bools is set."""

    def generate(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return cgutils.is_not_null(builder, builder.bitcast(args[0], ir.IntType(flags.count)))

    return types.boolean(flags), generate


@_instruction
def sum_lanes(_context: Any, lanes: Lanes, _skipped: Any) -> Any:
    """Add up floats in a fixed order, but for so many at the start."""

    def generate(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        def numbers(listed: Any) -> Any:
            return ir.VectorType(cgutils.int32_t, len(listed))(list(listed))

        skipped = _spread(builder, args[1], count := lanes.count)
        is_kept = builder.icmp_signed(">=", numbers(range(count)), skipped)
        total = builder.select(is_kept, args[0], args[0].type(None))
        while count > 1:
            # With an odd count, the upper half reaches into the zeros.
            half, zeros = (count + 1) // 2, total.type(None)
            halves = (numbers(range(start, start + half)) for start in (0, half))
            total = builder.fadd(*(builder.shuffle_vector(total, zeros, one) for one in halves))
            count = half
        return builder.extract_element(total, cgutils.int32_t(0))

    return lanes.scalar(lanes, numba.int32), generate


def _selecting(is_rare: bool) -> Any:
    @_instruction
    def select(_context: Any, condition: Any, if_true: Any, _if_false: Any) -> Any:
        def generate(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
            chosen, odds = builder.select(*args), map(cgutils.int32_t, (1, 2000))
            if is_rare:
                chosen.set_metadata("prof", builder.module.add_metadata(["branch_weights", *odds]))
            return chosen

        return if_true(condition, if_true, if_true), generate

    return select


where = _selecting(is_rare=False)
"""`(condition, a, b)` is `a if condition else b`, for numbers or lane by lane."""
where_rarely = _selecting(is_rare=True)
"""The same for a rare condition. For numbers it is a branch, which nothing waits for."""


def _define(operation: Any, name: str) -> None:
    """Let an operator take lanes on its left, and lanes or one number on its right."""
    compares = not name[0].isalpha()

    @_instruction
    def apply(_context: Any, left: Lanes, right: Any) -> Any:
        def generate(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
            both = args[0], args[1] if right == left else _spread(builder, args[1], left.count)
            is_float = isinstance(left.scalar, types.Float)
            if not compares:
                return getattr(builder, "f" * is_float + name)(*both)
            if is_float:
                compare = builder.fcmp_unordered if name == "!=" else builder.fcmp_ordered
            else:
                compare = builder.icmp_signed if left.scalar.signed else builder.icmp_unsigned
            return compare(name, *both)

        result = Lanes(types.boolean, left.count) if compares else left
        return result(left, left if right == left else left.scalar), generate

    @overload(operation)
    def for_lanes(left, right):  # type: ignore[no-untyped-def]
        return (lambda left, right: apply(left, right)) if isinstance(left, Lanes) else None


for _name in ("add", "sub", "mul", "and_", "or_"):
    _define(getattr(operator, _name), _name)
for _name, _sign in {"truediv": "div", "lt": "<", "gt": ">", "eq": "==", "ne": "!="}.items():
    _define(getattr(operator, _name), _sign)
