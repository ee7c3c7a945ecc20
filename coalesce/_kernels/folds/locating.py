"""Finds the row that holds each group's extreme, in the same pass as the extreme itself."""

from functools import cache

import numpy as np
from numpy import uint64

from coalesce._common.reductions import Reduction
from coalesce._common.types import Array
from coalesce._kernels.folds.steps import FOLDS
from coalesce._kernels.grouping import Runs, Task, row_at, run_end
from coalesce._kernels.runtime import threads
from coalesce._kernels.runtime.jit import Kernel, kernel


def locate_extremes(runs: Runs, matrix: Array, reduction: Reduction) -> tuple[Array, Array]:
    """Return each run's `min` or `max` of a contiguous `matrix`, and the first row that has it."""
    shape, loop = (runs.size, matrix.shape[1]), _loop(reduction.name)
    found = np.empty(shape, matrix.dtype), np.empty(shape, np.int64)

    def locate(task: Task) -> None:
        leaders = tuple(threads.private_array(shape[1], kind) for kind in (matrix.dtype, np.int32))
        loop(runs.words, task, runs.row_mask, matrix, leaders, found)

    runs.run(locate, matrix)
    return found


@cache
def _loop(name: str) -> Kernel:
    step = FOLDS[name].step

    def loop(
        words: Array,
        task: Task,
        mask: int,
        values: Array,
        leaders: tuple[Array, Array],
        found: tuple[Array, Array],
    ) -> None:
        (start, stop, group), (best, best_rows), (extremes, rows) = task, leaders, found
        while start < stop:
            end, row = run_end(words, start, stop), row_at(words, start, mask, values)
            for column in range(values.shape[1]):
                best[column], best_rows[column] = values[row, column], row
            for position in range(start + 1, end):
                row = row_at(words, position, mask, values)
                for column in range(values.shape[1]):
                    held, held_row, value = best[column], best_rows[column], values[row, column]
                    # The step would let a later NaN replace the first.
                    wins = (held == held) & (step(held, value) != held)
                    best[column] = value if wins else held
                    best_rows[column] = np.int32(row) if wins else held_row
            for column in range(values.shape[1]):
                extremes[uint64(group), column] = best[column]
                rows[uint64(group), column] = best_rows[column]
            start, group = end, group + 1

    return kernel(loop, name)
