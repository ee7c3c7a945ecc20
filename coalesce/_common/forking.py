"""Makes a fork wait for imports and compilations in other threads.

A child would inherit their locks without the threads that release them, and hang.
"""

# Both take locks of their own before a fork. Imported first, they do so after our wait.
import concurrent.futures.thread  # noqa: F401
import logging  # noqa: F401
import os
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Condition, get_ident

# Not a plain lock, which two threads that import each other's modules could deadlock on.
_changed = Condition()
_busy_threads: list[int] = []


@contextmanager
def delaying_forks() -> Iterator[None]:
    """Keep other threads from forking within a `with` block, or a decorated function."""
    with _changed:
        _busy_threads.append(get_ident())
    try:
        yield
    finally:
        with _changed:
            _busy_threads.remove(get_ident())
            _changed.notify_all()


def _wait_until_idle() -> None:
    _changed.acquire()
    _changed.wait_for(lambda: set(_busy_threads) <= {get_ident()})


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_wait_until_idle, after_in_parent=_changed.release, after_in_child=_changed.release
    )
