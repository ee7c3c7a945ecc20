"""The one place that chooses a strategy."""

import logging
from functools import partial

from coalesce._common.types import Array
from coalesce._kernels import plain
from coalesce._kernels.problem import Merged, Problem, Strategy
from coalesce._kernels.runtime import cold_start
from coalesce._kernels.strategies import few_rows, ordered, ranks, sort, table

STRATEGIES = (
    ordered.STRATEGY,
    table.STRATEGY,
    few_rows.STRATEGY,
    sort.HASHING,
    ranks.STRATEGY,
    sort.CARRIED,
    sort.SORT,
)
"""Cheapest first. The first that applies is run, and the last always applies."""

_log = logging.getLogger("coalesce")
_MERGING = "merging %d rows by the strategy %s"


def choose_strategy(problem: Problem, tried: tuple[str, ...] = ()) -> Strategy:
    """Return the first strategy that applies, and has been neither `tried` nor disabled."""
    skipped = tried + problem.tuning.disabled
    for strategy in STRATEGIES:
        if strategy.name not in skipped and strategy.applies(problem):
            return strategy
    raise ValueError(f"no strategy is left without {', '.join(skipped)}")


def _solve_in_numpy(coords: Array, problem: Problem) -> Merged:
    _log.debug(_MERGING, problem.size, "numpy")
    return problem.solved_by(*plain.group_rows(coords, problem.tuning, problem.order))


@cold_start.at_first(_solve_in_numpy)
def solve(coords: Array, problem: Problem) -> Merged:
    """Merge `coords`, which are those of the problem."""
    return _run((), problem) if len(coords) else _solve_in_numpy(coords, problem)


def _run(tried: tuple[str, ...], problem: Problem) -> Merged:
    """A strategy may hand work back, to be planned without it."""
    strategy = choose_strategy(problem, tried)
    _log.debug(_MERGING, problem.size, strategy.name)
    return strategy.run(problem, partial(_run, (*tried, strategy.name)))
