"""Stores the entries of list features as JSON, which unlike a pickle runs no code when read.

What JSON lacks is an object with one key, which names the type. So is every dict.
"""

import json
from base64 import b64decode, b64encode
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from collate._graphs.features import as_bytes, is_sparse, ranges

_AS_THEY_ARE = (type(None), bool, int, float, str)
# Shorter entries are quicker to gather byte by byte than with a Python step for each.
_SHORT_BYTES = 64


def encode(value: Any) -> bytes:
    """Return `value` as JSON, or raise a `TypeError` that names a type which it cannot hold."""
    return json.dumps(_plain(value), separators=(",", ":")).encode()


def decode(text: bytes) -> Any:
    """Undo `encode`."""
    return json.loads(text, object_hook=_restore)


def dtype_name(dtype: torch.dtype) -> str:
    """Return a name such as `float32`."""
    return str(dtype).removeprefix("torch.")


def named_dtype(name: str) -> torch.dtype:
    """Undo `dtype_name`."""
    if not isinstance(dtype := vars(torch).get(name), torch.dtype):
        raise ValueError(f"this release of torch has no dtype {name!r}")
    return dtype


def _plain(value: Any) -> Any:
    kind = type(value)
    if kind in _AS_THEY_ARE:
        return value
    if kind is list:
        return [_plain(item) for item in value]
    if kind is tuple:
        return {"tuple": _plain(list(value))}
    if kind is dict:
        return {"dict": [[_plain(key), _plain(item)] for key, item in value.items()]}
    if kind is complex:
        return {"complex": [value.real, value.imag]}
    if kind is bytes:
        return {"bytes": b64encode(value).decode()}
    if kind is Tensor and not is_sparse(value):
        return {"tensor": _plain([dtype_name(value.dtype), [*value.shape], bytes(as_bytes(value))])}
    if (kind is np.ndarray or isinstance(value, np.generic)) and value.dtype.kind in "biufcmMSU":
        array = np.asarray(value)
        parts = _plain([array.dtype.str, [*array.shape], array.tobytes()])
        return {"array" if kind is np.ndarray else "scalar": parts}
    raise TypeError(f"{'sparse ' * is_sparse(value)}{kind.__name__}")


def _array(dtype: str, shape: list[int], data: bytes) -> NDArray[Any]:
    return np.frombuffer(data, dtype).reshape(shape).copy()


def _tensor(dtype: str, shape: list[int], data: bytes) -> Tensor:
    tensor = torch.empty(shape, dtype=named_dtype(dtype))
    tensor.view(-1).view(torch.uint8).numpy()[:] = np.frombuffer(data, np.uint8)
    return tensor


_RESTORERS: dict[str, Callable[[Any], Any]] = {
    "tuple": tuple,
    "dict": dict,
    "complex": lambda parts: complex(*parts),
    "bytes": b64decode,
    "tensor": lambda parts: _tensor(*parts),
    "array": lambda parts: _array(*parts),
    "scalar": lambda parts: _array(*parts)[()],
}


def _restore(tagged: dict[str, Any]) -> Any:
    ((kind, content),) = tagged.items()
    return _RESTORERS[kind](content)


class StoredList:
    """A list on disk: each entry's JSON and a comma, and the byte at which each starts."""

    def __init__(self, text: NDArray[np.uint8], bounds: NDArray[np.int64]) -> None:
        self._text, self._bounds = text, bounds

    def __len__(self) -> int:
        return len(self._bounds) - 1

    def take(self, rows: NDArray[np.int64]) -> list[Any]:
        """Read some entries."""
        starts, stops = self._bounds[rows], self._bounds[rows + 1]
        if (stops - starts).sum() < _SHORT_BYTES * len(rows):
            text = self._text.take(ranges(starts, stops - starts)).tobytes()
        else:
            spans, view = zip(starts.tolist(), stops.tolist(), strict=True), self._text.data
            text = b"".join([view[start:stop] for start, stop in spans])
        entries: list[Any] = decode(b"[%b]" % text[:-1])
        return entries
