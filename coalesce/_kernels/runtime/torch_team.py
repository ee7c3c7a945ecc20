"""Borrows the OpenMP threads of torch, if that is loaded.

After each of torch's operations they spin for milliseconds, on the cores that ours would need.
"""

import ctypes
import os
import sys
from collections.abc import Callable
from ctypes import c_int64, py_object
from functools import cache
from pathlib import Path
from threading import current_thread, main_thread
from typing import Any

_Callback = ctypes.CFUNCTYPE(None, c_int64, c_int64, py_object)
_call_job = _Callback(lambda _begin, _end, job: job())
_OMP_PAUSE_SOFT = 1
_PF_FORKNOEXEC = 0x40


def is_available() -> bool:
    """Return whether `run` may be called. Any other thread would get a whole team of its own."""
    return (
        "torch" in sys.modules
        and current_thread() is main_thread()
        and not sys.is_finalizing()
        and _parallel_for() is not None
    )


def run(job: Callable[[], None], count: int) -> None:
    """Call `job`, which must not raise, on this thread and on up to `count - 1` others."""
    _parallel_for()(0, count, 1, _call_job, job)


@cache
def _parallel_for() -> Any:
    """Return the function of torch's stable C interface, which has it from 2.10 on, or `None`."""
    if sys.platform != "linux":
        return None
    try:
        library = ctypes.CDLL("libtorch_cpu.so", os.RTLD_NOLOAD)
        parallel_for, pause = library.torch_parallel_for, library.omp_pause_resource_all
        flags = int(Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[6])
    except (OSError, AttributeError):
        return None
    # A forked child would wait for ever for its parent's team. So ours ends before each fork,
    # and a process that was forked without that leaves OpenMP alone.
    if flags & _PF_FORKNOEXEC:
        return None
    os.register_at_fork(before=lambda: pause(_OMP_PAUSE_SOFT))
    parallel_for.argtypes = (c_int64, c_int64, c_int64, _Callback, py_object)
    return parallel_for
