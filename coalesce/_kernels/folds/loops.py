"""The three loops that fold values: for a sorted column, for sorted rows, and for unsorted rows.

Each is compiled for a step of `FOLDS`. An empty group gives zeros.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numpy import int64, uint64

from coalesce._common.reductions import Reduction
from coalesce._common.types import Array
from coalesce._kernels.folds import tiles
from coalesce._kernels.folds.steps import FOLDS, identity, result_dtype, total_dtype
from coalesce._kernels.folds.tiles import Run, read, write_group
from coalesce._kernels.labels import Labels
from coalesce._kernels.runs import MAX_CACHED_ROWS, Runs, Task, split_block
from coalesce._kernels.runtime import threads
from coalesce._kernels.runtime.intrinsics import (
    BLOCK,
    LINE,
    STREAM_AHEAD,
    branchless_where,
    cast_lanes,
    full_lanes,
    load_lanes,
    make_tile,
    prefetch,
    stack_array,
    store_lanes,
    where,
)
from coalesce._kernels.runtime.jit import Kernel, helper, kernel, task_kernel
from coalesce._kernels.runtime.threads import Span
from coalesce._kernels.sorting import keys
from coalesce._kernels.sorting.buckets import Buckets


def fold_sorted(runs: Runs, matrix: Array, reduction: Reduction) -> Array:
    """Fold a contiguous matrix."""
    dtype, width = total_dtype(matrix.dtype, reduction), matrix.shape[1]
    out = runs.new_results(width, result_dtype(matrix.dtype, reduction))
    if width > 1 or runs.offsets is not None or matrix.dtype.names or _may_be_even(runs):
        _rows_loop(reduction.name, dtype)(runs, matrix, out)
    else:
        given = runs.words, runs.row_mask, matrix, out
        threads.run_kernel(_column_loop(reduction.name, dtype), runs.tasks, given, None, None, None)
    return out


def _may_be_even(runs: Runs) -> bool:
    """If all runs have one length, the loop over rows has no end to mispredict."""
    length = round(len(runs.words) / runs.size)
    return 1 < length < BLOCK and abs(len(runs.words) - length * runs.size) < length


def unpack_and_fold(
    packed: Buckets, runs: Runs, column: Array, reduction: Reduction, distinct: Array, out: Array
) -> None:
    """Do the work of `unpack_rows` and fold an `(N, 1)` column, in one pass over the words."""
    loop = _column_loop(reduction.name, total_dtype(column.dtype, reduction))
    given = (runs.words, runs.row_mask, column, out), packed.packing, packed.offsets, distinct
    threads.run_kernel(loop, packed.tasks_of(runs), *given)


@cache
def _column_loop(name: str, dtype: np.dtype[Any]) -> Kernel:
    """Each run first gets its head's value, for which nothing waits. Only repeats take a step."""
    (step, start_or_step, _, divides), as_total = FOLDS[name], dtype.type

    @helper
    def value_at(position: int, given: Any) -> Any:
        words, row_mask, column, _ = given
        row = words[uint64(position)] & row_mask if row_mask else position
        return as_total(column[uint64(row), 0])

    @helper
    def fold_block(span: Span, group: int, count: int, lists: Any, state: Any, given: Any) -> Any:
        """The state is the total and the length of a run that goes on from a repeat."""
        (start, stop), (_, heads, repeats), (total, length) = span, lists, state
        words, row_mask, column, out = given
        if row_mask and len(column) > MAX_CACHED_ROWS:
            for later in range(stop, min(stop + BLOCK, len(words))):
                prefetch(column, (words[uint64(later)] & row_mask) * column.itemsize)
        if not count and words[uint64(start - 1)] >= 0:
            # Within a long run, each value waits for nothing but the step before.
            for position in range(start, stop):
                total = step(total, value_at(position, given))
            out[uint64(group - 1), 0] = total / (length + stop - start) if divides else total
            return total, length + stop - start

        for number in range(count):
            out[uint64(group + number), 0] = value_at(start + heads[number], given)
        for number in range(stop - start - count):
            position = start + repeats[number]
            is_second = words[uint64(position - 1)] < 0
            total = branchless_where(is_second, value_at(position - 1, given), total)
            total = start_or_step(False, total, value_at(position, given))
            length = branchless_where(is_second, 1, length) + 1
            heads_before = repeats[number] - number
            out[uint64(group + heads_before - 1), 0] = total / length if divides else total
        return total, length

    def fold_column(task: Task, given: Any, packing: Any, offsets: Any, distinct: Any) -> None:
        (start, stop, group), state = task, (as_total(0), 0)
        lists = stack_array(BLOCK), stack_array(BLOCK), stack_array(BLOCK)
        for bucket in range(1) if offsets is None else range(start, stop):
            if offsets is not None:
                start, stop = offsets[bucket], offsets[bucket + 1]
            for block in range(start, stop, BLOCK):
                span = block, min(block + BLOCK, stop)
                count = split_block(given[0], *span, lists)
                if packing is not None:
                    keys.unpack_heads(lists[0], count, bucket, group, packing, distinct)
                state = fold_block(span, group, count, lists, state, given)
                group += count

    return task_kernel(fold_column, name, dtype)


