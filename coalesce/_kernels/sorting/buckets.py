"""Spreads rows over buckets of words, each small enough to work on in cache."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from coalesce._common.types import Array
from coalesce._kernels.runtime import threads
from coalesce._kernels.sorting import keys

CARRIED_BITS = 32
NO_VALUES = np.empty(0, np.uint32)
# Up to this many rows fit the cache as they are, and make one bucket.
MAX_UNBUCKETED_ROWS = 1 << 16
# Buckets aim at 2**13 words: fewer, larger buckets fill quicker, but sort slower beyond this.
_BUCKET_SIZE_BITS = 13
# With more buckets, the lines being written no longer fit the cache.
_MAX_BUCKET_BITS = 12
_MAX_KEY_BITS = 62
# Unused counts that keep two tasks' counts off one cache line.
_SLACK = 8


class Census(NamedTuple):
    """A layout that holds every row, and if they were counted, each task's rows per bucket."""

    layout: keys.Layout
    counts: Array | None = None


class Buckets(NamedTuple):
    """Words in input order within each bucket."""

    words: Array
    edges: Array
    """Where each bucket starts, and then the number of words."""
    spans: list[tuple[int, int]]
    """Ranges of buckets with about equally many words, one for each task."""
    layout: keys.Layout
    rest_bits: int
    payload_bits: int

    def unpack(self, edges: Array, span: tuple[int, int], group: int, out: Array) -> None:
        """Write the distinct rows of a span of sorted buckets to `out`, from row `group` on."""
        lows, widths, _ = self.layout
        keys.unpack_buckets(
            self.words, edges, *span, group, lows, widths, self.rest_bits, self.payload_bits, out
        )


def bucket_bits(size: int) -> int:
    """Return how many of a key's top bits choose its bucket, among `size` rows."""
    if size <= MAX_UNBUCKETED_ROWS:
        return 0
    return min(size.bit_length() - 1 - _BUCKET_SIZE_BITS, _MAX_BUCKET_BITS)


def key_capacity(size: int, payload_bits: int) -> int:
    """Return the widest key that `size` rows can have beside a payload."""
    return min(_MAX_KEY_BITS, 63 - payload_bits + bucket_bits(size))


def survey(coords: Array, guess: Array) -> Census:
    """Count rows within guessed bounds, which saves a pass unless a row lies outside them."""
    layout = keys.enclose([guess])
    if layout.bits > _MAX_KEY_BITS:
        return Census(keys.find_layout(coords))
    counts, uncounted = _count(coords, layout)
    if not uncounted:
        return Census(layout, counts)
    found = threads.run(lambda span: keys.find_bounds(coords, *span), uncounted)
    return Census(keys.enclose([guess, *found]))


def _count(coords: Array, layout: keys.Layout) -> tuple[Array, list[tuple[int, int]]]:
    """Return each task's counts, and the spans left when a row lay outside the layout."""
    rest_bits = _rest_bits(len(coords), layout)
    spans = threads.spans(len(coords))
    counts = np.zeros((len(spans), (1 << (layout.bits - rest_bits)) + _SLACK), np.int64)
    reached = threads.run(
        lambda task: keys.count_buckets(
            coords, *spans[task], layout.lows, layout.widths, rest_bits, counts[task, :-_SLACK]
        ),
        range(len(spans)),
    )
    return counts, [
        (row, stop) for row, (_, stop) in zip(reached, spans, strict=True) if row < stop
    ]


def _rest_bits(size: int, layout: keys.Layout) -> int:
    return max(layout.bits - bucket_bits(size), 0)


def partition(
    coords: Array, census: Census, payload_bits: int, carried: Array = NO_VALUES
) -> Buckets:
    """Bucket keys within `key_capacity`. The payload is `carried`, or else the row's number."""
    size, (layout, counts) = len(coords), census
    rest_bits = _rest_bits(size, layout)
    packing = (layout.lows, layout.widths, rest_bits)
    words = np.empty(size, np.int64)
    if size <= MAX_UNBUCKETED_ROWS:
        cursor = np.zeros(1, np.int64)
        keys.fill_buckets(coords, 0, size, *packing, payload_bits, carried, cursor, words)
        return Buckets(words, np.array((0, size)), [(0, 1)], layout, rest_bits, payload_bits)

    if counts is None:
        counts, uncounted = _count(coords, layout)
        if uncounted:
            raise RuntimeError("the coordinates changed while they were being merged")
    row_spans = threads.even_spans(size, len(counts))
    sizes = counts.sum(axis=0)
    starts = sizes.cumsum() - sizes
    # Earlier tasks write first within each bucket, which keeps the order stable.
    cursors = starts + counts.cumsum(axis=0) - counts
    threads.run(
        lambda task: keys.fill_buckets(
            coords, *row_spans[task], *packing, payload_bits, carried, cursors[task], words
        ),
        range(len(counts)),
    )
    edges = starts[: 1 - _SLACK]
    cuts = np.searchsorted(edges, [start for start, _ in row_spans]).tolist()
    spans = list(pairwise(sorted({*cuts, len(edges) - 1})))
    return Buckets(words, edges, spans, layout, rest_bits, payload_bits)
