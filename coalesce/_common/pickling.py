"""Keeps pickles independent of where the source files lie."""

import linecache
import sys
from collections.abc import Callable
from functools import partial
from importlib import import_module
from inspect import getmembers_static, isfunction
from types import ModuleType
from typing import Any, TypeVar, cast

from coalesce._common.forking import MAY_LACK_TEAM, avoiding_the_team

Public = TypeVar("Public")
_VERSION_KEY, _VERSION = "_state_version", 2

_OLD_NAMES = {
    "coalesce._groups": {"Groups": "coalesce", "group": "coalesce"},
    "coalesce._segments": {"PlanCache": None},
    "coalesce._merge": dict.fromkeys(["coalesce", "coalesce_edges", "to_undirected"], "coalesce"),
    "coalesce._sparse": {"coalesce_sparse": "coalesce"},
    "coalesce._voxelize": {"voxelize": "coalesce"},
    "coalesce.graph._from_pyg": {"from_pyg": "coalesce.pyg"},
    "coalesce.graph._to_pyg": {"to_pyg": "coalesce.pyg"},
    "coalesce.hic._contacts": dict.fromkeys(
        ["Contacts", "ContactFile", "read_contacts", "open_contacts"], "coalesce.hic"
    ),
    "coalesce.hic._matrices": {"Cool": None},
    "collate._coordinates": {"batched_coordinates": "collate"},
    "collate._graphs.sizes": {
        **dict.fromkeys(["SizeConstraints", "satisfies_size_constraints"], "collate"),
        **dict.fromkeys(["Schema", "SizeTable"], "collate._graphs.measuring"),
        "Budget": "collate._graphs.constraints",
    },
}
"""Modules that released pickles name and that are gone: where each name now is, if anywhere."""


def public(module: str) -> Callable[[Public], Public]:
    """Mark a class or function as exported by `module`, which is then what pickles name."""

    def mark(definition: Public) -> Public:
        if isinstance(definition, type):
            _move_with_source(definition, module)
        else:
            definition.__module__ = module
        if MAY_LACK_TEAM and isfunction(definition):
            return cast(Public, avoiding_the_team(definition))
        for name, method in getmembers_static(definition, isfunction) if MAY_LACK_TEAM else ():
            if name == "__call__" or not name.startswith("_"):
                setattr(definition, name, avoiding_the_team(method))
        return definition

    return mark


def _move_with_source(public_class: type, module: str) -> None:
    """`inspect` looks for a class in the file of its `__module__`, so its lines are added there."""
    home, exporter = (
        sys.modules[name].__file__ or "" for name in (public_class.__module__, module)
    )
    before, first = linecache.getlines(exporter), vars(public_class).get("__firstlineno__")
    linecache.cache[exporter] = 0, None, before + linecache.getlines(home), exporter
    public_class.__module__ = module
    if first:  # From Python 3.13 on, which forgets it when the module changes.
        public_class.__firstlineno__ = len(before) + first  # type: ignore[attr-defined]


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
        """Replace private classes and caches by plain data."""
        return attributes

    def _from_state(self, state: dict[str, Any]) -> dict[str, Any]:
        """Undo `_to_state`, or migrate an earlier state, which its keys give away."""
        return state


class _Retired:
    """Receives the contents of a private class that is gone, for `_from_state` to read."""

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments


def _find(homes: Any, name: str) -> Any:
    if name not in homes:
        raise AttributeError(name)
    return _Retired if homes[name] is None else getattr(import_module(homes[name]), name)


def register_old_names(package: str) -> None:
    """Let `pickle` import the modules of a package that are gone."""
    for old, homes in _OLD_NAMES.items():
        if old.startswith(f"{package}."):
            sys.modules[old] = ModuleType(old)
            vars(sys.modules[old])["__getattr__"] = partial(_find, homes)
