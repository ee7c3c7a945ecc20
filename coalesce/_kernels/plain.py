"""Sorts and folds in plain NumPy, to the kernels' very bits, for use during a cold start."""

from collections.abc import Callable

import numpy as np

from coalesce._common.types import Array, Order
from coalesce._kernels.runtime import cold_start
from coalesce._kernels.words import HEAD, row_bits

FoldAt = Callable[[Array, Array, Array], object]
"""Takes totals, indices into them and values, and folds the values in one by one."""


@cold_start.working()
def sort_rows(coords: Array, order: Order) -> tuple[Array, Array]:
    """Return the distinct rows of non-empty `coords`, and the words of their runs."""
    size, payload_bits = len(coords), row_bits(len(coords))
    columns = np.ascontiguousarray(coords.T)
    lows, highs = columns.min(1).tolist(), columns.max(1).tolist()
    widths = [(high - low).bit_length() for low, high in zip(lows, highs, strict=True)]
    if sum(widths) + payload_bits < 64:
        words, shift = np.arange(size, dtype=np.uint64), payload_bits
        for column, low, width in zip(columns[::-1], lows[::-1], widths[::-1], strict=True):
            offsets = column.astype(np.uint64)
            offsets -= np.uint64(low % (1 << 64))
            offsets <<= np.uint64(shift)
            words |= offsets
            shift += width
        words = words.view(np.int64)
        words.sort()
        keys = (words >> payload_bits)[None]
        words &= (1 << payload_bits) - 1
    else:
        words = np.lexsort(columns[::-1])
        keys = columns.take(words, axis=1)
    is_head = np.ones(size, bool)
    (keys[:, 1:] != keys[:, :-1]).any(axis=0, out=is_head[1:])
    distinct = np.asarray(coords.take(words[is_head], axis=0), order=order)
    return distinct, words | is_head * HEAD


@cold_start.working()
def indices(words: Array, row_mask: int) -> tuple[Array, Array, Array]:
    """Return what `Runs.indices` does."""
    rows, is_head = _rows(words, row_mask), words < 0
    inverse, starts = np.empty(len(words), np.int64), np.flatnonzero(is_head)
    inverse[rows] = is_head.cumsum() - 1
    return inverse, _counts(starts, len(words)), rows[starts]


@cold_start.working()
def fold(
    words: Array, row_mask: int, matrix: Array, fold_at: FoldAt, dtype: np.dtype, divides: bool
) -> Array:
    """Return each run's total in `dtype`. Unlike `reduceat`, `ufunc.at` goes in input order."""
    rows, width = _rows(words, row_mask), matrix.shape[1]
    starts, later = np.flatnonzero(words < 0), np.flatnonzero(words >= 0)
    totals = matrix.take(rows[starts], axis=0).astype(dtype, copy=False)
    groups = later - np.arange(1, len(later) + 1)
    # It is quick only on vectors of one dtype.
    cells = (groups[:, None] * width + np.arange(width)).ravel()
    fold_at(totals.ravel(), cells, matrix.take(rows[later], axis=0).astype(dtype).ravel())
    return totals / _counts(starts, len(words))[:, None] if divides else totals


def _rows(words: Array, row_mask: int) -> Array:
    return words & row_mask if row_mask else np.arange(len(words))


def _counts(starts: Array, size: int) -> Array:
    return np.concatenate([starts[1:], [size]]) - starts
