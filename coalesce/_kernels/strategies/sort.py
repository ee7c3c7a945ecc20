"""Sorts the rows' numbers by key, and then reduces the values that they point to."""

import numpy as np

from coalesce._kernels import rows
from coalesce._kernels.folds.unpacking import unpack_and_fold_buckets
from coalesce._kernels.grouping import Runs
from coalesce._kernels.problem import Merged, Problem, Replan, Strategy
from coalesce._kernels.sorting.sort import sort_row_numbers, unpack_rows
from coalesce._kernels.words import IN_PLACE


def _run(problem: Problem, _replan: Replan) -> Merged:
    coords, order, tuning = problem.coords, problem.order, problem.tuning
    if not problem.size:
        runs = Runs(np.empty(0, np.int8), IN_PLACE, np.empty((0, 3), np.int64), 0, tuning)
        return problem.solved_by(coords.copy(order), runs)
    packed, runs = sort_row_numbers(coords, problem.histogram(), tuning)
    if not packed:
        return problem.solved_by(runs.distinct_rows(coords, order), runs)
    distinct = problem.new_rows(runs.size)
    if not (problem.has_one_column() and runs.are_short()):
        return problem.solved_by(unpack_rows(packed, runs, distinct), runs)
    (values, reduction), out = problem.values[0], problem.new_column(runs.size)
    column = rows.as_matrix(values, tuning).ravel()
    unpack_and_fold_buckets(packed, runs, distinct, column, reduction, out.ravel())
    return Merged(distinct, [out])


STRATEGY = Strategy("sort", lambda _problem: True, _run)
