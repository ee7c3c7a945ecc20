"""Chooses how to sort rows, and returns them as runs beside the distinct rows."""

from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from coalesce._kernels import keys, radix, rows, threads, ties
from coalesce._kernels.runs import Runs, end_rows
from coalesce._types import Array

CARRIED_BITS = 32
# Up to this many rows sort in cache as they are; more are spread over buckets first.
MAX_UNBUCKETED_ROWS = 1 << 14
# Buckets aim at 2**12 words, which fit the cache twice over even when keys are uneven.
_BUCKET_SIZE_BITS = 12
# With more buckets, the lines being written no longer fit the cache.
_MAX_BUCKET_BITS = 12
_MAX_KEY_BITS = 62
_NO_VALUES = np.empty(0, np.uint32)


class _Buckets(NamedTuple):
    """Sorted words, with what it takes to unpack their keys."""

    runs: Runs
    edges: Array
    spans: list[tuple[int, int]]
    rest_bits: int
    payload_bits: int


def is_coalesced(coords: Array) -> bool:
    """Return whether rows ascend strictly. Unsorted input is found out within a few rows."""
    if len(coords) <= MAX_UNBUCKETED_ROWS:
        return len(coords) <= 1
    return keys.ascends_strictly(coords, 0, MAX_UNBUCKETED_ROWS) and all(
        threads.run(lambda span: keys.ascends_strictly(coords, *span), threads.spans(len(coords)))
    )


def single_runs(size: int) -> Runs:
    """Return the runs of `size` rows that are coalesced already."""
    words = np.arange(radix.HEAD, radix.HEAD + size, dtype=np.int64)
    tasks = [(start, stop, start) for start, stop in threads.spans(size)]
    return Runs(words, ~radix.HEAD, tasks, size)


def key_capacity(size: int, payload_bits: int) -> int:
    """Return the widest key that `size` rows can sort in one go beside a payload."""
    return min(_MAX_KEY_BITS, 63 - payload_bits + _bucket_bits(size))


def _bucket_bits(size: int) -> int:
    if size <= MAX_UNBUCKETED_ROWS:
        return 0
    return min(size.bit_length() - 1 - _BUCKET_SIZE_BITS, _MAX_BUCKET_BITS)


def sort_rows(coords: Array, layout: keys.Layout, order: rows.Order) -> tuple[Array, Runs]:
    """Return the distinct rows in memory order `order`, and runs of row numbers."""
    row_bits = (len(coords) - 1).bit_length()
    if layout.bits <= key_capacity(len(coords), row_bits):
        return sort_packed(coords, layout, order, row_bits)
    runs = _sort_wide(coords, layout)
    first = end_rows(runs)
    if coords.flags.f_contiguous:
        distinct = np.stack([rows.take(column, first) for column in coords.T]).T
    else:
        distinct = rows.take(coords, first)
    return np.asarray(distinct, order=order), runs


def sort_packed(
    coords: Array,
    layout: keys.Layout,
    order: rows.Order,
    payload_bits: int,
    carried: Array = _NO_VALUES,
) -> tuple[Array, Runs]:
    """Sort keys within `key_capacity`. The payload is `carried`, or else the row's number."""
    runs, edges, spans, rest_bits, _ = _sort_words(coords, layout, payload_bits, carried)
    out = np.empty((runs.size, coords.shape[1]), coords.dtype, order)
    shared = (layout.lows, layout.widths, rest_bits, payload_bits, out)
    threads.run(
        lambda task: keys.unpack_buckets(
            runs.words, edges, *spans[task], runs.tasks[task][2], *shared
        ),
        range(len(spans)),
    )
    return out, runs


