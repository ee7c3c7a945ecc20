"""Which rows belong together, in the form that sorting gives. `labels.py` has the other."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy import uint64

from coalesce._common.types import Array, Order
from coalesce._kernels import plain, rows
from coalesce._kernels.labels import Labels
from coalesce._kernels.runtime import cold_start, threads
from coalesce._kernels.runtime.intrinsics import (
    BLOCK,
    LINE,
    LOOK_AHEAD,
    STREAM_AHEAD,
    assume,
    choose,
    copy_bytes,
    prefetch,
    prefetch_to_write,
    read_ahead,
    stack_array,
)
from coalesce._kernels.runtime.jit import PerColumn, helper, kernel, per_column, task_kernel
from coalesce._kernels.runtime.threads import Result, Span
from coalesce._kernels.tuning import Tuning
from coalesce._kernels.words import IN_PLACE, split_block

Task = Array
"""`(start, stop, number of the first run)`. No run spans two tasks."""
Indices = tuple[Array, Array, Array]
"""`inverse`, `counts` and `first`."""
# A row wider than a cache line is asked for line by line, until the hardware would take over.
_MAX_FETCHED, _WIDE_LOOK_AHEAD = 1024, 16


@dataclass(slots=True)
class Runs:
    """One word per input row, stably sorted; a negative word starts a run of equal rows."""

    words: Array
    row_mask: int  # The bits of a word that hold its row's number, or `IN_PLACE`.
    tasks: Array  # A `Task` in each row.
    size: int  # The number of runs.
    tuning: Tuning
    ready_indices: Indices | None = None  # Made on the way, for the first caller of `indices`.

    def indices(self) -> Indices:
        """Return new arrays of each row's group, each group's size, and each group's first row."""
        if found := self.ready_indices:
            self.ready_indices = None
            return found
        if cold_start.suits(len(self.words), self.tuning):
            return plain.indices(self.words, self.row_mask)
        inverse = threads.shared_array(self.words.shape, np.int64)
        found = inverse, np.empty(self.size, np.int64), np.empty(self.size, np.int64)
        index = _index_by_block if self.suits_blocks(inverse) else _index
        threads.run_kernel(index, self.tasks, self.words, self.row_mask, *found)
        return found

    def expand(self, values: Array) -> Array:
        """Give each row its group's row of numeric `values`, with no need for `inverse`."""
        out = np.empty((len(self.words), *values.shape[1:]), values.dtype)
        source, target = rows.as_bytes(values, self.tuning), rows.as_bytes(out, self.tuning)
        threads.run_kernel(
            _spread, self.tasks_for(target), self.words, self.row_mask, source, target
        )
        return out

    def are_short(self) -> bool:
        """Return whether so few rows repeat that a fold should take the heads first."""
        return len(self.words) <= self.tuning.max_short_run * self.size

    def suits_blocks(self, column: Array) -> bool:
        """Return whether the words number rows of a cached `column`, as loops by block need."""
        return self.row_mask != IN_PLACE and column.nbytes <= self.tuning.max_cached_bytes

    def tasks_for(self, matrix: Array) -> Array:
        """Return tasks for a `task_kernel` over `matrix`, whose wide rows may be worth more."""
        return self._tasks(threads.team_task_count(len(matrix), self.tuning, matrix.strides[0]))

    def run(self, function: Callable[[Task], Result], matrix: Array) -> list[Result]:
        """Map a Python function over such tasks, which must then be larger to pay."""
        count = threads.task_count(len(matrix), self.tuning, matrix.strides[0])
        return threads.run(function, list(self._tasks(count)))

    def _tasks(self, count: int) -> Array:
        return self.tasks if count < 2 * len(self.tasks) else split_runs(self.words, count)[0]

    def distinct_rows(self, coords: Array, order: Order) -> Array:
        """Return the row of `coords` that each run consists of."""
        out = np.empty((self.size, coords.shape[1]), coords.dtype, order)
        words, mask, columns = self.words, self.row_mask, per_column([0] * coords.shape[1])
        # A task that has one run may be long, and its first row says all.
        tasks = self.tasks.copy()
        has_one = np.diff(tasks[:, 2], append=self.size) == 1
        tasks[has_one, 1] = tasks[has_one, 0] + 1
        threads.run_kernel(_copy_heads, tasks, words, mask, coords, columns, out)
        return out


Grouping = Runs | Labels


def split_runs(words: Array, count: int) -> tuple[Array, int]:
    """Return the `tasks` and the `size` of runs, for up to `count` tasks of about equal length."""
    tasks = np.empty((count, 3), np.int64)
    count, size = _split(words, tasks)
    return tasks[:count], size


@helper
def run_end(words: Array, start: int, stop: int) -> int:
    """Return where the run that begins at `start` ends."""
    end = start + 1
    while end < stop and words[uint64(end)] >= 0:
        end += 1
    return end


