"""Groups rows by hashing, which beats sorting while the distinct ones fit the cache."""

from coalesce._kernels.problem import Merged, Problem, Replan, Strategy
from coalesce._kernels.sorting.labelling import label_rows, repeats_enough


def _applies(problem: Problem) -> bool:
    most, tuning = problem.tuning.max_hashed_rows, problem.tuning
    return problem.is_large and repeats_enough(problem.sample(), problem.size, most, tuning)


def _run(problem: Problem, replan: Replan) -> Merged:
    found = label_rows(problem.coords, problem.sample(), problem.order, problem.tuning)
    return problem.solved_by(*found) if found else replan(problem)


STRATEGY = Strategy("hashing", _applies, _run)
