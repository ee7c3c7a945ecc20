"""Sorts keys with their values, or alone if there are none, in place of the rows' numbers."""

from coalesce._kernels.folds.column import fold_column
from coalesce._kernels.folds.unpacking import unpack_and_fold_buckets
from coalesce._kernels.problem import Merged, Problem, Replan, Strategy
from coalesce._kernels.sorting import buckets, payload
from coalesce._kernels.sorting.sort import sort_packed, unpack_rows


def _applies(problem: Problem) -> bool:
    size, values, tuning = problem.size, problem.values, problem.tuning
    wants_only_rows = size > 0 and not values and not problem.wants_grouping
    if not (
        wants_only_rows or (problem.has_one_column() and payload.can_carry(values[0][0], tuning))
    ):
        return False
    capacity = buckets.key_capacity(size, payload.BITS if values else 0, tuning)
    return problem.histogram().layout.bits <= capacity


def _run(problem: Problem, replan: Replan) -> Merged:
    coords, tuning = problem.coords, problem.tuning
    if not problem.values:
        bare = buckets.partition(coords, problem.histogram(), 0, tuning)
        runs = sort_packed(bare, tuning)
        return Merged(unpack_rows(bare, runs, problem.new_rows(runs.size)), [])
    values, reduction = problem.values[0]
    if not (packed := payload.partition(coords, problem.histogram(), values, tuning)):
        return replan(problem)
    runs = sort_packed(packed, tuning)
    halves = runs.words.view(payload.carried_dtype(values.dtype))
    distinct, out = problem.new_rows(runs.size), problem.new_column(runs.size)
    if runs.are_short():
        unpack_and_fold_buckets(
            packed, runs, distinct, halves, reduction, out.ravel(), carried=True
        )
    else:
        unpack_rows(packed, runs, distinct)
        fold_column(runs, halves, reduction, out.ravel(), carried=True)
    return Merged(distinct, [out])


STRATEGY = Strategy("carried", _applies, _run)
