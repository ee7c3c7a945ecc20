"""Narrows columns whose few values lie far apart: hashed ids, clusters, outliers.

Each value is replaced by its rank, which keeps the rows' order.
"""

from typing import NamedTuple

import numpy as np
from numpy import uint64

from coalesce._common.types import Array
from coalesce._kernels import sampling
from coalesce._kernels.runtime import threads
from coalesce._kernels.runtime.jit import kernel
from coalesce._kernels.sorting import keys
from coalesce._kernels.strategies import hashing

# Ranking a column costs about as much as sorting by this many more bits.
MIN_SAVED_BITS = 16
# More than for whole rows, since the alternative is the slow sort of wide keys.
MAX_VALUES = 1 << 18


class Ranked(NamedTuple):
    """Narrowed coordinates, their layout, and each ranked column's values, ascending."""

    coords: Array
    layout: keys.Layout
    values: dict[int, Array]

    def restore(self, distinct: Array) -> Array:
        """Turn the ranks in `distinct` back into values, in place."""

        def restore_span(span: tuple[int, int]) -> None:
            for column, values in self.values.items():
                _look_up(distinct, *span, column, values)

        threads.run(restore_span, threads.spans(len(distinct)))
        return distinct


def narrow(coords: Array, layout: keys.Layout, sample: Array) -> Ranked | None:
    """Rank the columns where that pays, if there are any."""
    size = len(coords)
    lows, widths = list(layout.lows), list(layout.widths)
    ranks, values = {}, {}
    for column in [column for column, width in enumerate(widths) if width > MIN_SAVED_BITS]:
        estimate = sampling.estimate_distinct(sample[column, None])
        if widths[column] - estimate.bit_length() < MIN_SAVED_BITS:
            continue
        if found := hashing.label(coords[:, column, None], estimate, MAX_VALUES):
            values[column], ranks[column] = found.distinct.ravel(), found.groups.labels
            lows[column], widths[column] = 0, (found.groups.size - 1).bit_length()
    if not ranks:
        return None

    narrowed = np.empty(coords.shape, coords.dtype, "F")

    def copy_span(span: tuple[int, int]) -> None:
        for column, given in enumerate(coords.T):
            narrowed[slice(*span), column] = ranks.get(column, given)[slice(*span)]

    threads.run(copy_span, threads.spans(size))
    layout = keys.Layout(keys.per_column(lows), keys.per_column(widths), int(sum(widths)))
    return Ranked(narrowed, layout, values)


@kernel
def _look_up(coords: Array, start: int, stop: int, column: int, values: Array) -> None:
    for row in range(start, stop):
        coords[uint64(row), uint64(column)] = values[uint64(coords[uint64(row), uint64(column)])]
