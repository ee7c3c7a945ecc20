"""Rows in sorted order, and the indices that can be read off that order."""

from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np
from numpy import uint64

from coalesce._common.types import Array
from coalesce._kernels.runtime import threads
from coalesce._kernels.runtime.intrinsics import LOOK_AHEAD, STREAM_AHEAD, choose, prefetch
from coalesce._kernels.runtime.jit import kernel

HEAD = -(1 << 63)
"""The sign bit, set on the first word of each run."""
LOW_HALF = 0 if np.little_endian else 1
"""Which of a word's two halves in memory holds a carried value."""
IN_PLACE = 0
"""The row mask of rows that were sorted as they came. Their words are one-byte flags."""


class Runs(NamedTuple):
    """One word per input row, stably sorted; a negative word starts a run of equal rows."""

    words: Array
    row_mask: int
    """The bits of a word that hold its row's number, or `IN_PLACE`."""
    tasks: list[tuple[int, int, int]]
    """`(start, stop, number of the first run)`. No run spans two tasks."""
    size: int
    """The number of runs."""


def number_runs(
    words: Array, row_mask: int, spans: list[tuple[int, int]], lengths: list[int]
) -> Runs:
    """Return the runs of `words`, given how many start in each span."""
    *firsts, total = accumulate(lengths, initial=0)
    tasks = [(*span, first) for span, first in zip(spans, firsts, strict=True)]
    return Runs(words, row_mask, tasks, total)


def split_runs(
    words: Array, row_mask: int, spans: list[tuple[int, int]], lengths: list[int] | None = None
) -> Runs:
    """Return the runs of `words` with a task for each span in which a run starts."""
    if lengths is None:
        lengths = threads.run(lambda span: int(np.count_nonzero(words[slice(*span)] < 0)), spans)
    # A run that crosses into the next span belongs to the task where it starts.
    starts = [
        _next_head(words, start) for (start, _), count in zip(spans, lengths, strict=True) if count
    ]
    aligned = list(pairwise([*starts, len(words)]))
    return number_runs(words, row_mask, aligned, [count for count in lengths if count])


@kernel
def _next_head(words: Array, position: int) -> int:
    while words[position] >= 0:
        position += 1
    return position


def describe(runs: Runs) -> tuple[Array, Array, Array]:
    """Return each row's run, each run's length, and each run's first row."""
    inverse = np.empty(len(runs.words), np.int64)
    counts, first = np.empty(runs.size, np.int64), np.empty(runs.size, np.int64)
    threads.run(
        lambda task: _describe(runs.words, *task, runs.row_mask, inverse, counts, first), runs.tasks
    )
    return inverse, counts, first


@kernel
def _describe(
    words: Array,
    start: int,
    stop: int,
    group: int,
    row_mask: int,
    inverse: Array,
    counts: Array,
    first: Array,
) -> None:
    group -= 1
    head = head_row = start
    for position in range(start, stop):
        if row_mask and position + LOOK_AHEAD < stop:
            prefetch(inverse, 8 * (words[uint64(position + LOOK_AHEAD)] & row_mask))
        word = words[uint64(position)]
        row = word & row_mask if row_mask else position
        group += word < 0
        prefetch(words, words.itemsize * position + STREAM_AHEAD)
        prefetch(counts, 8 * group + STREAM_AHEAD)
        prefetch(first, 8 * group + STREAM_AHEAD)
        head = choose(word < 0, position, head)
        head_row = choose(word < 0, row, head_row)
        inverse[uint64(row)] = group
        counts[uint64(group)] = position - head + 1
        first[uint64(group)] = head_row


def end_rows(runs: Runs, *, last: bool = False) -> Array:
    """Return each run's first row, or its last."""
    rows = np.empty(runs.size, np.int64)
    threads.run(lambda task: _end_rows(runs.words, *task, runs.row_mask, last, rows), runs.tasks)
    return rows


@kernel
def _end_rows(
    words: Array, start: int, stop: int, group: int, row_mask: int, last: bool, rows: Array
) -> None:
    group -= 1
    kept = 0
    for position in range(start, stop):
        word = words[uint64(position)]
        group += word < 0
        row = word & row_mask if row_mask else position
        kept = choose(last | (word < 0), row, kept)
        rows[uint64(group)] = kept
