"""Sets up Numba. Importing this takes half as long as importing torch, so `jit.py` puts it off."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numba
import numpy.ma  # noqa: F401 (Numba would import it at a first call, where nothing delays a fork)

from coalesce._kernels.runtime import llvm, llvm_lanes, llvm_team, llvm_words, numba_private

if numba.config.DISABLE_JIT:
    raise ImportError("this call needs compiled kernels; unset NUMBA_DISABLE_JIT to let Numba run")

# Without allocation there is no need for reference counting, which also halves compile time.
# `parallel=True` is out of the question: its OpenMP layer kills forked DataLoader workers.
_OPTIONS = numba_private.known_options(no_cfunc_wrapper=True, _nrt=False)
_HELPER_OPTIONS = numba_private.known_options(no_cpython_wrapper=True, forceinline=True)
_compile = partial(numba.njit, nogil=True, error_model="numpy", **_OPTIONS)


def kernel(function: Callable[..., Any]) -> Any:
    """Return a function that compiles for each signature that Python calls it with."""
    numba_private.guard_and_cache(compiled := _compile(function), function)
    return compiled


def helper(function: Callable[..., Any]) -> Any:
    """Return a function that is compiled into the kernels that call it."""
    return _compile(function, **_HELPER_OPTIONS)


@helper
def _run_tasks_in_turn(_team: int, count: int, perform: Any, arguments: Any) -> None:
    for number in range(count):
        perform(number, *arguments)


INSTRUCTIONS = vars(llvm) | vars(llvm_lanes) | vars(llvm_team) | vars(llvm_words)
if not numba_private.CAN_CALL_FROM_THREADS:
    INSTRUCTIONS["run_tasks"] = _run_tasks_in_turn

type_of = _run_tasks_in_turn.typingctx.resolve_value_type
"""Returns the type by which Numba knows a helper or an instruction."""
