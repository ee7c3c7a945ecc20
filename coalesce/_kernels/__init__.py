"""The CPU engine, on NumPy arrays. Kernels trust their arguments: callers validate."""

from collections.abc import Sequence

import numpy as np

from coalesce import _reductions
from coalesce._kernels import keys, rows, sort
from coalesce._kernels.reduce import can_carry, reduce_carried, reduce_runs
from coalesce._kernels.runs import Runs
from coalesce._types import Array


def group_rows(coords: Array, order: rows.Order = "C") -> tuple[Array, Runs]:
    """Return the distinct rows of `(N, D)` integers, ascending, and the runs of equal rows."""
    if sort.is_coalesced(coords):
        return rows.copy(coords, coords.dtype, order), sort.single_runs(len(coords))
    return sort.sort_rows(coords, keys.find_layout(coords), order)


def coalesce_rows(
    coords: Array, values: Sequence[Array], reduces: Sequence[str], order: rows.Order = "C"
) -> tuple[Array, list[Array]]:
    """Return the distinct rows of `coords`, and each of `values` reduced over them."""
    pairs = list(zip(values, reduces, strict=True))
    if sort.is_coalesced(coords):
        return rows.copy(coords, coords.dtype, order), [
            rows.copy(array, _reductions.result_dtype(array.dtype, name)) for array, name in pairs
        ]

    layout = keys.find_layout(coords)
    if not pairs and layout.bits <= sort.key_capacity(len(coords), 0):
        return sort.sort_packed(coords, layout, order, 0)[0], []
    if (
        len(pairs) == 1
        and can_carry(*pairs[0])
        and layout.bits <= sort.key_capacity(len(coords), sort.CARRIED_BITS)
    ):
        carried = values[0].ravel().view(np.uint32)
        distinct, runs = sort.sort_packed(coords, layout, order, sort.CARRIED_BITS, carried)
        return distinct, [reduce_carried(runs, *pairs[0])]
    distinct, runs = sort.sort_rows(coords, layout, order)
    return distinct, [reduce_runs(runs, array, name) for array, name in pairs]
