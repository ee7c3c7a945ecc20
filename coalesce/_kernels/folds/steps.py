"""What the loops do with each value, for every reduction that is a fold.

A total starts as its group's first value, and takes the others in input order on one thread. So
results have the same bits at any thread count and in any strategy. The exception is whether
arithmetic makes a signalling NaN quiet: settling that would slow a fold by up to a fifth.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from coalesce._common.reductions import MIN, Reduction
from coalesce._common.types import Array
from coalesce._kernels.runtime.intrinsics import branchless_where, where, where_rarely
from coalesce._kernels.runtime.jit import Kernel, helper

HALVES = {name: np.dtype([(name, np.uint16)]) for name in ("float16", "bfloat16")}
"""Numba has no half precision. The loops over rows add up such records, and give float32."""
_FLOAT32 = np.dtype(np.float32)
_FLOAT64, _UINT64 = np.dtype(np.float64), np.dtype(np.uint64)

FoldAt = Callable[[Array, Array, Array], object]
"""Takes totals, indices into them and values, and folds the values in one by one."""


class Fold(NamedTuple):
    """How a reduction goes through a group."""

    step: Kernel  # From the total so far and the next value to the new total, also on lanes.
    start_or_step: Kernel  # The same behind a flag, with which the value starts a new total.
    plain: FoldAt  # The step in NumPy, which spares loading Numba.
    divides: bool  # Whether the result is the total divided by the number of rows.


def _fold(
    operation: Kernel, plain: FoldAt, *, divides: bool = False, nan_wins: bool = True
) -> Fold:
    """With `nan_wins`, the latest NaN survives. The compiler would keep either of two."""
    combine = helper(operation)

    def step(total: Any, value: Any) -> Any:
        return where_rarely(value != value, value, combine(total, value))

    def start_or_step(starts: bool, total: Any, value: Any) -> Any:
        # One choice for both, since the next value waits for each.
        replaces = starts | (nan_wins & (value != value))
        return branchless_where(replaces, value, combine(total, value))

    return Fold(helper(step) if nan_wins else combine, helper(start_or_step), plain, divides)


FOLDS = {
    "sum": _fold(lambda total, value: total + value, np.add.at),
    "mean": _fold(lambda total, value: total + value, np.add.at, divides=True),
    "prod": _fold(lambda total, value: total * value, np.multiply.at),
    "min": _fold(lambda low, value: where(value < low, value, low), np.minimum.at),
    "max": _fold(lambda high, value: where(value > high, value, high), np.maximum.at),
    "first": _fold(lambda kept, _value: kept, lambda *_: None, nan_wins=False),
    "last": _fold(lambda _kept, value: value, np.put, nan_wins=False),
}
# Numba has neither foreign byte orders nor float16, and an integer total may wrap around.
_FOLDED_DTYPES = {
    name: set(map(np.dtype, "fd" if fold.divides else "?bhilqBHILQfd"))
    for name, fold in FOLDS.items()
}


def can_fold(dtype: np.dtype[Any], reduction: Reduction) -> bool:
    """Return whether the loops can reduce values of `dtype` as they are."""
    return dtype in _FOLDED_DTYPES.get(reduction.name, ())


def folds_as_bytes(dtype: np.dtype[Any], reduction: Reduction) -> bool:
    """Return whether a fold picks among bools, which it must then see as bytes.

    Numba and NumPy each turn only some true bytes into 1, so the bits would depend on the strategy.
    """
    return reduction.picks_a_value and dtype.kind == "b" and reduction.name in FOLDS


def total_dtype(dtype: np.dtype[Any], reduction: Reduction) -> np.dtype[Any]:
    """Do arithmetic in 64 bits, so that long sums do not stall; unsigned, where it may wrap."""
    return dtype if reduction.picks_a_value else _FLOAT64 if dtype.kind in "fV" else _UINT64


def result_dtype(dtype: np.dtype[Any], reduction: Reduction) -> np.dtype[Any]:
    """Return what the loops write."""
    return _FLOAT32 if dtype.names else reduction.result_dtype(dtype)


def identity(reduction: Reduction, dtype: np.dtype[Any]) -> Any:
    """Return the total of `dtype` that a step turns into the very value that it is given."""
    if dtype.kind == "f" or not reduction.picks_a_value:
        return reduction.identity
    return np.iinfo(dtype).max if reduction is MIN else np.iinfo(dtype).min