def _sort_words(
    coords: Array, layout: keys.Layout, payload_bits: int, carried: Array = _NO_VALUES
) -> _Buckets:
    size = len(coords)
    rest_bits = max(layout.bits - _bucket_bits(size), 0)
    packing = (layout.lows, layout.widths, rest_bits)
    words = np.empty(size, np.int64)
    row_mask = (1 << payload_bits) - 1

    if size <= MAX_UNBUCKETED_ROWS:
        cursor, edges = np.zeros(1, np.int64), np.array((0, size))
        keys.fill_buckets(coords, 0, size, *packing, payload_bits, carried, cursor, words)
        found = radix.sort_buckets(words, edges, 0, 1, payload_bits, rest_bits, size)
        runs = Runs(words, row_mask, [(0, size, 0)], found)
        return _Buckets(runs, edges, [(0, 1)], rest_bits, payload_bits)

    row_spans = threads.spans(size)
    tasks = range(len(row_spans))
    counts = np.zeros((len(tasks), 1 << (layout.bits - rest_bits)), np.int64)
    threads.run(
        lambda task: keys.count_buckets(coords, *row_spans[task], *packing, counts[task]), tasks
    )
    sizes = counts.sum(axis=0)
    edges = np.concatenate([[0], sizes.cumsum()])
    # Earlier tasks write first within each bucket, which keeps the sort stable.
    cursors = edges[:-1] + counts.cumsum(axis=0) - counts
    threads.run(
        lambda task: keys.fill_buckets(
            coords, *row_spans[task], *packing, payload_bits, carried, cursors[task], words
        ),
        tasks,
    )

    cuts = np.searchsorted(edges, [start for start, _ in row_spans]).tolist()
    spans = list(pairwise(sorted({*cuts, len(sizes)})))
    lengths = threads.run(
        lambda span: radix.sort_buckets(
            words, edges, *span, payload_bits, rest_bits, int(sizes[slice(*span)].max())
        ),
        spans,
    )
    word_spans = [(int(edges[first]), int(edges[stop])) for first, stop in spans]
    runs = _number_runs(words, row_mask, word_spans, lengths)
    return _Buckets(runs, edges, spans, rest_bits, payload_bits)


def _number_runs(
    words: Array, row_mask: int, spans: list[tuple[int, int]], lengths: list[int]
) -> Runs:
    *firsts, total = accumulate(lengths, initial=0)
    tasks = [(*span, first) for span, first in zip(spans, firsts, strict=True)]
    return Runs(words, row_mask, tasks, total)


def _sort_wide(coords: Array, layout: keys.Layout) -> Runs:
    """Sort by as much of the key as fits, then sort each long tie by what is left."""
    runs, unsorted = _sort_by_prefix(coords, layout)
    words = runs.words
    while unsorted:
        start, stop = unsorted.pop()
        members = words[start:stop] & runs.row_mask
        tied = coords.take(members, axis=0)
        # The rows agree on the prefix, so their own layout is narrower by at least that much.
        inner, ties_left = _sort_by_prefix(tied, keys.find_layout(tied))
        ordered = rows.take(members, inner.words & inner.row_mask)
        np.bitwise_or(ordered, inner.words & radix.HEAD, out=words[start:stop])
        unsorted += [[start + begin, start + end] for begin, end in ties_left]
    spans = [(start, stop) for start, stop, _ in runs.tasks]
    lengths = threads.run(lambda span: int(np.count_nonzero(words[slice(*span)] < 0)), spans)
    return _number_runs(words, runs.row_mask, spans, lengths)


def _sort_by_prefix(coords: Array, layout: keys.Layout) -> tuple[Runs, list[list[int]]]:
    row_bits = (len(coords) - 1).bit_length()
    bits = key_capacity(len(coords), row_bits)
    if layout.bits <= bits:
        return _sort_words(coords, layout, row_bits).runs, []
    prefixes = keys.key_prefixes(coords, layout, bits)
    runs = _sort_words(prefixes, keys.Layout((0,), (bits,), bits), row_bits).runs
    unsorted = threads.run(
        lambda task: ties.break_ties(coords, runs.words, *task[:2], runs.row_mask), runs.tasks
    )
    return runs, [span for spans in unsorted for span in spans]