@helper
def row_at(words: Array, position: int, row_mask: int, matrix: Array) -> Any:
    """Return the number of a sorted row, and ask for a later one of `matrix`."""
    if not row_mask:
        return uint64(position)
    row_bytes = matrix.strides[0]
    if row_bytes <= LINE:
        if position + LOOK_AHEAD < len(words):
            ahead = (words[uint64(position + LOOK_AHEAD)] & row_mask) * row_bytes
            prefetch(matrix, ahead)
            prefetch(matrix, ahead + row_bytes - 1)
    elif position + _WIDE_LOOK_AHEAD < len(words):
        ahead = (words[uint64(position + _WIDE_LOOK_AHEAD)] & row_mask) * row_bytes
        for line in range(0, row_bytes if row_bytes < _MAX_FETCHED else _MAX_FETCHED, LINE):
            prefetch(matrix, ahead + line)
        prefetch(matrix, ahead + row_bytes - 1)
    return uint64(words[uint64(position)] & row_mask)


@kernel
def _split(words: Array, tasks: Array) -> tuple[int, int]:
    """A run that crosses even shares goes to the one where it starts."""
    count = size = 0
    for share in range(len(tasks)):
        start, heads = len(words) * share // len(tasks), 0
        for position in range(start, len(words) * (share + 1) // len(tasks)):
            heads += words[uint64(position)] < 0
        if heads:
            while words[start] >= 0:
                start += 1
            if count:
                tasks[count - 1, 1] = start
            tasks[count, 0], tasks[count, 1], tasks[count, 2] = start, len(words), size
            count, size = count + 1, size + heads
    return count, size


@task_kernel
def _index(
    task: Task, words: Array, row_mask: int, inverse: Array, counts: Array, first: Array
) -> None:
    start, stop, group = task
    group -= 1
    head = head_row = start
    for position in range(start, stop):
        if row_mask and position + LOOK_AHEAD < stop:
            prefetch_to_write(inverse, 8 * (words[uint64(position + LOOK_AHEAD)] & row_mask))
        word = words[uint64(position)]
        row = word & row_mask if row_mask else position
        group += word < 0
        prefetch(words, words.itemsize * position + STREAM_AHEAD)
        prefetch_to_write(counts, 8 * group + STREAM_AHEAD)
        prefetch_to_write(first, 8 * group + STREAM_AHEAD)
        head = choose(word < 0, position, head)
        head_row = choose(word < 0, row, head_row)
        inverse[uint64(row)] = group
        counts[uint64(group)] = position - head + 1
        first[uint64(group)] = head_row


@task_kernel
def _index_by_block(
    task: Task, words: Array, row_mask: int, inverse: Array, counts: Array, first: Array
) -> None:
    (start, stop, group), heads = task, stack_array(BLOCK)
    for block in range(start, stop, BLOCK):
        span = block, min(block + BLOCK, stop)
        group += index_block(words, span, row_mask, group, heads, (inverse, counts, first))


@helper
def index_block(
    words: Array, span: Span, row_mask: int, group: int, heads: Any, indices: Indices
) -> int:
    """Index up to `BLOCK` words, whose first head starts `group`. List the heads and count them."""
    (start, stop), (inverse, counts, first), repeats = span, indices, stack_array(BLOCK)
    count = split_block(words, start, stop, heads, repeats)
    # Apart from the scattered writes, these vectorise.
    for lane in range(count):
        first[uint64(group + lane)], counts[uint64(group + lane)] = heads[lane] & row_mask, 1
    for lane in range(count):
        inverse[uint64(heads[lane] & row_mask)] = group + lane
    # A run may go on from the block before.
    length = counts[uint64(group - 1)] if words[uint64(start)] >= 0 else 0
    for number in range(stop - start - count):
        position, own = start + repeats[number], group + repeats[number] - number - 1
        inverse[uint64(words[uint64(position)] & row_mask)] = own
        counts[uint64(own)] = length = choose(words[uint64(position - 1)] < 0, 1, length) + 1
    return int(count)


@task_kernel
def _spread(task: Task, words: Array, row_mask: int, source: Array, target: Array) -> None:
    group, row_bytes = task[2] - 1, source.shape[1] * source.itemsize
    for position in range(task[0], task[1]):
        group += words[uint64(position)] < 0
        row = row_at(words, position, row_mask, target)
        if source.shape[1] == 1:
            target[row, 0] = source[uint64(group), 0]
        else:
            prefetch(source, group * row_bytes + STREAM_AHEAD)
            copy_bytes(target, np.int64(row) * row_bytes, source, group * row_bytes, row_bytes)


@task_kernel
def _copy_heads(
    task: Task, words: Array, row_mask: int, coords: Array, columns: PerColumn, out: Array
) -> None:
    assume((coords.shape[1] == len(columns)) & (out.shape[1] == len(columns)))
    (start, stop, group), last = task, len(columns) - 1
    group -= 1
    for position in range(start, stop):
        word = words[uint64(position)]
        if not row_mask:
            read_ahead(coords, position)
        elif position + LOOK_AHEAD < stop:
            ahead = (words[uint64(position + LOOK_AHEAD)] & row_mask) * coords.strides[0]
            prefetch(coords, ahead)
            prefetch(coords, ahead + last * coords.strides[1])
        # Writing a repeated row again is cheaper than a mispredicted branch.
        group, row = group + (word < 0), word & row_mask if row_mask else position
        for column in range(len(columns)):
            out[uint64(group), column] = coords[uint64(row), column]
