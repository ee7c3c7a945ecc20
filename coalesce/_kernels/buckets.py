"""Spreads rows over buckets of words, each small enough to work on in cache."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from coalesce._kernels import keys, threads
from coalesce._types import Array

CARRIED_BITS = 32
NO_VALUES = np.empty(0, np.uint32)
# Up to this many rows fit the cache as they are, and make one bucket.
MAX_UNBUCKETED_ROWS = 1 << 14
# Buckets aim at 2**13 words: fewer, larger buckets fill quicker, but sort slower beyond this.
_BUCKET_SIZE_BITS = 13
# With more buckets, the lines being written no longer fit the cache.
_MAX_BUCKET_BITS = 12
_MAX_KEY_BITS = 62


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


def partition(
    coords: Array, layout: keys.Layout, payload_bits: int, carried: Array = NO_VALUES
) -> Buckets:
    """Bucket keys within `key_capacity`. The payload is `carried`, or else the row's number."""
    size = len(coords)
    rest_bits = max(layout.bits - bucket_bits(size), 0)
    packing = (layout.lows, layout.widths, rest_bits)
    words = np.empty(size, np.int64)
    if size <= MAX_UNBUCKETED_ROWS:
        cursor = np.zeros(1, np.int64)
        keys.fill_buckets(coords, 0, size, *packing, payload_bits, carried, cursor, words)
        return Buckets(words, np.array((0, size)), [(0, 1)], layout, rest_bits, payload_bits)

    row_spans = threads.spans(size)
    tasks = range(len(row_spans))
    # The slack keeps two tasks' counts off one cache line.
    counts = np.zeros((len(tasks), (1 << (layout.bits - rest_bits)) + 8), np.int64)
    threads.run(
        lambda task: keys.count_buckets(coords, *row_spans[task], *packing, counts[task]), tasks
    )
    sizes = counts.sum(axis=0)
    starts = sizes.cumsum() - sizes
    # Earlier tasks write first within each bucket, which keeps the order stable.
    cursors = starts + counts.cumsum(axis=0) - counts
    threads.run(
        lambda task: keys.fill_buckets(
            coords, *row_spans[task], *packing, payload_bits, carried, cursors[task], words
        ),
        tasks,
    )
    edges = starts[:-7]
    cuts = np.searchsorted(edges, [start for start, _ in row_spans]).tolist()
    spans = list(pairwise(sorted({*cuts, len(edges) - 1})))
    return Buckets(words, edges, spans, layout, rest_bits, payload_bits)
