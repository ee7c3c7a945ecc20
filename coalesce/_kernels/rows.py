"""Copies and gathers whole rows."""

from math import prod
from typing import Any

import numpy as np
from numpy import int64, uint64

from coalesce._common.types import Array, Order
from coalesce._kernels.runtime import cold_start, threads
from coalesce._kernels.runtime.intrinsics import (
    LOOK_AHEAD,
    STREAM_AHEAD,
    copy_bytes,
    prefetch,
    prefetch_to_write,
)
from coalesce._kernels.runtime.jit import MAX_UNROLLED_COLUMNS, task_kernel
from coalesce._kernels.tuning import Tuning

_UNSIGNED = {size: np.dtype(f"u{size}") for size in (1, 2, 4, 8)}


def copy(array: Array, dtype: np.dtype[Any], tuning: Tuning, order: Order = "C") -> Array:
    """Return `array` as a new array of `dtype`."""
    out = np.empty(array.shape, dtype, order)

    def copy_span(part: slice) -> None:
        if array.ndim == 2 and array.shape[1] <= MAX_UNROLLED_COLUMNS and not array.flags.forc:
            # NumPy would start a new inner loop for every short row.
            for column in range(array.shape[1]):
                out[part, column] = array[part, column]
        else:
            out[part] = array[part]

    threads.run(copy_span, threads.spans(len(out), tuning, out[:1].nbytes))
    return out


def cast(array: Array, dtype: np.dtype[Any]) -> Array:
    """Return `array` in `dtype`. Floats overflow to infinity without a warning, as in torch."""
    if array.dtype == dtype:
        return array
    with np.errstate(over="ignore"):
        return array.astype(dtype)


def contiguous(array: Array, tuning: Tuning) -> Array:
    """Return `array` contiguous and aligned, copying only if it must."""
    flags = array.flags
    return array if flags.c_contiguous and flags.aligned else copy(array, array.dtype, tuning)


def as_matrix(array: Array, tuning: Tuning) -> Array:
    """Return `array` as a contiguous `(N, W)` matrix."""
    array = contiguous(array, tuning)
    return array if array.ndim == 2 else array.reshape(len(array), prod(array.shape[1:]))


def as_bytes(array: Array, tuning: Tuning) -> Array:
    """Return `as_matrix` in unsigned integers, so that a few kernels serve every dtype."""
    return as_matrix(array, tuning).view(_UNSIGNED.get(array.dtype.alignment, _UNSIGNED[8]))


def _take_in_numpy(array: Array, rows: Array, _tuning: Tuning) -> Array | None:
    return array.take(rows, axis=0) if rows.min(initial=0) >= 0 else None


@cold_start.at_first(_take_in_numpy)
def take(array: Array, rows: Array, tuning: Tuning) -> Array:
    """Return `array[rows]` for integer `rows`, raising `IndexError` unless `0 <= rows < N`."""
    if array.dtype.kind not in "biufcmMSU" or not array.size:
        return array.take(rows, axis=0)
    out = np.empty((len(rows), *array.shape[1:]), array.dtype)
    source, target = as_bytes(array, tuning), as_bytes(out, tuning)
    tasks = threads.tasks_for(len(rows), tuning, target.shape[1] * target.itemsize)
    strays = np.zeros(1, bool)
    threads.run_kernel(_take, tasks, source, rows, target, strays)
    if strays[0]:
        raise IndexError(f"a row number lies outside 0 to {len(array) - 1}")
    return out


@task_kernel
def _take(task: Array, source: Array, rows: Array, target: Array, strays: Array) -> None:
    (start, stop, _), row_bytes = task, source.shape[1] * source.itemsize
    for position in range(start, stop):
        if position + LOOK_AHEAD < stop:
            ahead = rows[uint64(position + LOOK_AHEAD)] * row_bytes
            prefetch(source, ahead)
            prefetch(source, ahead + row_bytes - 1)
        row = uint64(rows[uint64(position)])
        if row >= uint64(len(source)):
            strays[0] = True
            return
        if source.shape[1] == 1:
            target[uint64(position), 0] = source[row, 0]
        else:
            prefetch_to_write(target, position * row_bytes + STREAM_AHEAD)
            copy_bytes(target, position * row_bytes, source, int64(row) * row_bytes, row_bytes)
