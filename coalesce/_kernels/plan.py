"""The one place that chooses a strategy."""

from dataclasses import dataclass

from coalesce._kernels.problem import Merged, Problem, Strategy
from coalesce._kernels.strategies import (
    carried,
    few_rows,
    hashing,
    ordered,
    plain,
    ranks,
    sort,
    table,
)

STRATEGIES = (
    plain.STRATEGY,
    ordered.STRATEGY,
    table.STRATEGY,
    few_rows.STRATEGY,
    hashing.STRATEGY,
    ranks.STRATEGY,
    carried.STRATEGY,
    sort.STRATEGY,
)
"""Cheapest first. The first that applies is run, and the last always applies."""


@dataclass(slots=True)
class Plan:
    """A problem, the strategy to run on it, and the names of those that were tried before."""

    problem: Problem
    strategy: Strategy
    tried: tuple[str, ...]

    def run(self) -> Merged:
        """Run the strategy, which may hand work back to be planned without it."""
        return self.strategy.run(self.problem, self._replan)

    def _replan(self, problem: Problem) -> Merged:
        return make_plan(problem, (*self.tried, self.strategy.name)).run()


def make_plan(problem: Problem, tried: tuple[str, ...] = ()) -> Plan:
    """Choose the first strategy that applies, and has been neither `tried` nor disabled."""
    skipped = tried + problem.tuning.disabled
    for strategy in STRATEGIES:
        if strategy.name not in skipped and strategy.applies(problem):
            return Plan(problem, strategy, tried)
    raise ValueError(f"no strategy is left without {', '.join(skipped)}")
