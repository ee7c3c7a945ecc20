"""Sorts rows, and returns them as runs beside the distinct rows."""

from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from coalesce._common.types import Array, Order
from coalesce._kernels import plain, rows
from coalesce._kernels.labels import Labels, RowGroups
from coalesce._kernels.runs import HEAD, IN_PLACE, WORD, Runs, row_bits, split_runs
from coalesce._kernels.runtime import cold_start, threads
from coalesce._kernels.runtime.jit import kernel, task_kernel
from coalesce._kernels.sorting import buckets, keys, layouts, radix, ties
from coalesce._kernels.sorting.buckets import BucketHistogram, Buckets
from coalesce._kernels.tuning import Tuning


def sort_rows(coords: Array, tuning: Tuning, order: Order = "C") -> tuple[Array, Runs]:
    """Return the distinct rows of non-empty `coords`, and runs of row numbers."""
    packed, runs = sort_row_numbers(coords, buckets.measure(coords, tuning), tuning)
    if not packed:
        return runs.distinct_rows(coords, order), runs
    out = np.empty((runs.size, coords.shape[1]), coords.dtype, order)
    return unpack_rows(packed, runs, out), runs


def sort_row_numbers(
    coords: Array, histogram: BucketHistogram, tuning: Tuning
) -> tuple[Buckets | None, Runs]:
    """Return the sorted buckets, unless the keys are too wide for them, and the runs."""
    payload_bits = row_bits(len(coords))
    if histogram.layout.bits > buckets.key_capacity(len(coords), payload_bits, tuning):
        return None, _sort_wide(coords, histogram.layout, tuning)
    packed = buckets.partition(coords, histogram, payload_bits, tuning)
    return packed, sort_packed(packed, tuning)


@cold_start.at_first(plain.group_rows)
def group_rows(coords: Array, tuning: Tuning, order: Order) -> tuple[Array, RowGroups]:
    """Return what `sort_rows` does, in either form."""
    return sort_rows(coords, tuning, order)


def as_runs(groups: RowGroups) -> Runs:
    """Return non-empty groups in sorted form, for work that needs each one's rows together."""
    if isinstance(groups, Runs):
        return groups
    if groups.known_runs is None:
        groups.known_runs = _sort_labels(groups)
    return groups.known_runs


def _sort_labels(groups: Labels) -> Runs:
    labels, tuning = groups.labels, groups.tuning
    offsets, words = np.zeros(groups.size + 1, np.int64), np.empty(len(labels), WORD)
    groups.counts().cumsum(out=offsets[1:])
    if groups.ascend:
        row_mask = IN_PLACE
    elif len(labels) <= tuning.max_counted_rows:
        _sort_by_counts(labels, offsets.copy(), words)
        row_mask = ~HEAD
    else:
        bits = row_bits(groups.size)
        histogram = BucketHistogram(layouts.Layout((0,), (bits,), bits))
        runs = sort_row_numbers(labels[:, None], histogram, tuning)[1]
        words, row_mask = runs.words, runs.row_mask
    tasks = threads.even_tasks(len(labels), 1)
    return Runs(words, row_mask, tasks, groups.size, tuning, offsets)


@kernel
def _sort_by_counts(labels: Array, cursors: Array, words: Array) -> None:
    for row in range(len(labels)):
        position = cursors[labels[row]]
        cursors[labels[row]], words[np.uint64(position)] = position + 1, row


def unpack_rows(packed: Buckets, runs: Runs, out: Array) -> Array:
    """Fill `out` with the distinct rows, from the keys in their sorted buckets, and return it."""
    tasks = packed.tasks_of(runs)
    threads.run_kernel(_unpack, tasks, packed.words, packed.offsets, packed.packing, out)
    return out


@task_kernel
def _unpack(task: Array, words: Array, offsets: Any, packing: keys.Packing, out: Array) -> None:
    start, stop, group = task
    for bucket in range(1) if offsets is None else range(start, stop):
        if offsets is not None:
            start, stop = offsets[bucket], offsets[bucket + 1]
        group = keys.unpack(words, (start, stop), bucket, group, packing, out)


def sort_packed(packed: Buckets, tuning: Tuning) -> Runs:
    """Sort each bucket in place."""
    words, offsets, spans, (*_, rest_bits, payload_bits), _ = packed
    sizes, ends = (offsets[1:] - offsets[:-1]).tolist(), offsets.tolist()
    rooms = [radix.room(max(sizes[first:stop]), tuning) for first, stop in spans]
    parts = pairwise(accumulate(rooms, initial=0))
    sorts = np.array([(*span, *part, 0) for span, part in zip(spans, parts, strict=True)], WORD)
    workspace = radix.workspace(sum(rooms), tuning)
    threads.run_kernel(_sort_span, sorts, words, offsets, (rest_bits, payload_bits), workspace)
    tasks, size = [], 0
    for first, stop, *_, runs in sorts.tolist():
        tasks.append((ends[first], ends[stop], size))
        size += runs
    return Runs(words, (1 << payload_bits) - 1, np.array(tasks, np.int64), size, tuning)


@task_kernel
def _sort_span(
    task: Array, words: Array, offsets: Array, bits: tuple[int, int], workspace: Any
) -> None:
    """A task has a span of buckets, a span of the workspace, and a place for its count of runs."""
    own = (workspace[0][task[2] : task[3]], workspace[1])
    task[4] = radix.sort_buckets(words, offsets, (task[0], task[1]), bits[0], bits[1], own)


def _sort_wide(coords: Array, layout: layouts.Layout, tuning: Tuning) -> Runs:
    """Sort by as much of the key as fits, then sort each long tie by what is left."""
    runs, unsorted = _sort_by_prefix(coords, layout, tuning)
    words, row_mask = runs.words, runs.row_mask
    while unsorted:
        start, stop = unsorted.pop()
        members = words[start:stop] & row_mask
        tied = rows.take(coords, members, tuning) if coords.flags.c_contiguous else coords[members]
        # The rows agree on the prefix, so their own layout is narrower by at least that much.
        inner, ties_left = _sort_by_prefix(tied, layouts.find_layout(tied, tuning), tuning)
        ordered = rows.take(members, inner.words & inner.row_mask, tuning)
        np.bitwise_or(ordered, inner.words & HEAD, out=words[start:stop])
        unsorted += [[start + begin, start + end] for begin, end in ties_left]
    return Runs(words, row_mask, *split_runs(words, threads.task_count(len(words), tuning)), tuning)


def _sort_by_prefix(
    coords: Array, layout: layouts.Layout, tuning: Tuning
) -> tuple[Runs, list[list[int]]]:
    bits, prefixes = buckets.key_capacity(len(coords), row_bits(len(coords)), tuning), coords
    if is_cut := layout.bits > bits:
        prefixes = ties.key_prefixes(coords, layout, bits, tuning)
        layout = layouts.Layout((0,), (bits,), bits)
    packed = buckets.partition(prefixes, BucketHistogram(layout), row_bits(len(coords)), tuning)
    runs, longest = sort_packed(packed, tuning), tuning.max_merge_sorted_tie
    unsorted = threads.run(
        lambda task: ties.break_ties(coords, runs.words, (*task[:2],), runs.row_mask, longest),
        runs.tasks.tolist() if is_cut else [],
    )
    return runs, [span for spans in unsorted for span in spans.tolist()]
