"""Writes matrices in the `.cool` schema, version 3, as their pixels stream past."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from typing import Any

import h5py
import numpy as np
from isal import isal_zlib

from coalesce._common.types import Array
from coalesce._kernels.runtime import threads
from coalesce.hic._bins import Bins
from coalesce.hic._records import Annotations, Header, Pixels, Weight, exact_sum

MAX_COOL_BINS = 500_000_000
# Small enough that reading one window inflates little besides it.
_CHUNK_ROWS = 1 << 15
# A cell has few pixels, and each of its columns is padded to a whole chunk.
_CELL_CHUNK_ROWS = 1 << 11
_SHARED_BY_CELLS = ("chroms", "bins/chrom", "bins/start", "bins/end", "indexes/chrom_offset")
_SLAB_ROWS = 1 << 20
_DIVISIVE_IN_COOLER = ("KR", "VC", "VC_SQRT")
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
    if foreign := [name for name in names if not name.isascii()]:
        raise ValueError(
            f"cooler reads only ASCII chromosome names, and not {foreign[0]!r}; rename it, or "
            "write .parquet"
        )


@contextmanager
def _creating(path: str, mode: str) -> Iterator[Any]:
    """Create an HDF5 file. After a failed write, closing fails too and must not hide why."""
    # With no chunk cache, a full disk shows in the write that meets it.
    file = h5py.File(path, mode, rdcc_nbytes=0)
    try:
        yield file
        file.flush()
        file.close()
    except BaseException as error:
        with suppress(OSError, RuntimeError):
            file.close()
        # h5py raises other kinds of error too, with the system's number only in their text.
        if found := re.search(r"errno = (\d+), error message", str(error)):
            raise OSError(int(found[1]), os.strerror(int(found[1]))) from None
        raise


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
        packed = threads.run(lambda chunk: isal_zlib.compress(chunk.T.tobytes(), 1), list(chunks))
        self.dataset.resize((self._written + size,))
        for number, data in enumerate(packed):
            self.dataset.id.write_direct_chunk((self._written + number * self._rows,), data)
        self._written += size


def _slabs(start: int, stop: int) -> Iterator[Array]:
    return (np.arange(low, min(low + _SLAB_ROWS, stop)) for low in range(start, stop, _SLAB_ROWS))


def _write_array(root: Any, name: str, values: Array) -> Any:
    """In chunks, as HDF5 would buffer any other, and crash if it then met a full disk."""
    return root.create_dataset(name, data=values, chunks=True)


def _write_bins(root: Any, bins: Bins, annotations: Annotations) -> None:
    check_fits(bins)
    names = [str(name).encode() for name in bins.chromsizes]
    lengths = list(bins.chromsizes.values())
    position = np.int32 if max(lengths) < 2**31 else np.int64
    _write_array(root, "chroms/name", np.array(names))
    _write_array(root, "chroms/length", np.array(lengths, position))
    _write_array(root, "indexes/chrom_offset", bins.offsets)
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
    for column in columns:
        column.close()
    for name, weight in annotations.weights.items():
        _write_weight(root, name, weight)
    for name, (values, attributes) in annotations.columns.items():
        _write_array(root, f"bins/{name}", values).attrs.update(attributes)


def _write_weight(root: Any, name: str, weight: Weight) -> None:
    """Cooler goes by the name, and hictk by the attribute, so the two must agree."""
    is_divisive = name in _DIVISIVE_IN_COOLER
    column = _Column(root, f"bins/{name}", np.float64, len(weight.values))
    values = weight.in_sense(name, is_divisive)
    for start in range(0, len(values), _SLAB_ROWS):
        column.append(values[start : start + _SLAB_ROWS])
    column.dataset.attrs.update({**weight.attributes, "divisive_weights": is_divisive})
    column.close()


def _attributes(bins: Bins, format: str, version: int) -> dict[str, Any]:
    return {
        "format": format,
        "format-version": version,
        "format-url": "https://github.com/open2c/cooler",
        "bin-type": "fixed" if bins.bin_size else "variable",
        "bin-size": bins.bin_size or "null",
        "nbins": len(bins),
        "nchroms": len(bins.chromsizes),
        "generated-by": "torch-coalesce",
        "creation-date": datetime.now(UTC).isoformat(),
    }


class _Matrix:
    """The pixels of one matrix, being written into an HDF5 group that has its bins."""

    def __init__(self, root: Any, header: Header, chunk_rows: int = _CHUNK_ROWS) -> None:
        self._root, self._header = root, header
        count = np.int32 if header.dtype is np.int64 and header.total < 2**31 else header.dtype
        dtypes = {"bin1_id": np.int64, "bin2_id": np.int64, "count": count}
        self._columns = [
            _Column(root, f"pixels/{name}", dtype, chunk_rows) for name, dtype in dtypes.items()
        ]
        self._index = _Column(root, "indexes/bin1_offset", np.int64, len(header.bins) + 1)
        self._pixels = self._indexed = 0

    def append(self, coords: Array, counts: Array) -> None:
        rows = coords[:, 0].astype(np.int64)
        for column, values in zip(self._columns, (rows, coords[:, 1], counts), strict=True):
            column.append(values)
        for ids in _slabs(self._indexed, int(rows[-1]) + 1):
            self._index.append(self._pixels + np.searchsorted(rows, ids))
        self._pixels, self._indexed = self._pixels + len(rows), int(rows[-1]) + 1

    def close(self, total: float) -> None:
        bins = self._header.bins
        for ids in _slabs(self._indexed, len(bins) + 1):
            self._index.append(np.full(len(ids), self._pixels))
        for column in (*self._columns, self._index):
            column.close()
        self._root.attrs.update(
            {
                "metadata": "{}",
                **self._header.annotations.attributes,
                **_attributes(bins, "HDF5::Cooler", 3),
                "storage-mode": "symmetric-upper",
                "nnz": self._pixels,
                "sum": total,
            }
        )


def write_cool(
    path: str, headers: Sequence[Header], chunks: Iterable[Pixels], resolutions: Sequence[int] = ()
) -> None:
    """Write one matrix as a `.cool`; or add `resolutions` to an `.mcool`, which may be empty."""
    headers = [
        header
        if header.annotations.attributes.get("sum") == header.total
        else header._replace(annotations=header.annotations.without_totals())
        for header in headers
    ]
    with _creating(path, "r+" if os.path.getsize(path) else "w") as file:
        if resolutions:
            ours = {"format": "HDF5::MCOOL", "format-version": 2}
            file.attrs.update({**headers[0].annotations.file_attributes, **ours})
        roots = [file.create_group(f"resolutions/{size}") for size in resolutions] or [file]
        for root, header in zip(roots, headers, strict=True):
            _write_bins(root, header.bins, header.annotations)
        matrices = [_Matrix(*pair) for pair in zip(roots, headers, strict=True)]
        for coords, counts, number in chunks:
            matrices[number].append(coords, counts)
        for matrix, header in zip(matrices, headers, strict=True):
            matrix.close(header.total)


def add_weights(path: str, weights: Sequence[Weight], resolutions: Sequence[int] = ()) -> None:
    """Give each matrix that `write_cool` wrote its column `weight`, in place of any that it has."""
    with _creating(path, "r+") as file:
        roots = [file[f"resolutions/{size}"] for size in resolutions] or [file]
        for root, weight in zip(roots, weights, strict=True):
            root["bins"].pop("weight", None)
            _write_weight(root, "weight", weight)


def write_cells(path: str, header: Header, names: Sequence[str], chunks: Iterable[Pixels]) -> None:
    """Write an `.scool`. The pixels come cell by cell, and the cells link to one table of bins."""
    with _creating(path, "w") as file:
        _write_bins(file, header.bins, Annotations())
        shared = {name: file[name] for name in _SHARED_BY_CELLS}
        del file["indexes"]
        stated = {"metadata": "{}", **header.annotations.attributes, "ncells": len(names)}
        file.attrs.update(stated | _attributes(header.bins, "HDF5::SCOOL", 1))
        cells, pixels = file.create_group("cells"), iter(chunks)
        chunk = next(pixels, None)
        for number, name in enumerate(names):
            root = cells.create_group(name)
            root.update(shared)
            matrix, total = _Matrix(root, header, _CELL_CHUNK_ROWS), type(header.total)(0)
            while chunk and chunk.matrix == number:
                matrix.append(chunk.coords, chunk.counts)
                total, chunk = total + exact_sum(chunk.counts), next(pixels, None)
            matrix.close(total)
