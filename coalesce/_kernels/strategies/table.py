"""Sums densely packed keys in a table with a slot per key, which needs no sort."""

from itertools import accumulate
from typing import Any

import numpy as np
from numpy import uint64

from coalesce._common.types import Array
from coalesce._kernels import rows
from coalesce._kernels.runtime import threads
from coalesce._kernels.runtime.intrinsics import STREAM_AHEAD, prefetch
from coalesce._kernels.runtime.jit import kernel
from coalesce._kernels.sorting import buckets
from coalesce._kernels.sorting.runs import HEAD, LOW_HALF

# Reading a slot costs about a tenth of sorting a row, so tables pay up to this many per row.
MAX_SLOTS_PER_ROW = 4
_FLAGS_PER_WORD = 8


def pays(size: int, key_bits: int) -> bool:
    """Return whether `size` rows fill their range of keys well enough for a table."""
    return size > buckets.MAX_UNBUCKETED_ROWS and 1 << key_bits <= MAX_SLOTS_PER_ROW * size


def sum_carried(
    packed: buckets.Buckets,
    coords: Array,
    carried: np.dtype[Any],
    dtype: np.dtype[Any],
    order: rows.Order,
) -> tuple[Array, Array]:
    """Return the distinct rows, and in `dtype`, the sums of the `carried` numbers."""
    words, edges = packed.words, packed.edges
    slots = max(1 << packed.rest_bits, _FLAGS_PER_WORD)

    def sum_span(span: tuple[int, int]) -> tuple[Array, Array]:
        # Adding to -0.0 changes no float, so the bits are those that sorting gives.
        totals = np.full(slots, -0.0, np.float64 if carried.kind == "f" else np.int64)
        is_used, used = np.zeros(slots, np.uint8), np.empty(slots + 1, np.uint32)
        table = (totals, is_used, is_used.view(np.uint64), used)
        # Only the part that is written takes up memory.
        sums, new_edges = np.empty(edges[span[1]] - edges[span[0]], dtype), edges.copy()
        size = _sum_buckets(words, words.view(carried), edges, *span, *table, new_edges, sums)
        return sums[:size], new_edges

    parts = threads.run(sum_span, packed.spans)
    *firsts, size = accumulate((len(sums) for sums, _ in parts), initial=0)
    distinct, out = np.empty((size, coords.shape[1]), coords.dtype, order), np.empty(size, dtype)

    def write_span(task: int) -> None:
        (sums, new_edges), first = parts[task], firsts[task]
        out[first : first + len(sums)] = sums
        packed.unpack(new_edges, packed.spans[task], first, distinct)

    threads.run(write_span, range(len(parts)))
    return distinct, out


@kernel
def _sum_buckets(
    words: Array,
    halves: Array,
    edges: Array,
    first: int,
    stop: int,
    totals: Array,
    is_used: Array,
    any_used: Array,
    used: Array,
    new_edges: Array,
    sums: Array,
) -> int:
    """Write the sums, overwrite the words with one for each distinct key, and count those."""
    empty, base, group = totals[0], edges[first], 0
    for bucket in range(first, stop):
        for position in range(edges[bucket], edges[bucket + 1]):
            prefetch(words, 8 * position + STREAM_AHEAD)
            slot = uint64(words[uint64(position)] >> buckets.CARRIED_BITS)
            totals[slot] += halves[uint64(2 * position + LOW_HALF)]
            is_used[slot] = 1
        count = 0
        for part in range(len(any_used)):
            if any_used[part]:
                for lane in range(_FLAGS_PER_WORD):
                    used[uint64(count)] = key = _FLAGS_PER_WORD * part + lane
                    count += is_used[uint64(key)]
                any_used[part] = 0
        for number in range(count):
            slot = used[number]
            total, totals[slot] = totals[slot], empty
            sums[uint64(group)] = total if total == total else totals.dtype.type(np.nan)
            words[uint64(base + group)] = (np.int64(slot) << buckets.CARRIED_BITS) | HEAD
            group += 1
        new_edges[bucket + 1] = base + group
    return group
