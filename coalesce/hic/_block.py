"""Cuts a block of the symmetric matrix out of its upper triangle."""

import numpy as np
from numpy import uint64

from coalesce._common.types import Array
from coalesce._kernels.runtime.intrinsics import LINE, STREAM_AHEAD, assume, prefetch
from coalesce._kernels.runtime.jit import helper, kernel
from coalesce.hic._bins import MAX_BINS


def check_block(rows: range, columns: range) -> None:
    """Require two ranges of bins that make a block on or above the diagonal."""
    if not (isinstance(rows, range) and isinstance(columns, range)):
        raise TypeError(f"rows and columns must be ranges of bin ids; got {rows!r} and {columns!r}")
    if not (
        rows.step == columns.step == 1
        and 0 <= rows.start <= columns.start
        and rows.start <= rows.stop <= columns.stop
    ):
        raise ValueError(f"the columns {columns} must not start or stop before the rows {rows}")
    if columns.stop > 2 * MAX_BINS:
        raise ValueError(f"the columns {columns} lie far beyond the limit of {MAX_BINS:,} bins")


def cut_block(
    coords: Array, counts: Array, rows: range, columns: range
) -> tuple[Array, Array, Array]:
    """Return what `Contacts.block` does, from sorted upper-triangle pixels."""
    by_row = np.zeros((3, len(rows)), np.int64)
    stored, size = _measure(coords, rows.start, columns.start, columns.stop, by_row)
    if stored < 0:
        raise ValueError(
            "coords was edited, and is no longer distinct, ascending and upper-triangle"
        )
    local, sources = np.empty((size, 2), np.int64), np.empty(size, np.int64)
    kept = np.empty(stored, counts.dtype)
    _fill(coords, counts, rows.start, columns.start, by_row, local, sources, kept)
    return local, sources, kept


@helper
def _seek(coords: Array, low: int, row: int, column: int) -> int:
    """Return the first position from `low` on that is not before `(row, column)`."""
    # Galloping, since the answer is usually near, and far probes miss the cache.
    step, high = 1, low
    while high < len(coords) and _is_before(coords, high, row, column):
        low, high, step = high + 1, high + step, 2 * step
    high = high if high < len(coords) else len(coords)
    while low < high:
        middle = (low + high) >> 1
        if _is_before(coords, middle, row, column):
            low = middle + 1
        else:
            high = middle
    return low


@helper
def _is_before(coords: Array, position: int, row: int, column: int) -> bool:
    one, other = coords[uint64(position), 0], coords[uint64(position), 1]
    return bool(one < row or (one == row and other < column))


@helper
def _is_mirrored_in_block(row: int, column: int, bottom: int, left: int) -> bool:
    return left <= row < column < bottom


@kernel
def _measure(coords: Array, top: int, left: int, right: int, by_row: Array) -> tuple[int, int]:
    """Find each row's stored pixels and its first place in the output; return both totals.

    They are -1 if the pixels met are out of order.
    """
    assume(coords.shape[1] == 2)
    starts, stops, cursors, bottom = by_row[0], by_row[1], by_row[2], top + by_row.shape[1]
    stop = stored = size = 0
    for row in range(top, bottom):
        start = _seek(coords, stop, row, left)
        # Skipping the pixels beyond the block throws the hardware's own prefetching off.
        for ahead in range(STREAM_AHEAD, 2 * STREAM_AHEAD, LINE):
            prefetch(coords, start * coords.strides[0] + ahead)
        stop = _seek(coords, start, row, right)
        least = left if left > row else row
        for position in range(start, stop):
            column = coords[uint64(position), 1]
            if coords[uint64(position), 0] != row or not least <= column < right:
                return -1, -1
            least = column + 1
            if _is_mirrored_in_block(row, column, bottom, left):
                cursors[uint64(column - top)] += 1
        starts[row - top], stops[row - top] = start, stop
        stored += stop - start
        cursors[row - top], size = size, size + cursors[row - top] + stop - start
    return stored, size


@kernel
def _fill(
    coords: Array,
    counts: Array,
    top: int,
    left: int,
    by_row: Array,
    local: Array,
    sources: Array,
    kept: Array,
) -> None:
    """Mirror images come from earlier rows and lie left of a row's own pixels: no sort is due."""
    assume((coords.shape[1] == 2) & (local.shape[1] == 2))
    starts, stops, cursors, bottom = by_row[0], by_row[1], by_row[2], top + by_row.shape[1]
    source = 0
    for row in range(top, bottom):
        place = uint64(cursors[row - top])
        for position in range(starts[row - top], stops[row - top]):
            column = coords[uint64(position), 1]
            local[place, 0], local[place, 1], sources[place] = row - top, column - left, source
            place += uint64(1)
            if _is_mirrored_in_block(row, column, bottom, left):
                mirror = uint64(cursors[uint64(column - top)])
                cursors[uint64(column - top)] += 1
                local[mirror, 0], local[mirror, 1] = column - top, row - left
                sources[mirror] = source
            kept[uint64(source)] = counts[uint64(position)]
            source += 1
