"""The instruction that parts heads from repeats a cache line at a time, which is eight words."""

from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

_instruction: Callable[[Callable[..., Any]], Any] = intrinsic
_INT, _LANES = ir.IntType(64), 8
_LINE = ir.VectorType(_INT, _LANES)
_COMPRESS = ir.FunctionType(_LINE, [_LINE, _LINE, ir.VectorType(ir.IntType(1), _LANES)])


@_instruction
def split_lines(_context: Any, words: Any, _from: Any, _to: Any, heads: Any, repeats: Any) -> Any:
    """Begin the work of `words.split_block`. Return the next position, and the number of heads.

    It does nothing without AVX-512, where LLVM's stand-in is slower than a plain loop.
    """

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        array, start, stop, to_heads, to_repeats = args
        *_, features = context.codegen().magic_tuple()
        if words != numba.int64[::1] or "+avx512f" not in features.split(","):
            return context.make_tuple(builder, signature.return_type, [start, _INT(0)])

        def line_at(pointer: Any, index: Any) -> Any:
            return builder.bitcast(builder.gep(pointer, [index]), _LINE.as_pointer())

        def append(pointer: Any, index: Any, line: Any, is_kept: Any) -> None:
            name = "llvm.x86.avx512.mask.compress.v8i64"
            compress = cgutils.get_or_insert_function(builder.module, _COMPRESS, name)
            kept = builder.call(compress, [line, line, is_kept])
            builder.store(kept, line_at(pointer, index), align=8)

        data = builder.gep(context.make_array(words)(context, builder, array).data, [start])
        size = builder.and_(builder.sub(stop, start), _INT(-_LANES))
        count = cgutils.alloca_once_value(builder, _INT(0))
        lanes = cgutils.alloca_once_value(builder, _LINE(list(range(_LANES))))
        with cgutils.for_range_slice(builder, _INT(0), size, _INT(_LANES)) as (done, _):
            line, found = builder.load(line_at(data, done), align=8), builder.load(count)
            is_head = builder.icmp_signed("<", line, _LINE([0] * _LANES))
            append(to_heads, found, line, is_head)
            append(to_repeats, builder.sub(done, found), builder.load(lanes), builder.not_(is_head))
            bits = builder.zext(builder.bitcast(is_head, ir.IntType(_LANES)), _INT)
            builder.store(builder.add(found, builder.ctpop(bits)), count)
            builder.store(builder.add(builder.load(lanes), _LINE([_LANES] * _LANES)), lanes)
        results = [builder.add(start, size), builder.load(count)]
        return context.make_tuple(builder, signature.return_type, results)

    pair = numba.types.UniTuple(numba.int64, 2)
    return pair(words, numba.int64, numba.int64, heads, repeats), generate
