"""Shares out work that releases the GIL, among torch's threads or else a pool of our own."""

import mmap
import os
import sys
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from threading import Lock
from typing import TypeVar

import numpy as np
from numpy.typing import DTypeLike

from coalesce._common.types import Array
from coalesce._kernels.runtime import cold_start, torch_team
from coalesce._kernels.runtime.intrinsics import call_python
from coalesce._kernels.runtime.jit import task_kernel
from coalesce._kernels.tuning import Tuning

Task = TypeVar("Task")
Result = TypeVar("Result")
Span = tuple[int, int]

SLACK = 8
"""Unused int64 that keep two tasks' counts off one cache line."""
_HUGE_PAGE = 2 << 20
_limit: ContextVar[int | None] = ContextVar("thread_limit", default=None)


@cache
def _pool(size: int) -> ThreadPoolExecutor:
    """Threads start on demand. Python waits for them when it ends, as they may be in a library.

    Each keeps tens of megabytes that it has freed, so there are no more than can run.
    """
    return ThreadPoolExecutor(size, thread_name_prefix="coalesce")


if hasattr(os, "register_at_fork"):
    # A forked child inherits the pool but none of its threads.
    os.register_at_fork(after_in_child=_pool.cache_clear)


def thread_count() -> int:
    """Return the limit in force, else torch's thread count, else the usable CPUs."""
    if limit := _limit.get():
        return limit
    if from_torch := getattr(sys.modules.get("torch"), "get_num_threads", None):
        return int(from_torch())
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


@contextmanager
def thread_limit(count: int | None) -> Iterator[None]:
    """Use `count` threads for calls that this thread makes; `None` is the default count."""
    token = _limit.set(count)
    try:
        yield
    finally:
        _limit.reset(token)


def team() -> int:
    """Return what `torch_team.address` does, or 0 under a limit, which the team would not keep."""
    return 0 if _limit.get() else torch_team.address()


def task_count(rows: int, tuning: Tuning, row_bytes: int = 0) -> int:
    """Return how many tasks `rows` rows are worth."""
    worth = rows * (row_bytes // tuning.bytes_per_task_row or 1) // tuning.min_task_rows
    if worth < 2:
        return 1
    # With a task left over, all threads but one would wait.
    count = thread_count()
    return min(worth - worth % min(count, worth), rows, count * tuning.tasks_per_thread)


def busy(rows: int, tuning: Tuning) -> int:
    """Return how many threads a pass over `rows` rows keeps busy."""
    return 1 if (count := task_count(rows, tuning)) == 1 else min(count, thread_count())


def team_task_count(rows: int, tuning: Tuning, row_bytes: int = 0) -> int:
    """Return `task_count` for a kernel that starts the team, which pays for far fewer rows."""
    worth = rows * (row_bytes // tuning.bytes_per_task_row or 1) // tuning.min_team_task_rows
    if worth < 2:
        return 1
    count = task_count(rows, tuning, row_bytes)
    return max(count, min(worth, rows, thread_count())) if team() else count


def even_tasks(rows: int, count: int) -> Array:
    """Cut `range(rows)` into tasks, each `(start, stop, its own number)`."""
    tasks = [(rows * n // count, rows * (n + 1) // count, n) for n in range(count)]
    return np.array(tasks, np.int64)


def tasks_for(rows: int, tuning: Tuning, row_bytes: int = 0) -> Array:
    """Return as many `even_tasks` as pay for a kernel."""
    return even_tasks(rows, team_task_count(rows, tuning, row_bytes))


def spans(rows: int, tuning: Tuning, row_bytes: int = 0) -> list[slice]:
    """Cut `range(rows)` into as many slices as pay for `run`."""
    count = task_count(rows, tuning, row_bytes)
    return [slice(rows * n // count, rows * (n + 1) // count) for n in range(count)]


def shrinking_starts(rows: int, tasks: int) -> list[int]:
    """Return where tasks start that get ever shorter, so that no thread waits long for the last.

    There may be up to twice as many as `tasks`.
    """
    if tasks > 1:  # The first has twice the average length, and must not outlast all the others.
        tasks = max(tasks, 2 * min(tasks, thread_count()))
    return [rows - rows * left**2 // tasks**2 for left in range(tasks, 0, -1)]


def shared_array(shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    """Return room that all threads will write all over.

    Threads that meet on a new huge page each clear one, so each first maps a share of its own.
    """
    out = np.empty(shape, dtype)
    if out.nbytes >= 4 * _HUGE_PAGE:
        pages = out.ravel().view(np.uint8)[:: mmap.PAGESIZE]
        run(lambda part: part.fill(0), np.array_split(pages, thread_count()))
    return out


def run_kernel(kernel: Callable[..., None], tasks: Array, *arguments: object) -> None:
    """Run a `task_kernel` for each row of the int64 `tasks`, which it may write to."""
    if len(tasks) < 2:
        kernel(0, tasks, *arguments)
    elif borrowed := team():
        torch_team.run_with_backoff(kernel, borrowed, tasks, *arguments)
    else:
        run(lambda task: kernel(0, task, *arguments), list(tasks[:, None]))


def submit(function: Callable[[], Result]) -> Future[Result]:
    """Run `function` on the pool; or here, once Python is ending or has no room for a thread."""
    future: Future[Result] = Future()
    # A pool that fails to start a thread keeps the job, so two threads may come to run it.
    claim = Lock()

    def run_once() -> None:
        if claim.acquire(blocking=False) and future.set_running_or_notify_cancel():
            try:
                future.set_result(function())
            except BaseException as error:
                future.set_exception(error)

    try:
        _pool(thread_count()).submit(run_once)
    except RuntimeError:
        run_once()
    return future


def run(function: Callable[[Task], Result], tasks: Sequence[Task]) -> list[Result]:
    """Map a Python function over `tasks`, on the calling thread and others."""
    if len(tasks) < 2 or (count := min(thread_count(), len(tasks))) == 1:
        return list(map(function, tasks))
    pending, results = iter(list(enumerate(tasks))), dict[int, Result]()
    errors: list[BaseException] = []

    def work() -> None:
        try:
            for number, task in pending:
                results[number] = function(task)
        except BaseException as error:
            errors.append(error)
            deque(pending, maxlen=0)

    helpers = []
    try:
        if cold_start.has_ended() and (borrowed := team()):
            torch_team.run_with_backoff(_call, borrowed, even_tasks(0, count), id(work), None)
        else:
            helpers = [submit(work) for _ in range(count - 1)]
            work()
    finally:
        # After Ctrl-C, the other threads must not go on with all that is left.
        deque(pending, maxlen=0)
        wait([helper for helper in helpers if not helper.cancel()])
    if errors:
        raise errors[0]
    return [results[number] for number in range(len(tasks))]


@task_kernel
def _call(_task: Array, function: int, _unused: None) -> None:
    call_python(function)
