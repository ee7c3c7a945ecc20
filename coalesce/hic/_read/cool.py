"""Reads `.cool`, `.mcool` and `.scool`."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from hashlib import blake2b
from typing import Any, NamedTuple

import h5py
import numpy as np

from coalesce._common.types import Array
from coalesce.hic._bins import Bins
from coalesce.hic._read.matrices import (
    Resolutions,
    StoredPixels,
    choose_resolution,
    explaining,
    stored_pixels,
)
from coalesce.hic._records import PIXEL_COLUMNS, Annotations, Weight, is_divisive

_PART_PIXELS = 1 << 19
_OLD_HIC2COOL = re.compile(r"hic2cool-0\.[0-4](?!\d)").match
_NAMES_WEIGHTS = re.compile(r"(?i)weight|balanc|(^|_)ice").search

KnownBins = dict[bytes, Bins]
"""A job's bins by their digest. Inputs often share theirs, which may be on very many scaffolds."""


def split_uri(uri: str) -> tuple[str, str]:
    """Split `file::/group`."""
    path, _, group = (uri, "", "") if os.path.exists(uri) else uri.partition("::")
    return path, "/" + group.strip("/")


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

    def annotations(self, *, with_weights: bool = True) -> Annotations:
        """Return the file's attributes and balancing weights."""
        with _opened(self.path, self.group, self.name) as root:
            weights, columns = _further_columns(root) if with_weights else ({}, {})
            is_resolution = root.parent.name.endswith("/resolutions")
            whole = _attributes(root.parent.parent) if is_resolution else {}
            return Annotations(weights, _attributes(root), whole, columns)

    def other_pixel_columns(self) -> list[str]:
        """Return the columns of the pixel table that are not read."""
        with _opened(self.path, self.group, self.name) as root:
            return [name for name in root["pixels"] if name not in PIXEL_COLUMNS]

    def parts(self) -> list[Any]:
        """Return independent pieces of the pixel table."""
        return [slice(start, start + _PART_PIXELS) for start in range(0, self.size, _PART_PIXELS)]

    def read(self, parts: Sequence[Any]) -> Iterator[StoredPixels]:
        """Yield the pixels of each part."""
        with _opened(self.path, self.group, self.name) as root:
            columns = pixel_columns(root)
            for rows in parts:
                yield stored_pixels(*(column[rows] for column in columns))


def pixel_columns(root: Any) -> list[Any]:
    """Open the datasets of a pixel table."""
    return [root[f"pixels/{name}"] for name in PIXEL_COLUMNS]


def _further_columns(root: Any) -> tuple[dict[str, Weight], dict[str, Weight]]:
    """Return the balancing weights of a bin table, and its other columns."""
    makers = (_text(group.attrs.get("generated-by", "")) for group in (root, root.file))
    has_only_multipliers = _OLD_HIC2COOL(next(filter(None, makers), ""))
    weights, others = {}, {}
    for name, column in root["bins"].items():
        if name in ("chrom", "start", "end") or not isinstance(column, h5py.Dataset):
            continue
        attributes = _attributes(column)
        is_marked = attributes.keys() & {"divisive_weights", "converged", "ignore_diags"}
        if column.dtype.kind == "f" and (is_marked or is_divisive(name) or _NAMES_WEIGHTS(name)):
            stated = {"divisive_weights": False} if has_only_multipliers else {}
            weights[name] = Weight(column[:], stated | attributes)
        else:
            others[name] = Weight(column[:], attributes)
    return weights, others


def _attributes(item: Any) -> dict[str, Any]:
    """References would point nowhere in another file."""
    return {
        key: value for key, value in item.attrs.items() if not isinstance(value, h5py.Reference)
    }


def _text(value: Any) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def _read_bins(root: Any, known: KnownBins) -> Bins:
    names, stated = root["chroms/name"][:].astype(bytes), _text(root.attrs.get("bin-size", ""))
    numbers = [
        root[name][:].astype(np.int64)
        for name in ("chroms/length", "bins/chrom", "bins/start", "bins/end")
    ]
    digest = blake2b(stated.encode())
    for column in (names, *numbers):
        digest.update(column)
    if (bins := known.get(key := digest.digest())) is None:
        bins = known[key] = _as_bins(list(map(_text, names)), stated, *numbers)
    return bins


