"""Copies and gathers whole rows."""

from math import prod
from typing import Any, Literal

import numpy as np
from numpy import uint64

from coalesce._kernels import threads
from coalesce._kernels.jit import kernel, prefetch
from coalesce._kernels.runs import LOOK_AHEAD
from coalesce._types import Array

Order = Literal["C", "F"]


def copy(array: Array, dtype: np.dtype[Any], order: Order = "C") -> Array:
    """Return `array` as a new array of `dtype`."""
    out = np.empty(array.shape, dtype, order)

    def copy_span(span: tuple[int, int]) -> None:
        out[slice(*span)] = array[slice(*span)]

    threads.run(copy_span, threads.spans(len(array)))
    return out


def as_matrix(array: Array) -> Array:
    """Return `array` as a contiguous, aligned `(N, W)` matrix, copying only if it must."""
    if not (array.flags.c_contiguous and array.flags.aligned):
        array = copy(array, array.dtype)
    return array.reshape(len(array), prod(array.shape[1:]))


def take(array: Array, rows: Array) -> Array:
    """Return `array[rows]` for int64 `rows`, raising `IndexError` unless `0 <= rows < N`."""
    if array.dtype.kind not in "biufcmMSU" or not array.size:
        return array.take(rows, axis=0)
    out = np.empty((len(rows), *array.shape[1:]), array.dtype)
    # As raw bytes, so that a few compiled kernels serve every dtype.
    unit = f"u{min(8, array.dtype.alignment)}"
    source, target = as_matrix(array).view(unit), as_matrix(out).view(unit)
    if not all(
        threads.run(lambda span: _take(source, rows, *span, target), threads.spans(len(rows)))
    ):
        raise IndexError(f"a row number lies outside 0 to {len(array) - 1}")
    return out


@kernel
def _take(source: Array, rows: Array, start: int, stop: int, target: Array) -> bool:
    row_bytes = source.shape[1] * source.itemsize
    for position in range(start, stop):
        if position + LOOK_AHEAD < stop:
            ahead = rows[uint64(position + LOOK_AHEAD)] * row_bytes
            prefetch(source, ahead)
            prefetch(source, ahead + row_bytes - 1)
        row = uint64(rows[uint64(position)])
        if row >= uint64(len(source)):
            return False
        for column in range(source.shape[1]):
            target[uint64(position), column] = source[row, column]
    return True


@kernel
def write_numbered(source: Array, number: int, target: Array, start: int) -> None:
    """Copy `source` into `target` from row `start` on, behind a column that holds `number`."""
    # Blocks stay in cache while their columns are written one by one.
    block = 256
    for begin in range(0, len(source), block):
        end = begin + block if begin + block < len(source) else len(source)
        for row in range(begin, end):
            target[uint64(start + row), 0] = number
        for column in range(source.shape[1]):
            for row in range(begin, end):
                target[uint64(start + row), column + 1] = source[uint64(row), column]
