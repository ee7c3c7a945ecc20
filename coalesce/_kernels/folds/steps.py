"""What the loops do with each value, for every reduction that is a fold.

A total starts as its group's first value, and takes the others in input order on one thread. So
results have the same bits at any thread count and in any strategy.
"""

from typing import Any, NamedTuple

import numpy as np

from coalesce._common.reductions import Reduction
from coalesce._kernels.plain import FoldAt
from coalesce._kernels.runtime.intrinsics import select, select_rarely
from coalesce._kernels.runtime.jit import Kernel, helper

_FLOAT64, _UINT64 = np.dtype(np.float64), np.dtype(np.uint64)


class Fold(NamedTuple):
    """How a reduction goes through a group."""

    step: Kernel  # From the total so far and the next value to the new total, also on lanes.
    plain: FoldAt | None = None  # The same in NumPy, if it has it: that spares loading Numba.
    divides: bool = False  # Whether the result is the total divided by the number of rows.


def _nan_wins(operation: Kernel) -> Kernel:
    """Make a step in which the latest NaN survives. The compiler would keep either of two."""
    compiled = helper(operation)
    return helper(lambda total, value: select_rarely(value != value, value, compiled(total, value)))


FOLDS = {
    "sum": Fold(_nan_wins(lambda total, value: total + value), np.add.at),
    "mean": Fold(_nan_wins(lambda total, value: total + value), np.add.at, divides=True),
    "prod": Fold(_nan_wins(lambda total, value: total * value), np.multiply.at),
    "min": Fold(_nan_wins(lambda low, value: select(value < low, value, low)), np.minimum.at),
    "max": Fold(_nan_wins(lambda high, value: select(value > high, value, high)), np.maximum.at),
    "first": Fold(helper(lambda kept, _value: kept), lambda *_: None),
    "last": Fold(helper(lambda _kept, value: value), np.put),
}
# Numba has neither foreign byte orders nor float16, and an integer total may wrap around.
_FOLDED_DTYPES = {
    name: set(map(np.dtype, "fd" if fold.divides else "?bhilqBHILQfd"))
    for name, fold in FOLDS.items()
}


def can_fold(dtype: np.dtype[Any], reduction: Reduction) -> bool:
    """Return whether the loops can reduce values of `dtype` as they are."""
    return dtype in _FOLDED_DTYPES.get(reduction.name, ())


def total_dtype(dtype: np.dtype[Any], reduction: Reduction) -> np.dtype[Any]:
    """Do arithmetic in 64 bits, so that long sums do not stall; unsigned, where it may wrap."""
    return dtype if reduction.picks_a_value else _FLOAT64 if dtype.kind == "f" else _UINT64
