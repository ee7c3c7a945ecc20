"""Keeps a forked child from waiting for threads that only its parent has.

A fork waits for imports and compilations in other threads, whose locks the child would inherit.
It also ends torch's OpenMP team, which torch starts again when it needs it.
"""

# Both take locks of their own before a fork. Imported first, they do so after our wait.
import concurrent.futures.thread  # noqa: F401
import ctypes
import logging  # noqa: F401
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from threading import Condition, current_thread, get_ident, get_native_id
from typing import Any

_OMP_PAUSE_SOFT = 1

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


def torch_function(name: str) -> Any:
    """Return a C function of the torch that is loaded or of its OpenMP, or else `None`."""
    if sys.platform != "linux" or "torch" not in sys.modules:
        return None
    try:
        return getattr(ctypes.CDLL("libtorch_cpu.so", os.RTLD_NOLOAD), name, None)
    except OSError:
        return None


def _was_forked() -> bool:
    """Ask multiprocessing. Before Python 3.13, a thread also keeps its old id after any fork."""
    processes: Any = sys.modules.get("multiprocessing")
    is_child = hasattr(processes, "parent_process") and processes.parent_process() is not None
    if is_child and processes.get_start_method(allow_none=True) in (None, "fork"):
        return True
    return current_thread().native_id not in (None, get_native_id())


MAY_LACK_TEAM = "torch" in sys.modules and _was_forked()
"""Whether we were imported too late to end the team before this process was forked."""


def avoiding_the_team(function: Callable[..., Any]) -> Callable[..., Any]:
    """Run torch's operations within `function` on one thread."""
    torch = sys.modules["torch"]

    @wraps(function)
    def alone(*arguments: Any, **options: Any) -> Any:
        if torch.compiler.is_compiling() or (count := torch.get_num_threads()) == 1:
            return function(*arguments, **options)
        torch.set_num_threads(1)
        try:
            return function(*arguments, **options)
        finally:
            torch.set_num_threads(count)

    return alone


def _prepare_to_fork() -> None:
    _changed.acquire()
    _changed.wait_for(lambda: set(_busy_threads) <= {get_ident()})
    if not MAY_LACK_TEAM and (pause := torch_function("omp_pause_resource_all")):
        pause(_OMP_PAUSE_SOFT)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_prepare_to_fork, after_in_parent=_changed.release, after_in_child=_changed.release
    )
