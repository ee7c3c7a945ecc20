"""Packs rows into integer keys, spreads them over buckets, and unpacks them again.

A key is the row's columns, less their minima, side by side in the fewest bits. Its top bits
choose a bucket. The rest go into a 64-bit *word*, above a payload:

    | head flag | ... | rest of the key | payload: the row's number, or its value |

Indices are cast to unsigned, which removes Numba's wrap-around checks.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy import int64, uint64

from coalesce._kernels import threads
from coalesce._kernels.jit import helper, kernel, prefetch
from coalesce._types import Array

# Tuples make the column count a compile-time constant. Beyond this many, one kernel serves all.
_MAX_UNROLLED_COLUMNS = 4

# The hardware's own prefetching stops at every page, so kernels ask this many rows ahead.
READ_AHEAD = 256

PerColumn = tuple[int, ...] | Array


class Layout(NamedTuple):
    """Each column's minimum (wrapped to int64) and width in bits, and the widths' total."""

    lows: PerColumn
    widths: PerColumn
    bits: int


def find_layout(coords: Array) -> Layout:
    """Return the narrowest layout that holds every row of non-empty `coords`."""

    def scan(span: tuple[int, int]) -> Array:
        bounds = np.empty((2, coords.shape[1]), coords.dtype)
        _find_bounds(coords, *span, bounds)
        return bounds

    found = threads.run(scan, threads.spans(len(coords)))
    if len(found) == 1:
        lows, highs = found[0].tolist()
    else:
        lows, highs = np.min(found, axis=0)[0].tolist(), np.max(found, axis=0)[1].tolist()
    return _layout(lows, highs)


def _layout(lows: list[int], highs: list[int]) -> Layout:
    widths = [(high - low).bit_length() for low, high in zip(lows, highs, strict=True)]
    wrapped = [low - (1 << 64) if low >= 1 << 63 else low for low in lows]
    return Layout(per_column(wrapped), per_column(widths), sum(widths))


def per_column(numbers: list[int]) -> PerColumn:
    """Return a number for each column in the form that kernels loop over quickest."""
    return np.array(numbers, int64) if len(numbers) > _MAX_UNROLLED_COLUMNS else tuple(numbers)


@kernel
def _find_bounds(coords: Array, start: int, stop: int, bounds: Array) -> None:
    # A column at a time keeps its bounds in registers; blocks keep the rows in cache meanwhile.
    block = 64
    for column in range(coords.shape[1]):
        bounds[0, column] = bounds[1, column] = coords[start, column]
    while start < stop:
        end = start + block if start + block < stop else stop
        for row in range(start, end, 2):
            prefetch(coords, (row + READ_AHEAD) * coords.strides[0])
        for column in range(coords.shape[1]):
            low, high = bounds[0, column], bounds[1, column]
            for row in range(start, end):
                value = coords[uint64(row), column]
                low = value if value < low else low
                high = value if value > high else high
            bounds[0, column], bounds[1, column] = low, high
        start = end


@helper
def _pack(coords: Array, row: int, lows: PerColumn, widths: PerColumn) -> Any:
    prefetch(coords, (row + READ_AHEAD) * coords.strides[0])
    key = uint64(0)
    for column in range(len(lows)):
        offset = uint64(coords[uint64(row), column]) - uint64(lows[column])
        key = (key << uint64(widths[column])) | offset
    return key


@kernel
def count_buckets(
    coords: Array,
    start: int,
    stop: int,
    lows: PerColumn,
    widths: PerColumn,
    rest_bits: int,
    counts: Array,
) -> None:
    """Add each row of the span to its bucket's count."""
    for row in range(start, stop):
        counts[_pack(coords, row, lows, widths) >> uint64(rest_bits)] += 1


@kernel
def fill_buckets(
    coords: Array,
    start: int,
    stop: int,
    lows: PerColumn,
    widths: PerColumn,
    rest_bits: int,
    payload_bits: int,
    carried: Array,
    cursors: Array,
    words: Array,
) -> None:
    """Write each row's word at its bucket's cursor. An empty `carried` means row numbers."""
    rest_mask = uint64((1 << rest_bits) - 1)
    payload_mask = (1 << payload_bits) - 1
    for row in range(start, stop):
        key = _pack(coords, row, lows, widths)
        payload = int64(carried[uint64(row)]) if len(carried) else row & payload_mask
        bucket = key >> uint64(rest_bits)
        position = cursors[bucket]
        cursors[bucket] = position + 1
        words[uint64(position)] = (int64(key & rest_mask) << payload_bits) | payload
        # The hardware cannot follow a thousand streams, so ask for each one's next line.
        prefetch(words, 8 * position + 64)


@kernel
def unpack_buckets(
    words: Array,
    edges: Array,
    first_bucket: int,
    stop_bucket: int,
    group: int,
    lows: PerColumn,
    widths: PerColumn,
    rest_bits: int,
    payload_bits: int,
    out: Array,
) -> None:
    """Write the distinct rows of sorted buckets to `out`, from row `group` on."""
    rest_mask = (1 << rest_bits) - 1
    group -= 1
    for bucket in range(first_bucket, stop_bucket):
        for position in range(edges[bucket], edges[bucket + 1]):
            word = words[uint64(position)]
            # Writing a repeated row again is cheaper than a mispredicted branch.
            group += word < 0
            key = (bucket << rest_bits) | ((word >> payload_bits) & rest_mask)
            for back in range(len(lows)):
                column = len(lows) - 1 - back
                offset = key & ((1 << widths[column]) - 1)
                out[uint64(group), uint64(column)] = uint64(offset) + uint64(lows[column])
                key >>= widths[column]


def key_prefixes(coords: Array, layout: Layout, bits: int) -> Array:
    """Return the top `bits` bits of each row's key, as an `(N, 1)` array."""
    widths = np.array(layout.widths, int64)
    kept = np.clip(bits - (np.cumsum(widths) - widths), 0, widths)
    columns = np.flatnonzero(kept)
    parts = (
        columns,
        np.array(layout.lows, int64)[columns],
        kept[columns],
        (widths - kept)[columns],
    )
    out = np.empty((len(coords), 1), int64)
    threads.run(lambda span: _pack_prefixes(coords, *span, *parts, out), threads.spans(len(coords)))
    return out


@kernel
def _pack_prefixes(
    coords: Array,
    start: int,
    stop: int,
    columns: Array,
    lows: Array,
    kept: Array,
    dropped: Array,
    out: Array,
) -> None:
    for row in range(start, stop):
        prefetch(coords, (row + READ_AHEAD) * coords.strides[0])
        key = uint64(0)
        for part in range(len(columns)):
            offset = uint64(coords[uint64(row), uint64(columns[part])]) - uint64(lows[part])
            key = (key << uint64(kept[part])) | (offset >> uint64(dropped[part]))
        out[uint64(row), 0] = key
