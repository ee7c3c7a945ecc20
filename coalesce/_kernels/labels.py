"""Which rows belong together, in the form that hashing gives and that ids already have."""

import numpy as np
from numpy import uint64

from coalesce._common.types import Array
from coalesce._kernels import rows
from coalesce._kernels.runtime import cold_start, threads
from coalesce._kernels.runtime.jit import kernel
from coalesce._kernels.runtime.threads import Span
from coalesce._kernels.tuning import Tuning


class Labels:
    """Each row's group among `size`, as uint32."""

    def __init__(
        self, labels: Array, size: int, tuning: Tuning, first: Array | None = None
    ) -> None:
        self.labels, self.size, self.tuning, self._first = labels, size, tuning, first
        # Not `cached_property`, whose lock a fork could copy while another thread holds it.
        self._counts: Array | None = None

    @property
    def are_all_used(self) -> bool:
        """Whether no group can be empty, as after hashing."""
        return self._first is not None

    def counts(self) -> Array:
        """Return the number of rows in each group."""
        if self._counts is None:
            spans = table_spans(len(self.labels), self.size, self.tuning)
            first, *others = threads.run(self._count_span, spans)
            self._counts = sum(others, first)
        return self._counts

    def keep_counts(self, counts: Array) -> None:
        """Take counts that were found on the way. The gradient of a mean will ask for them."""
        self._counts = counts.astype(np.int64, copy=False)

    def _count_span(self, span: Span) -> Array:
        if cold_start.suits(len(self.labels), self.tuning):
            return np.bincount(self.labels[slice(*span)], minlength=self.size)
        counts = np.zeros(self.size, np.int64)
        _count(self.labels[slice(*span)], counts)
        return counts

    def indices(self) -> tuple[Array, Array, Array]:
        """Return what `Runs.indices` does. An empty group's first row is -1."""
        labels = self.labels
        if self._first is not None:
            inverse = rows.copy(labels, np.dtype(np.int64), self.tuning)
            return inverse, self.counts().copy(), self._first.copy()
        if cold_start.suits(len(labels), self.tuning):
            first = np.full(self.size, -1, np.int64)
            np.put(first, labels[::-1], np.arange(len(labels))[::-1])
            return labels.astype(np.int64), self.counts().copy(), first
        inverse = np.empty(len(labels), np.int64)
        counts, first = np.empty(self.size, np.int64), np.empty(self.size, np.int64)
        _index(labels, inverse, counts, first)
        return inverse, counts, first


def label_ids(ids: Array, size: int, tuning: Tuning) -> Labels | None:
    """Make a group of every id below `size`; `None` if one of the int64 `ids` is no such id."""
    # Another thread may be changing the ids, so the very numbers that are copied are checked.
    # As unsigned numbers, negative ones are huge.
    if cold_start.suits(len(ids), tuning):
        copy = ids.astype(np.uint64)
        labels, highest = copy.astype(np.uint32), copy.max(initial=0)
    else:
        labels = np.empty(len(ids), np.uint32)
        highest = _copy_ids(ids, labels)
    return None if len(ids) and highest >= size else Labels(labels, size, tuning)


def table_spans(size: int, distinct: int, tuning: Tuning) -> list[Span]:
    """Cut rows into tasks that each need a table of `distinct` rows, and so are few."""
    return threads.even_spans(size, min(threads.busy(size, tuning), size // (8 * distinct + 1) + 1))


@kernel
def _copy_ids(ids: Array, labels: Array) -> np.uint64:
    """Fill `labels`, and return the highest id."""
    highest = uint64(0)
    for row in range(len(ids)):
        labels[row] = label = uint64(ids[row])
        highest = label if label > highest else highest
    return highest


@kernel
def _count(labels: Array, counts: Array) -> None:
    for row in range(len(labels)):
        counts[labels[row]] += 1


@kernel
def _index(labels: Array, inverse: Array, counts: Array, first: Array) -> None:
    for label in range(len(counts)):
        counts[label], first[label] = 0, -1
    for row in range(len(labels) - 1, -1, -1):
        inverse[uint64(row)] = label = labels[uint64(row)]
        counts[label], first[label] = counts[label] + 1, row