@cache
def _rows_loop(name: str, dtype: np.dtype[Any]) -> Callable[..., None]:
    (step, *_, divides), as_total = FOLDS[name], dtype.type

    def fold_rows(run: Run, values: Array, out: Array) -> None:
        total = cast_lanes(read(run, run.start, values), as_total)
        for position in range(run.start + 1, run.end):
            total = step(total, cast_lanes(read(run, position, values), as_total))
        count = run.end - run.start
        if divides:
            total = total / count if count > 1 else total
        write_group(run, out, total)

    return tiles.visitor(fold_rows, name, dtype)


def is_quicker_unsorted(groups: Labels, matrix: Array) -> bool:
    """Return whether one thread can fold `matrix` sooner than all could sort and fold it."""
    tuning, (size, width) = groups.tuning, matrix.shape
    if groups.are_only_runs or groups.size * width > tuning.max_unsorted_totals:
        return False
    if width > tuning.max_unsorted_width and matrix.size > tuning.max_unsorted_values:
        return False
    # Labels in order need no sort, and here each row would wait for the one before.
    return size < tuning.min_sampled_rows or not (
        groups.ascend or threads.busy(size, tuning) > tuning.max_unsplit_table_threads
    )


def fold_unsorted(groups: Labels, matrix: Array, reduction: Reduction) -> Array:
    """Fold the rows of a contiguous `matrix` as they come, into a total for each label."""
    dtype, (lanes, is_whole) = total_dtype(matrix.dtype, reduction), tiles.tile_for(matrix.shape[1])
    room = np.empty(groups.size * -(-matrix.shape[1] // lanes) * lanes + LINE, dtype)
    room.fill(identity(reduction, dtype))
    divides = FOLDS[reduction.name].divides
    counts = np.zeros(groups.size, np.int64 if divides else np.uint8)
    out = np.empty((groups.size, matrix.shape[1]), result_dtype(matrix.dtype, reduction))
    _unsorted_loop(reduction.name, lanes, is_whole)(groups.labels, matrix, room, counts, out)
    if divides:
        groups.known_counts = counts  # The gradient of a mean will ask for them.
    return out


@cache
def _unsorted_loop(name: str, lanes: int, is_whole: bool) -> Kernel:
    step, *_, divides = FOLDS[name]

    def fold_labels(labels: Array, values: Array, room: Array, counts: Array, out: Array) -> None:
        """Tiles that overlap in a row each have a row of `totals` to themselves."""
        width = lanes if is_whole else values.shape[1]
        per_row, whole = (width + lanes - 1) // lanes, make_tile(0, lanes, True)
        # A vector that crosses cache lines takes twice as long to store.
        first, size = -int64(room.ctypes.data) % LINE // room.itemsize, len(counts) * per_row
        totals = room[first : first + size * lanes].reshape(size, lanes)
        for row in range(len(labels)):
            group = int(labels[row])
            # Once for each line of labels, as asking at every row would slow cached input.
            if lanes == 1 and not row & (LINE // 4 - 1):
                prefetch(labels, 4 * row + STREAM_AHEAD)
                prefetch(values, values.itemsize * row + STREAM_AHEAD)
            # Unless the total will be divided, a count says only whether the group has rows.
            counts[uint64(group)] = counts[uint64(group)] + 1 if divides else 1
            for number in range(per_row):
                tile = make_tile(min(number * lanes, width - lanes), lanes, is_whole)
                value = cast_lanes(load_lanes(values, row, tile), totals.dtype)
                slot = group * per_row + number
                store_lanes(totals, slot, whole, step(load_lanes(totals, slot, whole), value))
        zeros = full_lanes(whole, totals.dtype.type(0))
        for group in range(len(counts)):
            for number in range(per_row):
                total = load_lanes(totals, group * per_row + number, whole)
                if divides:
                    total = total / counts[group]
                tile = make_tile(min(number * lanes, width - lanes), lanes, is_whole)
                store_lanes(out, group, tile, where(counts[group] > 0, total, zeros))

    return kernel(fold_labels, name, lanes, is_whole)
