"""Keeps compiled kernels on disk, each in a file named by all that it depends on.

Numba's own cache misses edits to a helper in another file, and numbers its files without a lock.
"""

import pickle
import secrets
import zlib
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import Any

import numba
from numba.core import caching, serialize

_SOURCES = sorted(Path(__file__).parents[1].rglob("*.py"))
_ENGINE = sha256(b"".join(map(Path.read_bytes, _SOURCES))).hexdigest(), numba.__version__


class KernelCache(caching.FunctionCache):  # type: ignore[misc]
    """A cache whose faults cost only time: what cannot be read or written is compiled again."""

    def _path(self, signature: Any, codegen: Any) -> Path:
        key = (_ENGINE, self._cache_file._source_stamp, signature, codegen.magic_tuple())
        digest = sha256(repr(key).encode()).hexdigest()[:24]
        return Path(self.cache_path, f"{self._impl.filename_base}.{digest}.nbc")

    def load_overload(self, signature: Any, context: Any) -> Any:
        """Return the kernel compiled for `signature`, or `None`."""
        context.refresh()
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
