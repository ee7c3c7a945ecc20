"""The instruction that keeps a running total a cache line at a time, which is sixteen counts."""

from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

_instruction: Callable[[Callable[..., Any]], Any] = intrinsic
_INT, _LANES = ir.IntType(64), 16
_LINE = ir.VectorType(ir.IntType(32), _LANES)


@_instruction
def sum_lines(_context: Any, counts: Any, _size: Any) -> Any:
    """Replace each of the first `size` uint32 `counts` by the sum of those before it.

    It stops at the last whole line, and returns how many it has replaced.
    """

    def generate(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        data = context.make_array(counts)(context, builder, args[0]).data
        size, zeros = builder.and_(args[1], _INT(-_LANES)), _LINE([0] * _LANES)
        total = cgutils.alloca_once_value(builder, zeros)
        with cgutils.for_range_slice(builder, _INT(0), size, _INT(_LANES)) as (done, _):
            pointer = builder.bitcast(builder.gep(data, [done]), _LINE.as_pointer())
            sums = line = builder.load(pointer, align=4)
            for step in (1, 2, 4, 8):
                earlier = _LINE(list(range(_LANES - step, 2 * _LANES - step)))
                sums = builder.add(sums, builder.shuffle_vector(zeros, sums, earlier))
            before = builder.load(total)
            builder.store(builder.add(before, builder.sub(sums, line)), pointer, align=4)
            last = builder.shuffle_vector(sums, zeros, _LINE([_LANES - 1] * _LANES))
            builder.store(builder.add(before, last), total)
        return size

    return numba.int64(counts, numba.int64), generate
