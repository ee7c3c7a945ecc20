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
    lows = [int(column.min()) for column in coords.T]
    widths = [
        (int(column.max()) - low).bit_length() for column, low in zip(coords.T, lows, strict=True)
    ]
    if sum(widths) + row_bits(len(coords)) < 64:
        return _sort_packed(coords, lows, widths, order)
    rows = np.lexsort(coords.T[::-1])
    ordered = coords.take(rows, axis=0)
    is_head = np.concatenate([[True], (ordered[1:] != ordered[:-1]).any(axis=1)])
    return np.asarray(ordered[is_head], order=order), rows | is_head * HEAD


def _sort_packed(
    coords: Array, lows: list[int], widths: list[int], order: Order
) -> tuple[Array, Array]:
    """Work in place and let integers wrap, since new memory takes longer than the arithmetic."""
    size, payload_bits = len(coords), row_bits(len(coords))
    words, spare, origin = np.zeros(size, np.uint64), np.arange(size, dtype=np.uint64), 0
    for column, low, width in zip(coords.T, lows, widths, strict=True):
        words <<= np.uint64(width)
        np.add(words, column, out=words, dtype=np.uint64, casting="unsafe")
        origin = (origin << width) + low
    words -= np.uint64(origin % (1 << 64))
    words <<= np.uint64(payload_bits)
    words |= spare
    words, spare = words.view(np.int64), spare.view(np.int64)
    words.sort()

    keys = np.right_shift(words, payload_bits, out=spare)
    is_head = np.concatenate([[True], keys[1:] != keys[:-1]])
    keys = keys[is_head]
    distinct, offsets = np.empty((len(keys), len(widths)), coords.dtype, order), spare[: len(keys)]
    for column, low, width in zip(distinct.T[::-1], lows[::-1], widths[::-1], strict=True):
        np.bitwise_and(keys, (1 << width) - 1, out=offsets)
        np.add(offsets, coords.dtype.type(low), out=column, dtype=np.int64, casting="unsafe")
        keys >>= width
    words &= (1 << payload_bits) - 1
    words |= np.multiply(is_head, HEAD, out=spare)
    return distinct, words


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
    later, width = np.flatnonzero(words >= 0), matrix.shape[1]
    ordered = matrix.take(_rows(words, row_mask), axis=0)
    totals = ordered.compress(words < 0, axis=0).astype(dtype, copy=False)
    groups = later - np.arange(1, len(later) + 1)
    # It is quick only on vectors of one dtype.
    cells = (groups[:, None] * width + np.arange(width)).ravel()
    fold_at(totals.ravel(), cells, ordered.take(later, axis=0).astype(dtype).ravel())
    return totals / _counts(np.flatnonzero(words < 0), len(words))[:, None] if divides else totals


def _rows(words: Array, row_mask: int) -> Array:
    return words & row_mask if row_mask else np.arange(len(words))


def _counts(starts: Array, size: int) -> Array:
    return np.asarray(np.concatenate([starts[1:], [size]]) - starts)
