"""The backward passes of the folds that are not linear, on contiguous `(N, W)` float matrices."""

import numpy as np
from numpy import uint64

from coalesce._common.types import Array
from coalesce._kernels.grouping import Runs, Task, row_at, run_end
from coalesce._kernels.runtime import threads
from coalesce._kernels.runtime.intrinsics import copy_bytes
from coalesce._kernels.runtime.jit import kernel, task_kernel


def mark_ties(runs: Runs, values: Array, extremes: Array) -> Array:
    """Return which values are their group's extreme. A NaN is."""
    marks, tasks = threads.shared_array(values.shape, bool), runs.tasks_for(values)
    threads.run_kernel(_mark, tasks, runs.words, runs.row_mask, values, extremes, marks)
    return marks


def share_among_ties(runs: Runs, marks: Array, grad: Array) -> Array:
    """Spread each group's gradient evenly over its marked values."""
    out = threads.shared_array(marks.shape, grad.dtype)

    def share(task: Task) -> None:
        ties, shares = (threads.private_array(out.shape[1], kind) for kind in (np.int32, out.dtype))
        _share(runs.words, task, runs.row_mask, marks, grad, ties, shares, out)

    runs.run(share, out)
    return out


def multiply_others(runs: Runs, values: Array, grad: Array) -> Array | None:
    """Multiply each group's gradient by each value's fellows; `None` if a product is not finite."""
    out = threads.shared_array(values.shape, values.dtype)

    def multiply(task: Task) -> bool:
        products, zeros = (threads.private_array(out.shape[1], np.float64) for _ in range(2))
        return bool(_multiply(runs.words, task, runs.row_mask, values, grad, products, zeros, out))

    return out if all(runs.run(multiply, out)) else None


@task_kernel
def _mark(
    task: Task, words: Array, mask: int, values: Array, extremes: Array, marks: Array
) -> None:
    start, stop, group = task
    while start < stop:
        end = run_end(words, start, stop)
        for position in range(start, end):
            row = row_at(words, position, mask, marks)
            if end == start + 1:
                for column in range(values.shape[1]):
                    marks[row, column] = True
                continue
            row_at(words, position, mask, values)
            for column in range(values.shape[1]):
                value = values[row, column]
                marks[row, column] = (value == extremes[uint64(group), column]) | (value != value)
        start, group = end, group + 1


@kernel
def _share(
    words: Array,
    task: Task,
    mask: int,
    marks: Array,
    grad: Array,
    ties: Array,
    shares: Array,
    out: Array,
) -> None:
    start, stop, group = task
    width, row_bytes, zero = out.shape[1], out.shape[1] * out.itemsize, out.dtype.type(0)
    while start < stop:
        end = run_end(words, start, stop)
        if end == start + 1:
            row = row_at(words, start, mask, out)
            copy_bytes(out, np.int64(row) * row_bytes, grad, group * row_bytes, row_bytes)
        else:
            for column in range(width):
                ties[column] = 0
            for position in range(start, end):
                row = row_at(words, position, mask, marks)
                for column in range(width):
                    ties[column] += marks[row, column]
            for column in range(width):
                shares[column] = grad[uint64(group), column] / out.dtype.type(ties[column])
            for position in range(start, end):
                row = row_at(words, position, mask, out)
                for column in range(width):
                    share = shares[column]
                    out[row, column] = share if marks[row, column] else zero
        start, group = end, group + 1


@kernel
def _multiply(
    words: Array,
    task: Task,
    mask: int,
    values: Array,
    grad: Array,
    products: Array,
    zeros: Array,
    out: Array,
) -> bool:
    (start, stop, group), width, is_finite = task, out.shape[1], True
    while start < stop:
        end = run_end(words, start, stop)
        for column in range(width):
            products[column], zeros[column] = 1, 0
        for position in range(start, end):
            row = row_at(words, position, mask, values)
            for column in range(width):
                value = np.float64(values[row, column])
                products[column] *= value if value else 1.0
                zeros[column] += value == 0
        for column in range(width):
            is_finite &= np.isfinite(products[column])
            products[column] *= grad[uint64(group), column]
        for position in range(start, end):
            row = row_at(words, position, mask, out)
            for column in range(width):
                value = np.float64(values[row, column])
                others = products[column] / (value if value else 1.0)
                out[row, column] = others if zeros[column] == (value == 0) else 0.0
        start, group = end, group + 1
    return is_finite
