"""The passes of a softmax around its `exp`, on contiguous float matrices.

Each does in one visit to a group what a fold, an expansion and some arithmetic do, to their bits.
"""

from typing import Any

import numpy as np

from coalesce._common.types import Array
from coalesce._kernels.folds.steps import FOLDS
from coalesce._kernels.folds.tiles import Run, read, reread, tile_for, visitor, write
from coalesce._kernels.runs import Runs
from coalesce._kernels.runtime import threads
from coalesce._kernels.runtime.intrinsics import cast_lanes, full_lanes, where

_add, _keep_larger = FOLDS["sum"].step, FOLDS["max"].step


def subtract_peaks(runs: Runs, values: Array) -> Array:
    """Return the values less their group's maximum, unless that is `-inf`."""
    _subtract_peak(runs, values, out := threads.shared_array(values.shape, values.dtype))
    return out


@visitor
def _subtract_peak(run: Run, values: Array, out: Array) -> None:
    peak = read(run, run.start, values)
    for position in range(run.start + 1, run.end):
        peak = _keep_larger(peak, read(run, position, values))
    for position in range(run.start, run.end):
        value = reread(run, position, values)
        write(run, position, out, where(peak != -np.inf, value - peak, value))


def normalize(runs: Runs, powers: Array) -> Array:
    """Divide by each group's sum, unless that is 0. This may overwrite `powers`."""
    _, is_one_tile = tile_for(powers.shape[1])
    out = powers if is_one_tile else threads.shared_array(powers.shape, powers.dtype)
    _divide(runs, powers, out)
    return out


@visitor
def _divide(run: Run, powers: Array, out: Array) -> None:
    total: Any = full_lanes(run.tile, np.float64(-0.0))
    for position in range(run.start, run.end):
        total = _add(total, cast_lanes(read(run, position, powers), np.float64))
    divisor = cast_lanes(total, out.dtype)
    for position in range(run.start, run.end):
        power = reread(run, position, powers)
        write(run, position, out, where(divisor != 0.0, power / divisor, power))


def gradient(runs: Runs, weights: Array, grad: Array) -> Array:
    """Return the gradient of the values, given the softmax and the gradient of that."""
    _center(runs, weights, grad, out := threads.shared_array(grad.shape, grad.dtype))
    return out


@visitor
def _center(run: Run, weights: Array, grad: Array, out: Array) -> None:
    total: Any = full_lanes(run.tile, np.float64(-0.0))
    for position in range(run.start, run.end):
        weighted = read(run, position, weights) * read(run, position, grad)
        total = _add(total, cast_lanes(weighted, np.float64))
    mean = cast_lanes(total, out.dtype)
    for position in range(run.start, run.end):
        weight = reread(run, position, weights)
        write(run, position, out, weight * reread(run, position, grad) - weight * mean)
