"""Makes batches of sparse items and of graphs."""

import os as _os
from threading import RLock as _RLock

import lazy_loader as _lazy_loader

import coalesce as _coalesce  # noqa: F401 (first, so that a fork waits for us before it does)
from collate._pickling import register_old_names as _register_old_names

_load, __dir__, __all__ = _lazy_loader.attach_stub(__name__, __file__)
_register_old_names()

# A child that is forked in the middle of another thread's import would wait for it forever.
_loading = _RLock()
if hasattr(_os, "register_at_fork"):
    _os.register_at_fork(
        before=_loading.acquire, after_in_parent=_loading.release, after_in_child=_loading.release
    )


def __getattr__(name: str) -> object:
    with _loading:
        return _load(name)
