"""Folds runs that have one value a row. Each loop is compiled for a step of `FOLDS`."""

from functools import cache
from typing import Any

import numpy as np
from numpy import uint64

from coalesce._common.reductions import Reduction, find_reduction
from coalesce._common.types import Array
from coalesce._kernels.folds.short_runs import short_runs_loop
from coalesce._kernels.folds.steps import FOLDS, total_dtype
from coalesce._kernels.grouping import Runs, Task
from coalesce._kernels.runtime import threads
from coalesce._kernels.runtime.intrinsics import LOOK_AHEAD, STREAM_AHEAD, prefetch
from coalesce._kernels.runtime.jit import Kernel, helper, task_kernel
from coalesce._kernels.sorting.payload import LOW_HALF

_LINE_WORDS = 8  # A cache line.
_LONG_RUN = 32  # From this average length on, few lines have a head.


def fold_column(
    runs: Runs, column: Array, reduction: Reduction, out: Array, carried: bool = False
) -> None:
    """Fold one value for each row, or if `carried`, the low half of each word."""
    total = total_dtype(column.dtype, reduction)
    # Short runs of carried values are folded while they are unpacked.
    if not carried and runs.are_short() and runs.suits_blocks(column):
        fold = _short_runs_kernel(reduction.name, total)
    else:
        fold = _column_loop(reduction.name, total, carried)
    threads.run_kernel(fold, runs.tasks, runs.words, runs.row_mask, column, out)


@helper
def _count_heads(words: Array, line: int) -> int:
    heads = 0
    for lane in range(_LINE_WORDS):
        heads += words[uint64(line + lane)] < 0
    return heads


@cache
def _short_runs_kernel(name: str, dtype: np.dtype[Any]) -> Kernel:
    return task_kernel(short_runs_loop(name, dtype, carried=False), name, dtype)


@cache
def _column_loop(name: str, dtype: np.dtype[Any], carried: bool) -> Kernel:
    """Compile a fold of single values, with few branches: runs are too short to predict."""
    (step, start_or_step, _, divides), as_total = FOLDS[name], dtype.type
    picks = find_reduction(name).picks_a_value

    @helper
    def value_at(position: int, given: Any) -> Any:
        words, stop, row_mask, values = given
        if carried:
            row = 2 * position + LOW_HALF
        elif row_mask:
            row = words[uint64(position)] & row_mask
            if position + LOOK_AHEAD < stop:
                ahead = words[uint64(position + LOOK_AHEAD)] & row_mask
                prefetch(values, ahead * values.itemsize)
        else:
            row = position
        return as_total(values[uint64(row)])

    @helper
    def fold_words(start: int, count: int, state: Any, given: Any, out: Array) -> Any:
        """Fold `count` words into the state: a total, where its run began, and its group."""
        (total, head, group), words = state, given[0]
        for lane in range(count):
            is_head = words[uint64(start + lane)] < 0
            total = start_or_step(is_head, total, value_at(start + lane, given))
            head, group = start + lane if is_head else head, group + is_head
            out[uint64(group)] = total / (start + lane - head + 1) if divides else total
        return total, head, group

    @helper
    def fold_even_runs(task: Task, given: Any, out: Array) -> tuple[int, int]:
        """While runs keep one length, their ends are predicted. Return the next row and group."""
        (start, stop, group), words, length = task, given[0], 0
        while start < stop:
            total, end = value_at(start, given), start + 1
            while end < stop and words[uint64(end)] >= 0:
                value, end = value_at(end, given), end + 1
                # `step` would branch on each new extreme, and only in long runs are those rare.
                total = start_or_step(False, total, value) if picks else step(total, value)
                if picks and end - start > 2 * _LONG_RUN:
                    return start, group
            out[uint64(group)] = total / (end - start) if divides else total
            is_even = end - start > 1 and length in (0, end - start)
            start, group, length = end, group + 1, end - start
            if not is_even:
                break
        return start, group

    def loop(task: Task, words: Array, row_mask: int, values: Array, out: Array) -> None:
        stop = task[1]
        given = words, stop, row_mask, values
        start, first = fold_even_runs(task, given, out)
        total, head, group = as_total(0), start, first - 1
        tail = stop - (stop - start) % _LINE_WORDS
        for line in range(start, tail, _LINE_WORDS):
            prefetch(words, words.itemsize * line + STREAM_AHEAD)
            end, heads = line + _LINE_WORDS, _count_heads(words, line)
            # As a sum, since a branch on `heads` alone is mispredicted where runs are short.
            if heads + (line - start < _LONG_RUN * (group - first)) == 0:
                # Within a long run, each value waits for nothing but the step before.
                for lane in range(_LINE_WORDS):
                    total = step(total, value_at(line + lane, given))
                out[uint64(group)] = total / (end - head) if divides else total
            elif heads == _LINE_WORDS:
                # Where no row repeats, no value has to wait for the total before it.
                for lane in range(_LINE_WORDS):
                    out[uint64(group + 1 + lane)] = total = value_at(line + lane, given)
                head, group = end - 1, group + _LINE_WORDS
            else:
                # With a constant count, the loop is unrolled.
                total, head, group = fold_words(line, _LINE_WORDS, (total, head, group), given, out)
        fold_words(tail, stop - tail, (total, head, group), given, out)

    return task_kernel(loop, name, dtype, carried)
