"""Does the work of `sort` in one kernel, for rows that fit the caches.

With so few, the Python between the passes would take as long as the passes. Words keep their whole
key, and are packed before they are spread over buckets.
"""

from functools import cache, partial
from typing import Any

import numpy as np
from numpy import int64, uint64

from coalesce._common.types import Array
from coalesce._kernels import rows
from coalesce._kernels.folds.short_runs import short_runs_loop
from coalesce._kernels.folds.steps import total_dtype
from coalesce._kernels.grouping import Runs, Task
from coalesce._kernels.problem import Merged, Problem, Replan, Strategy
from coalesce._kernels.runtime import threads, torch_team
from coalesce._kernels.runtime.intrinsics import (
    BLOCK,
    assume,
    leading_zeros,
    prefetch,
    tuple_setitem,
)
from coalesce._kernels.runtime.jit import (
    MAX_UNROLLED_COLUMNS,
    Kernel,
    helper,
    kernel,
    run_tasks,
    task_kernel,
)
from coalesce._kernels.sorting import keys, radix, sampling
from coalesce._kernels.sorting.buckets import bits_for_buckets
from coalesce._kernels.tuning import Tuning
from coalesce._kernels.words import HEAD, WORD

# Room for a task's bounds, which also keeps two tasks' counts off one cache line.
_SLACK = 2 * MAX_UNROLLED_COLUMNS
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
    workspace = radix.workspace(size + (count + 1) * (buckets + _SLACK), tuning, count)
    sort = partial(torch_team.watch, _sort) if team else _sort
    found, packing = sort(team, coords, (0,) * columns, words, tasks, buckets, workspace)
    if not found:
        return replan(problem)
    distinct = np.empty((found, columns), coords.dtype, problem.order)
    is_short = size <= tuning.max_short_run * found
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


@kernel
def _sort(
    team: int, coords: Array, zeros: Any, words: Array, tasks: Array, buckets: int, workspace: Any
) -> tuple[int, keys.Packing]:
    """Fill `words` and `tasks` as `Runs` has them. Count the runs; 0 if the keys do not fit."""
    # A row for each task's bounds and later its counts, and one for the offsets.
    count, room = len(tasks), (len(tasks) + 1) * (buckets + _SLACK)
    tables = workspace[0][:room].reshape(count + 1, buckets + _SLACK)
    workspace = (workspace[0][room:], *workspace[1:])
    bounds = counts = tables[:count]
    flip, offsets = HEAD if coords.dtype.type(-1) > 0 else 0, tables[count, : buckets + 1]
    run_tasks(team, count, _find_bounds, (coords, flip, zeros, bounds))
    packing = _packing(bounds, flip, zeros, len(coords))
    bits, row_bits = packing[2:]
    if bits + row_bits > 63:
        return 0, packing

    rest_bits = max(bits - (63 - leading_zeros(buckets)), 0)
    packed = workspace[0] if buckets > 1 else words
    run_tasks(team, count, _pack, (coords, packing, row_bits + rest_bits, packed, counts))
    _turn_into_cursors(counts, offsets)
    if buckets > 1:
        run_tasks(team, count, _spread, (packed, row_bits + rest_bits, counts, words))
    run_tasks(team, count, _sort_buckets, (tasks, words, offsets, rest_bits, row_bits, workspace))
    found = 0
    for task in range(count):
        tasks[task, 2], found = found, found + tasks[task, 2]
    return found, packing


@helper
def _share(task: int, count: int, size: int) -> threads.Span:
    return size * task // count, size * (task + 1) // count


@helper
def _find_bounds(task: int, coords: Array, flip: int, zeros: Any, bounds: Array) -> None:
    """Take all columns in one pass, which vectorises. With `flip`, they compare as signed."""
    assume(coords.shape[1] == len(zeros))
    lows = highs = zeros
    for column in range(len(zeros)):
        lows = highs = tuple_setitem(lows, column, int64(coords[0, column]) ^ flip)
    for row in range(*_share(task, len(bounds), len(coords))):
        for column in range(len(zeros)):
            value = int64(coords[uint64(row), column]) ^ flip
            low, high = lows[column], highs[column]
            lows = tuple_setitem(lows, column, value if value < low else low)
            highs = tuple_setitem(highs, column, value if value > high else high)
    for column in range(len(zeros)):
        bounds[task, 2 * column], bounds[task, 2 * column + 1] = lows[column], highs[column]


