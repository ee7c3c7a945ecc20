"""Rows that arrive in order need no sort."""

import numpy as np
from numpy import uint64

from coalesce._kernels import rows, threads
from coalesce._kernels.buckets import MAX_UNBUCKETED_ROWS
from coalesce._kernels.jit import helper, kernel, prefetch
from coalesce._kernels.keys import READ_AHEAD, PerColumn, per_column
from coalesce._kernels.runs import HEAD, Runs, number_runs
from coalesce._types import Array

_PROBED_ROWS = 64


class Order:
    """How the rows of `coords` follow one another, as far as that saves a sort.

    Attributes:
        step: 1 if rows ascend strictly, -1 if they descend strictly, else 0.
        never_descends: Whether rows are sorted, perhaps with repeats.
    """

    def __init__(self, coords: Array) -> None:
        size = len(coords)
        self.step = int(size <= 1)
        self.never_descends = size <= 1
        # Sorting one bucket is so quick that looking first would not pay.
        if size <= MAX_UNBUCKETED_ROWS:
            return
        self._coords, self._columns = coords, per_column([0] * coords.shape[1])
        if min(_count_steps(coords, 0, _PROBED_ROWS, self._columns)):
            return
        self._spans = threads.spans(size)
        steps = threads.run(lambda span: _count_steps(coords, *span, self._columns), self._spans)
        self._rises = [up for up, _ in steps]
        falls = sum(down for _, down in steps)
        self.step = (sum(self._rises) == size - 1) - (falls == size - 1)
        self.never_descends = not falls

    def find_runs(self, order: rows.Order) -> tuple[Array, Runs]:
        """Return the distinct rows and the runs of rows that never descend."""
        coords, words = self._coords, np.empty(len(self._coords), np.int64)
        # Each rise starts a run, and so does row 0.
        runs = number_runs(words, ~HEAD, self._spans, [self._rises[0] + 1, *self._rises[1:]])
        out = np.empty((runs.size, coords.shape[1]), coords.dtype, order)
        heads = threads.run(
            lambda task: _flag(
                coords, *runs.tasks[task], self._rises[task], self._columns, words, out
            ),
            range(len(runs.tasks)),
        )
        # A run that crosses into the next span belongs to the task where it starts.
        starts = [
            (head, task[2]) for head, task in zip(heads, runs.tasks, strict=True) if head >= 0
        ]
        stops = [start for start, _ in starts[1:]] + [len(words)]
        tasks = [(start, stop, first) for (start, first), stop in zip(starts, stops, strict=True)]
        return out, runs._replace(tasks=tasks)


def single_runs(size: int, step: int) -> Runs:
    """Return the runs of `size` distinct rows that ascend, or with a `step` of -1, descend."""
    words = np.arange(size, dtype=np.int64)[::step] | HEAD
    return Runs(words, ~HEAD, [(start, stop, start) for start, stop in threads.spans(size)], size)


@helper
def _step(coords: Array, row: int, columns: PerColumn) -> int:
    """Return 1, 0 or -1 as the row is above, equal to or below the one before it."""
    prefetch(coords, (row + READ_AHEAD) * coords.strides[0])
    step = 0
    for back in range(len(columns)):
        column = uint64(len(columns) - 1 - back)
        before, value = coords[uint64(row - 1), column], coords[uint64(row), column]
        step = step if value == before else 2 * (value > before) - 1
    return step


@kernel
def _count_steps(coords: Array, start: int, stop: int, columns: PerColumn) -> tuple[int, int]:
    """Count rises and falls, giving up once there are both."""
    rises = falls = 0
    for row in range(start + (start == 0), stop):
        step = _step(coords, row, columns)
        rises += step > 0
        falls += step < 0
        if (rises > 0) & (falls > 0):
            break
    return rises, falls


@kernel
def _flag(
    coords: Array,
    start: int,
    stop: int,
    group: int,
    rises: int,
    columns: PerColumn,
    words: Array,
    out: Array,
) -> int:
    """Write the span's words and distinct rows; return its first head, or -1."""
    first_head = -1
    for row in range(start, stop):
        is_head = row == 0 or (rises > 0 and _step(coords, row, columns) != 0)
        words[uint64(row)] = row | (HEAD if is_head else 0)
        group += is_head
        first_head = row if is_head & (first_head < 0) else first_head
        if first_head >= 0:
            for column in range(len(columns)):
                out[uint64(group - 1), column] = coords[uint64(row), column]
    return first_head
