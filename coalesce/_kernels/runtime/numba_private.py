"""Every use of Numba's private names. Where one is missing, kernels only take longer."""

import pickle
import sys
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from hashlib import sha256
from inspect import getfile
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import numba

from coalesce._common.loading import loading
from coalesce._common.writing import replacing


def _find(name: str) -> Any:
    with suppress(ImportError, AttributeError):
        return resolve_name(f"numba.core.{name}")


def known_options(**options: bool) -> dict[str, bool]:
    """Return those of some options of `njit` that this release has."""
    return {key: value for key, value in options.items() if _find(f"cpu:CPUTargetOptions.{key}")}


CAN_CALL_FROM_THREADS = bool(_find("base:BaseContext.call_internal_no_propagate"))


def has_avx512(context: Any) -> bool:
    """Return whether the code that is being compiled may use AVX-512."""
    with suppress(AttributeError):
        return "+avx512f" in context.codegen().magic_tuple()[-1]
    return False


def guard_and_cache(compiled: Any, function: Callable[..., Any]) -> None:
    """Keep a fork or Ctrl-C from cutting into a kernel's compilation, and give it our cache."""
    with suppress(AttributeError):
        compiled._compile_for_args = loading()(compiled._compile_for_args)
    with suppress(TypeError, AttributeError, RuntimeError):  # The last, if no folder is writable.
        compiled._cache = _KernelCache(function)


@cache
def _digest(folder: Path, pattern: str) -> str:
    return sha256(b"".join(map(Path.read_bytes, sorted(folder.glob(pattern))))).hexdigest()


_ENGINE = _digest(Path(__file__).parents[1], "**/*.py"), numba.__version__, numba.config.BOUNDSCHECK


class _KernelCache(_find("caching:FunctionCache") or object):  # type: ignore[misc]
    """Keeps compiled kernels on disk, each in a file named by all that it depends on.

    Numba's own cache misses edits to a helper in another file, and numbers its files without a
    lock. What cannot be read or written is compiled again.
    """

    def _path(self, signature: Any, codegen: Any) -> Path:
        neighbours = _digest(Path(getfile(sys.modules[self._py_func.__module__])).parent, "*.py")
        key = (_ENGINE, neighbours, signature, codegen.magic_tuple())
        digest = sha256(repr(key).encode()).hexdigest()[:24]
        return Path(self.cache_path, f"{self._impl.filename_base}.{digest}.nbc")

    def load_overload(self, signature: Any, context: Any) -> Any:
        """Numba would first load all that it needs to compile, which takes half a second."""
        with suppress(OSError, AttributeError, zlib.error):
            # Compressed for the checksum's sake: LLVM aborts the process on damaged code.
            stored = zlib.decompress(self._path(signature, context.codegen()).read_bytes())
            return self._impl.rebuild(context, pickle.loads(stored))

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(OSError, AttributeError, TypeError):
            stored = zlib.compress(_find("serialize:dumps")(self._impl.reduce(compiled)), 1)
            with replacing(self._path(signature, compiled.codegen)) as (draft,):
                Path(draft).write_bytes(stored)
