"""The passes of a softmax around its `exp`, on contiguous float matrices of a register width.

Each does in one visit to a group what a fold, an expansion and some arithmetic do, to their bits.
"""

from functools import cache
from typing import Any

import numpy as np

from coalesce._common.types import Array
from coalesce._kernels.folds.steps import FOLDS
from coalesce._kernels.grouping import Runs, Task, row_at, run_end
from coalesce._kernels.runtime import threads
from coalesce._kernels.runtime.intrinsics import cast_lanes, load_lanes, select, store_lanes
from coalesce._kernels.runtime.jit import Kernel, helper, task_kernel

_add, _keep_larger = FOLDS["sum"].step, FOLDS["max"].step


def subtract_peaks(runs: Runs, values: Array) -> Array:
    """Return the values less their group's maximum, unless that is `-inf`."""
    out = threads.shared_array(values.shape, values.dtype)
    return _run(_subtract_peaks(values.shape[1]), runs, values, out)


def normalize(runs: Runs, powers: Array) -> None:
    """Divide by each group's sum in place, unless that is 0."""
    _run(_normalize(powers.shape[1], powers.dtype), runs, powers)


def gradient(runs: Runs, weights: Array, grad: Array) -> Array:
    """Return the gradient of the values, given the softmax and the gradient of that."""
    out = threads.shared_array(grad.shape, grad.dtype)
    return _run(_gradient(grad.shape[1], grad.dtype), runs, weights, grad, out)


def _run(loop: Kernel, runs: Runs, *matrices: Array) -> Array:
    threads.run_kernel(loop, runs.tasks_for(matrices[0]), runs.words, runs.row_mask, *matrices)
    return matrices[-1]


@cache
def _subtract_peaks(width: int) -> Kernel:
    def subtract(task: Task, words: Array, mask: int, values: Array, out: Array) -> None:
        start, stop, _ = task
        while start < stop:
            end = run_end(words, start, stop)
            peak = load_lanes(values, row_at(words, start, mask, values), width)
            for position in range(start + 1, end):
                row = row_at(words, position, mask, values)
                peak = _keep_larger(peak, load_lanes(values, row, width))
            for position in range(start, end):
                row = row_at(words, position, mask, out)
                value = load_lanes(values, row, width)
                store_lanes(out, row, select(peak != -np.inf, value - peak, value))
            start = end

    return task_kernel(subtract, width)


@cache
def _normalize(width: int, dtype: np.dtype[Any]) -> Kernel:
    as_stored = dtype.type

    def divide(task: Task, words: Array, mask: int, powers: Array) -> None:
        start, stop, _ = task
        while start < stop:
            end, row = run_end(words, start, stop), row_at(words, start, mask, powers)
            total = cast_lanes(load_lanes(powers, row, width), np.float64)
            for position in range(start + 1, end):
                row = row_at(words, position, mask, powers)
                total = _add(total, cast_lanes(load_lanes(powers, row, width), np.float64))
            divisor = cast_lanes(total, as_stored)
            for position in range(start, end):
                row = row_at(words, position, mask, powers)
                power = load_lanes(powers, row, width)
                store_lanes(powers, row, select(divisor != 0.0, power / divisor, power))
            start = end

    return task_kernel(divide, width, dtype)


@cache
def _gradient(width: int, dtype: np.dtype[Any]) -> Kernel:
    as_stored = dtype.type

    @helper
    def weighted(weights: Array, grad: Array, row: Any) -> Any:
        return load_lanes(weights, row, width) * load_lanes(grad, row, width)

    def center(
        task: Task, words: Array, mask: int, weights: Array, grad: Array, out: Array
    ) -> None:
        start, stop, _ = task
        while start < stop:
            end, row = run_end(words, start, stop), row_at(words, start, mask, weights)
            row_at(words, start, mask, grad)
            total = cast_lanes(weighted(weights, grad, row), np.float64)
            for position in range(start + 1, end):
                row = row_at(words, position, mask, weights)
                row_at(words, position, mask, grad)
                total = _add(total, cast_lanes(weighted(weights, grad, row), np.float64))
            mean = cast_lanes(total, as_stored)
            for position in range(start, end):
                row = row_at(words, position, mask, out)
                shift = load_lanes(weights, row, width) * mean
                store_lanes(out, row, weighted(weights, grad, row) - shift)
            start = end

    return task_kernel(center, width, dtype)
