"""Does the work of `sort` in fewer calls: with few rows, Python takes as long as the loops."""

from typing import Any

import numpy as np
from numpy import int64, uint64

from coalesce._common.types import Array
from coalesce._kernels import rows
from coalesce._kernels.folds.loops import column_loop
from coalesce._kernels.folds.steps import total_dtype
from coalesce._kernels.grouping import Runs
from coalesce._kernels.problem import Merged, Problem, Replan, Strategy
from coalesce._kernels.runtime.intrinsics import assume, leading_zeros, tuple_setitem
from coalesce._kernels.runtime.jit import MAX_UNROLLED_COLUMNS, kernel
from coalesce._kernels.sorting import keys, radix
from coalesce._kernels.words import HEAD

_ONE_BUCKET = (0, 1)


def _applies(problem: Problem) -> bool:
    is_narrow = problem.coords.shape[1] <= MAX_UNROLLED_COLUMNS
    return is_narrow and 0 < problem.size <= problem.tuning.max_few_rows


def _run(problem: Problem, replan: Replan) -> Merged:
    coords, tuning = problem.coords, problem.tuning
    size, columns = coords.shape
    words, offsets = np.empty(size, int64), np.empty(2, int64)
    flip, workspace = HEAD if coords.dtype.kind == "u" else 0, radix.workspace(size, tuning)
    found, packing = _sort(coords, flip, (0,) * columns, words, offsets, workspace)
    if not found:
        return replan(problem)
    distinct = np.empty((found, columns), coords.dtype, problem.order)
    keys.unpack_buckets(words, offsets, _ONE_BUCKET, 0, packing, distinct)
    task, row_mask = (0, size, 0), (1 << packing[3]) - 1
    if not problem.has_one_column():
        return problem.solved_by(distinct, Runs(words, row_mask, [task], found, tuning))
    (values, reduction), out = problem.values[0], problem.new_column(found)
    loop = column_loop(reduction.name, total_dtype(values.dtype, reduction), False)
    loop(words, task, row_mask, rows.contiguous(values, tuning).ravel(), out.ravel())
    return Merged(distinct, [out])


STRATEGY = Strategy("few_rows", _applies, _run)


@kernel
def _sort(
    coords: Array, flip: int, zeros: Any, words: Array, offsets: Array, workspace: Any
) -> tuple[int, keys.Packing]:
    """Pack and sort the rows as one bucket. Return the number of runs, or 0 if keys do not fit."""
    assume(coords.shape[1] == len(zeros))
    # All columns in one pass, which vectorises. With `flip`, they compare as signed.
    lows = highs = widths = zeros
    for column in range(len(zeros)):
        lows = highs = tuple_setitem(lows, column, int64(coords[0, column]) ^ flip)
    for row in range(len(coords)):
        for column in range(len(zeros)):
            value, low, high = int64(coords[row, column]) ^ flip, lows[column], highs[column]
            lows = tuple_setitem(lows, column, value if value < low else low)
            highs = tuple_setitem(highs, column, value if value > high else high)
    bits = 0
    for column in range(len(zeros)):
        width = 64 - int(int64(leading_zeros(uint64(highs[column]) - uint64(lows[column]))))
        lows = tuple_setitem(lows, column, lows[column] ^ flip)
        widths, bits = tuple_setitem(widths, column, width), bits + width
    row_bits = 64 - leading_zeros(len(coords) - 1)
    packing, origin = (lows, widths, bits, row_bits), keys.key_origin(lows, widths)
    if bits + row_bits > 63:
        return 0, packing
    for row in range(len(coords)):
        words[row] = int64(keys.pack(coords, row, widths) - origin) << row_bits | row
    offsets[0], offsets[1] = 0, len(coords)
    return radix.sort_buckets(words, offsets, _ONE_BUCKET, bits, row_bits, workspace), packing
