"""Does the work of `carried` in fewer calls: with few rows, Python takes as long as the loops."""

from typing import Any

import numpy as np

from coalesce._common.types import Array
from coalesce._kernels.folds.loops import column_loop
from coalesce._kernels.folds.steps import total_dtype
from coalesce._kernels.problem import Merged, Problem, Replan, Strategy
from coalesce._kernels.runtime.intrinsics import assume, leading_zeros, tuple_setitem
from coalesce._kernels.runtime.jit import MAX_UNROLLED_COLUMNS, kernel
from coalesce._kernels.sorting import keys, payload, radix


def _applies(problem: Problem) -> bool:
    rows, columns = problem.coords.shape
    is_few = rows <= problem.tuning.max_few_rows and columns <= MAX_UNROLLED_COLUMNS
    return is_few and problem.has_one_column and problem.values[0][0].itemsize == 4


def _run(problem: Problem, replan: Replan) -> Merged:
    coords, (values, reduction) = problem.coords, problem.values[0]
    size, columns = coords.shape
    packing = _find_packing(coords, (0,) * columns)
    if packing[2] + payload.BITS > 63:
        return replan(problem)
    words, offsets = np.empty(size, np.int64), np.zeros(2, np.int64)
    # The bucket's cursor ends up as its end offset.
    keys.fill_buckets(
        coords, (0, size), packing, values.ravel().view(np.uint32), offsets[1:], words
    )
    found = radix.sort_buckets(
        words, offsets, (0, 1), packing, radix.workspace(size, problem.tuning)
    )
    distinct = np.empty((found, columns), coords.dtype, problem.order)
    out = problem.new_column(found)
    keys.unpack_buckets(words, offsets, (0, 1), 0, packing, distinct)
    loop = column_loop(reduction.name, total_dtype(values.dtype, reduction), True)
    loop(words, (0, size, 0), 0, words.view(values.dtype), out.ravel())
    return Merged(distinct, [out])


STRATEGY = Strategy("few_rows", _applies, _run)


@kernel
def _find_packing(coords: Array, zeros: Any) -> keys.Packing:
    """Return what `keys.find_layout` does, and the payload's bits, in one call."""
    assume(coords.shape[1] == len(zeros))
    lows, widths, bits = zeros, zeros, 0
    for column in range(len(zeros)):
        low = high = coords[0, column]
        for row in range(len(coords)):
            value = coords[row, column]
            low, high = value if value < low else low, value if value > high else high
        width = 64 - int(np.int64(leading_zeros(np.uint64(high) - np.uint64(low))))
        lows = tuple_setitem(lows, column, np.int64(low))
        widths, bits = tuple_setitem(widths, column, width), bits + width
    return lows, widths, bits, payload.BITS
