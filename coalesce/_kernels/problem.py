"""What a strategy is given, and what it gives back."""

from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from coalesce._common.reductions import Reduction
from coalesce._common.types import Array, Order
from coalesce._kernels.folds.loops import unpack_and_fold
from coalesce._kernels.folds.reduce import reduce_groups
from coalesce._kernels.folds.steps import can_fold
from coalesce._kernels.labels import RowGroups
from coalesce._kernels.rows import as_matrix, cast
from coalesce._kernels.runs import Runs
from coalesce._kernels.sorting import buckets, layouts, sampling
from coalesce._kernels.sorting.sort import unpack_rows
from coalesce._kernels.tuning import Tuning


class Merged(NamedTuple):
    """The distinct rows, ascending; each array of values reduced; and the grouping, if made."""

    coords: Array
    values: list[Array]
    grouping: RowGroups | None = None


class Problem:
    """The work asked for. Facts about its rows are measured once, when first needed."""

    def __init__(
        self,
        coords: Array,
        values: Sequence[tuple[Array, Reduction]],
        order: Order,
        wants_grouping: bool,
        tuning: Tuning,
        rows_dtype: np.dtype[Any] | None = None,
    ) -> None:
        self.coords, self.values, self.size = coords, values, len(coords)
        self.order, self.wants_grouping, self.tuning = order, wants_grouping, tuning
        self.rows_dtype = rows_dtype or coords.dtype
        self.is_large = self.size > tuning.max_unbucketed_rows
        self._histogram: buckets.BucketHistogram | None = None
        self._sample: Array | None = None

    def with_rows(self, coords: Array, histogram: buckets.BucketHistogram) -> "Problem":
        """Return the same work on as many other rows, whose layout is known."""
        other = copy(self)
        other.coords, other._histogram, other._sample = coords, histogram, None
        return other

    def has_one_column(self) -> bool:
        """Return whether one column is all that is wanted, which can be folded with no grouping."""
        if len(self.values) != 1 or self.wants_grouping:
            return False
        values, reduction = self.values[0]
        return 0 < values.size == self.size and can_fold(values.dtype, reduction)

    def sample(self) -> Array:
        """Return a few rows, spread over all, as `(D, S)`."""
        if self._sample is None:
            # NumPy gathers single numbers far quicker than rows.
            positions = sampling.positions(self.size, self.tuning)
            self._sample = np.array([column[positions] for column in self.coords.T])
        return self._sample

    def histogram(self, guess: Array | None = None) -> buckets.BucketHistogram:
        """Return the keys' layout and their counts by bucket, which takes a pass over all rows.

        That pass starts from a `guess` at the bounds, which is by default a generous one.
        """
        if self._histogram is None:
            if guess is None and self.is_large:
                guess = layouts.guess_bounds(self.sample())
            self._histogram = buckets.measure(self.coords, self.tuning, guess)
        return self._histogram

    def new_rows(self, size: int) -> Array:
        """Return room for the distinct rows."""
        return np.empty((size, self.coords.shape[1]), self.rows_dtype, self.order)

    def new_column(self, size: int) -> Array:
        """Return room for the one column's results."""
        values, reduction = self.values[0]
        return np.empty((size, *values.shape[1:]), reduction.result_dtype(values.dtype))

    def solved_by(self, distinct: Array, grouping: RowGroups) -> Merged:
        """Return the result, given the distinct rows and which rows belong to each."""
        reduced = []
        for array, reduction in self.values:
            reduced.append(reduce_groups(grouping, array, reduction))
        return Merged(cast(distinct, self.rows_dtype), reduced, grouping)

    def solved_by_sorting(
        self, packed: buckets.Buckets, runs: Runs, carried: Array | None = None
    ) -> Merged:
        """Return the result, given sorted keys. They may have `carried` the one column along."""
        distinct = self.new_rows(runs.size)
        if not self.has_one_column():
            return self.solved_by(unpack_rows(packed, runs, distinct), runs)
        (values, reduction), out = self.values[0], self.new_column(runs.size)
        column = as_matrix(values, self.tuning) if carried is None else carried
        unpack_and_fold(packed, runs, column, reduction, distinct, out.reshape(-1, 1))
        return Merged(distinct, [out])


Replan = Callable[[Problem], Merged]


@dataclass(frozen=True, slots=True)
class Strategy:
    """One way to merge."""

    name: str
    applies: Callable[[Problem], bool]
    """Says whether it should be quickest. It may go by the sample, and so be wrong."""
    run: Callable[[Problem, Replan], Merged]
    """Does the work. If the sample misled, it hands the problem to its second argument."""
