"""Does the work of `sort` in two kernels, for rows that fit the caches.

With so few, the Python between the passes would take as long as the passes.
"""

from functools import cache, partial
from typing import Any

import numpy as np

from coalesce._common.types import Array
from coalesce._kernels import rows
from coalesce._kernels.folds.short_runs import short_runs_loop
from coalesce._kernels.folds.steps import total_dtype
from coalesce._kernels.grouping import Runs, Task
from coalesce._kernels.problem import Merged, Problem, Replan, Strategy
from coalesce._kernels.runtime import threads, torch_team
from coalesce._kernels.runtime.jit import MAX_UNROLLED_COLUMNS, Kernel, helper, task_kernel
from coalesce._kernels.sorting import keys, radix, sampling
from coalesce._kernels.sorting.buckets import bits_for_buckets
from coalesce._kernels.sorting.whole_keys import SLACK, sort_whole_keys
from coalesce._kernels.tuning import Tuning
from coalesce._kernels.words import WORD

_ALONE = 0, 1, 1


def _applies(problem: Problem) -> bool:
    fits = problem.size <= problem.tuning.max_few_rows or _fits_the_team(problem)
    return fits and problem.size > 0 and problem.coords.shape[1] <= MAX_UNROLLED_COLUMNS


def _fits_the_team(problem: Problem) -> bool:
    size, tuning = problem.size, problem.tuning
    if size > tuning.max_few_team_rows or _share_out(size, tuning) == _ALONE:
        return False
    # A row so common that it recurs among a handful would fill one task's bucket. Hashing may suit.
    glance = sampling.glance(problem.coords)
    return len(set(map(tuple, glance))) == len(glance)


def _run(problem: Problem, replan: Replan) -> Merged:
    coords, size, tuning = problem.coords, problem.size, problem.tuning
    team, count, buckets = _share_out(size, tuning) if size > tuning.min_team_task_rows else _ALONE
    words, tasks, columns = np.empty(size, WORD), np.empty((count, 3), WORD), coords.shape[1]
    workspace = radix.workspace(size + (count + 1) * (buckets + SLACK), tuning, count)
    sort = partial(torch_team.watch, sort_whole_keys) if team else sort_whole_keys
    found, packing = sort(team, coords, (0,) * columns, words, tasks, buckets, workspace)
    if not found:
        return replan(problem)
    distinct = np.empty((found, columns), coords.dtype, problem.order)
    is_short = size <= tuning.max_short_run * found
    # Only a vector: `new_column` and flattening would eat into the microsecond or two saved.
    if is_short and problem.has_one_column() and problem.values[0][0].ndim == 1:
        values, reduction = problem.values[0]
        column, dtype = rows.contiguous(values, tuning), values.dtype
        out = np.empty(found, reduction.result_dtype(dtype))
        finish = _unpack_and_fold(reduction.name, total_dtype(dtype, reduction))
        threads.run_kernel(finish, tasks, words, packing, distinct, column, out)
        return Merged(distinct, [out])
    threads.run_kernel(_unpack, tasks, words, packing, distinct)
    return problem.solved_by(distinct, Runs(words, (1 << packing[3]) - 1, tasks, found, tuning))


STRATEGY = Strategy("few_rows", _applies, _run)


def _share_out(size: int, tuning: Tuning) -> tuple[int, int, int]:
    """Return the team, and the numbers of tasks and of buckets."""
    count = min(threads.team_task_count(size, tuning), threads.thread_count())
    if count > 1 and (team := threads.team()):
        return team, count, 1 << bits_for_buckets(size, tuning)
    return _ALONE


@task_kernel
def _unpack(task: Task, words: Array, packing: keys.Packing, out: Array) -> None:
    keys.unpack(words, (task[0], task[1]), 0, task[2], packing, out)


@cache
def _unpack_and_fold(name: str, dtype: np.dtype[Any]) -> Kernel:
    """Compile one pass for both. The sort stays apart, as it takes seconds to compile."""
    fold = helper(short_runs_loop(name, dtype, carried=False))

    def finish(
        task: Task, words: Array, packing: keys.Packing, distinct: Array, column: Array, out: Array
    ) -> None:
        fold(task, words, (1 << packing[3]) - 1, column, out, packing, distinct)

    return task_kernel(finish, name, dtype)