@helper
def _packing(bounds: Array, flip: int, zeros: Any, size: int) -> keys.Packing:
    lows, widths, bits = zeros, zeros, 0
    for column in range(len(zeros)):
        low, high = bounds[0, 2 * column], bounds[0, 2 * column + 1]
        for task in range(1, len(bounds)):
            low, high = min(low, bounds[task, 2 * column]), max(high, bounds[task, 2 * column + 1])
        width = 64 - int(int64(leading_zeros(uint64(high) - uint64(low))))
        lows = tuple_setitem(lows, column, low ^ flip)
        widths, bits = tuple_setitem(widths, column, width), bits + width
    return lows, widths, bits, 64 - leading_zeros(size - 1)


@helper
def _pack(
    task: int, coords: Array, packing: keys.Packing, shift: int, packed: Array, counts: Array
) -> None:
    """Write a share of the words, and count them by bucket."""
    lows, widths, _, row_bits = packing
    assume(coords.shape[1] == len(lows))
    (start, stop), origin = _share(task, len(counts), len(coords)), keys.key_origin(lows, widths)
    own = counts[task, :-_SLACK]
    for bucket in range(len(own)):
        own[bucket] = 0
    for block in range(start, stop, 4 * BLOCK):
        end = min(block + 4 * BLOCK, stop)
        for row in range(block, end):
            packed[uint64(row)] = int64(keys.pack(coords, row, widths) - origin) << row_bits | row
        if len(own) == 1:
            own[0] += end - block
            continue
        for row in range(block, end):
            own[uint64(packed[uint64(row)] >> shift)] += 1


@helper
def _turn_into_cursors(counts: Array, offsets: Array) -> None:
    """Earlier tasks write first within each bucket, which keeps the order stable."""
    offsets[0] = total = 0
    for bucket in range(len(offsets) - 1):
        for task in range(len(counts)):
            counts[task, bucket], total = total, total + counts[task, bucket]
        offsets[bucket + 1] = total


@helper
def _spread(task: int, packed: Array, shift: int, cursors: Array, words: Array) -> None:
    own = cursors[task]
    for row in range(*_share(task, len(cursors), len(words))):
        word = packed[uint64(row)]
        position = own[uint64(word >> shift)]
        own[uint64(word >> shift)], words[uint64(position)] = position + 1, word
        prefetch(words, 8 * position + 64)


@helper
def _sort_buckets(
    task: int, tasks: Array, words: Array, offsets: Array, bits: int, low_bit: int, workspace: Any
) -> None:
    """Sort the buckets that start in a share of the words. Note their span, and their runs."""
    (low, high), scratch, first, last = _share(task, len(tasks), len(words)), workspace[0], 0, 0
    for bucket in range(len(offsets) - 1):
        first, last = first + (offsets[bucket] < low), last + (offsets[bucket] < high)
    # Each task's part is as long as its words, and has an even share of the room for counts.
    own = scratch[offsets[first] + task * ((len(scratch) - len(words)) // len(tasks)) :]
    runs = radix.sort_buckets(words, offsets, (first, last), bits, low_bit, (own, *workspace[1:]))
    tasks[task, 0], tasks[task, 1], tasks[task, 2] = offsets[first], offsets[last], runs


@task_kernel
def _unpack(task: Task, words: Array, packing: keys.Packing, out: Array) -> None:
    keys.unpack(words, (task[0], task[1]), 0, task[2], packing, out)


@cache
def _unpack_and_fold(name: str, dtype: np.dtype[Any]) -> Kernel:
    fold = helper(short_runs_loop(name, dtype, carried=False))

    def finish(
        task: Task, words: Array, packing: keys.Packing, distinct: Array, column: Array, out: Array
    ) -> None:
        fold(task, words, (1 << packing[3]) - 1, column, out, packing, distinct)

    return task_kernel(finish, name, dtype)
