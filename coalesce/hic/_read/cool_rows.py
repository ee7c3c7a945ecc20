"""Reads a few rows of a `.cool` at a time."""

import h5py
import numpy as np

from coalesce import _kernels
from coalesce._common.reductions import SUM
from coalesce._common.types import Array
from coalesce.hic._read.cool import Cool, pixel_columns, read_pixels

# For each pixel column. Decompressing a chunk takes far longer than cutting a window from it.
_CACHE_BYTES = 32 << 20
_CACHE_SLOTS = 10_007


class RowReader:
    """An open pixel table and its index. HDF5 caches chunks only while a dataset stays open."""

    def __init__(self, matrix: Cool) -> None:
        self._name = matrix.name
        # A policy of 0 keeps chunks that were read in full, as the next epoch reads them again.
        file = h5py.File(
            matrix.path, "r", rdcc_nbytes=_CACHE_BYTES, rdcc_nslots=_CACHE_SLOTS, rdcc_w0=0
        )
        root = file[matrix.group]
        self._columns = pixel_columns(root)
        self._offsets = root["indexes/bin1_offset"][:] if "indexes/bin1_offset" in root else []
        if len(self._offsets) != len(matrix.bins) + 1 or self._offsets[-1] != matrix.size:
            raise self._fault("an index that does not cover its pixels")

    def read(self, rows: range, columns: range) -> tuple[Array, Array]:
        """Return the stored pixels of a block, distinct and ascending."""
        offsets = self._offsets[rows.start : rows.stop + 1]
        span = slice(int(offsets[0]), int(offsets[-1])) if len(offsets) else slice(0, 0)
        (one, other), counts = read_pixels(self._columns, span)
        if len(one) and not rows.start <= one.min() <= one.max() < rows.stop:
            raise self._fault("pixels out of order")
        if len(one) and ((other < one).any() or not 0 <= counts.min() <= counts.max() < np.inf):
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
        return ValueError(f"{self._name} has {fault}; repair it with `coalesce contacts`")
