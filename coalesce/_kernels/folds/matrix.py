"""Folds runs that have several values a row. Each loop is compiled for a step of `FOLDS`."""

from functools import cache
from typing import Any

import numpy as np
from numpy import uint64

from coalesce._common.reductions import Reduction
from coalesce._common.types import Array
from coalesce._kernels.folds.steps import FOLDS, total_dtype
from coalesce._kernels.grouping import Runs, Task, row_at
from coalesce._kernels.runtime import threads
from coalesce._kernels.runtime.intrinsics import (
    STREAM_AHEAD,
    assume,
    cast_lanes,
    copy_bytes,
    load_lanes,
    prefetch,
    prefetch_to_write,
    store_lanes,
)
from coalesce._kernels.runtime.jit import Kernel, kernel, task_kernel
from coalesce._kernels.tuning import Tuning


def fits_registers(dtype: np.dtype[Any], width: int, tuning: Tuning) -> bool:
    """Return whether rows of this kind have a loop of their own."""
    return dtype.kind == "f" and width in tuning.register_widths


def fold_rows(runs: Runs, matrix: Array, reduction: Reduction, out: Array) -> None:
    """Fold the rows of a contiguous `matrix`."""
    dtype, width = total_dtype(matrix.dtype, reduction), matrix.shape[1]
    if fits_registers(dtype, width, runs.tuning):
        fold = _lanes_kernel(reduction.name, dtype, width)
        threads.run_kernel(fold, runs.tasks_for(matrix), runs.words, runs.row_mask, matrix, out)
        return
    loop = _row_loop(reduction.name)

    def fold_task(task: Task) -> None:
        totals = threads.private_array(width, dtype)
        loop(runs.words, task, runs.row_mask, matrix, totals, out)

    runs.run(fold_task, matrix)


@cache
def _row_loop(name: str) -> Kernel:
    """Compile a fold of rows with several values."""
    step, *_, divides = FOLDS[name]

    def loop(words: Array, task: Task, mask: int, values: Array, totals: Array, out: Array) -> None:
        start, stop, group = task
        width, row_bytes, head = values.shape[1], values.shape[1] * values.itemsize, start
        for position in range(start, stop):
            prefetch_to_write(out, group * row_bytes + STREAM_AHEAD)
            word = words[uint64(position)]
            prefetch(words, words.itemsize * position + STREAM_AHEAD)
            row = np.int64(row_at(words, position, mask, values))
            is_last = position + 1 == stop or words[uint64(position + 1)] < 0
            if word < 0 and is_last and out.itemsize == values.itemsize:
                copy_bytes(out, group * row_bytes, values, row * row_bytes, row_bytes)
                group += 1
                continue
            if word < 0:
                head = position
                for column in range(width):
                    totals[column] = values[uint64(row), column]
            else:
                for column in range(width):
                    value = totals.dtype.type(values[uint64(row), column])
                    totals[column] = step(totals[column], value)
            if is_last:
                for column in range(width):
                    if divides:
                        out[uint64(group), column] = totals[column] / (position - head + 1)
                    else:
                        out[uint64(group), column] = totals[column]
                group += 1

    return kernel(loop, name)


@cache
def _lanes_kernel(name: str, dtype: np.dtype[Any], width: int) -> Kernel:
    return task_kernel(lanes_loop(name, dtype, width), name, dtype, width)


def lanes_loop(name: str, dtype: np.dtype[Any], width: int) -> Kernel:
    """Return a task's fold of rows of `width` floats, whose totals stay in registers."""
    (step, *_, divides), as_total = FOLDS[name], dtype.type

    def loop(task: Task, words: Array, mask: int, values: Array, out: Array) -> None:
        # Unlike `itemsize`, this is a constant, which settles how `row_at` prefetches.
        assume(values.strides[0] == width * (np.finfo(values.dtype).bits // 8))
        start, stop, group = task
        while start < stop:
            prefetch_to_write(out, group * values.strides[0] + STREAM_AHEAD)
            prefetch(words, words.itemsize * start + STREAM_AHEAD)
            row, end = row_at(words, start, mask, values), start + 1
            total = cast_lanes(load_lanes(values, row, width), as_total)
            while end < stop and words[uint64(end)] >= 0:
                row, end = row_at(words, end, mask, values), end + 1
                total = step(total, cast_lanes(load_lanes(values, row, width), as_total))
            store_lanes(out, group, total / (end - start) if divides and end > start + 1 else total)
            start, group = end, group + 1

    return loop
