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
from coalesce._kernels.runs import HEAD
from coalesce._kernels.runtime import threads
from coalesce._kernels.runtime.intrinsics import (
    LINE,
    STREAM_AHEAD,
    assume,
    branchless_where,
    prefetch,
    read_ahead,
)
from coalesce._kernels.runtime.jit import Kernel, helper, kernel, task_kernel
from coalesce._kernels.sorting import keys, layouts, payload, sampling
from coalesce._kernels.sorting.buckets import Buckets


def _fits_unsplit(problem: Problem, bits: int) -> bool:
    tuning = problem.tuning
    if bits > tuning.max_unsplit_table_bits or 1 << bits > problem.size:
        return False
    return threads.busy(problem.size, tuning) <= tuning.max_unsplit_table_threads


def _has_room(problem: Problem, bits: int) -> bool:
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
    columns = zip(*sampling.probe_rows(problem.coords), strict=True)
    if not _has_room(problem, sum([(max(one) - min(one)).bit_length() for one in columns])):
        return False
    guess = layouts.guess_bounds(problem.sample(), is_tight=True)
    if not _has_room(problem, layouts.layout_for(guess).bits):
        return False
    return _has_room(problem, problem.histogram(guess).layout.bits)


def _run(problem: Problem, replan: Replan) -> Merged:
    coords, histogram, tuning = problem.coords, problem.histogram(), problem.tuning
    (values, reduction), layout = problem.values[0], histogram.layout
    if is_unsplit := _fits_unsplit(problem, layout.bits):
        # `add_rows` will fill the table, so its one bucket is empty. Words are for unpacking.
        words, offsets = np.empty(1 << layout.bits, np.int64), np.zeros(2, np.int64)
        packed: Buckets | None = Buckets(words, offsets, [(0, 1)], (*layout, payload.BITS))
    else:
        packed = payload.partition(coords, histogram, values, tuning)
    if not packed:
        return replan(problem)
    (words, offsets, spans, packing, _), (*_, slot_bits, _) = packed, packed.packing

    # Each task has a table. Of `results`, only the part that is written takes up memory.
    add_rows, fold_buckets, empty = _loops(reduction)
    shape = len(spans), max(1 << slot_bits, LINE)
    totals = np.full(shape, empty, total_dtype(values.dtype, reduction))
    counts = np.zeros(shape, np.uint32 if FOLDS[reduction.name].divides else np.uint8)
    if is_unsplit:
        add_rows(coords, packing, rows.as_matrix(values, tuning).ravel(), totals[0], counts[0])
    tables = totals, counts, np.empty((len(spans), shape[1] + 1), np.uint32)
    tasks, ends = packed.tasks(np.arange(len(spans))), np.empty_like(offsets)
    buckets = words, payload.in_words(words, values.dtype), offsets, ends
    results = problem.new_column(len(words)).ravel()
    threads.run_kernel(fold_buckets, tasks, buckets, tables, results)

    *firsts, size = accumulate(tasks[:, 2].tolist(), initial=0)
    distinct, out = problem.new_rows(size), problem.new_column(size)
    threads.run_kernel(
        _collect, packed.tasks(firsts), buckets, packing, results, distinct, out.ravel()
    )
    return Merged(distinct, [out])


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
        totals[slot] = step(
            branchless_where(picks and not counts[slot], value, totals[slot]), value
        )
        counts[slot] = counts[slot] + 1 if divides else 1

    def add_rows(coords: Array, packing: Any, values: Array, totals: Array, counts: Array) -> None:
        widths, origin = packing[1], keys.key_origin(packing[0], packing[1])
        assume(coords.shape[1] == len(widths))
        for row in range(len(values)):
            read_ahead(coords, row)
            add(totals, counts, keys.pack(coords, row, widths) - origin, values[row])

    def fold_buckets(task: Array, buckets: Any, tables: Any, results: Array) -> None:
        """From the task's first word on, leave a word and a result for each distinct key.

        `ends` says where those of each bucket end. The task's number becomes their count.
        """
        (first, stop, number), (words, carried, offsets, ends) = task, buckets
        totals, counts, used = tables[0][number], tables[1][number], tables[2][number]
        packed_counts, lanes, end = counts.view(np.uint64), 8 // counts.itemsize, offsets[first]
        for bucket in range(first, stop):
            for position in range(offsets[bucket], offsets[bucket + 1]):
                prefetch(words, 8 * position + STREAM_AHEAD)
                slot = uint64(words[uint64(position)] >> payload.BITS)
                add(totals, counts, slot, carried[uint64(position), 0])
            found = 0
            for part in range(len(packed_counts)):
                if packed_counts[part]:
                    for lane in range(lanes):
                        used[uint64(found)] = key = lanes * part + lane
                        found += counts[uint64(key)] != 0
            for place in range(found):
                slot = uint64(used[place])
                results[uint64(end)] = totals[slot] / counts[slot] if divides else totals[slot]
                words[uint64(end)] = (np.int64(slot) << payload.BITS) | HEAD
                totals[slot], counts[slot], end = empty, 0, end + 1
            ends[bucket] = end
        task[2] = end - offsets[first]

    return kernel(add_rows, reduction.name), task_kernel(fold_buckets, reduction.name), empty


@task_kernel
def _collect(
    task: Array, buckets: Any, packing: keys.Packing, results: Array, distinct: Array, out: Array
) -> None:
    (first, stop, group), (words, _, offsets, ends) = task, buckets
    start = offsets[first]
    for bucket in range(first, stop):
        for position in range(start, ends[bucket]):
            out[uint64(group + position - start)] = results[uint64(position)]
        group = keys.unpack(words, (start, ends[bucket]), bucket, group, packing, distinct)
        start = ends[bucket]
