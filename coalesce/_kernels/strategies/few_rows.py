"""Does the work of `sort` in one kernel, for rows that fit the caches.

With so few, the Python between the passes would take as long as the passes.
"""

from functools import partial

import numpy as np

from coalesce._kernels.problem import Merged, Problem, Replan, Strategy
from coalesce._kernels.runs import WORD, Runs, row_bits
from coalesce._kernels.runtime import threads, torch_team
from coalesce._kernels.runtime.jit import MAX_UNROLLED_COLUMNS
from coalesce._kernels.sorting import radix, sampling
from coalesce._kernels.sorting.buckets import Buckets, bits_for_buckets
from coalesce._kernels.sorting.whole_keys import SLACK, sort_whole_keys
from coalesce._kernels.tuning import Tuning

_ALONE = 0, 1, 1


def _applies(problem: Problem) -> bool:
    fits = problem.size <= problem.tuning.max_few_rows or _fits_the_threads(problem)
    return fits and problem.coords.shape[1] <= MAX_UNROLLED_COLUMNS


def _fits_the_threads(problem: Problem) -> bool:
    size, tuning = problem.size, problem.tuning
    most = tuning.max_few_lone_rows if problem.has_one_column() else tuning.max_few_team_rows
    fits_the_team = size <= most and _share_out(size, tuning) != _ALONE
    fits_one_thread = size <= tuning.max_few_lone_rows and threads.thread_count() == 1
    if not (fits_the_team or fits_one_thread):
        return False
    # A row so common that it recurs among a handful would fill one task's bucket. Hashing may suit.
    probed = sampling.probe_rows(problem.coords)
    return len(set(map(tuple, probed))) == len(probed)


def _run(problem: Problem, replan: Replan) -> Merged:
    coords, size, tuning = problem.coords, problem.size, problem.tuning
    team, count, buckets = _share_out(size, tuning) if size > tuning.min_team_task_rows else _ALONE
    words, tasks, columns = np.empty(size, WORD), np.empty((count, 3), WORD), coords.shape[1]
    room = radix.room(size + (count + 1) * (buckets + SLACK), tuning, count)
    workspace = radix.workspace(room, tuning)
    sort = partial(torch_team.run_with_backoff, sort_whole_keys) if team else sort_whole_keys
    found, packing = sort(team, coords, (0,) * columns, words, tasks, buckets, workspace)
    # The rows reuse its memory. With both held, glibc may map them anew in every call.
    del workspace
    if not found:
        return replan(problem)
    runs = Runs(words, (1 << row_bits(size)) - 1, tasks, found, tuning)
    return problem.solved_by_sorting(Buckets(words, None, [], packing), runs)


STRATEGY = Strategy("few_rows", _applies, _run)


def _share_out(size: int, tuning: Tuning) -> tuple[int, int, int]:
    """Return the team, and the numbers of tasks and of buckets."""
    count = min(threads.team_task_count(size, tuning), threads.thread_count())
    if count > 1 and (team := threads.team()):
        return team, count, 1 << bits_for_buckets(size, tuning)
    return _ALONE
