"""Rows that arrive in order need no sort."""

import numpy as np
from numpy import uint64

from coalesce._common.types import Array
from coalesce._kernels import rows
from coalesce._kernels.folds.steps import FOLDS
from coalesce._kernels.problem import Merged, Problem, Replan, Strategy
from coalesce._kernels.runs import HEAD, IN_PLACE, Runs, split_runs
from coalesce._kernels.runtime import threads
from coalesce._kernels.runtime.intrinsics import BLOCK, assume, read_ahead
from coalesce._kernels.runtime.jit import PerColumn, per_column, task_kernel
from coalesce._kernels.sorting import sampling


def _applies(problem: Problem) -> bool:
    if problem.size < problem.tuning.min_sampled_rows:
        return False
    if sorted(probed := sampling.probe_rows(problem.coords)) not in (probed, probed[::-1]):
        return False
    before, after = problem.sample()[0, :-1], problem.sample()[0, 1:]
    return not ((before < after).any() and (before > after).any())


def _run(problem: Problem, replan: Replan) -> Merged:
    coords, size, tuning = problem.coords, problem.size, problem.tuning
    columns, tasks = per_column([0] * coords.shape[1]), threads.tasks_for(size, tuning)
    # A row's flag is negative where it differs from the row before.
    flags = np.empty(size, np.int8)
    flags[0] = -1
    threads.run_kernel(_flag_steps, tasks, coords, columns, flags)
    rises, falls, _ = tasks.sum(axis=0).tolist()
    if rises and falls:
        return replan(problem)
    # A fold leaves a row without repeats as it is.
    is_folded = all([reduction.name in FOLDS for _, reduction in problem.values])
    if rises + falls == size - 1 and is_folded and not problem.wants_grouping:
        return _copy(problem, -1 if falls else 1)

    if falls:
        coords, flags = coords[::-1], np.concatenate([flags[:1], flags[:0:-1]])
    runs = Runs(flags, IN_PLACE, *split_runs(flags, len(tasks)), tuning)
    distinct = runs.distinct_rows(coords, problem.order)
    if falls:
        runs.words, runs.row_mask = np.empty(size, np.int64), ~HEAD
        threads.run_kernel(_number_backwards, runs.tasks, flags, runs.words)
    return problem.solved_by(distinct, runs)


def _copy(problem: Problem, step: int) -> Merged:
    coords, tuning = problem.coords[::step], problem.tuning
    values = [
        rows.copy(array[::step], reduction.result_dtype(array.dtype), tuning)
        for array, reduction in problem.values
    ]
    return Merged(rows.copy(coords, problem.rows_dtype, tuning, problem.order), values)


STRATEGY = Strategy("ordered", _applies, _run)


@task_kernel
def _flag_steps(task: Array, coords: Array, columns: PerColumn, flags: Array) -> None:
    """Flag rows, giving up once they both rise and fall. The task's span becomes those counts."""
    assume(coords.shape[1] == len(columns))
    start, stop, rises, falls = max(task[0], 1), task[1], 0, 0
    while start < stop and not (rises and falls):
        end = min(start + BLOCK, stop)
        for row in range(start, end, 4):
            read_ahead(coords, row)
        for row in range(start, end):
            is_above, is_same = False, True
            for column in range(len(columns)):
                before, value = coords[uint64(row - 1), column], coords[uint64(row), column]
                is_above |= is_same & (value > before)
                is_same &= value == before
            flags[uint64(row)] = is_same - 1
            rises += is_above
            falls += not (is_above | is_same)
        start = end
    task[0], task[1] = rises, falls


@task_kernel
def _number_backwards(task: Array, flags: Array, words: Array) -> None:
    """Give reversed rows their numbers in the input, which ascend within each run."""
    start, stop, _ = task
    for end in range(start + 1, stop + 1):
        if end == stop or flags[uint64(end)] < 0:
            for position in range(start, end):
                words[uint64(position)] = len(words) - end + position - start
            words[uint64(start)] |= HEAD
            start = end
