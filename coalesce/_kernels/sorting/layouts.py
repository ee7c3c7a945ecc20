"""Finds the bounds of each column, and from them how many bits it takes in a key."""

from typing import Any, NamedTuple

import numpy as np
from numpy import int64, uint64

from coalesce._common.types import Array
from coalesce._kernels.runtime import threads
from coalesce._kernels.runtime.intrinsics import assume, read_ahead, tuple_setitem
from coalesce._kernels.runtime.jit import (
    MAX_UNROLLED_COLUMNS,
    PerColumn,
    helper,
    kernel,
    per_column,
)
from coalesce._kernels.tuning import Tuning
from coalesce._kernels.words import HEAD


class Layout(NamedTuple):
    """Each column's minimum (wrapped to int64) and width in bits, and the widths' total."""

    lows: PerColumn
    widths: PerColumn
    bits: int


def find_layout(coords: Array, tuning: Tuning) -> Layout:
    """Return the narrowest layout that holds every row of non-empty `coords`."""
    spans = threads.spans(len(coords), tuning)
    return layout_for(threads.run(lambda span: find_bounds(coords, *span), spans))


def find_bounds(coords: Array, start: int, stop: int) -> Array:
    """Return each column's minimum and maximum among row 0 and a span, as `(2, D)`."""
    bounds = np.empty((2, coords.shape[1]), coords.dtype)
    if coords.shape[1] > MAX_UNROLLED_COLUMNS:
        _find_wide_bounds(coords, start, stop, bounds)
    else:
        _find_bounds(coords, start, stop, (0,) * coords.shape[1], bounds)
    return bounds


def layout_for(bounds: list[Array]) -> Layout:
    """Return the narrowest layout that holds all of these bounds."""
    if len(bounds) > 1:
        bounds = [np.stack([np.min(bounds, axis=0)[0], np.max(bounds, axis=0)[1]])]
    lows, widths = [], []
    for low, high in bounds[0].T.tolist():
        lows.append(low - (1 << 64) if low >= 1 << 63 else low)
        widths.append((high - low).bit_length())
    return Layout(per_column(lows), per_column(widths), sum(widths))


def guess_bounds(sample: Array, is_tight: bool = False) -> Array:
    """Widen a `(D, S)` sample's bounds, so that they hold the other rows too.

    A tight guess takes no more bits than the sample. Any other leaves room for tails, since a
    needless bit costs a sort a hundredth of its time, and a row beyond the guess an eighth.
    """
    limits = np.iinfo(sample.dtype)
    lows, highs = [], []
    least, most = sample.min(1).tolist(), sample.max(1).tolist()
    for column, low, high in zip(sample, least, most, strict=True):
        start, extent = 0, _whole_bits(high - low)
        # Ids mostly start at 0. Anything else gets the same margin on both sides.
        if low < 0 or high > extent:
            room = 0 if is_tight else _room_for_tails(column, low, high)
            extent = min(_whole_bits(high - low + room), limits.max - limits.min)
            start = (low + high - extent + 1) // 2
        lows.append(min(max(start, limits.min), limits.max - extent))
        highs.append(lows[-1] + extent)
    return np.array([lows, highs], sample.dtype)


def _whole_bits(extent: int) -> int:
    return (1 << extent.bit_length()) - 1


def _room_for_tails(sample: Array, low: int, high: int) -> int:
    """Guess how much further all values spread than a sample with these bounds."""
    eighth = (high - low) // 8
    ends = np.count_nonzero(sample <= low + eighth), np.count_nonzero(sample >= high - eighth)
    has_tail = 50 * min(ends) < len(sample)
    # Enough for a bell curve: thousands of values span 7 deviations, and millions 10 or 11.
    return 2 * (high - low) // 3 if has_tail else 0


@helper
def sign_flip(coords: Array) -> int:
    """Return the bit to flip in a coordinate, so that it keeps its order as an int64."""
    return HEAD if coords.dtype.type(-1) > 0 else 0


@helper
def flipped_bounds(coords: Array, start: int, stop: int, zeros: Any) -> tuple[Any, Any]:
    """Return tuples of lows and highs, after `sign_flip`. One pass for all columns vectorises."""
    assume(coords.shape[1] == len(zeros))
    flip, lows, highs = sign_flip(coords), zeros, zeros
    for column in range(len(zeros)):
        lows = highs = tuple_setitem(lows, column, int64(coords[0, column]) ^ flip)
    for row in range(start, stop):
        for column in range(len(zeros)):
            value = int64(coords[uint64(row), column]) ^ flip
            low, high = lows[column], highs[column]
            lows = tuple_setitem(lows, column, value if value < low else low)
            highs = tuple_setitem(highs, column, value if value > high else high)
    return lows, highs


@kernel
def _find_bounds(coords: Array, start: int, stop: int, zeros: Any, bounds: Array) -> None:
    lows, highs = flipped_bounds(coords, start, stop, zeros)
    for column in range(len(zeros)):
        bounds[0, column] = lows[column] ^ sign_flip(coords)
        bounds[1, column] = highs[column] ^ sign_flip(coords)


@kernel
def _find_wide_bounds(coords: Array, start: int, stop: int, bounds: Array) -> None:
    # A column at a time keeps its bounds in registers; blocks keep the rows in cache meanwhile.
    block = 64
    for column in range(coords.shape[1]):
        bounds[0, column] = bounds[1, column] = coords[0, column]
    while start < stop:
        end = start + block if start + block < stop else stop
        for row in range(start, end, 2):
            read_ahead(coords, row)
        for column in range(coords.shape[1]):
            low, high = bounds[0, column], bounds[1, column]
            for row in range(start, end):
                value = coords[uint64(row), column]
                low = value if value < low else low
                high = value if value > high else high
            bounds[0, column], bounds[1, column] = low, high
        start = end
