"""The CPU engine, on NumPy arrays. Kernels trust their arguments: callers validate."""

from collections.abc import Sequence

import numpy as np

from coalesce import _reductions
from coalesce._kernels import buckets, keys, ordered, rows, sort, tables
from coalesce._kernels.reduce import can_carry, reduce_carried, reduce_runs
from coalesce._kernels.runs import Runs
from coalesce._types import Array


def group_rows(coords: Array, order: rows.Order = "C") -> tuple[Array, Runs]:
    """Return the distinct rows of `(N, D)` integers, ascending, and the runs of equal rows."""
    found = ordered.Order(coords)
    if found.step:
        distinct = rows.copy(coords[:: found.step], coords.dtype, order)
        return distinct, ordered.single_runs(len(coords), found.step)
    if found.never_descends:
        return found.find_runs(order)
    return sort.sort_rows(coords, keys.find_layout(coords), order)


def coalesce_rows(
    coords: Array, values: Sequence[Array], reduces: Sequence[str], order: rows.Order = "C"
) -> tuple[Array, list[Array]]:
    """Return the distinct rows of `coords`, and each of `values` reduced over them."""
    pairs = list(zip(values, reduces, strict=True))
    found = ordered.Order(coords)
    if step := found.step:
        return rows.copy(coords[::step], coords.dtype, order), [
            rows.copy(array[::step], _reductions.result_dtype(array.dtype, name))
            for array, name in pairs
        ]
    if found.never_descends:
        distinct, runs = found.find_runs(order)
    else:
        size, layout = len(coords), keys.find_layout(coords)
        if not pairs and layout.bits <= buckets.key_capacity(size, 0):
            return sort.sort_packed(buckets.partition(coords, layout, 0), coords, order)[0], []
        has_room = layout.bits <= buckets.key_capacity(size, buckets.CARRIED_BITS)
        if has_room and len(pairs) == 1 and can_carry(*pairs[0]):
            distinct, reduced = _coalesce_carried(coords, layout, *pairs[0], order)
            return distinct, [reduced]
        distinct, runs = sort.sort_rows(coords, layout, order)
    return distinct, [reduce_runs(runs, array, name) for array, name in pairs]


def _coalesce_carried(
    coords: Array, layout: keys.Layout, values: Array, reduce: str, order: rows.Order
) -> tuple[Array, Array]:
    carried = np.require(values.ravel(), requirements="A").view(np.uint32)
    packed = buckets.partition(coords, layout, buckets.CARRIED_BITS, carried)
    if reduce == "sum" and tables.pays(len(coords), layout.bits):
        return tables.sum_carried(packed, coords, values, order)
    distinct, runs = sort.sort_packed(packed, coords, order)
    return distinct, reduce_carried(runs, values, reduce)
