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
        self.labels, self.size, self.tuning = labels, size, tuning
        # Not `cached_property`, whose lock a fork could copy while another thread holds it.
        self._first = first
        self._counts: Array | None = None

    def counts(self) -> Array:
        """Return the number of rows in each group."""
        if self._counts is None:
            spans = table_spans(len(self.labels), self.size, self.tuning)
            first, *others = threads.run(self._count_span, spans)
            self._counts = sum(others, first)
        return self._counts

    def keep_counts(self, counts: Array) -> None:
        """Take counts that were found on the way. The gradient of a mean will ask for them."""
        self._counts = counts.astype(np.int64)

    def _count_span(self, span: Span) -> Array:
        if cold_start.suits(len(self.labels), self.tuning):
            return np.bincount(self.labels[slice(*span)], minlength=self.size)
        counts = np.zeros(self.size, np.int64)
        _count(self.labels[slice(*span)], counts)
        return counts

    def first(self) -> Array:
        """Return each group's first row, or -1 if it has none."""
        if self._first is None:
            first = np.full(self.size, -1, np.int64)
            if cold_start.suits(len(self.labels), self.tuning):
                np.put(first, self.labels[::-1], np.arange(len(self.labels))[::-1])
            else:
                _find_first(self.labels, first)
            self._first = first
        return self._first

    def inverse(self) -> Array:
        """Return a new int64 array of the labels."""
        return rows.copy(self.labels, np.dtype(np.int64), self.tuning)

    def indices(self) -> tuple[Array, Array, Array]:
        """Return what `Runs.indices` does."""
        return self.inverse(), self.counts().copy(), self.first().copy()


def label_ids(ids: Array, size: int, tuning: Tuning) -> Labels | None:
    """Make a group of every id below `size`; `None` if one of the int64 `ids` is no such id."""
    labels = ids.astype(np.uint32)
    # Kernels write where the labels say, and another thread may be changing the ids.
    if len(ids) and max(ids.view(np.uint64).max(), labels.max()) >= size:
        return None
    return Labels(labels, size, tuning)


def table_spans(size: int, distinct: int, tuning: Tuning) -> list[Span]:
    """Cut rows into tasks that each need a table of `distinct` rows, and so are few."""
    return threads.even_spans(size, min(threads.busy(size, tuning), size // (8 * distinct + 1) + 1))


@kernel
def _count(labels: Array, counts: Array) -> None:
    for row in range(len(labels)):
        counts[labels[row]] += 1


@kernel
def _find_first(labels: Array, first: Array) -> None:
    for row in range(len(labels) - 1, -1, -1):
        first[labels[uint64(row)]] = row
