"""Shares out work that releases the GIL, among torch's threads or a pool of our own."""

import mmap
import os
import sys
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, partial
from queue import SimpleQueue
from threading import Lock, Thread
from typing import TypeVar

import numpy as np
from numpy.typing import DTypeLike

from coalesce._common.types import Array
from coalesce._kernels.runtime import torch_team
from coalesce._kernels.tuning import Tuning

Task = TypeVar("Task")
Result = TypeVar("Result")
Span = tuple[int, int]

# Threads start on demand, so this is only a ceiling.
_MAX_THREADS = 256
_HUGE_PAGE = 2 << 20

_limit: ContextVar[int | None] = ContextVar("thread_limit", default=None)


class _Pool:
    """Threads that take jobs. With an executor's futures, each pass took 0.1 ms longer."""

    def __init__(self) -> None:
        self._jobs: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self._idle: list[None] = []
        self._size = 0

    def run(self, job: Callable[[], None], count: int) -> None:
        """Call `job` on this thread and on up to `count - 1` others, which may come too late."""

        def assist(busy: Lock) -> None:
            with busy:
                job()

        helpers = [Lock() for _ in range(count - 1)]
        for busy in helpers:
            self._offer(partial(assist, busy))
        job()
        for busy in helpers:
            with busy:
                pass

    def _offer(self, job: Callable[[], None]) -> None:
        """Have a thread run `job`, unless none is idle and no other can start."""
        try:
            self._idle.pop()
        except IndexError:
            if self._size >= _MAX_THREADS:
                return
            try:
                Thread(target=self._serve, name="coalesce", daemon=True).start()
            except RuntimeError:
                return
            self._size += 1
        self._jobs.put(job)

    def _serve(self) -> None:
        while True:
            self._jobs.get()()
            self._idle.append(None)


_pool = cache(_Pool)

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


def spans(rows: int, tuning: Tuning, row_bytes: int = 0) -> list[Span]:
    """Cut `range(rows)` into even `(start, stop)` tasks."""
    return even_spans(rows, task_count(rows, tuning, row_bytes))


def even_spans(rows: int, tasks: int) -> list[Span]:
    """Cut `range(rows)` into `tasks` spans."""
    if tasks == 1:
        return [(0, rows)]
    return [(rows * task // tasks, rows * (task + 1) // tasks) for task in range(tasks)]


def shrinking_starts(rows: int, tasks: int) -> list[int]:
    """Return where tasks start that get ever shorter, so that no thread waits long for the last.

    There may be up to twice as many as `tasks`.
    """
    if tasks > 1:  # The first has twice the average length, and must not outlast all the others.
        tasks = max(tasks, 2 * min(tasks, thread_count()))
    return [rows - rows * left**2 // tasks**2 for left in range(tasks, 0, -1)]


def even_tasks(rows: int, tasks: int) -> Array:
    """Return `even_spans` as `run_kernel` takes them."""
    return np.array(even_spans(rows, tasks), np.int64)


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


def run_kernel(kernel: Callable[..., None], tasks: Array, *arguments: object) -> None:
    """Run a `task_kernel` for each row of the int64 `tasks`, which it may write to."""
    if len(tasks) < 2:
        kernel(0, tasks, *arguments)
    elif borrowed := team():
        torch_team.watch(kernel, borrowed, tasks, *arguments)
    else:
        run(lambda task: kernel(0, task, *arguments), list(tasks[:, None]))


def run(function: Callable[[Task], Result], tasks: Sequence[Task]) -> list[Result]:
    """Map `function` over `tasks` on the calling thread and others."""
    if len(tasks) < 2 or (count := min(thread_count(), len(tasks))) == 1:
        return list(map(function, tasks))
    pending = iter(list(enumerate(tasks)))
    results: dict[int, Result] = {}
    errors: list[BaseException] = []

    def work() -> None:
        try:
            for number, task in pending:
                results[number] = function(task)
        except BaseException as error:
            errors.append(error)
            deque(pending, maxlen=0)

    try:
        if borrowed := team():
            torch_team.run(borrowed, work, count)
        else:
            _pool().run(work, count)
    finally:
        # After Ctrl-C, the other threads must not go on with all that is left.
        deque(pending, maxlen=0)
    if errors:
        raise errors[0]
    return [results[number] for number in range(len(tasks))]
