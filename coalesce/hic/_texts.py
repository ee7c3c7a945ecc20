"""Many texts as one of Arrow's arrays. Built from buffers, since `pa.array` would import pandas."""

from typing import Any

import numpy as np
import pyarrow as pa

from coalesce._common.types import Array


def as_texts(offsets: Array, text: Array) -> Any:
    """Return the bytes between int64 offsets, without a copy."""
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(text)]
    return pa.Array.from_buffers(pa.large_binary(), len(offsets) - 1, buffers)


def buffers_of(texts: Any) -> tuple[Array, Array]:
    """Undo `as_texts`."""
    _, offsets, text = texts.buffers()
    bounds = np.frombuffer(offsets, np.int64, len(texts) + 1, 8 * texts.offset)
    return bounds, np.frombuffer(text or b"", np.uint8, bounds[-1])


def take(texts: Any, numbers: Array) -> Any:
    """Return some of the texts."""
    buffers = [None, pa.py_buffer(np.ascontiguousarray(numbers, np.int64))]
    return texts.take(pa.Array.from_buffers(pa.int64(), len(numbers), buffers))
