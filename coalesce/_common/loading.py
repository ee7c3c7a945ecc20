"""Imports and compiles on first use. Left half done, that would break every later call."""

import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import current_thread, main_thread
from typing import Any

import lazy_loader

from coalesce._common.forking import delaying_forks


@contextmanager
def _delaying_ctrl_c() -> Iterator[None]:
    """Put off Ctrl-C until a `with` block has ended. A second one takes effect at once."""
    handler = signal.getsignal(signal.SIGINT)
    if current_thread() is not main_thread() or not callable(handler):
        yield
        return
    pending: list[tuple[Any, ...]] = []

    def put_off(*arguments: Any) -> None:
        if pending:
            handler(*pending.pop())
        else:
            pending.append(arguments)

    signal.signal(signal.SIGINT, put_off)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if pending:
            handler(*pending.pop())


@contextmanager
def loading() -> Iterator[None]:
    """Let neither a fork nor Ctrl-C cut into a `with` block, or a decorated function."""
    with _delaying_ctrl_c(), delaying_forks():
        yield


def lazy_names(package: str, file: str) -> tuple[Callable[[str], Any], Any, list[str]]:
    """Return `__getattr__`, `__dir__` and `__all__` for the names in a package's `.pyi` file."""
    load, list_names, names = lazy_loader.attach_stub(package, file)

    @loading()
    def load_once(name: str) -> Any:
        vars(sys.modules[package])[name] = found = load(name)
        return found

    return load_once, list_names, names
