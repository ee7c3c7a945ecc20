"""Works on a file's next blocks while the current one is being used."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import cache, partial
from threading import Lock

from coalesce._kernels.runtime.threads import Result, Task, thread_count


@cache
def _pool() -> ThreadPoolExecutor:
    """Python waits for these threads when it ends, as they may be inside a library."""
    return ThreadPoolExecutor(256, thread_name_prefix="coalesce")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)


def _submit(function: Callable[[], Result]) -> Future[Result]:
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


def run_ahead(
    function: Callable[[Task], Result], tasks: Iterable[Task], most: int
) -> Iterator[Result]:
    """Map lazily and in order, with a task under way on each thread, but at most `most`."""
    ahead = min(thread_count(), most)
    if ahead <= 1:
        yield from map(function, tasks)
        return
    running: deque[Future[Result]] = deque()
    try:
        for task in tasks:
            running.append(_submit(partial(function, task)))
            if len(running) > ahead:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
    finally:
        wait(running)
