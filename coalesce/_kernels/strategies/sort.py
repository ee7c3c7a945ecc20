"""The strategies that come down to a few calls: hashing, and two kinds of sort."""

from dataclasses import replace

from coalesce._kernels.problem import Merged, Problem, Replan, Strategy
from coalesce._kernels.runs import IN_PLACE
from coalesce._kernels.sorting import buckets, payload
from coalesce._kernels.sorting.labelling import label_rows
from coalesce._kernels.sorting.sampling import estimate_distinct
from coalesce._kernels.sorting.sort import sort_packed, sort_row_numbers


def _should_hash(problem: Problem) -> bool:
    most = min(problem.tuning.max_hashed_rows, problem.size // problem.tuning.min_hashed_repeats)
    return problem.is_large and estimate_distinct(problem.sample(), most) <= most


def _hash(problem: Problem, replan: Replan) -> Merged:
    """Hashing beats sorting while the distinct rows fit the cache."""
    found = label_rows(problem.coords, problem.sample(), problem.order, problem.tuning)
    return problem.solved_by(*found) if found else replan(problem)


def _can_carry(problem: Problem) -> bool:
    size, values, tuning = problem.size, problem.values, problem.tuning
    wants_only_rows = not values and not problem.wants_grouping
    if not (
        wants_only_rows or (problem.has_one_column() and payload.can_carry(values[0][0], tuning))
    ):
        return False
    capacity = buckets.key_capacity(size, payload.BITS if values else 0, tuning)
    return problem.histogram().layout.bits <= capacity


def _sort_carrying(problem: Problem, replan: Replan) -> Merged:
    """Sort keys with their values, or alone if there are none, in place of the rows' numbers."""
    coords, tuning = problem.coords, problem.tuning
    if not problem.values:
        bare = buckets.partition(coords, problem.histogram(), 0, tuning)
        return problem.solved_by_sorting(bare, sort_packed(bare, tuning))._replace(grouping=None)
    values = problem.values[0][0]
    if not (packed := payload.partition(coords, problem.histogram(), values, tuning)):
        return replan(problem)
    runs = replace(sort_packed(packed, tuning), row_mask=IN_PLACE)
    return problem.solved_by_sorting(packed, runs, payload.in_words(runs.words, values.dtype))


def _sort(problem: Problem, _replan: Replan) -> Merged:
    """Sort the rows' numbers by key, and then reduce the values that they point to."""
    packed, runs = sort_row_numbers(problem.coords, problem.histogram(), problem.tuning)
    if not packed:
        return problem.solved_by(runs.distinct_rows(problem.coords, problem.order), runs)
    return problem.solved_by_sorting(packed, runs)


HASHING = Strategy("hashing", _should_hash, _hash)
CARRIED = Strategy("carried", _can_carry, _sort_carrying)
SORT = Strategy("sort", lambda _problem: True, _sort)
