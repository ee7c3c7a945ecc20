"""Sorts with NumPy alone, so that small work does not wait for Numba to load and compile."""

from coalesce._kernels.problem import Merged, Problem, Replan, Strategy
from coalesce._kernels.runtime import cold_start
from coalesce._kernels.sorting.sort import sort_rows_plainly


def _applies(problem: Problem) -> bool:
    return cold_start.suits(problem.coords.size, problem.tuning) and problem.size > 0


def _run(problem: Problem, _replan: Replan) -> Merged:
    return problem.solved_by(*sort_rows_plainly(problem.coords, problem.tuning, problem.order))


STRATEGY = Strategy("plain", _applies, _run)
