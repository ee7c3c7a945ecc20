"""Looks rows up among ascending ones: a table over their top bits, then a binary search."""

from typing import Any

import numpy as np
from numpy import int64, uint64

from coalesce._common.types import Array
from coalesce._kernels import rows
from coalesce._kernels.runtime import threads
from coalesce._kernels.runtime.intrinsics import (
    BLOCK,
    assume,
    branchless_where,
    prefetch,
    stack_array,
)
from coalesce._kernels.runtime.jit import PerColumn, helper, kernel, per_column, task_kernel
from coalesce._kernels.sorting import layouts
from coalesce._kernels.tuning import Tuning

TopBits = tuple[PerColumn, PerColumn, PerColumn]
"""Each column's minimum, how many of its low bits are dropped, and how many bits are kept."""


class RowTable:
    """Where the rows of a non-empty int64 matrix start, for each value of their keys' top bits."""

    def __init__(self, coords: Array, tuning: Tuning) -> None:
        self._coords, self._tuning = rows.contiguous(coords, tuning), tuning
        layout = layouts.find_layout(self._coords, tuning)
        room = max(len(coords) // tuning.rows_per_search_slot, 1).bit_length()
        kept: list[int] = []
        for width in layout.widths:
            kept.append(min(int(width), room - sum(kept)))
        # A shift by all 64 bits is undefined, and matters only where no bit is kept.
        dropped = [
            min(int(width) - bits, 63) for width, bits in zip(layout.widths, kept, strict=True)
        ]
        self._top = layout.lows, per_column(dropped), per_column(kept)
        self._starts = np.zeros((1 << sum(kept)) + 1, np.int32)
        self.is_ascending = _fill(self._coords, self._top, self._starts)

    def find(self, queries: Array) -> Array:
        """Return the number of each row of `queries`, or -1."""
        out, given = np.empty(len(queries), np.int64), rows.contiguous(queries, self._tuning)
        tasks = threads.tasks_for(len(queries), self._tuning)
        threads.run_kernel(_search, tasks, self._coords, self._top, self._starts, given, out)
        return out


@helper
def _slot(coords: Array, row: int, top: TopBits) -> Any:
    """A row outside the layout gets any slot, and is then not found there."""
    (lows, dropped, kept), slot = top, uint64(0)
    for column in range(len(lows)):
        offset = (uint64(coords[uint64(row), column]) - uint64(lows[column])) >> uint64(
            dropped[column]
        )
        slot = slot << uint64(kept[column]) | offset & uint64((1 << kept[column]) - 1)
    return slot


@helper
def _compare(left: Array, one: int, right: Array, other: int, top: TopBits) -> tuple[bool, bool]:
    """Return whether the left row is below the right one, and whether they are the same."""
    is_below, is_same = False, True
    for column in range(len(top[0])):
        value, other_value = left[uint64(one), column], right[uint64(other), column]
        is_below |= is_same & (value < other_value)
        is_same &= value == other_value
    return is_below, is_same


@kernel
def _fill(coords: Array, top: TopBits, starts: Array) -> bool:
    """Fill zeroed `starts`, and return whether the rows ascend."""
    assume(coords.shape[1] == len(top[0]))
    is_ascending = True
    for row in range(len(coords)):
        starts[_slot(coords, row, top) + uint64(1)] = row + 1
        if row:
            is_ascending &= _compare(coords, row - 1, coords, row, top)[0]
    end = 0
    for slot in range(len(starts)):
        end = starts[slot] if starts[slot] > end else end
        starts[slot] = end
    return is_ascending


@task_kernel
def _search(
    task: Array, coords: Array, top: TopBits, starts: Array, queries: Array, out: Array
) -> None:
    """Take a block of queries through each step together, so that their cache misses overlap."""
    assume((coords.shape[1] == len(top[0])) & (queries.shape[1] == len(top[0])))
    start, stop, _ = task
    bases, lengths, last = stack_array(BLOCK), stack_array(BLOCK), len(coords) - 1
    for block in range(start, stop, BLOCK):
        lanes, longest = BLOCK if block + BLOCK < stop else stop - block, 0
        for lane in range(lanes):
            bases[lane] = int64(_slot(queries, block + lane, top))
            prefetch(starts, 4 * bases[lane])
        for lane in range(lanes):
            base, end = starts[uint64(bases[lane])], starts[uint64(bases[lane] + 1)]
            bases[lane], lengths[lane] = base if base < last else last, end - base
            longest = end - base if end - base > longest else longest
            prefetch(coords, (base + (end - base >> 1)) * coords.strides[0])
        while longest > 1:
            for lane in range(lanes):
                base, half = bases[lane], lengths[lane] >> 1
                is_below = _compare(queries, block + lane, coords, base + half, top)[0]
                bases[lane], lengths[lane] = (
                    branchless_where(is_below, base, base + half),
                    lengths[lane] - half,
                )
                prefetch(coords, (bases[lane] + (lengths[lane] >> 1)) * coords.strides[0])
            longest -= longest >> 1
        for lane in range(lanes):
            is_same = _compare(queries, block + lane, coords, bases[lane], top)[1]
            out[uint64(block + lane)] = branchless_where(is_same, bases[lane], -1)
