"""The CPU engine, on NumPy arrays. Kernels trust their arguments: callers validate."""

from collections.abc import Sequence

from coalesce._common.reductions import Reduction
from coalesce._common.types import Array, Order
from coalesce._kernels.plan import make_plan
from coalesce._kernels.problem import Merged, Problem
from coalesce._kernels.tuning import DEFAULT_TUNING, Tuning


def merge(
    coords: Array,
    values: Sequence[tuple[Array, Reduction]] = (),
    order: Order = "C",
    wants_grouping: bool = False,
    tuning: Tuning = DEFAULT_TUNING,
) -> Merged:
    """Merge the equal rows of `(N, D)` integers. Only this chooses a strategy."""
    return make_plan(Problem(coords, values, order, wants_grouping, tuning)).run()
