"""Rows that arrive in order need no sort."""

import numpy as np
from numpy import uint64

from coalesce._common.types import Array
from coalesce._kernels import rows
from coalesce._kernels.folds.steps import FOLDS
from coalesce._kernels.grouping import Runs, split_runs
from coalesce._kernels.problem import Merged, Problem, Replan, Strategy
from coalesce._kernels.runtime import threads
from coalesce._kernels.runtime.intrinsics import BLOCK, assume, read_ahead
from coalesce._kernels.runtime.jit import PerColumn, kernel, per_column
from coalesce._kernels.sorting import sampling
from coalesce._kernels.words import HEAD, IN_PLACE


def _applies(problem: Problem) -> bool:
    if problem.size < problem.tuning.min_sampled_rows:
        return False
    if sorted(glance := sampling.glance(problem.coords)) not in (glance, glance[::-1]):
        return False
    before, after = problem.sample()[0, :-1], problem.sample()[0, 1:]
    return not ((before < after).any() and (before > after).any())


def _run(problem: Problem, replan: Replan) -> Merged:
    coords, size, tuning = problem.coords, problem.size, problem.tuning
    columns, spans = per_column([0] * coords.shape[1]), threads.spans(size, tuning)
    # A row's flag is negative where it differs from the row before.
    flags = np.empty(size, np.int8)
    flags[0] = -1
    steps = threads.run(lambda span: _flag_steps(coords, *span, columns, flags), spans)
    rises, falls = map(sum, zip(*steps, strict=True))
    if rises and falls:
        return replan(problem)
    # A fold leaves a row without repeats as it is.
    is_folded = all([reduction.name in FOLDS for _, reduction in problem.values])
    if rises + falls == size - 1 and is_folded and not problem.wants_grouping:
        return _copy(problem, -1 if falls else 1)

    if falls:
        coords, flags = coords[::-1], np.concatenate([flags[:1], flags[:0:-1]])
    runs = Runs(flags, IN_PLACE, *split_runs(flags, len(spans)), tuning)
    distinct = runs.distinct_rows(coords, problem.order)
    if falls:
        runs.words, runs.row_mask = np.empty(size, np.int64), ~HEAD
        threads.run(lambda task: _number_backwards(flags, *task[:2], runs.words), list(runs.tasks))
    return problem.solved_by(distinct, runs)


def _copy(problem: Problem, step: int) -> Merged:
    coords, tuning = problem.coords[::step], problem.tuning
    values = [
        rows.copy(array[::step], reduction.result_dtype(array.dtype), tuning)
        for array, reduction in problem.values
    ]
    return Merged(rows.copy(coords, problem.rows_dtype, tuning, problem.order), values)


STRATEGY = Strategy("ordered", _applies, _run)


@kernel
def _flag_steps(
    coords: Array, start: int, stop: int, columns: PerColumn, flags: Array
) -> tuple[int, int]:
    """Flag rows and count rises and falls, giving up once there are both."""
    assume(coords.shape[1] == len(columns))
    rises = falls = 0
    start += start == 0
    while start < stop and not (rises and falls):
        end = start + BLOCK if start + BLOCK < stop else stop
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
    return rises, falls


@kernel
def _number_backwards(flags: Array, start: int, stop: int, words: Array) -> None:
    """Give reversed rows their numbers in the input, which ascend within each run."""
    for end in range(start + 1, stop + 1):
        if end == stop or flags[uint64(end)] < 0:
            for position in range(start, end):
                words[uint64(position)] = len(words) - end + position - start
            words[uint64(start)] |= HEAD
            start = end
