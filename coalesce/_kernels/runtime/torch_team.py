"""Borrows the OpenMP threads of torch, if that is loaded.

After each of torch's operations they spin for milliseconds, on the cores that ours would need.
"""

import ctypes
import sys
from collections.abc import Callable
from functools import cache
from threading import get_ident, main_thread
from time import monotonic, thread_time
from typing import TypeVar

from coalesce._common.forking import MAY_LACK_TEAM, torch_function

Result = TypeVar("Result")

_MAIN_THREAD = main_thread().ident

# Where other programs want the cores too, each start of the team waits for the scheduler's next
# round, which takes milliseconds. Once this thread has lost its core so, the team gets a rest.
_MIN_LOST_SECONDS, _REST_PER_LOST_SECOND, _MAX_REST_SECONDS = 0.003, 50, 2.0
_rests_until = 0.0


def address() -> int:
    """Return where the function is that starts the team, or 0 if it should not be used now."""
    # Any other thread would get a whole team of its own.
    if get_ident() != _MAIN_THREAD or sys.is_finalizing() or "torch" not in sys.modules:
        return 0
    return _find_parallel_for() if monotonic() >= _rests_until else 0


def run_with_backoff(start: Callable[..., Result], *arguments: object) -> Result:
    """Call a kernel that starts the team."""
    global _rests_until
    idle = monotonic() - thread_time()
    result = start(*arguments)
    if (lost := monotonic() - thread_time() - idle) > _MIN_LOST_SECONDS:
        _rests_until = monotonic() + min(lost * _REST_PER_LOST_SECOND, _MAX_REST_SECONDS)
    return result


@cache
def _find_parallel_for() -> int:
    """It is part of torch's stable C interface from 2.10 on."""
    if MAY_LACK_TEAM or not torch_function("omp_pause_resource_all"):
        return 0
    return ctypes.cast(torch_function("torch_parallel_for"), ctypes.c_void_p).value or 0
