"""Unpacks sorted keys into `distinct`, and takes the next step in the same kernel.

That saves a tenth of a small call, and a large one a pass over its words. The sort stays apart, as
it takes seconds to compile.
"""

from functools import cache
from typing import Any

import numpy as np

from coalesce._common.reductions import Reduction
from coalesce._common.types import Array
from coalesce._kernels import rows
from coalesce._kernels.folds.matrix import fits_registers, lanes_loop
from coalesce._kernels.folds.short_runs import short_runs_loop
from coalesce._kernels.folds.steps import can_fold, total_dtype
from coalesce._kernels.grouping import Indices, Runs, Task, index_block
from coalesce._kernels.runtime import threads
from coalesce._kernels.runtime.intrinsics import BLOCK, stack_array
from coalesce._kernels.runtime.jit import Kernel, by_number, helper, kernel, run_tasks, task_kernel
from coalesce._kernels.sorting import keys
from coalesce._kernels.sorting.buckets import Buckets
from coalesce._kernels.sorting.keys import Packing
from coalesce._kernels.tuning import Tuning
from coalesce._kernels.words import WORD


def unpack(tasks: Array, words: Array, packing: Packing, distinct: Array) -> None:
    """Fill `distinct`, where no step follows."""
    threads.run_kernel(_unpack, tasks, words, packing, distinct)


def unpack_and_index(tasks: Array, words: Array, packing: Packing, distinct: Array) -> Indices:
    """Fill `distinct`, and return what `Runs.indices` does."""
    size, found = len(words), len(distinct)
    indices = np.empty(size, WORD), np.empty(found, WORD), np.empty(found, WORD)
    threads.run_kernel(_unpack_and_index, tasks, words, packing, distinct, *indices)
    return indices


def unpack_and_fold(
    tasks: Array,
    words: Array,
    packing: Packing,
    distinct: Array,
    values: Array,
    reduction: Reduction,
    tuning: Tuning,
) -> Array | None:
    """Fill `distinct`, and return `values` reduced; or do neither, if no loop suits them."""
    if not can_fold(dtype := values.dtype, reduction):
        return None
    found, total = len(distinct), total_dtype(dtype, reduction)
    if values.ndim == 1 and len(words) <= tuning.max_short_run * found:
        finish = _column_kernel(reduction.name, total)
        out = np.empty(found, reduction.result_dtype(dtype))
    elif values.ndim == 2 and _suits_lanes(values, reduction, len(tasks), tuning):
        finish = _matrix_kernel(reduction.name, total, values.shape[1])
        out = np.empty((found, values.shape[1]), dtype)
    else:
        return None
    values = rows.contiguous(values, tuning)
    if len(tasks) == 1:  # Passing the arguments on would cost the smallest merges 2%.
        finish(0, tasks, words, packing, distinct, values, out)
    else:
        threads.run_kernel(finish, tasks, words, packing, distinct, values, out)
    return out


def unpack_and_fold_buckets(
    packed: Buckets,
    runs: Runs,
    distinct: Array,
    column: Array,
    reduction: Reduction,
    out: Array,
    carried: bool = False,
) -> None:
    """Fill `distinct` from sorted buckets of short runs, and `out` as `fold_column` does."""
    finish = _buckets_kernel(reduction.name, total_dtype(column.dtype, reduction), carried)
    given = packed.packing, packed.words, packed.offsets, distinct, column, out
    threads.run_kernel(finish, packed.tasks(runs.tasks[:, 2]), *given)


def _suits_lanes(matrix: Array, reduction: Reduction, tasks: int, tuning: Tuning) -> bool:
    size, width = matrix.shape
    # One column, and rows that are only selected, have quicker loops.
    if width == 1 or reduction.takes is None or not fits_registers(matrix.dtype, width, tuning):
        return False
    # As in `Runs.tasks_for`, wide rows may be worth more tasks than the sort had.
    return threads.team_task_count(size, tuning, width * matrix.itemsize) < 2 * tasks


@helper
def _row_mask(packing: Packing) -> int:
    return (1 << packing[3]) - 1


def _unpack_task(task: Task, words: Array, packing: Packing, distinct: Array) -> None:
    keys.unpack(words, (task[0], task[1]), 0, task[2], packing, distinct)


_unpack = task_kernel(_unpack_task)


@task_kernel
def _unpack_and_index(
    task: Task,
    words: Array,
    packing: Packing,
    distinct: Array,
    inverse: Array,
    counts: Array,
    first: Array,
) -> None:
    (start, stop, group), row_mask, heads = task, _row_mask(packing), stack_array(BLOCK)
    for block in range(start, stop, BLOCK):
        span = block, min(block + BLOCK, stop)
        count = index_block(words, span, row_mask, group, heads, (inverse, counts, first))
        keys.unpack_heads(heads, count, 0, group, packing, distinct)
        group += count


@cache
def _column_kernel(name: str, dtype: np.dtype[Any]) -> Kernel:
    fold = helper(short_runs_loop(name, dtype, carried=False))

    def finish(
        task: Task, words: Array, packing: Packing, distinct: Array, column: Array, out: Array
    ) -> None:
        fold(task, words, _row_mask(packing), column, out, packing, distinct)

    return task_kernel(finish, name, dtype)


@cache
def _buckets_kernel(name: str, dtype: np.dtype[Any], carried: bool) -> Kernel:
    fold = helper(short_runs_loop(name, dtype, carried, by_bucket=True))

    def finish(
        task: Array,
        packing: Packing,
        words: Array,
        offsets: Array,
        distinct: Array,
        column: Array,
        out: Array,
    ) -> None:
        first, stop, group = task
        for bucket in range(first, stop):
            own = offsets[bucket], offsets[bucket + 1], group
            group = fold(own, words, _row_mask(packing), column, out, packing, distinct, bucket)

    return task_kernel(finish, name, dtype, carried)


@cache
def _matrix_kernel(name: str, dtype: np.dtype[Any], width: int) -> Kernel:
    unpack_task, fold_task = by_number(_unpack_task), by_number(lanes_loop(name, dtype, width))

    def finish(
        team: int,
        tasks: Array,
        words: Array,
        packing: Packing,
        distinct: Array,
        matrix: Array,
        out: Array,
    ) -> None:
        # In one task with the unpacking, the fold would run out of registers.
        run_tasks(team, len(tasks), unpack_task, (tasks, (words, packing, distinct)))
        run_tasks(team, len(tasks), fold_task, (tasks, (words, _row_mask(packing), matrix, out)))

    return kernel(finish, name, dtype, width)
