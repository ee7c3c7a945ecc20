"""Reads a few rows of a `.cool` at a time."""

import os
import weakref
from collections import deque
from typing import Any, NamedTuple

import h5py
import numpy as np
from numpy import uint64

from coalesce import _kernels
from coalesce._common.reductions import SUM
from coalesce._common.types import Array
from coalesce._kernels.runtime.jit import kernel
from coalesce.hic._read.cool import Cool, pixel_columns
from coalesce.hic._read.matrices import as_counts, explaining
from coalesce.hic._records import are_valid_counts

# For each pixel column. Decompressing a chunk takes far longer than cutting a window from it.
_CACHE_BYTES = 48 << 20
_CACHE_SLOTS = 10_007
_CHECKED_AT_ONCE = 1 << 15
# A process may often have only 256 or 1,024 files open, so those opened earliest are closed.
_MAX_OPEN_FILES = 64
_open_readers: "deque[weakref.ref[RowReader]]" = deque()


class _Table(NamedTuple):
    """A pixel table as one process has opened it."""

    process: int
    columns: list[Any]
    offsets: Array
    checked: set[int]
    """The stretches of pixels whose rows are known to be those of the index."""


class RowReader:
    """Keeps a pixel table open, since HDF5 caches chunks only while a dataset is."""

    def __init__(self, matrix: Cool) -> None:
        self._matrix = matrix
        self._table: _Table | None = None

    def _open(self) -> _Table:
        while len(_open_readers) >= _MAX_OPEN_FILES:
            if oldest := _open_readers.popleft()():
                oldest._table = None
        matrix = self._matrix
        with explaining(matrix.name, ".cool", KeyError):
            # A policy of 0 keeps chunks that were read in full, as the next epoch reads them again.
            file = h5py.File(
                matrix.path, "r", rdcc_nbytes=_CACHE_BYTES, rdcc_nslots=_CACHE_SLOTS, rdcc_w0=0
            )
            root = file[matrix.group]
            offsets = root.get("indexes/bin1_offset", np.empty(0))[:].astype(np.int64)
            columns = pixel_columns(root)
        if (
            len(offsets) != len(matrix.bins) + 1
            or (offsets[0], offsets[-1]) != (0, matrix.size)
            or (np.diff(offsets) < 0).any()
        ):
            raise self._fault("an index that does not cover its pixels")
        _open_readers.append(weakref.ref(self))
        return _Table(os.getpid(), columns, offsets, set())

    def _check_index(self, table: _Table, start: int, stop: int) -> None:
        """Compare the stored rows with the index once, so that later reads can leave them out."""
        for stretch in range(start // _CHECKED_AT_ONCE, -(-stop // _CHECKED_AT_ONCE)):
            if stretch not in table.checked:
                first = stretch * _CHECKED_AT_ONCE
                rows = table.columns[0][first : first + _CHECKED_AT_ONCE].astype(np.int64)
                if not _follow_index(rows, first, table.offsets):
                    raise self._fault("pixels out of order")
                table.checked.add(stretch)

    def read(self, rows: range, columns: range) -> tuple[Array, Array]:
        """Return the stored pixels of a block, distinct and ascending."""
        table = self._table
        if table is None or table.process != os.getpid():
            table = self._table = self._open()
        offsets = table.offsets[rows.start : rows.stop + 1]
        start, stop = (int(offsets[0]), int(offsets[-1])) if len(offsets) else (0, 0)
        self._check_index(table, start, stop)
        others = table.columns[1][start:stop].astype(np.int64, copy=False)
        coords, places = np.empty((len(others), 2), np.int64), np.empty(len(others), np.int64)
        size, ascends = _select(
            offsets, others, rows.start, columns.start, columns.stop, coords, places
        )
        if size < 0:
            raise self._fault("pixels below the diagonal")
        coords, counts = coords[:size], as_counts(table.columns[2][start:stop]).take(places[:size])
        if not are_valid_counts(counts, signed=True).all():
            raise self._fault("invalid counts")
        if not ascends:
            # Some published files store a pixel more than once.
            coords, (counts,), _ = _kernels.merge(coords, [(counts, SUM)])
        return coords, counts.astype(np.int64) if counts.dtype.kind == "i" else counts

    def _fault(self, fault: str) -> ValueError:
        return ValueError(
            f"{self._matrix.name} has {fault}; write a repaired copy with `coalesce contacts`"
        )


@kernel
def _follow_index(rows: Array, first: int, offsets: Array) -> bool:
    """Return whether the pixels from `first` on have the rows that `offsets` gives them."""
    for place in range(len(rows)):
        row = rows[place]
        if not (0 <= row < len(offsets) - 1 and offsets[row] <= first + place < offsets[row + 1]):
            return False
    return True


@kernel
def _select(
    offsets: Array, others: Array, top: int, left: int, right: int, coords: Array, places: Array
) -> tuple[int, bool]:
    """Copy the pixels that lie between two columns, in the rows from `top` on, with their places.

    Return their number, or -1 if a pixel is below the diagonal, and whether they ascend.
    """
    size, ascends = 0, True
    for row in range(top, top + len(offsets) - 1):
        previous = -1
        for place in range(offsets[row - top] - offsets[0], offsets[row - top + 1] - offsets[0]):
            column = others[uint64(place)]
            if column < row:
                return -1, False
            if left <= column < right:
                ascends, previous = ascends and previous < column, column
                coords[uint64(size), 0], coords[uint64(size), 1] = row, column
                places[uint64(size)] = place
                size += 1
    return size, ascends
