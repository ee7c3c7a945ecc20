"""Writes matrices in the `.cool` schema, version 3, as their pixels stream past."""

import os
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from typing import Any

import h5py
import numpy as np

from coalesce._common.types import Array
from coalesce._kernels.runtime import threads
from coalesce.hic._bins import Bins
from coalesce.hic._records import Header, Pixels, Weight

MAX_COOL_BINS = 500_000_000
# Small enough that reading one window inflates little besides it.
_CHUNK_ROWS = 1 << 15
_SLAB_ROWS = 1 << 20
# An enum's names live in an HDF5 object header, which holds 64 KB.
_MAX_ENUM_BYTES = 60_000


def check_fits(bins: Bins) -> None:
    """Refuse bins that a `.cool` cannot list."""
    if len(bins) > MAX_COOL_BINS:
        raise ValueError(
            f"{len(bins):,} bins exceed the limit of {MAX_COOL_BINS:,} for a .cool file; "
            "use a larger bin size, or write .parquet or .tsv"
        )
    names = [str(name) for name in bins.chromsizes]
    if len(set(names)) < len(names) or not all(name and "\0" not in name for name in names):
        raise ValueError(f"a .cool needs distinct chromosome names that are text; got {names[:20]}")


@contextmanager
def _creating(path: str, mode: str) -> Iterator[Any]:
    """Create an HDF5 file. After a failed write, closing fails too and must not hide why."""
    # With no chunk cache, a full disk shows in the write that meets it.
    file = h5py.File(path, mode, rdcc_nbytes=0)
    try:
        yield file
        file.flush()
    except BaseException:
        with suppress(OSError, RuntimeError):
            file.close()
        raise
    file.close()


class _Column:
    """A growing dataset. HDF5 would compress on one thread, so its chunks are made here."""

    def __init__(self, root: Any, name: str, dtype: Any, chunk_rows: int = _CHUNK_ROWS) -> None:
        self._rows = min(chunk_rows, _CHUNK_ROWS)
        self.dataset = root.create_dataset(
            name, (0,), dtype, maxshape=(None,), chunks=(self._rows,), compression=1, shuffle=True
        )
        self._pending = np.empty(0, dtype)
        self._written = 0

    def append(self, values: Array) -> None:
        joined = np.concatenate(
            [self._pending, values], dtype=self._pending.dtype, casting="unsafe"
        )
        whole = len(joined) - len(joined) % self._rows
        self._write(joined[:whole], whole)
        self._pending = joined[whole:]

    def close(self) -> None:
        size = len(self._pending)
        self._write(np.pad(self._pending, (0, -size % self._rows)), size)

    def _write(self, values: Array, size: int) -> None:
        chunks = values.view(np.uint8).reshape(-1, self._rows, values.itemsize)
        packed = threads.run(lambda chunk: zlib.compress(chunk.T.tobytes(), 1), list(chunks))
        self.dataset.resize((self._written + size,))
        for number, data in enumerate(packed):
            self.dataset.id.write_direct_chunk((self._written + number * self._rows,), data)
        self._written += size


def _slabs(start: int, stop: int) -> Iterator[Array]:
    return (np.arange(low, min(low + _SLAB_ROWS, stop)) for low in range(start, stop, _SLAB_ROWS))


def _write_bins(root: Any, bins: Bins, weights: Mapping[str, Weight]) -> None:
    names = [str(name).encode() for name in bins.chromsizes]
    lengths = list(bins.chromsizes.values())
    position = np.int32 if max(lengths) < 2**31 else np.int64
    root["chroms/name"] = np.array(names)
    root["chroms/length"] = np.array(lengths, position)
    root["indexes/chrom_offset"] = bins.offsets
    chrom = np.dtype(np.int32)
    if is_enum := sum(len(name) + 12 for name in names) < _MAX_ENUM_BYTES:
        chrom = h5py.enum_dtype(
            {name: i for i, name in enumerate(map(str, bins.chromsizes))}, np.int32
        )
    dtypes = {"chrom": chrom, "start": position, "end": position}
    columns = [_Column(root, f"bins/{name}", dtype, len(bins)) for name, dtype in dtypes.items()]
    if not is_enum:
        columns[0].dataset.attrs["enum_path"] = "/chroms/name"
    for ids in _slabs(0, len(bins)):
        for column, values in zip(columns, bins.intervals(ids), strict=True):
            column.append(values)
    for name, weight in weights.items():
        columns.append(_Column(root, f"bins/{name}", np.float64, len(bins)))
        columns[-1].append(weight.values)
        columns[-1].dataset.attrs.update(
            {"divisive_weights": weight.divides(name), **weight.attributes}
        )
    for column in columns:
        column.close()


class _Matrix:
    """One matrix being written into an HDF5 group."""

    def __init__(self, root: Any, header: Header) -> None:
        self._root, self._header = root, header
        _write_bins(root, header.bins, header.annotations.weights)
        count = np.int32 if header.dtype is np.int64 and header.total < 2**31 else header.dtype
        dtypes = {"bin1_id": np.int64, "bin2_id": np.int64, "count": count}
        self._columns = [_Column(root, f"pixels/{name}", dtype) for name, dtype in dtypes.items()]
        self._index = _Column(root, "indexes/bin1_offset", np.int64, len(header.bins) + 1)
        self._pixels = self._indexed = 0

    def append(self, coords: Array, counts: Array) -> None:
        rows = coords[:, 0].astype(np.int64)
        for column, values in zip(self._columns, (rows, coords[:, 1], counts), strict=True):
            column.append(values)
        for ids in _slabs(self._indexed, int(rows[-1]) + 1):
            self._index.append(self._pixels + np.searchsorted(rows, ids))
        self._pixels, self._indexed = self._pixels + len(rows), int(rows[-1]) + 1

    def close(self) -> None:
        bins = self._header.bins
        for ids in _slabs(self._indexed, len(bins) + 1):
            self._index.append(np.full(len(ids), self._pixels))
        for column in (*self._columns, self._index):
            column.close()
        self._root.attrs.update(
            {
                "metadata": "{}",
                **self._header.annotations.attributes,
                "format": "HDF5::Cooler",
                "format-version": 3,
                "format-url": "https://github.com/open2c/cooler",
                "bin-type": "fixed" if bins.bin_size else "variable",
                "bin-size": bins.bin_size or "null",
                "storage-mode": "symmetric-upper",
                "nbins": len(bins),
                "nchroms": len(bins.chromsizes),
                "nnz": self._pixels,
                "sum": self._header.total,
                "generated-by": "torch-coalesce",
                "creation-date": datetime.now(UTC).isoformat(),
            }
        )


def write_cool(
    path: str, headers: Sequence[Header], chunks: Iterable[Pixels], resolutions: Sequence[int] = ()
) -> None:
    """Write one matrix as a `.cool`; or add `resolutions` to an `.mcool`, which may be empty."""
    with _creating(path, "r+" if os.path.getsize(path) else "w") as file:
        if resolutions:
            ours = {"format": "HDF5::MCOOL", "format-version": 2}
            file.attrs.update({**headers[0].annotations.file_attributes, **ours})
        roots = [file.create_group(f"resolutions/{size}") for size in resolutions] or [file]
        matrices = [_Matrix(*pair) for pair in zip(roots, headers, strict=True)]
        for coords, counts, number in chunks:
            matrices[number].append(coords, counts)
        for matrix in matrices:
            matrix.close()
