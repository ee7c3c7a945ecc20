"""Sorts the rows' numbers by key, and then reduces the values that they point to."""

import numpy as np

from coalesce._kernels.grouping import Runs
from coalesce._kernels.problem import Merged, Problem, Replan, Strategy
from coalesce._kernels.sorting.sort import sort_rows
from coalesce._kernels.words import IN_PLACE


def _run(problem: Problem, _replan: Replan) -> Merged:
    coords, order, tuning = problem.coords, problem.order, problem.tuning
    if problem.size:
        distinct, runs = sort_rows(coords, tuning, order, problem.histogram(), problem.dtype)
        return problem.solved_by(distinct, runs)
    runs = Runs(np.empty(0, np.int8), IN_PLACE, np.empty((0, 3), np.int64), 0, tuning)
    return problem.solved_by(coords.copy(order), runs)


STRATEGY = Strategy("sort", lambda _problem: True, _run)
