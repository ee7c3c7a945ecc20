"""Sorts rows, and returns them as runs beside the distinct rows."""

import numpy as np

from coalesce._common.types import Array
from coalesce._kernels import rows, sampling
from coalesce._kernels.runtime import threads
from coalesce._kernels.sorting import buckets, keys, radix, ties
from coalesce._kernels.sorting.buckets import Buckets, Census
from coalesce._kernels.sorting.runs import HEAD, Runs, end_rows, number_runs, split_runs

# The share of rows in one bucket from which the others count as outliers.
MIN_CLUSTER_SHARE = 0.9


def sort_rows(
    coords: Array, order: rows.Order = "C", census: Census | None = None
) -> tuple[Array, Runs]:
    """Return the distinct rows in memory order `order`, and runs of row numbers."""
    census = census or Census(keys.find_layout(coords))
    row_bits = (len(coords) - 1).bit_length()
    if census.layout.bits <= buckets.key_capacity(len(coords), row_bits):
        return sort_packed(buckets.partition(coords, census, row_bits), coords, order)
    runs = _sort_wide(coords, census.layout)
    return np.asarray(_gather(coords, end_rows(runs)), order=order), runs


def sort_packed(packed: Buckets, coords: Array, order: rows.Order) -> tuple[Array, Runs]:
    """Sort the buckets of `coords`, and unpack the distinct rows from their keys."""
    runs = _sort_buckets(packed)
    out = np.empty((runs.size, coords.shape[1]), coords.dtype, order)
    threads.run(
        lambda task: packed.unpack(packed.edges, packed.spans[task], runs.tasks[task][2], out),
        range(len(runs.tasks)),
    )
    return out, runs


def _sort_buckets(packed: Buckets) -> Runs:
    words, edges, spans, _, rest_bits, payload_bits = packed
    row_mask = (1 << payload_bits) - 1
    if len(edges) == 2:
        found = radix.sort_buckets(words, edges, 0, 1, payload_bits, rest_bits, len(words))
        return Runs(words, row_mask, [(0, len(words), 0)], found)
    sizes = np.diff(edges)
    lengths = threads.run(
        lambda span: radix.sort_buckets(
            words, edges, *span, payload_bits, rest_bits, int(sizes[slice(*span)].max())
        ),
        spans,
    )
    word_spans = [(int(edges[first]), int(edges[stop])) for first, stop in spans]
    return number_runs(words, row_mask, word_spans, lengths)


def _gather(coords: Array, chosen: Array) -> Array:
    if coords.flags.c_contiguous:
        return rows.take(coords, chosen)
    if coords.flags.f_contiguous:
        return np.stack([rows.take(column, chosen) for column in coords.T]).T
    gathered: Array = coords[chosen]
    return gathered


def _sort_wide(coords: Array, layout: keys.Layout) -> Runs:
    """Sort by as much of the key as fits, then sort each long tie by what is left."""
    runs, unsorted = _sort_by_prefix(coords, layout, splits_cluster=_is_one_cluster(coords, layout))
    words = runs.words
    while unsorted:
        start, stop = unsorted.pop()
        members = words[start:stop] & runs.row_mask
        tied = _gather(coords, members)
        # The rows agree on the prefix, so their own layout is narrower by at least that much.
        inner, ties_left = _sort_by_prefix(tied, keys.find_layout(tied))
        ordered = rows.take(members, inner.words & inner.row_mask)
        np.bitwise_or(ordered, inner.words & HEAD, out=words[start:stop])
        unsorted += [[start + begin, start + end] for begin, end in ties_left]
    return split_runs(words, runs.row_mask, threads.spans(len(words)))


def _sort_by_prefix(
    coords: Array, layout: keys.Layout, *, splits_cluster: bool = False
) -> tuple[Runs, list[list[int]]]:
    row_bits = (len(coords) - 1).bit_length()
    bits = buckets.key_capacity(len(coords), row_bits)
    if layout.bits <= bits:
        return _sort_buckets(buckets.partition(coords, Census(layout), row_bits)), []
    if splits_cluster:
        bits = buckets.bucket_bits(len(coords))
    prefixes = keys.key_prefixes(coords, layout, bits)
    census = Census(keys.Layout((0,), (bits,), bits))
    runs = _sort_buckets(buckets.partition(prefixes, census, row_bits))
    unsorted = threads.run(
        lambda task: ties.break_ties(coords, runs.words, *task[:2], runs.row_mask), runs.tasks
    )
    return runs, [span for spans in unsorted for span in spans]


def _is_one_cluster(coords: Array, layout: keys.Layout) -> bool:
    """Return whether outliers stretch the layout so far that nearly all rows share a bucket.

    Then only the outliers are split off, and the cluster is sorted in a layout of its own. This is
    done once: rows of mostly zeros would look like a cluster at every column.
    """
    if not (bits := buckets.bucket_bits(len(coords))):
        return False
    sample = keys.key_prefixes(coords[sampling.positions(len(coords))], layout, bits)
    return bool(np.bincount(sample[:, 0]).max() > MIN_CLUSTER_SHARE * len(sample))
