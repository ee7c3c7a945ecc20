"""The CPU engine, on NumPy arrays. Kernels trust their arguments: callers validate."""

from collections.abc import Sequence

import numpy as np

from coalesce._common import reductions as _reductions
from coalesce._common.types import Array
from coalesce._kernels import rows, sampling
from coalesce._kernels.folds.reduce import Grouping, reduce_groups
from coalesce._kernels.sorting import buckets, keys, sort
from coalesce._kernels.sorting.buckets import Census
from coalesce._kernels.sorting.runs import IN_PLACE, Runs
from coalesce._kernels.strategies import carried, hashing, one_table, ordered, ranks
from coalesce._kernels.strategies import few_rows as small
from coalesce._kernels.strategies import table as tables

_Reductions = list[tuple[Array, str]]


def group_rows(coords: Array, order: rows.Order = "C") -> tuple[Array, Grouping]:
    """Return the distinct rows of `(N, D)` integers, ascending, and their grouping."""
    if not len(coords):
        return coords.copy(order), Runs(np.empty(0, np.int8), IN_PLACE, [(0, 0, 0)], 0)
    match _choose_strategy(coords, order):
        case ordered.Ordered() as found:
            return ordered.group(coords, found, order)
        case hashing.Hashed(distinct, labels):
            return distinct, labels
        case ranks.Ranked() as ranked:
            distinct, runs = sort.sort_rows(ranked.coords, order, Census(ranked.layout))
            return ranked.restore(distinct), runs
        case census:
            return sort.sort_rows(coords, order, census)


def coalesce_rows(
    coords: Array, values: Sequence[Array], reduces: Sequence[str], order: rows.Order = "C"
) -> tuple[Array, list[Array]]:
    """Return the distinct rows of `coords`, and each of `values` reduced over them."""
    pairs = list(zip(values, reduces, strict=True))
    if len(coords) <= 1:
        return _copy(coords, pairs, 1, order)
    if len(pairs) == 1 and (merged := small.coalesce(coords, *pairs[0], order)):
        return merged[0], [merged[1]]
    match _choose_strategy(coords, order, is_one_sum=_is_one_sum(pairs)):
        case Census() as census:
            return _sort_and_reduce(coords, census, pairs, order)
        case ordered.Ordered(step=step, has_repeats=False):
            return _copy(coords, pairs, step, order)
        case ordered.Ordered() as found:
            return _reduce(*ordered.group(coords, found, order), pairs)
        case hashing.Hashed(distinct, labels):
            return _reduce(distinct, labels, pairs)
        case ranked:
            distinct, reduced = _sort_and_reduce(ranked.coords, Census(ranked.layout), pairs, order)
            return ranked.restore(distinct), reduced


def _choose_strategy(
    coords: Array, order: rows.Order, *, is_one_sum: bool = False
) -> ordered.Ordered | hashing.Hashed | ranks.Ranked | Census:
    """Try the strategies, cheapest first, and return the work done by the one that applies."""
    size = len(coords)
    if size < ordered.MIN_ROWS:
        return Census(keys.find_layout(coords))
    sample = sampling.draw(coords)
    if found := ordered.find_order(coords, sample):
        return found
    if size <= buckets.MAX_UNBUCKETED_ROWS:
        return Census(keys.find_layout(coords))

    guess, estimate = keys.guess_bounds(sample), sampling.estimate_distinct(sample)
    census = None
    if is_one_sum and _prefers_tables(size, keys.enclose([guess]).bits, estimate):
        census = buckets.survey(coords, guess)
        if _prefers_tables(size, census.layout.bits, estimate):
            return census
    if hashed := hashing.label(coords, estimate, hashing.MAX_DISTINCT_ROWS, order):
        return hashed
    census = census or buckets.survey(coords, guess)
    return ranks.narrow(coords, census.layout, sample) or census


def _is_one_sum(pairs: _Reductions) -> bool:
    return len(pairs) == 1 and pairs[0][1] == "sum" and pairs[0][0].size == len(pairs[0][0])


def _prefers_tables(size: int, key_bits: int, estimate: int) -> bool:
    """Return whether a sum is quicker in a slot per key than by hashing."""
    return one_table.pays(size, key_bits) or (
        estimate > hashing.MAX_DISTINCT_DENSE_ROWS and tables.pays(size, key_bits)
    )


def _copy(
    coords: Array, pairs: _Reductions, step: int, order: rows.Order
) -> tuple[Array, list[Array]]:
    return rows.copy(coords[::step], coords.dtype, order), [
        rows.copy(array[::step], _reductions.result_dtype(array.dtype, name))
        for array, name in pairs
    ]


def _reduce(distinct: Array, groups: Grouping, pairs: _Reductions) -> tuple[Array, list[Array]]:
    return distinct, [reduce_groups(groups, array, name) for array, name in pairs]


def _sort_and_reduce(
    coords: Array, census: Census, pairs: _Reductions, order: rows.Order
) -> tuple[Array, list[Array]]:
    size, layout, merged = len(coords), census.layout, None
    if not pairs and layout.bits <= buckets.key_capacity(size, 0):
        return sort.sort_packed(buckets.partition(coords, census, 0), coords, order)[0], []
    if one_table.pays(size, layout.bits) and _is_one_sum(pairs):
        merged = one_table.sum_column(coords, layout, pairs[0][0], order)
    if len(pairs) == 1 and (merged := merged or carried.coalesce(coords, census, *pairs[0], order)):
        return merged[0], [merged[1]]
    return _reduce(*sort.sort_rows(coords, order, census), pairs)
