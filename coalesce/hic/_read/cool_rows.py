"""Reads a few rows of a `.cool` at a time."""

import os
import weakref
from collections import deque
from typing import Any

import h5py
import numpy as np

from coalesce import _kernels
from coalesce._common.reductions import SUM
from coalesce._common.types import Array
from coalesce.hic._read.cool import Cool, pixel_columns, read_pixels
from coalesce.hic._read.matrices import explaining
from coalesce.hic._records import are_valid_counts

# For each pixel column. Decompressing a chunk takes far longer than cutting a window from it.
_CACHE_BYTES = 32 << 20
_CACHE_SLOTS = 10_007
# A process may often have only 256 or 1,024 files open, so those opened earliest are closed.
_MAX_OPEN_FILES = 64
_open_readers: "deque[weakref.ref[RowReader]]" = deque()


class RowReader:
    """Keeps a pixel table open, since HDF5 caches chunks only while a dataset is."""

    def __init__(self, matrix: Cool) -> None:
        self._matrix = matrix
        self._opened: tuple[int, list[Any], Array] | None = None

    def _open(self) -> tuple[int, list[Any], Array]:
        """Return this process's id, the columns and the index."""
        while len(_open_readers) >= _MAX_OPEN_FILES:
            if oldest := _open_readers.popleft()():
                oldest._opened = None
        matrix = self._matrix
        with explaining(matrix.name, ".cool", KeyError):
            # A policy of 0 keeps chunks that were read in full, as the next epoch reads them again.
            file = h5py.File(
                matrix.path, "r", rdcc_nbytes=_CACHE_BYTES, rdcc_nslots=_CACHE_SLOTS, rdcc_w0=0
            )
            root = file[matrix.group]
            offsets = (
                root["indexes/bin1_offset"][:] if "indexes/bin1_offset" in root else np.empty(0)
            )
            columns = pixel_columns(root)
        if len(offsets) != len(matrix.bins) + 1 or offsets[-1] != matrix.size:
            raise self._fault("an index that does not cover its pixels")
        _open_readers.append(weakref.ref(self))
        return os.getpid(), columns, offsets

    def read(self, rows: range, columns: range) -> tuple[Array, Array]:
        """Return the stored pixels of a block, distinct and ascending."""
        opened = self._opened
        if opened is None or opened[0] != os.getpid():
            opened = self._opened = self._open()
        offsets = opened[2][rows.start : rows.stop + 1]
        span = slice(int(offsets[0]), int(offsets[-1])) if len(offsets) else slice(0, 0)
        (one, other), counts = read_pixels(opened[1], span)
        if len(one) and not rows.start <= one.min() <= one.max() < rows.stop:
            raise self._fault("pixels out of order")
        if len(one) and ((other < one).any() or not are_valid_counts(counts, signed=True).all()):
            raise self._fault("pixels below the diagonal or invalid counts")
        inside = np.flatnonzero((other >= columns.start) & (other < columns.stop))
        one, other, counts = one[inside], other[inside], counts[inside]
        coords = np.column_stack([one, other])
        places = one * columns.stop + other
        if (places[1:] <= places[:-1]).any():
            # Some published files store a pixel more than once.
            coords, (counts,), _ = _kernels.merge(coords, [(counts, SUM)])
        return coords, counts.astype(np.int64) if counts.dtype.kind == "i" else counts

    def _fault(self, fault: str) -> ValueError:
        return ValueError(
            f"{self._matrix.name} has {fault}; write a repaired copy with `coalesce contacts`"
        )