def _as_bins(names: list[str], stated: str, *columns: Array) -> Bins:
    lengths, chrom, start, end = columns
    chromsizes = dict(zip(names, lengths.tolist(), strict=True))
    if (
        len(chromsizes) < len(names)
        or not len(chrom)
        or not 0 <= chrom[0] <= chrom[-1] < len(names)
        or (np.diff(chrom) < 0).any()
    ):
        raise OSError("its bins do not follow its chromosomes")
    return Bins._from_table(chromsizes, chrom, start, end, int(stated) if stated.isdecimal() else 0)


def describe(path: str, group: str, bins: Bins | KnownBins) -> Cool:
    """Return one matrix. `bins` may be those of another cell of the same `.scool`."""
    name = path if group == "/" else f"{path}::{group}"
    with _opened(path, group, name) as root:
        size = len(root["pixels/count"])
        if any(len(root[f"pixels/bin{end}_id"]) != size for end in "12"):
            raise OSError("its pixel columns differ in length")
        is_square = _text(root.attrs.get("storage-mode", "")) == "square"
        bins = bins if isinstance(bins, Bins) else _read_bins(root, bins)
        return Cool(os.path.abspath(path), group, name, size, is_square, bins)


class _Contents(NamedTuple):
    """What an HDF5 group holds."""

    is_matrix: bool
    sizes: dict[int, str]
    """The group of each resolution, finest first."""
    cells: list[str]
    known: list[str]
    """The groups of the whole file that a user might mean."""


def _contents(path: str, group: str) -> _Contents:
    with explaining(path, ".cool"), h5py.File(path, "r") as file:
        members = list(file[group]) if group in file else []
        resolutions, cells = (
            sorted(file[group][name]) if name in members else []
            for name in ("resolutions", "cells")
        )
        known = [f"/{top}/{name}" for top in ("resolutions", "cells") for name in file.get(top, [])]
        known = known or [f"/{name}" for name in file]
        parent = group.rstrip("/")
        sizes = {
            int(name): f"{parent}/resolutions/{name}" for name in resolutions if name.isdecimal()
        }
        # The first .mcool files numbered their levels, from the coarsest.
        for level in (f"{parent}/{name}" for name in members if name.isdecimal()):
            if (size := _text(file[level].attrs.get("bin-size", ""))).isdecimal():
                sizes.setdefault(int(size), level)
    return _Contents("pixels" in members, dict(sorted(sizes.items())), cells, known)


def _are_factors(path: str, sizes: dict[int, str]) -> bool:
    """Uneven bins have no size, so their resolutions say how many of the finest bins one joins."""
    with _opened(path, sizes[min(sizes)], path) as root:
        return _text(root.attrs.get("bin-type", "")) == "variable"


def list_resolutions(uri: str) -> Resolutions | None:
    """Return the resolutions of an `.mcool`."""
    path, group = split_uri(uri)
    is_matrix, sizes, _, _ = _contents(path, group)
    if is_matrix or not sizes:
        return None
    return Resolutions(list(sizes), _are_factors(path, sizes))


def list_cells(path: str, group: str) -> list[str]:
    """Return the names of the cells of an `.scool`."""
    return _contents(path, group).cells


def open_cool(uri: str, bin_size: int | None, known_bins: KnownBins) -> list[Cool]:
    """Return the matrix that `uri` names, its best resolution, or all its cells."""
    path, group = split_uri(uri)
    is_matrix, sizes, cells, known = _contents(path, group)
    parent = group.rstrip("/")
    if is_matrix:
        return [describe(path, group, known_bins)]
    if sizes:
        if bin_size and _are_factors(path, sizes):
            best = bin_size if bin_size in sizes else min(sizes)
        else:
            best = choose_resolution(path, list(sizes), bin_size)
        return [describe(path, sizes[best], known_bins)]
    if cells:
        first = describe(path, f"{parent}/cells/{cells[0]}", known_bins)
        return [
            first,
            *(describe(path, f"{parent}/cells/{cell}", first.bins) for cell in cells[1:]),
        ]
    raise ValueError(
        f"{path} has no matrix at {group}; name one as {path}::GROUP, from {', '.join(known[:20])}"
    )
