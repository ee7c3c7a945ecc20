"""What the derivatives of the folds that are not linear need, on contiguous `(N, W)` matrices."""

from collections.abc import Callable
from functools import cache

import numpy as np

from coalesce._common.reductions import Reduction
from coalesce._common.types import Array
from coalesce._kernels.folds.steps import FOLDS
from coalesce._kernels.folds.tiles import (
    Run,
    read,
    read_group,
    reread,
    row_number,
    visitor,
    write,
    write_group,
)
from coalesce._kernels.runs import Runs
from coalesce._kernels.runtime import threads
from coalesce._kernels.runtime.intrinsics import any_lane, cast_lanes, full_lanes, where


def locate_extremes(
    runs: Runs, values: Array, reduction: Reduction, missing: int
) -> tuple[Array, Array]:
    """Return each run's `min` or `max`, and the first row that has it, or else `missing`."""
    extremes = runs.new_results(values.shape[1], values.dtype)
    rows = np.empty(extremes.shape, np.int64)
    if runs.offsets is not None:
        rows[runs.offsets[1:] == runs.offsets[:-1]] = missing
    _locate(reduction.name)(runs, values, extremes, rows)
    return extremes, rows


@cache
def _locate(name: str) -> Callable[..., None]:
    step = FOLDS[name].step

    def locate(run: Run, values: Array, extremes: Array, rows: Array) -> None:
        best = read(run, run.start, values)
        best_rows = full_lanes(run.tile, np.int32(row_number(run, run.start)))
        for position in range(run.start + 1, run.end):
            value = read(run, position, values)
            # The step would let a later NaN replace the first.
            wins = (best == best) & (step(best, value) != best)
            row = full_lanes(run.tile, np.int32(row_number(run, position)))
            best, best_rows = where(wins, value, best), where(wins, row, best_rows)
        write_group(run, extremes, best)
        write_group(run, rows, best_rows)

    return visitor(locate, name)


def mark_ties(runs: Runs, values: Array, extremes: Array) -> Array:
    """Return which values are their group's extreme. A NaN is."""
    _mark(runs, values, extremes, marks := threads.shared_array(values.shape, bool))
    return marks


@visitor
def _mark(run: Run, values: Array, extremes: Array, marks: Array) -> None:
    extreme = read_group(run, extremes)
    for position in range(run.start, run.end):
        value = read(run, position, values)
        write(run, position, marks, (value == extreme) | (value != value))


def share_among_ties(runs: Runs, marks: Array, grad: Array) -> Array:
    """Spread each group's gradient evenly over its marked values."""
    _share(runs, out := threads.shared_array(marks.shape, grad.dtype), marks, grad)
    return out


@visitor
def _share(run: Run, out: Array, marks: Array, grad: Array) -> None:
    ties, zeros = full_lanes(run.tile, np.uint32(0)), full_lanes(run.tile, out.dtype.type(0))
    for position in range(run.start, run.end):
        ties = ties + cast_lanes(read(run, position, marks), np.uint32)
    shares = read_group(run, grad) / cast_lanes(ties, out.dtype)
    for position in range(run.start, run.end):
        write(run, position, out, where(reread(run, position, marks), shares, zeros))


def multiply_others(runs: Runs, values: Array, grad: Array) -> Array | None:
    """Multiply each group's gradient by all but one of its values; `None` if that is not finite."""
    out, overflows = threads.shared_array(values.shape, values.dtype), np.zeros(1, bool)
    _multiply(runs, values, grad, out, overflows)
    return None if overflows[0] else out


@visitor
def _multiply(run: Run, values: Array, grad: Array, out: Array, overflows: Array) -> None:
    """Zeros are counted, and left out of the product."""
    one, zero = full_lanes(run.tile, np.float64(1)), full_lanes(run.tile, np.float64(0))
    product, zeros = one, zero
    for position in range(run.start, run.end):
        value = cast_lanes(read(run, position, values), np.float64)
        product = product * where(value == 0.0, one, value)
        zeros = zeros + where(value == 0.0, one, zero)
    if any_lane(product - product != 0.0):
        overflows[0] = True
    product = product * cast_lanes(read_group(run, grad), np.float64)
    for position in range(run.start, run.end):
        value = cast_lanes(reread(run, position, values), np.float64)
        others = product / where(value == 0.0, one, value)
        write(run, position, out, where(zeros == where(value == 0.0, one, zero), others, zero))
