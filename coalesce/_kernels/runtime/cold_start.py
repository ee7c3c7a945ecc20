"""Lets small work run on plain NumPy, until it has taken as long as loading Numba would."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from time import perf_counter

import numpy as np

from coalesce._kernels.tuning import Tuning

_seconds_spent = 0.0


def suits(elements: int, tuning: Tuning) -> bool:
    """Return whether work on an array of this size should do without the kernels."""
    return _seconds_spent < tuning.max_plain_seconds and elements <= tuning.max_plain_elements


@contextmanager
def working() -> Iterator[None]:
    """Count the time of a `with` block, or a decorated function. Like kernels, it never warns."""
    global _seconds_spent
    start = perf_counter()
    with np.errstate(all="ignore"):
        yield
    _seconds_spent += perf_counter() - start


def end() -> None:
    """Note that Numba is loaded, so that nothing is left to save."""
    global _seconds_spent
    _seconds_spent = sys.float_info.max
