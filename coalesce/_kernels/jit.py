"""How kernels are compiled."""

from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

Kernel = Callable[..., Any]

# Kernels never allocate, so they need no reference counting, which also halves compile time.
# `parallel=True` is out of the question: its OpenMP layer kills forked DataLoader workers.
_OPTIONS: dict[str, Any] = {
    "nogil": True,
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
    "_nrt": False,
}


def kernel(function: Kernel) -> Kernel:
    """Compile `function` on first use, caching it on disk where a folder is writable."""
    try:
        compiled: Kernel = numba.njit(cache=True, **_OPTIONS)(function)
    except RuntimeError:
        compiled = numba.njit(**_OPTIONS)(function)
    return compiled


def helper(function: Kernel) -> Kernel:
    """Compile `function` for kernels to call.

    Keep it in its callers' file: Numba's cache does not notice edits in another one.
    """
    compiled: Kernel = numba.njit(no_cpython_wrapper=True, forceinline=True, **_OPTIONS)(function)
    return compiled


def _prefetch(_context: Any, array: Any, byte: Any) -> Any:
    """Ask for the cache line `byte` bytes into `array`. Harmless out of bounds."""

    def generate(context: Any, builder: Any, _signature: Any, args: Any) -> None:
        data = context.make_array(array)(context, builder, args[0]).data
        address = builder.gep(builder.bitcast(data, cgutils.voidptr_t), [args[1]])
        flag = ir.IntType(32)
        signature = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, flag, flag, flag])
        function = cgutils.get_or_insert_function(builder.module, signature, "llvm.prefetch.p0")
        read, keep_in_l2, data_cache = flag(0), flag(2), flag(1)
        builder.call(function, [address, read, keep_in_l2, data_cache])

    return numba.void(array, numba.int64), generate


def _choose(_context: Any, condition: Any, if_true: Any, if_false: Any) -> Any:
    """Pick one of two values without a branch, which LLVM would otherwise use for floats."""

    def generate(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        chosen = builder.select(*args)
        chosen.set_metadata("unpredictable", builder.module.add_metadata([]))
        return chosen

    return if_true(condition, if_true, if_true), generate


prefetch: Kernel = intrinsic(_prefetch)
choose: Kernel = intrinsic(_choose)
