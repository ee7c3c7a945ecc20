"""Two steps of the sort that LLVM cannot vectorise, done a cache line at a time."""

from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

from coalesce._kernels.runtime.numba_private import has_avx512

_instruction: Callable[[Callable[..., Any]], Any] = intrinsic
_INT = ir.IntType(64)
_WORDS, _COUNTS = ir.VectorType(_INT, 8), ir.VectorType(ir.IntType(32), 16)
_COMPRESS = ir.FunctionType(_WORDS, [_WORDS, _WORDS, ir.VectorType(ir.IntType(1), 8)])


def _line_at(builder: Any, pointer: Any, index: Any, line: Any) -> Any:
    return builder.bitcast(builder.gep(pointer, [index]), line.as_pointer())


@_instruction
def split_lines(_context: Any, words: Any, _start: Any, _stop: Any, lists: Any) -> Any:
    """Begin the work of `runs.split_block`. Return the next position, and the number of heads.

    It does nothing without AVX-512, where LLVM's stand-in is slower than a plain loop.
    """

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        array, start, stop, pointers = args
        if not has_avx512(context):
            return context.make_tuple(builder, signature.return_type, [start, _INT(0)])
        name = "llvm.x86.avx512.mask.compress.v8i64"
        compress = cgutils.get_or_insert_function(builder.module, _COMPRESS, name)
        data = builder.gep(context.make_array(words)(context, builder, array).data, [start])
        size = builder.and_(builder.sub(stop, start), _INT(-8))
        count = cgutils.alloca_once_value(builder, _INT(0))
        next_places = cgutils.alloca_once_value(builder, _WORDS(list(range(8))))
        with cgutils.for_range_slice(builder, _INT(0), size, _INT(8)) as (done, _):
            stored = _line_at(builder, data, done, ir.VectorType(data.type.pointee, 8))
            line = builder.sext(builder.load(stored, align=1), _WORDS)
            found, places = builder.load(count), builder.load(next_places)
            is_head = builder.icmp_signed("<", line, _WORDS(None))
            appended = (
                (found, line, is_head),
                (found, places, is_head),
                (builder.sub(done, found), places, builder.not_(is_head)),
            )
            for number, (length, entries, is_kept) in enumerate(appended):
                end = _line_at(builder, builder.extract_value(pointers, number), length, _WORDS)
                builder.store(builder.call(compress, [entries, entries, is_kept]), end, align=8)
            bits = builder.zext(builder.bitcast(is_head, ir.IntType(8)), _INT)
            builder.store(builder.add(found, builder.ctpop(bits)), count)
            builder.store(builder.add(places, _WORDS([8] * 8)), next_places)
        results = [builder.add(start, size), builder.load(count)]
        return context.make_tuple(builder, signature.return_type, results)

    return numba.types.UniTuple(numba.int64, 2)(words, numba.int64, numba.int64, lists), generate


@_instruction
def exclusive_cumsum(_context: Any, counts: Any, _size: Any) -> Any:
    """Replace each of the first `size` uint32 `counts` by the sum of those before it.

    It stops at the last whole line, and returns how many it has replaced.
    """

    def generate(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        data = context.make_array(counts)(context, builder, args[0]).data
        size, zeros = builder.and_(args[1], _INT(-16)), _COUNTS(None)
        total = cgutils.alloca_once_value(builder, zeros)
        with cgutils.for_range_slice(builder, _INT(0), size, _INT(16)) as (done, _):
            sums = line = builder.load(pointer := _line_at(builder, data, done, _COUNTS), align=4)
            for step in (1, 2, 4, 8):
                earlier = _COUNTS(list(range(16 - step, 32 - step)))
                sums = builder.add(sums, builder.shuffle_vector(zeros, sums, earlier))
            before = builder.load(total)
            builder.store(builder.add(before, builder.sub(sums, line)), pointer, align=4)
            last = builder.shuffle_vector(sums, zeros, _COUNTS([15] * 16))
            builder.store(builder.add(before, last), total)
        return size

    return numba.int64(counts, numba.int64), generate
