"""A per-process thread pool for work that releases the GIL."""

import mmap
import os
import sys
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from itertools import pairwise
from threading import Lock
from typing import TypeVar

import numpy as np
from numpy.typing import DTypeLike

from coalesce._common.types import Array
from coalesce._kernels.tuning import Tuning

Task = TypeVar("Task")
Result = TypeVar("Result")
Span = tuple[int, int]

# Threads start on demand, so this is only a ceiling.
_MAX_THREADS = 256
_HUGE_PAGE = 2 << 20

_limit: ContextVar[int | None] = ContextVar("thread_limit", default=None)


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(_MAX_THREADS, thread_name_prefix="coalesce")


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


def task_count(rows: int, tuning: Tuning, row_bytes: int = 0) -> int:
    """Return how many tasks `rows` rows are worth."""
    worth = rows * max(1, row_bytes // tuning.bytes_per_task_row) // tuning.min_task_rows
    if worth < 2:
        return 1
    # With a task left over, all threads but one would wait.
    count = thread_count()
    return min(worth - worth % min(count, worth), rows, count * tuning.tasks_per_thread)


def spans(rows: int, tuning: Tuning, row_bytes: int = 0) -> list[Span]:
    """Cut `range(rows)` into even `(start, stop)` tasks."""
    return even_spans(rows, task_count(rows, tuning, row_bytes))


def even_spans(rows: int, tasks: int) -> list[Span]:
    """Cut `range(rows)` into `tasks` spans."""
    if tasks == 1:
        return [(0, rows)]
    return list(pairwise(rows * task // tasks for task in range(tasks + 1)))


def private_array(size: int, dtype: DTypeLike) -> Array:
    """Return room for one task's totals, with slack that keeps another's off its cache lines."""
    return np.empty(size + 64, dtype)


def shared_array(shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    """Return room that all threads will write all over.

    Threads that meet on a new huge page each clear one, so each first maps a share of its own.
    """
    out = np.empty(shape, dtype)
    if out.nbytes >= 4 * _HUGE_PAGE:
        pages = out.ravel().view(np.uint8)[:: mmap.PAGESIZE]
        run(lambda part: part.fill(0), np.array_split(pages, thread_count()))
    return out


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
        _pool().submit(run_once)
    except RuntimeError:
        run_once()
    return future


def run(function: Callable[[Task], Result], tasks: Sequence[Task]) -> list[Result]:
    """Map `function` over `tasks` on the calling thread and the pool."""
    if len(tasks) == 1:
        return [function(tasks[0])]
    pending = iter(list(enumerate(tasks)))
    results: dict[int, Result] = {}

    def work() -> None:
        for number, task in pending:
            results[number] = function(task)

    helpers = [submit(work) for _ in range(min(thread_count(), len(tasks)) - 1)]
    try:
        work()
    finally:
        deque(pending, maxlen=0)
        started = [future for future in helpers if not future.cancel()]
        wait(started)
    for future in started:
        future.result()
    return [results[number] for number in range(len(tasks))]
