"""Works on a file's next blocks while the current one is being used."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, wait
from functools import partial
from itertools import chain, islice

from coalesce._kernels.runtime.threads import Result, Task, submit, thread_count, thread_limit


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
            running.append(submit(partial(_on_one_thread, function, task)))
            if len(running) > ahead:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
    finally:
        wait(running)


def _on_one_thread(function: Callable[[Task], Result], task: Task) -> Result:
    with thread_limit(1):
        return function(task)


def started(items: Iterator[Result]) -> Iterator[Result]:
    """Return the same items, of which the first has been made already."""
    return chain(iter([*islice(items, 1)]), items)
