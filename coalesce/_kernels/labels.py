"""Which rows belong together, in the form that hashing gives and that ids already have."""

import numpy as np
from numpy import uint64

from coalesce._common.types import Array
from coalesce._kernels import rows
from coalesce._kernels.runs import IN_PLACE, WORD, Indices, Runs
from coalesce._kernels.runtime import cold_start, threads
from coalesce._kernels.runtime.jit import kernel, task_kernel
from coalesce._kernels.tuning import Tuning


class Labels:
    """Each row's group among `size`. Given each group's `first` row, no group is empty."""

    def __init__(
        self, labels: Array | None, size: int, tuning: Tuning, first: Array | None = None
    ) -> None:
        self._labels, self.size, self.tuning, self.first = labels, size, tuning, first
        self.ascend = False
        # Not `cached_property`, whose lock a fork could copy while another thread holds it.
        self.known_counts: Array | None = None
        self.known_runs: Runs | None = None

    @property
    def labels(self) -> Array:
        """As uint32. Groups that came as offsets seldom need them."""
        if self._labels is None:
            self._labels = np.arange(self.size, dtype=np.uint32).repeat(self.counts())
        return self._labels

    @property
    def are_only_runs(self) -> bool:
        """Whether `known_runs` is the form at hand."""
        return self._labels is None

    def counts(self) -> Array:
        """Return the number of rows in each group."""
        if self.known_counts is None:
            self.known_counts = _count(self.labels, self.size, self.tuning)
        return self.known_counts

    def indices(self) -> Indices:
        """Return what `Runs.indices` does. An empty group's first row is -1."""
        if self.first is None:
            return _index(self.labels, self)
        inverse = rows.copy(self.labels, np.dtype(np.int64), self.tuning)
        return inverse, self.counts().copy(), self.first.copy()


RowGroups = Runs | Labels


def label_ids(ids: Array, size: int, tuning: Tuning) -> Labels | None:
    """Make a group of every id below `size`; `None` if one of the int64 `ids` is no such id."""
    # Another thread may be changing the ids, so the very numbers that are copied are checked.
    found = Labels(np.empty(len(ids), np.uint32), size, tuning)
    highest, found.ascend = _copy_ids(ids, found.labels)
    return None if len(ids) and highest >= size else found


def label_offsets(offsets: Array, length: int, tuning: Tuning) -> Labels | None:
    """Group the rows between int64 offsets from 0 to `length`; `None` if they are not that."""
    offsets, found = offsets.copy(), Labels(None, len(offsets) - 1, tuning)
    found.known_counts = counts = offsets[1:] - offsets[:-1]
    # As unsigned numbers, negative ones are huge. Counts within bounds cannot have wrapped.
    if offsets[0] or offsets[-1] != length or counts.view(np.uint64).max(initial=0) > length:
        return None
    words, tasks = np.empty(length, WORD), threads.even_tasks(length, 1)
    found.known_runs = Runs(words, IN_PLACE, tasks, found.size, tuning, offsets)
    return found


def table_count(rows: int, distinct: int, tuning: Tuning) -> int:
    """Return how many tasks pay, if each needs a table of `distinct` rows."""
    return min(threads.busy(rows, tuning), rows // (8 * distinct + 1) + 1)


def _copy_ids_in_numpy(ids: Array, labels: Array) -> tuple[int, bool]:
    labels[:] = copy = ids.astype(np.uint64)
    return copy.max(initial=0), False


@cold_start.at_first(_copy_ids_in_numpy)
@kernel
def _copy_ids(ids: Array, labels: Array) -> tuple[np.uint64, bool]:
    """Fill `labels`. Return the highest id, as which a negative one counts, and if they ascend."""
    highest = uint64(0)
    for row in range(len(ids)):
        labels[row] = label = uint64(ids[row])
        highest = label if label > highest else highest
    for row in range(len(ids) - 1):
        if labels[row] > labels[row + 1]:
            return highest, False
    return highest, True


@cold_start.at_first(lambda labels, size, _tuning: np.bincount(labels, minlength=size))
def _count(labels: Array, size: int, tuning: Tuning) -> Array:
    tasks = threads.even_tasks(len(labels), table_count(len(labels), size, tuning))
    tables = np.zeros((len(tasks), size + threads.SLACK), np.int64)
    threads.run_kernel(_count_span, tasks, labels, tables)
    return sum(tables[1:, :size], tables[0, :size]) if len(tasks) > 1 else tables[0, :size]


@task_kernel
def _count_span(task: Array, labels: Array, tables: Array) -> None:
    counts = tables[task[2]]
    for row in range(task[0], task[1]):
        counts[labels[uint64(row)]] += 1


def _index_in_numpy(labels: Array, groups: Labels) -> Indices:
    first = np.full(groups.size, -1, np.int64)
    np.put(first, labels[::-1], np.arange(len(labels))[::-1])
    return labels.astype(np.int64), groups.counts().copy(), first


@cold_start.at_first(_index_in_numpy)
def _index(labels: Array, groups: Labels) -> Indices:
    inverse, size = np.empty(len(labels), np.int64), groups.size
    _fill_indices(
        labels, inverse, counts := np.empty(size, np.int64), first := np.empty_like(counts)
    )
    return inverse, counts, first


@kernel
def _fill_indices(labels: Array, inverse: Array, counts: Array, first: Array) -> None:
    for label in range(len(counts)):
        counts[label], first[label] = 0, -1
    for row in range(len(labels) - 1, -1, -1):
        inverse[uint64(row)] = label = labels[uint64(row)]
        counts[label], first[label] = counts[label] + 1, row
