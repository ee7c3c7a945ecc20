"""The CPU engine, on NumPy arrays. Kernels trust their arguments: callers validate."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from coalesce._common.reductions import Reduction
from coalesce._common.types import Array, Order
from coalesce._kernels.folds.steps import folds_as_bytes
from coalesce._kernels.plan import solve
from coalesce._kernels.problem import Merged, Problem
from coalesce._kernels.tuning import DEFAULT_TUNING, Tuning


def merge(
    coords: Array,
    values: Sequence[tuple[Array, Reduction]] = (),
    order: Order = "C",
    wants_grouping: bool = False,
    tuning: Tuning = DEFAULT_TUNING,
    rows_dtype: np.dtype[Any] | None = None,
) -> Merged:
    """Merge the equal rows of `(N, D)` integers. Only this chooses a strategy.

    `rows_dtype` gives the distinct rows a wider dtype than that of `coords`.
    """
    # A strategy may fold a lone array itself. Otherwise `reduce_groups` takes care of bools.
    if len(values) == 1:
        array, reduction = values[0]
        if folds_as_bytes(array.dtype, reduction):
            as_bytes = [(array.view(np.uint8), reduction)]
            merged = merge(coords, as_bytes, order, wants_grouping, tuning, rows_dtype)
            return merged._replace(values=[merged.values[0].view(bool)])
    return solve(coords, Problem(coords, values, order, wants_grouping, tuning, rows_dtype))
