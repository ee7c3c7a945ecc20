"""Which rows belong together, in the form that sorting gives. `labels.py` has the other.

What is sorted for each row is a 64-bit *word*:

| head flag | ... | the key, or what its bucket leaves of it | payload: row number or value |
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy import uint64
from numpy.typing import DTypeLike

from coalesce._common.types import Array, Order
from coalesce._kernels.runtime import threads
from coalesce._kernels.runtime.intrinsics import (
    BLOCK,
    LINE,
    LOOK_AHEAD,
    STREAM_AHEAD,
    assume,
    branchless_where,
    prefetch,
    prefetch_to_write,
    read_ahead,
    split_lines,
    stack_array,
)
from coalesce._kernels.runtime.jit import PerColumn, helper, kernel, per_column, task_kernel
from coalesce._kernels.tuning import Tuning

WORD = np.dtype(np.int64)
HEAD = -(1 << 63)
"""The sign bit, set on the first word of each run of equal keys."""
IN_PLACE = 0
"""The row mask of rows that were sorted as they came. Their words need only be one-byte flags."""
MAX_CACHED_ROWS = 1 << 17
"""Jumps among more rows need prefetching, which would only slow a loop over fewer."""

Task = Array
"""`(start, stop, number of the first run)`. No run spans two tasks."""
Indices = tuple[Array, Array, Array]
"""`inverse`, `counts` and `first`."""


def row_bits(size: int) -> int:
    """Return how many bits the numbers of `size` rows take."""
    return (size - 1).bit_length()


@dataclass(slots=True)
class Runs:
    """One word for each input row, stably sorted. Head flags or `offsets` tell the runs apart."""

    words: Array
    row_mask: int  # The bits of a word that hold its row's number, or `IN_PLACE`.
    tasks: Array  # A `Task` in each row.
    size: int  # The number of runs.
    tuning: Tuning
    offsets: Array | None = None  # Where each run starts, and the last one ends. Some may be empty.

    def indices(self) -> Indices:
        """Return new arrays of each row's group, each group's size, and each group's first row."""
        inverse = threads.shared_array(self.words.shape, np.int64)
        found = inverse, np.empty(self.size, np.int64), np.empty(self.size, np.int64)
        threads.run_kernel(_index, self.tasks, self.words, self.row_mask, *found)
        return found

    def new_results(self, width: int, dtype: DTypeLike) -> Array:
        """Return room for a row for each run. Loops pass over empty runs, which keep zeros."""
        return (np.empty if self.offsets is None else np.zeros)((self.size, width), dtype)

    def tasks_for(self, matrix: Array) -> Array:
        """Return tasks for a loop over `matrix`, whose wide rows may be worth more."""
        row_bytes = matrix.shape[1] * matrix.itemsize
        count = threads.team_task_count(len(self.words), self.tuning, row_bytes)
        if count < 2 * len(self.tasks):
            return self.tasks
        if self.offsets is None:
            return split_runs(self.words, count)[0]
        firsts = self.offsets.searchsorted(np.arange(count + 1) * len(self.words) // count)
        starts = self.offsets.take(firsts, mode="clip")
        return np.column_stack([starts[:-1], starts[1:], firsts[:-1]])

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


def split_runs(words: Array, count: int) -> tuple[Array, int]:
    """Return the `tasks` and the `size` of runs, for up to `count` tasks of about equal length."""
    tasks = np.empty((count, 3), np.int64)
    count, size = _split(words, tasks)
    return tasks[:count], size


@helper
def split_block(words: Array, start: int, stop: int, lists: Any) -> int:
    """Part the heads of up to `BLOCK` words from the repeats, and count the heads.

    The three `lists` get the heads' words, their places from `start` on, and those of the repeats.
    A loop over a list has no branch to mispredict.
    """
    for line in range(0, words.itemsize * BLOCK, LINE):
        prefetch(words, words.itemsize * start + line + STREAM_AHEAD)
    (head_words, heads, repeats), (rest, count) = lists, split_lines(words, start, stop, lists)
    for place in range(rest - start, stop - start):
        head_words[count] = word = words[uint64(start + place)]
        heads[count] = repeats[place - count] = place
        count += word < 0
    return int(count)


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


@helper
def _prefetch_later(inverse: Array, words: Array, position: int, row_mask: int) -> None:
    if len(words) > MAX_CACHED_ROWS and position + BLOCK < len(words):
        prefetch_to_write(inverse, 8 * (words[uint64(position + BLOCK)] & row_mask))


@task_kernel
def _index(
    task: Task, words: Array, row_mask: int, inverse: Array, counts: Array, first: Array
) -> None:
    (start, stop, group), length = task, 0
    head_words, heads, repeats = lists = stack_array(BLOCK), stack_array(BLOCK), stack_array(BLOCK)
    for block in range(start, stop, BLOCK):
        end = min(block + BLOCK, stop)
        count = split_block(words, block, end, lists)
        for line in range(8 * group, 8 * (group + count), LINE):
            prefetch_to_write(counts, line + STREAM_AHEAD)
            prefetch_to_write(first, line + STREAM_AHEAD)
        for number in range(count):
            row = head_words[number] & row_mask if row_mask else block + heads[number]
            first[uint64(group + number)], counts[uint64(group + number)] = row, 1
        for number in range(count):
            _prefetch_later(inverse, words, block + number, row_mask)
            inverse[uint64(first[uint64(group + number)])] = group + number
        for number in range(end - block - count):
            position, own = block + repeats[number], group + repeats[number] - number - 1
            _prefetch_later(inverse, words, block + count + number, row_mask)
            inverse[uint64(words[uint64(position)] & row_mask if row_mask else position)] = own
            length = branchless_where(words[uint64(position - 1)] < 0, 1, length) + 1
            counts[uint64(own)] = length
        group += count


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
