"""Folds rows as they come, into a total for each label. An empty group gives zeros."""

from functools import cache
from typing import Any

import numpy as np
from numpy import int64, uint64

from coalesce._common.reductions import Reduction
from coalesce._common.types import Array
from coalesce._kernels.folds.matrix import fits_registers
from coalesce._kernels.folds.steps import FOLDS, can_fold, total_dtype
from coalesce._kernels.labels import Labels
from coalesce._kernels.runtime import cold_start, threads
from coalesce._kernels.runtime.intrinsics import (
    LINE,
    STREAM_AHEAD,
    cast_lanes,
    choose,
    load_lanes,
    prefetch,
    store_lanes,
)
from coalesce._kernels.runtime.jit import Kernel, kernel
from coalesce._kernels.sorting import sampling


def suits(groups: Labels, values: Array, reduction: Reduction) -> bool:
    """Return whether one thread can fold `values` sooner than all could sort and fold them."""
    if not (values.size and reduction.takes and can_fold(values.dtype, reduction)):
        return False
    tuning, size, width = groups.tuning, len(values), values.size // len(values)
    if groups.size * width > tuning.max_unsorted_totals:
        return False
    if width > tuning.max_unsorted_width and values.size > tuning.max_unsorted_values:
        return False
    if size >= tuning.min_sampled_rows:
        # Ids in order are quick to merge, and here each row would wait for the one before.
        glance, busy = sampling.glance(groups.labels), threads.busy(size, tuning)
        if glance == sorted(glance) or busy > tuning.max_unsplit_table_threads:
            return False
    return not cold_start.suits(values.size, tuning)


def fold(groups: Labels, values: Array, reduction: Reduction, out: Array) -> None:
    """Fold contiguous `values`, of any shape, into `out`."""
    dtype, width = total_dtype(values.dtype, reduction), values.size // len(values)
    is_fixed = width == 1 or fits_registers(dtype, width, groups.tuning)
    divides = FOLDS[reduction.name].divides
    starts_filled = width == 1 and not reduction.picks_a_value
    # Unless the total will be divided, a count says only whether the group has begun. With no
    # group empty and every total filled beforehand, all have.
    tallies = divides or not (starts_filled and groups.are_all_used)
    counts = (np.zeros if tallies else np.ones)(groups.size, np.uint32 if divides else np.uint8)
    totals = np.empty(out.size + LINE // dtype.itemsize, dtype)
    if starts_filled:
        totals.fill(reduction.identity)
    loop = _loop(reduction.name, reduction.picks_a_value, dtype, width if is_fixed else 0)
    loop(groups.labels, values.ravel(), totals, counts, tallies, out.ravel())
    if divides:
        groups.keep_counts(counts)


@cache
def _loop(name: str, picks: bool, dtype: np.dtype[Any], fixed_width: int) -> Kernel:
    """Compile a fold of rows of one width, or with 0, of any."""
    (step, *_, divides), as_total = FOLDS[name], dtype.type

    def loop(
        labels: Array, values: Array, room: Array, counts: Array, tallies: bool, out: Array
    ) -> None:
        width = fixed_width or len(values) // len(labels)
        # A vector that crosses cache lines takes twice as long to store.
        totals = room[-int64(room.ctypes.data) % LINE // room.itemsize :]
        for row in range(len(labels)):
            # Once for each line of labels, as asking at every row would slow cached input.
            if fixed_width == 1 and not row & (LINE // 4 - 1):
                prefetch(labels, 4 * row + STREAM_AHEAD)
                prefetch(values, values.itemsize * row + STREAM_AHEAD)
            group = uint64(labels[row])
            count = counts[group]
            if tallies:
                counts[group] = count + 1 if divides else 1
            if fixed_width == 1:
                # For so little work, a mispredicted branch would cost most of the time.
                value = as_total(values[row])
                totals[group] = step(choose(picks and not count, value, totals[group]), value)
            elif fixed_width:
                lanes = cast_lanes(load_lanes(values, uint64(row), fixed_width), as_total)
                if count:
                    lanes = step(load_lanes(totals, group, fixed_width), lanes)
                store_lanes(totals, group, lanes)
            else:
                for column in range(width):
                    cell = uint64(int64(group) * width + column)
                    value = as_total(values[uint64(row * width + column)])
                    totals[cell] = step(totals[cell], value) if count else value
        for number in range(len(counts)):
            count = counts[number]
            for column in range(width):
                cell = uint64(number * width + column)
                total = totals[cell] if count else as_total(0)
                out[cell] = total / max(count, 1) if divides else total

    return kernel(loop, name, dtype, fixed_width)
