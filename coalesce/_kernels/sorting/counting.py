"""Sorts labels that fit the cache by their counts, which is quicker than merging them as rows."""

import numpy as np
from numpy import uint64

from coalesce._common.types import Array
from coalesce._kernels.grouping import Runs
from coalesce._kernels.labels import Labels
from coalesce._kernels.runtime import cold_start
from coalesce._kernels.runtime.jit import kernel
from coalesce._kernels.words import HEAD


def suits(groups: Labels) -> bool:
    """Return whether the rows are few, and the groups no more than they."""
    size, tuning = len(groups.labels), groups.tuning
    fits = 0 < groups.size <= size <= tuning.max_counted_rows
    return fits and not cold_start.suits(size, tuning)


def sort_labels(groups: Labels) -> tuple[Array, Runs]:
    """Return the labels that occur, and their runs."""
    size, counts = len(groups.labels), np.zeros(groups.size, np.int64)
    words = np.empty(size, np.int64)
    _sort(groups.labels, counts, np.empty(groups.size, np.int64), words)
    groups.keep_counts(counts)
    used = counts.nonzero()[0]
    return used, Runs(words, ~HEAD, np.array([(0, size, 0)]), len(used), groups.tuning)


@kernel
def _sort(labels: Array, counts: Array, cursors: Array, words: Array) -> None:
    """Fill `counts`, which start as zeros, and `words`."""
    for row in range(len(labels)):
        counts[labels[row]] += 1
    total = 0
    for label in range(len(counts)):
        cursors[label], total = total, total + counts[label]
    for row in range(len(labels)):
        position = cursors[labels[row]]
        cursors[labels[row]], words[uint64(position)] = position + 1, row
    for label in range(len(counts)):
        if counts[label]:
            words[uint64(cursors[label] - counts[label])] |= HEAD
