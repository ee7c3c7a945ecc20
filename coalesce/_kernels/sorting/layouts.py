"""Finds the bounds of each column, and from them how many bits it takes in a key."""

from typing import Any, NamedTuple

import numpy as np
from numpy import int64, uint64

from coalesce._common.types import Array
from coalesce._kernels.runs import HEAD
from coalesce._kernels.runtime import threads
from coalesce._kernels.runtime.intrinsics import BLOCK, assume, read_ahead, tuple_setitem
from coalesce._kernels.runtime.jit import (
    MAX_UNROLLED_COLUMNS,
    PerColumn,
    helper,
    per_column,
    task_kernel,
)
from coalesce._kernels.tuning import Tuning


class Layout(NamedTuple):
    """Each column's minimum (wrapped to int64) and width in bits, and the widths' total."""

    lows: PerColumn
    widths: PerColumn
    bits: int


def find_layout(coords: Array, tuning: Tuning) -> Layout:
    """Return the narrowest layout that holds every row of non-empty `coords`."""
    return layout_for(find_bounds(coords, threads.tasks_for(len(coords), tuning)))


def find_bounds(coords: Array, tasks: Array) -> Array:
    """Return each column's minimum and maximum among row 0 and each task's, as `(T, 2, D)`."""
    bounds = np.empty((len(tasks), 2, coords.shape[1]), coords.dtype)
    if coords.shape[1] > MAX_UNROLLED_COLUMNS:
        threads.run_kernel(_find_wide_bounds, tasks, coords, bounds)
    else:
        threads.run_kernel(_find_bounds, tasks, coords, (0,) * coords.shape[1], bounds)
    return bounds


def layout_for(bounds: Array) -> Layout:
    """Return the narrowest layout that holds all of some `(2, D)` bounds."""
    lows, widths = [], []
    for least, most in bounds.T.tolist():
        low, high = min(least), max(most)
        lows.append(low - (1 << 64) if low >= 1 << 63 else low)
        widths.append((high - low).bit_length())
    return Layout(per_column(lows), per_column(widths), sum(widths))


def guess_bounds(sample: Array, is_tight: bool = False) -> Array:
    """Widen a `(D, S)` sample's bounds, so that they hold the other rows too.

    A tight guess takes no more bits than the sample. Any other leaves room for the tails of a bell
    curve: a needless bit costs a sort a hundredth of its time, and a row beyond the guess a sixth.
    """
    limits = np.iinfo(sample.dtype)
    lows, highs = [], []
    for low, high in zip(sample.min(1).tolist(), sample.max(1).tolist(), strict=True):
        start, extent = 0, _whole_bits(high - low)
        # Ids mostly start at 0. Anything else gets the same margin on both sides.
        if low < 0 or high > extent:
            room = 0 if is_tight else 2 * (high - low) // 3
            extent = min(_whole_bits(high - low + room), limits.max - limits.min)
            start = (low + high - extent + 1) // 2
        lows.append(min(max(start, limits.min), limits.max - extent))
        highs.append(lows[-1] + extent)
    return np.array([[lows, highs]], sample.dtype)


def _whole_bits(extent: int) -> int:
    return (1 << extent.bit_length()) - 1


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


@task_kernel
def _find_bounds(task: Array, coords: Array, zeros: Any, bounds: Array) -> None:
    lows, highs = flipped_bounds(coords, task[0], task[1], zeros)
    for column in range(len(zeros)):
        bounds[task[2], 0, column] = lows[column] ^ sign_flip(coords)
        bounds[task[2], 1, column] = highs[column] ^ sign_flip(coords)


@task_kernel
def _find_wide_bounds(task: Array, coords: Array, bounds: Array) -> None:
    """A column at a time keeps its bounds in registers. Blocks keep the rows in cache meanwhile."""
    lows, highs = bounds[task[2], 0], bounds[task[2], 1]
    for column in range(coords.shape[1]):
        lows[column] = highs[column] = coords[0, column]
    for start in range(task[0], task[1], BLOCK):
        end = min(start + BLOCK, task[1])
        for row in range(start, end, 2):
            read_ahead(coords, row)
        for column in range(coords.shape[1]):
            low, high = lows[column], highs[column]
            for row in range(start, end):
                value = coords[uint64(row), column]
                low, high = min(low, value), max(high, value)
            lows[column], highs[column] = low, high
