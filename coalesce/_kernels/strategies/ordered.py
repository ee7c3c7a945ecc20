"""Rows that arrive in order need no sort."""

from typing import NamedTuple

import numpy as np
from numpy import uint64

from coalesce._common.types import Array
from coalesce._kernels import rows
from coalesce._kernels.runtime import threads
from coalesce._kernels.runtime.intrinsics import BLOCK, assume, read_ahead
from coalesce._kernels.runtime.jit import kernel
from coalesce._kernels.sorting.keys import PerColumn, per_column
from coalesce._kernels.sorting.runs import HEAD, IN_PLACE, Runs, split_runs

# Sorting fewer rows is so quick that looking first would not pay.
MIN_ROWS = 1 << 14


class Ordered(NamedTuple):
    """Rows that never descend, or never ascend."""

    flags: Array
    """An int8 for each row, negative where it differs from the one before."""
    spans: list[tuple[int, int]]
    heads: list[int]
    """How many flags are negative in each span."""
    step: int
    """-1 if rows descend, else 1."""
    has_repeats: bool


def find_order(coords: Array, sample: Array) -> Ordered | None:
    """Return the order of `coords`, if they have one that saves the sort."""
    before, after = sample[0, :-1], sample[0, 1:]
    if (before < after).any() and (before > after).any():
        return None
    size, columns = len(coords), per_column([0] * coords.shape[1])
    flags, spans = np.empty(size, np.int8), threads.spans(size)
    flags[0] = -1
    steps = threads.run(lambda span: _flag_steps(coords, *span, columns, flags), spans)
    rises, falls = map(sum, zip(*steps, strict=True))
    if rises and falls:
        return None
    heads = [sum(counts) + (start == 0) for counts, (start, _) in zip(steps, spans, strict=True)]
    return Ordered(flags, spans, heads, -1 if falls else 1, rises + falls < size - 1)


def group(coords: Array, found: Ordered, order: rows.Order) -> tuple[Array, Runs]:
    """Return the distinct rows of ordered `coords`, and their runs."""
    flags, spans, heads, step, _ = found
    if step < 0:
        coords, flags = coords[::-1], np.concatenate([flags[:1], flags[:0:-1]])
        heads = [int(np.count_nonzero(flags[slice(*span)])) for span in spans]
    runs = split_runs(flags, IN_PLACE, spans, heads)
    columns = per_column([0] * coords.shape[1])
    out = np.empty((runs.size, coords.shape[1]), coords.dtype, order)
    # Past the span where a task starts, it has only repeats.
    stops = [stop for (_, stop), count in zip(spans, heads, strict=True) if count]
    tasks = [
        (start, stop, first) for (start, _, first), stop in zip(runs.tasks, stops, strict=True)
    ]
    threads.run(lambda task: _copy_heads(coords, flags, *task, columns, out), tasks)
    if step > 0:
        return out, runs
    words = np.empty(len(flags), np.int64)
    threads.run(lambda task: _number_backwards(flags, *task[:2], words), runs.tasks)
    return out, runs._replace(words=words, row_mask=~HEAD)


@kernel
def _flag_steps(
    coords: Array, start: int, stop: int, columns: PerColumn, flags: Array
) -> tuple[int, int]:
    """Flag rows and count rises and falls, giving up once there are both."""
    assume(coords.shape[1] == len(columns))
    rises = falls = 0
    start += start == 0
    while start < stop and not (rises and falls):
        end = start + BLOCK if start + BLOCK < stop else stop
        for row in range(start, end, 4):
            read_ahead(coords, row)
        for row in range(start, end):
            is_above, is_same = False, True
            for column in range(len(columns)):
                before, value = coords[uint64(row - 1), column], coords[uint64(row), column]
                is_above |= is_same & (value > before)
                is_same &= value == before
            flags[uint64(row)] = is_same - 1
            rises += is_above
            falls += not (is_above | is_same)
        start = end
    return rises, falls


@kernel
def _copy_heads(
    coords: Array, flags: Array, start: int, stop: int, group: int, columns: PerColumn, out: Array
) -> None:
    assume((coords.shape[1] == len(columns)) & (out.shape[1] == len(columns)))
    group -= 1
    for row in range(start, stop):
        read_ahead(coords, row)
        # Writing a repeated row again is cheaper than a mispredicted branch.
        group += flags[uint64(row)] < 0
        for column in range(len(columns)):
            out[uint64(group), column] = coords[uint64(row), column]


@kernel
def _number_backwards(flags: Array, start: int, stop: int, words: Array) -> None:
    """Give reversed rows their numbers in the input, which ascend within each run."""
    for end in range(start + 1, stop + 1):
        if end == stop or flags[uint64(end)] < 0:
            for position in range(start, end):
                words[uint64(position)] = len(words) - end + position - start
            words[uint64(start)] |= HEAD
            start = end
