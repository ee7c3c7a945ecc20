"""A per-process thread pool for work that releases the GIL."""

import os
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from itertools import pairwise
from typing import TypeVar

Task = TypeVar("Task")
Result = TypeVar("Result")

# With less than two tasks of this size, waking a thread costs more than it saves.
MIN_TASK_ROWS = 1 << 16
# Moving this many bytes of a wide row takes about as long as a pass over a narrow one.
_ROW_BYTES = 64
# More tasks than threads, so that a slow core or a heavy task does not hold up the rest.
_TASKS_PER_THREAD = 8
# Threads start on demand, so this is only a ceiling.
_MAX_THREADS = 256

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


def task_count(rows: int, row_bytes: int = 0) -> int:
    """Return how many tasks `rows` rows are worth."""
    worth = rows * max(1, row_bytes // _ROW_BYTES) // MIN_TASK_ROWS
    return 1 if worth < 2 else min(worth, rows, thread_count() * _TASKS_PER_THREAD)


def spans(rows: int, row_bytes: int = 0) -> list[tuple[int, int]]:
    """Cut `range(rows)` into even `(start, stop)` tasks."""
    return even_spans(rows, task_count(rows, row_bytes))


def even_spans(rows: int, tasks: int) -> list[tuple[int, int]]:
    """Cut `range(rows)` into `tasks` spans."""
    if tasks == 1:
        return [(0, rows)]
    return list(pairwise(rows * task // tasks for task in range(tasks + 1)))


def run(function: Callable[[Task], Result], tasks: Sequence[Task]) -> list[Result]:
    """Map `function` over `tasks` on the calling thread and the pool."""
    if len(tasks) == 1:
        return [function(tasks[0])]
    pending = iter(list(enumerate(tasks)))
    results: dict[int, Result] = {}

    def work() -> None:
        for number, task in pending:
            results[number] = function(task)

    helpers = [_pool().submit(work) for _ in range(min(thread_count(), len(tasks)) - 1)]
    try:
        work()
    finally:
        deque(pending, maxlen=0)
        started = [future for future in helpers if not future.cancel()]
        wait(started)
    for future in started:
        future.result()
    return [results[number] for number in range(len(tasks))]


def run_ahead(
    function: Callable[[Task], Result], tasks: Iterable[Task], ahead: int
) -> Iterator[Result]:
    """Map lazily and in order, with up to `ahead` tasks under way on the pool."""
    if ahead <= 1:
        yield from map(function, tasks)
        return
    running: deque[Future[Result]] = deque()
    try:
        for task in tasks:
            running.append(_pool().submit(function, task))
            if len(running) > ahead:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
    finally:
        wait(running)
