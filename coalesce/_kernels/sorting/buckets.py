"""Spreads rows over buckets of words, each small enough to work on in cache."""

from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from coalesce._common.types import Array
from coalesce._kernels.runs import Runs
from coalesce._kernels.runtime import threads
from coalesce._kernels.runtime.threads import SLACK, Span
from coalesce._kernels.sorting import keys, layouts
from coalesce._kernels.tuning import Tuning

_ROW_NUMBERS = np.empty(0, np.int32)


class BucketHistogram(NamedTuple):
    """A layout that holds every row, and how many rows each task will write to each bucket."""

    layout: layouts.Layout
    counts: Array | None = None  # `None` until the rows have been counted.


class Buckets(NamedTuple):
    """Words in input order within each bucket."""

    words: Array
    offsets: Any  # Where each bucket starts, and the last one ends. `None` if keys are whole.
    spans: list[Span]  # A range of buckets for each task.
    packing: keys.Packing
    is_exact: bool = True  # Whether the words hold every carried value.

    def tasks(self, groups: ArrayLike) -> Array:
        """Return the spans for `run_kernel`, each with the number of its first group."""
        return np.column_stack([self.spans, groups]).astype(np.int64, copy=False)

    def tasks_of(self, runs: Runs) -> Array:
        """Return such tasks once the words are sorted. Whole keys need only spans of words."""
        return runs.tasks if self.offsets is None else self.tasks(runs.tasks[:, 2])


def _bucket_bits(size: int, tuning: Tuning) -> int:
    """Return how many of a key's top bits choose its bucket, among `size` rows."""
    return bits_for_buckets(size, tuning) if size > tuning.max_unbucketed_rows else 0


def bits_for_buckets(size: int, tuning: Tuning) -> int:
    """Return the same, once it is settled that there are buckets."""
    size_bits = size.bit_length() - 1
    bits = min(size_bits - tuning.min_bucket_size_bits, tuning.cheap_bucket_bits)
    return min(max(bits, size_bits - tuning.bucket_size_bits, 0), tuning.max_bucket_bits)


def key_capacity(size: int, payload_bits: int, tuning: Tuning) -> int:
    """Return the widest key that `size` rows can have beside a payload."""
    return min(keys.MAX_KEY_BITS, 63 - payload_bits + _bucket_bits(size, tuning))


def measure(coords: Array, tuning: Tuning, guess: Array | None = None) -> BucketHistogram:
    """Find the layout. Counting rows within guessed bounds saves a pass, unless one is outside."""
    if guess is None or (layout := layouts.layout_for(guess)).bits > keys.MAX_KEY_BITS:
        return BucketHistogram(layouts.find_layout(coords, tuning))
    counts, uncounted = _count(coords, layout, tuning)
    if not len(uncounted):
        return BucketHistogram(layout, counts)
    uncounted[:, 2] = range(len(uncounted))
    found = layouts.find_bounds(coords, uncounted)
    return BucketHistogram(layouts.layout_for(np.concatenate([guess, found])))


def _count(coords: Array, layout: layouts.Layout, tuning: Tuning) -> tuple[Array, Array]:
    """Return each task's counts, and the tasks that a row outside the layout has cut short."""
    bits = min(layout.bits, _bucket_bits(len(coords), tuning))
    tasks = threads.even_tasks(len(coords), threads.task_count(len(coords), tuning))
    counts = np.zeros((len(tasks), (1 << bits) + SLACK), np.int64)
    packing = layout.lows, layout.widths, layout.bits - bits, 0
    threads.run_kernel(keys.count_buckets, tasks, coords, packing, counts)
    return counts, tasks[tasks[:, 0] < tasks[:, 1]]


def partition(
    coords: Array,
    histogram: BucketHistogram,
    payload_bits: int,
    tuning: Tuning,
    carried: Array = _ROW_NUMBERS,
) -> Buckets:
    """Bucket keys within `key_capacity`. The payload is `carried`, or else the row's number."""
    size, (layout, counts), words = len(coords), histogram, np.empty(len(coords), np.int64)
    rest_bits = max(layout.bits - _bucket_bits(size, tuning), 0)
    packing = layout.lows, layout.widths, rest_bits, payload_bits
    if size <= tuning.max_unbucketed_rows:
        tasks, cursors = threads.even_tasks(size, 1), np.zeros((1, 1), np.int64)
        threads.run_kernel(keys.fill_buckets, tasks, coords, packing, carried, cursors, words)
        return Buckets(words, np.array((0, size), np.int64), [(0, 1)], packing, _all_fitted(tasks))

    if counts is None:
        counts, uncounted = _count(coords, layout, tuning)
        if len(uncounted):
            raise RuntimeError("the coordinates changed while they were being merged")
    cursors, offsets = counts.copy(), np.empty(counts.shape[1] - SLACK + 1, np.int64)
    keys.turn_into_cursors(cursors, offsets)
    tasks = threads.even_tasks(size, len(counts))
    threads.run_kernel(keys.fill_buckets, tasks, coords, packing, carried, cursors, words)
    cuts = offsets.searchsorted(threads.shrinking_starts(size, len(tasks))).tolist()
    spans = list(pairwise(sorted({*cuts, len(offsets) - 1})))
    return Buckets(words, offsets, spans, packing, _all_fitted(tasks))


def _all_fitted(tasks: Array) -> bool:
    """`fill_buckets` leaves each task's number of misfits in place of its start."""
    return not any(tasks[:, 0].tolist())
