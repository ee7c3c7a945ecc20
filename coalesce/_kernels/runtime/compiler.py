"""Sets up Numba. Importing this takes half as long as importing torch, so `jit.py` puts it off."""

import pickle
import secrets
import sys
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from hashlib import sha256
from inspect import getfile
from pathlib import Path
from typing import Any

import numba
import numpy.ma  # noqa: F401 (Numba would import it at a first call, where nothing delays a fork)
from numba.core import caching, registry, serialize

from coalesce._common.loading import loading
from coalesce._kernels.runtime import llvm

if numba.config.DISABLE_JIT:
    raise ImportError("this call needs compiled kernels; unset NUMBA_DISABLE_JIT to let Numba run")


@cache
def _digest(folder: Path, pattern: str) -> str:
    return sha256(b"".join(map(Path.read_bytes, sorted(folder.glob(pattern))))).hexdigest()


_ENGINE = _digest(Path(__file__).parents[1], "**/*.py"), numba.__version__, numba.config.BOUNDSCHECK

# Without allocation there is no need for reference counting, which also halves compile time.
# `parallel=True` is out of the question: its OpenMP layer kills forked DataLoader workers.
_compile = partial(numba.njit, nogil=True, error_model="numpy", no_cfunc_wrapper=True, _nrt=False)


def kernel(function: Callable[..., Any]) -> Any:
    """Return a function that compiles for each signature that Python calls it with."""
    compiled = _compile(function)
    compiled._compile_for_args = loading()(compiled._compile_for_args)
    with suppress(RuntimeError):  # No folder is writable.
        compiled._cache = KernelCache(function)
    return compiled


def helper(function: Callable[..., Any]) -> Any:
    """Return a function that is compiled into the kernels that call it."""
    return _compile(function, no_cpython_wrapper=True, forceinline=True)


def instruction(name: str) -> Any:
    """Return one of the instructions of `llvm.py`."""
    return getattr(llvm, name)


def type_of(function: Any) -> Any:
    """Return the type by which Numba knows a helper or an instruction."""
    return registry.cpu_target.typing_context.resolve_value_type(function)


class KernelCache(caching.FunctionCache):  # type: ignore[misc]
    """Keeps compiled kernels on disk, each in a file named by all that it depends on.

    Numba's own cache misses edits to a helper in another file, and numbers its files without a
    lock. Faults cost only time: what cannot be read or written is compiled again.
    """

    def _path(self, signature: Any, codegen: Any) -> Path:
        neighbours = _digest(Path(getfile(sys.modules[self._py_func.__module__])).parent, "*.py")
        key = (_ENGINE, neighbours, signature, codegen.magic_tuple())
        digest = sha256(repr(key).encode()).hexdigest()[:24]
        return Path(self.cache_path, f"{self._impl.filename_base}.{digest}.nbc")

    def load_overload(self, signature: Any, context: Any) -> Any:
        """Return the kernel compiled for `signature`, or `None`."""
        # Numba would first load all that it needs to compile, SciPy too, which takes half a second.
        with suppress(OSError, zlib.error):
            # Compressed for the checksum's sake: LLVM aborts the process on damaged code.
            stored = zlib.decompress(self._path(signature, context.codegen()).read_bytes())
            return self._impl.rebuild(context, pickle.loads(stored))

    def save_overload(self, signature: Any, compiled: Any) -> None:
        """Store a kernel, whole or not at all."""
        path = self._path(signature, compiled.codegen)
        draft = path.with_suffix(f".{secrets.token_hex(6)}")
        with suppress(OSError):
            try:
                draft.write_bytes(zlib.compress(serialize.dumps(self._impl.reduce(compiled)), 1))
                draft.replace(path)
            finally:
                draft.unlink(missing_ok=True)
