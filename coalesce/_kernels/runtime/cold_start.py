"""Lets small work run on plain NumPy, until it has taken as long as loading Numba would."""

from collections.abc import Callable
from functools import wraps
from time import perf_counter
from typing import Any, TypeVar, cast

import numpy as np

Function = TypeVar("Function", bound=Callable[..., Any])

MAX_SECONDS = 0.5  # Loading Numba and a few cached kernels takes as long.
MAX_ELEMENTS = 3 << 19  # Whoever has more is after throughput, and not a quick start.

_is_cold, _seconds_spent = True, 0.0


def should_use_numpy(elements: int) -> bool:
    """Return whether work on an array of this size should do without the kernels."""
    return _is_cold and _seconds_spent < MAX_SECONDS and elements <= MAX_ELEMENTS


def at_first(in_numpy: Callable[..., Any]) -> Callable[[Function], Function]:
    """Run `in_numpy` in place of a function that needs kernels, unless it returns `None`.

    The largest array among the arguments decides. Like the kernels, it never warns.
    """

    def decorate(compiled: Function) -> Function:
        @wraps(compiled)
        def run(*arguments: Any) -> Any:
            global _seconds_spent
            if _is_cold and should_use_numpy(max(map(_elements, arguments))):
                start = perf_counter() - _seconds_spent
                with np.errstate(all="ignore"):
                    result = in_numpy(*arguments)
                _seconds_spent = perf_counter() - start
                if result is not None:
                    return result
            return compiled(*arguments)

        return cast(Function, run)

    return decorate


def _elements(argument: object) -> int:
    return argument.size if isinstance(argument, np.ndarray) else 0


def has_ended() -> bool:
    """Return whether a kernel has been called."""
    return not _is_cold


def end() -> None:
    """Note that Numba is loaded, so that nothing is left to save."""
    global _is_cold
    _is_cold = False
