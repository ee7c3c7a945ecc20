"""Keeps pickles independent of where the source files lie.

`coalesce` has a file like this one. It is private there, and `collate` uses only public names.
"""

import sys
from collections.abc import Callable
from functools import partial
from importlib import import_module
from types import ModuleType
from typing import Any, TypeVar

Public = TypeVar("Public")
_VERSION_KEY, _VERSION = "_state_version", 2

_OLD_NAMES = {
    "collate._coordinates": {"batched_coordinates": "collate"},
    "collate._graphs.sizes": {
        **dict.fromkeys(["SizeConstraints", "satisfies_size_constraints"], "collate"),
        **dict.fromkeys(["Schema", "SizeTable"], "collate._graphs.measuring"),
        "Budget": "collate._graphs.constraints",
    },
}
"""Modules that released pickles name and that are gone: where each name now is."""


def public(module: str) -> Callable[[Public], Public]:
    """Mark a class or function as exported by `module`, which is then what pickles name."""

    def mark(definition: Public) -> Public:
        definition.__module__ = module
        return definition

    return mark


class Versioned:
    """A public class whose pickles say their version. Those that do not are of version 1."""

    def __getstate__(self) -> Any:
        state = {**self._to_state(dict(vars(self))), _VERSION_KEY: _VERSION}
        # A subclass with `__slots__` has those beside its dict.
        default = object.__getstate__(self)
        return (state, default[1]) if isinstance(default, tuple) else state

    def __setstate__(self, stored: Any) -> None:
        state, slots = (
            (dict(stored[0]), stored[1]) if isinstance(stored, tuple) else (dict(stored), {})
        )
        if (version := state.pop(_VERSION_KEY, 1)) > _VERSION:
            raise ValueError(
                f"this {type(self).__name__} was saved in version {version} of its format, and "
                f"{_VERSION} is the newest known here; upgrade torch-coalesce"
            )
        vars(self).update(self._from_state(state))
        for name, value in slots.items():
            object.__setattr__(self, name, value)

    def _to_state(self, attributes: dict[str, Any]) -> dict[str, Any]:
        """Keep only plain data."""
        return attributes

    def _from_state(self, state: dict[str, Any]) -> dict[str, Any]:
        """Undo `_to_state`, or migrate an earlier state, which its keys give away."""
        return state


def _find(homes: Any, name: str) -> Any:
    if name not in homes:
        raise AttributeError(name)
    return getattr(import_module(homes[name]), name)


def register_old_names() -> None:
    """Let `pickle` import the modules that are gone."""
    for old, homes in _OLD_NAMES.items():
        sys.modules[old] = ModuleType(old)
        vars(sys.modules[old])["__getattr__"] = partial(_find, homes)
