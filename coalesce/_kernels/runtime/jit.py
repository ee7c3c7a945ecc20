"""Compiles kernels: serial loops that release the GIL and never allocate."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import numba
import numpy as np
import numpy.ma  # Numba would import it at a first call, where nothing delays a fork.

from coalesce._common.forking import delaying_forks
from coalesce._common.types import Array
from coalesce._kernels.runtime.cache import KernelCache

Kernel = Callable[..., Any]
PerColumn = tuple[int, ...] | Array
# Tuples make the column count a compile-time constant. Beyond this many, one kernel serves all.
MAX_UNROLLED_COLUMNS = 4

# Without allocation there is no need for reference counting, which also halves compile time.
# `parallel=True` is out of the question: its OpenMP layer kills forked DataLoader workers.
_compile = partial(numba.njit, nogil=True, error_model="numpy", no_cfunc_wrapper=True, _nrt=False)


def kernel(function: Kernel, *variant: object) -> Kernel:
    """Compile `function` on first use. A closure's `variant` lists the values that it captures."""
    function.__qualname__ += "".join(f".{value}" for value in variant)
    compiled = _compile(function)
    compiled._compile_for_args = delaying_forks()(compiled._compile_for_args)
    with suppress(RuntimeError):  # No folder is writable.
        compiled._cache = KernelCache(function)
    return compiled  # type: ignore[no-any-return]


def helper(function: Kernel) -> Kernel:
    """Compile `function` into the kernels that call it."""
    return _compile(function, no_cpython_wrapper=True, forceinline=True)  # type: ignore[no-any-return]


def per_column(numbers: list[int]) -> PerColumn:
    """Return a number for each column in the form that kernels loop over quickest."""
    return np.array(numbers, np.int64) if len(numbers) > MAX_UNROLLED_COLUMNS else tuple(numbers)
