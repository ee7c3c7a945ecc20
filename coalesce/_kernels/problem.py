"""What a strategy is given, and what it gives back."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from coalesce._common.reductions import Reduction
from coalesce._common.types import Array, Order
from coalesce._kernels.folds.reduce import reduce_groups
from coalesce._kernels.folds.steps import can_fold
from coalesce._kernels.grouping import Grouping
from coalesce._kernels.sorting import buckets, keys, sampling
from coalesce._kernels.tuning import Tuning


class Merged(NamedTuple):
    """The distinct rows, ascending; each array of values reduced; and the grouping, if made."""

    coords: Array
    values: list[Array]
    grouping: Grouping | None = None


class Problem:
    """The work asked for. Facts about its rows are measured once, when first needed."""

    def __init__(
        self,
        coords: Array,
        values: Sequence[tuple[Array, Reduction]],
        order: Order,
        wants_grouping: bool,
        tuning: Tuning,
        histogram: buckets.BucketHistogram | None = None,
    ) -> None:
        self.coords, self.values, self.size = coords, values, len(coords)
        self.order, self.wants_grouping, self.tuning = order, wants_grouping, tuning
        self.is_large = self.size > tuning.max_unbucketed_rows
        # A lone column of values can be folded on the way, with no need for a grouping.
        self.has_one_column = (
            len(values) == 1
            and not wants_grouping
            and 0 < values[0][0].size == self.size
            and can_fold(values[0][0].dtype, values[0][1])
        )
        self._histogram = histogram
        self._sample: Array | None = None

    def sample(self) -> Array:
        """Return a few rows, spread over all, as `(D, S)`."""
        if self._sample is None:
            rows = self.coords[sampling.positions(self.size, self.tuning)]
            self._sample = rows.T.copy()
        return self._sample

    def histogram(self) -> buckets.BucketHistogram:
        """Return the keys' layout and their counts by bucket, which takes a pass over all rows."""
        if self._histogram is None:
            guess = keys.guess_bounds(self.sample()) if self.is_large else None
            self._histogram = buckets.measure(self.coords, self.tuning, guess)
        return self._histogram

    def new_column(self, size: int) -> Array:
        """Return room for the one column's results."""
        values, reduction = self.values[0]
        return np.empty((size, *values.shape[1:]), reduction.result_dtype(values.dtype))

    def solved_by(self, distinct: Array, grouping: Grouping) -> Merged:
        """Return the result, given the distinct rows and which rows belong to each."""
        return Merged(distinct, [reduce_groups(grouping, *pair) for pair in self.values], grouping)


Replan = Callable[[Problem], Merged]


class Strategy(NamedTuple):
    """One way to merge."""

    name: str
    applies: Callable[[Problem], bool]
    """Says whether it should be quickest. It may go by the sample, and so be wrong."""
    run: Callable[[Problem, Replan], Merged]
    """Does the work. If the sample misled, it hands the problem to its second argument."""
