"""Folds a column into a table with a slot for every possible key, which needs no sort.

A table that fits the cache is filled straight from the rows. A larger one is split by bucket.
"""

from functools import cache
from itertools import accumulate
from typing import Any

import numpy as np
from numpy import uint64

from coalesce._common.reductions import Reduction
from coalesce._common.types import Array
from coalesce._kernels import rows
from coalesce._kernels.folds.steps import FOLDS, total_dtype
from coalesce._kernels.problem import Merged, Problem, Replan, Strategy
from coalesce._kernels.runtime import threads
from coalesce._kernels.runtime.intrinsics import STREAM_AHEAD, assume, choose, prefetch, read_ahead
from coalesce._kernels.runtime.jit import Kernel, helper, kernel
from coalesce._kernels.sorting import keys, layouts, payload, sampling
from coalesce._kernels.sorting.buckets import Buckets
from coalesce._kernels.words import HEAD


def _fits_unsplit(problem: Problem, bits: int) -> bool:
    tuning = problem.tuning
    if bits > tuning.max_unsplit_table_bits or 1 << bits > problem.size:
        return False
    return threads.busy(problem.size, tuning) <= tuning.max_unsplit_table_threads


def _suits(problem: Problem, bits: int) -> bool:
    if _fits_unsplit(problem, bits):
        return True
    is_dense = (
        problem.is_large and 1 << bits <= problem.tuning.max_table_slots_per_row * problem.size
    )
    return is_dense and payload.can_carry(problem.values[0][0], problem.tuning)


def _applies(problem: Problem) -> bool:
    if problem.size < problem.tuning.min_sampled_rows or not problem.has_one_column():
        return False
    # Each look at more rows is spared where the keys are too wide already.
    columns = zip(*sampling.glance(problem.coords), strict=True)
    if not _suits(problem, sum([(max(one) - min(one)).bit_length() for one in columns])):
        return False
    guess = layouts.guess_bounds(problem.sample(), is_tight=True)
    if not _suits(problem, layouts.layout_for([guess]).bits):
        return False
    return _suits(problem, problem.histogram(guess).layout.bits)


def _run(problem: Problem, replan: Replan) -> Merged:
    coords, histogram, tuning = problem.coords, problem.histogram(), problem.tuning
    (values, reduction), layout = problem.values[0], histogram.layout
    add_rows, fold_buckets, empty = _loops(reduction)
    if is_unsplit := _fits_unsplit(problem, layout.bits):
        # `add_rows` will fill the table, so its one bucket is empty. Words are for unpacking.
        words, offsets = np.empty(1 << layout.bits, np.int64), np.zeros(2, np.int64)
        packed: Buckets | None = Buckets(words, offsets, [(0, 1)], (*layout, payload.BITS))
    else:
        packed = payload.partition(coords, histogram, values, tuning)
    if not packed:
        return replan(problem)
    words, offsets, spans, packing, _ = packed
    carried, slots = words.view(payload.carried_dtype(values.dtype)), max(1 << packing[2], 8)

    def fold_span(span: threads.Span) -> tuple[Array, Array]:
        totals = np.full(slots, empty, total_dtype(values.dtype, reduction))
        counts = np.zeros(slots, np.uint32 if FOLDS[reduction.name].divides else np.uint8)
        if is_unsplit:
            add_rows(coords, packing, rows.as_matrix(values, tuning).ravel(), totals, counts)
        table = (totals, counts, counts.view(np.uint64), np.empty(slots + 1, np.uint32))
        # Only the part that is written takes up memory.
        out, ends = (
            problem.new_column(max(slots, offsets[span[1]] - offsets[span[0]])),
            offsets.copy(),
        )
        return out[: fold_buckets(words, carried, ends, span, table, out.ravel())], ends

    parts = threads.run(fold_span, spans)
    *firsts, size = accumulate((len(out) for out, _ in parts), initial=0)
    distinct = problem.new_rows(size)
    reduced = problem.new_column(size)

    def write_span(task: int) -> None:
        (out, ends), first = parts[task], firsts[task]
        reduced[first : first + len(out)] = out
        keys.unpack_buckets(words, ends, spans[task], first, packing, distinct)

    threads.run(write_span, range(len(parts)))
    return Merged(distinct, [reduced])


STRATEGY = Strategy("table", _applies, _run)


@cache
def _loops(reduction: Reduction) -> tuple[Kernel, Kernel, Any]:
    """Return the two kernels, and what an unused slot holds."""
    (step, *_, divides), picks = FOLDS[reduction.name], reduction.picks_a_value
    empty = 0 if picks else reduction.identity

    @helper
    def add(totals: Array, counts: Array, slot: Any, given: Any) -> None:
        """Unless the total will be divided, a count says only whether the slot is in use."""
        value = totals.dtype.type(given)
        totals[slot] = step(choose(picks and not counts[slot], value, totals[slot]), value)
        counts[slot] = counts[slot] + 1 if divides else 1

    def add_rows(coords: Array, packing: Any, values: Array, totals: Array, counts: Array) -> None:
        widths, origin = packing[1], keys.key_origin(packing[0], packing[1])
        assume(coords.shape[1] == len(widths))
        for row in range(len(values)):
            read_ahead(coords, row)
            add(totals, counts, keys.pack(coords, row, widths) - origin, values[row])

    def fold_buckets(
        words: Array, carried: Array, offsets: Array, span: threads.Span, table: Any, out: Array
    ) -> int:
        """Write the results, leave in each bucket a word for each distinct key, and count those."""
        totals, counts, packed_counts, used = table
        lanes, group = 8 // counts.itemsize, 0
        base = start = offsets[span[0]]
        for bucket in range(*span):
            for position in range(start, offsets[bucket + 1]):
                prefetch(words, 8 * position + STREAM_AHEAD)
                slot = uint64(words[uint64(position)] >> payload.BITS)
                add(totals, counts, slot, carried[uint64(2 * position + payload.LOW_HALF)])
            found = 0
            for part in range(len(packed_counts)):
                if packed_counts[part]:
                    for lane in range(lanes):
                        used[uint64(found)] = key = lanes * part + lane
                        found += counts[uint64(key)] != 0
            for number in range(found):
                slot = uint64(used[number])
                if divides:
                    out[uint64(group)] = totals[slot] / counts[slot]
                else:
                    out[uint64(group)] = totals[slot]
                words[uint64(base + group)] = (np.int64(slot) << payload.BITS) | HEAD
                totals[slot], counts[slot], group = empty, 0, group + 1
            start, offsets[bucket + 1] = offsets[bucket + 1], base + group
        return group

    return kernel(add_rows, reduction.name), kernel(fold_buckets, reduction.name), empty
