"""Reads `.cool`, `.mcool` and `.scool`."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import h5py
import numpy as np

from coalesce._common.types import Array
from coalesce.hic._bins import Bins
from coalesce.hic._read.matrices import StoredPixels, choose_resolution, explaining
from coalesce.hic._read.text.table import whole_if_possible
from coalesce.hic._records import is_divisive

_PART_PIXELS = 1 << 19
_COOL_SUFFIXES = (".cool", ".mcool", ".scool")


def split_uri(uri: str) -> tuple[str, str]:
    """Split `file::/group`."""
    path, _, group = (uri, "", "") if os.path.exists(uri) else uri.partition("::")
    return path, "/" + group.strip("/")


def is_cool(uri: str) -> bool:
    """Return whether `uri` is meant as a `.cool` file of any kind."""
    path = split_uri(uri)[0]
    return path.lower().endswith(_COOL_SUFFIXES) or (os.path.isfile(path) and h5py.is_hdf5(path))


@contextmanager
def _opened(path: str, group: str, name: str) -> Iterator[Any]:
    with explaining(name, ".cool", KeyError), h5py.File(path, "r") as file:
        yield file[group]


@dataclass
class Cool:
    """One matrix of an HDF5 file. It holds no handle, so it can go to other processes."""

    path: str
    group: str
    name: str
    size: int
    is_square: bool
    bins: Bins

    def weights(self) -> dict[str, Array]:
        """Return the balancing weights, each to be applied as `is_divisive` says of its name."""
        found = {}
        with _opened(self.path, self.group, self.name) as root, np.errstate(divide="ignore"):
            for name, column in root["bins"].items():
                if name not in ("chrom", "start", "end") and column.dtype.kind == "f":
                    inverted = column.attrs.get("divisive_weights") and not is_divisive(name)
                    found[name] = 1 / column[:] if inverted else column[:]
        return found

    def parts(self) -> list[Any]:
        """Return independent pieces of the pixel table."""
        return [slice(start, start + _PART_PIXELS) for start in range(0, self.size, _PART_PIXELS)]

    def read(self, parts: Sequence[Any]) -> Iterator[StoredPixels]:
        """Yield the pixels of each part."""
        with _opened(self.path, self.group, self.name) as root:
            columns = pixel_columns(root)
            yield from (read_pixels(columns, rows) for rows in parts)


def pixel_columns(root: Any) -> list[Any]:
    """Open the datasets of a pixel table."""
    return [root[f"pixels/{name}"] for name in ("bin1_id", "bin2_id", "count")]


def read_pixels(columns: Sequence[Any], rows: slice) -> StoredPixels:
    """Return some rows of a pixel table."""
    one, other, counts = (column[rows] for column in columns)
    if counts.dtype.kind == "f":
        counts = whole_if_possible(counts)
    elif counts.dtype.kind != "i":
        counts = counts.astype(np.int64)
    return [one.astype(np.int64, copy=False), other.astype(np.int64, copy=False)], counts


def _text(value: Any) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def _read_bins(root: Any) -> Bins:
    names = [_text(name) for name in root["chroms/name"][:]]
    chromsizes = dict(zip(names, root["chroms/length"][:].tolist(), strict=True))
    chrom, start, end = (
        root[f"bins/{name}"][:].astype(np.int64) for name in ("chrom", "start", "end")
    )
    if (
        len(chromsizes) < len(names)
        or not len(chrom)
        or not 0 <= chrom[0] <= chrom[-1] < len(names)
        or (np.diff(chrom) < 0).any()
    ):
        raise OSError("its bins do not follow its chromosomes")
    stated = _text(root.attrs.get("bin-size", ""))
    return Bins._from_table(chromsizes, chrom, start, end, int(stated) if stated.isdecimal() else 0)


def _describe(path: str, group: str, bins: Bins | None = None) -> Cool:
    """`bins` are those of another cell of the same `.scool`."""
    name = path if group == "/" else f"{path}::{group}"
    with _opened(path, group, name) as root:
        size = len(root["pixels/count"])
        if any(len(root[f"pixels/bin{end}_id"]) != size for end in "12"):
            raise OSError("its pixel columns differ in length")
        is_square = _text(root.attrs.get("storage-mode", "")) == "square"
        return Cool(os.path.abspath(path), group, name, size, is_square, bins or _read_bins(root))


def open_cool(uri: str, bin_size: int | None) -> list[Cool]:
    """Return the matrix that `uri` names, its best resolution, or all its cells."""
    path, group = split_uri(uri)
    with explaining(path, ".cool"), h5py.File(path, "r") as file:
        members = list(file[group]) if group in file else []
        resolutions, cells = (
            sorted(file[group][name]) if name in members else []
            for name in ("resolutions", "cells")
        )
        known = [f"/{top}/{name}" for top in ("resolutions", "cells") for name in file.get(top, [])]
        known = known or [f"/{name}" for name in file]
    parent = group.rstrip("/")
    if "pixels" in members:
        return [_describe(path, group)]
    if sizes := [int(name) for name in resolutions if name.isdecimal()]:
        return [_describe(path, f"{parent}/resolutions/{choose_resolution(path, sizes, bin_size)}")]
    if cells:
        first = _describe(path, f"{parent}/cells/{cells[0]}")
        return [
            first,
            *(_describe(path, f"{parent}/cells/{cell}", first.bins) for cell in cells[1:]),
        ]
    raise ValueError(
        f"{path} has no matrix at {group}; name one as {path}::GROUP, from {', '.join(known[:20])}"
    )
