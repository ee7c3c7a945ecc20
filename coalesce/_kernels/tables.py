"""Sums densely packed keys in a table with a slot per key, which needs no sort."""

from itertools import accumulate

import numpy as np
from numpy import uint64

from coalesce import _reductions
from coalesce._kernels import buckets, rows, threads
from coalesce._kernels.jit import kernel, prefetch
from coalesce._kernels.runs import HEAD, LOW_HALF
from coalesce._types import Array

# Reading a slot costs about a tenth of sorting a row, so tables pay up to this many per row.
MAX_SLOTS_PER_ROW = 4


def pays(size: int, key_bits: int) -> bool:
    """Return whether `size` rows fill their range of keys well enough for a table."""
    return size > buckets.MAX_UNBUCKETED_ROWS and 1 << key_bits <= MAX_SLOTS_PER_ROW * size


def sum_carried(
    packed: buckets.Buckets, coords: Array, values: Array, order: rows.Order
) -> tuple[Array, Array]:
    """Return the distinct rows, and the sums of the `values` that the words carry."""
    words, edges, slots = packed.words, packed.edges, 1 << packed.rest_bits
    lengths = threads.run(
        lambda span: _count_keys(words, edges, *span, np.full(slots, -1, np.int16)), packed.spans
    )
    *firsts, size = accumulate(lengths, initial=0)
    distinct = np.empty((size, coords.shape[1]), coords.dtype, order)
    sums = np.empty(size, _reductions.result_dtype(values.dtype, "sum"))

    def sum_span(task: int) -> None:
        span, new_edges = packed.spans[task], edges.copy()
        # Adding to -0.0 changes no float, so the bits are those that sorting gives.
        totals = np.full(slots, -0.0, np.float64 if values.dtype.kind == "f" else np.int64)
        table = (totals, np.zeros(slots, np.uint8), np.empty(slots + 1, np.uint32))
        halves = words.view(values.dtype)
        _sum_buckets(words, halves, edges, *span, *table, new_edges, sums[firsts[task] :])
        packed.unpack(new_edges, span, firsts[task], distinct)

    threads.run(sum_span, range(len(lengths)))
    return distinct, sums.reshape(size, *values.shape[1:])


@kernel
def _count_keys(words: Array, edges: Array, first: int, stop: int, last_seen_in: Array) -> int:
    found = 0
    for bucket in range(first, stop):
        for position in range(edges[bucket], edges[bucket + 1]):
            prefetch(words, 8 * position + 2048)
            slot = uint64(words[uint64(position)] >> buckets.CARRIED_BITS)
            found += last_seen_in[slot] != bucket
            last_seen_in[slot] = bucket
    return found


@kernel
def _sum_buckets(
    words: Array,
    halves: Array,
    edges: Array,
    first: int,
    stop: int,
    totals: Array,
    is_used: Array,
    used: Array,
    new_edges: Array,
    sums: Array,
) -> None:
    """Write each bucket's sums, and overwrite the words with one for each distinct key."""
    empty, group = totals[0], 0
    for bucket in range(first, stop):
        for position in range(edges[bucket], edges[bucket + 1]):
            prefetch(words, 8 * position + 2048)
            slot = uint64(words[uint64(position)] >> buckets.CARRIED_BITS)
            totals[slot] += halves[uint64(2 * position + LOW_HALF)]
            is_used[slot] = 1
        count = 0
        if edges[bucket] < edges[bucket + 1]:
            for key in range(len(totals)):
                used[uint64(count)] = key
                count += is_used[key]
        for number in range(count):
            key = used[number]
            sums[uint64(group)] = totals[key]
            words[uint64(edges[first] + group)] = (np.int64(key) << buckets.CARRIED_BITS) | HEAD
            totals[key], is_used[key] = empty, 0
            group += 1
        new_edges[bucket + 1] = edges[first] + group
