"""Reads binned matrices: `.cool`, `.mcool`, `.scool` and `.hic`."""

import os
import pickle
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from subprocess import DEVNULL, PIPE, Popen
from typing import Any

import h5py
import numpy as np

from coalesce._common.extras import check_installed
from coalesce._common.types import Array
from coalesce.hic._bins import Bins
from coalesce.hic._read.text.table import whole_if_possible

CHUNK_PIXELS = 1 << 19
_HIC_BAND_BINS = 2048
_COOL_SUFFIXES = (".cool", ".mcool", ".scool")

Pixels = tuple[list[Array], Array]


def is_divisive(name: str) -> bool:
    """Return whether a weight of this name divides counts, as Juicer's do."""
    return re.fullmatch(r"(GW_|INTER_)?(KR|VC|VC_SQRT|SCALE)", name) is not None


def split_uri(uri: str) -> tuple[str, str]:
    """Split `file::/group`."""
    path, _, group = (uri, "", "") if os.path.exists(uri) else uri.partition("::")
    return path, "/" + group.strip("/")


def is_cool(uri: str) -> bool:
    """Return whether `uri` is meant as a `.cool` file of any kind."""
    path = split_uri(uri)[0]
    return path.lower().endswith(_COOL_SUFFIXES) or (os.path.isfile(path) and h5py.is_hdf5(path))


def choose_resolution(name: str, stored: Sequence[int], wanted: int | None) -> int:
    """Return the coarsest stored resolution that can give the wanted one."""
    listed = ", ".join(map(str, sorted(stored)))
    if wanted is None and len(stored) > 1:
        raise ValueError(f"{name} has the resolutions {listed}; choose with --bin-size")
    if usable := [size for size in stored if wanted is None or wanted % size == 0]:
        return max(usable)
    raise ValueError(
        f"{name} cannot give a bin size of {wanted}; use a multiple of what it stores: {listed}"
    )


@contextmanager
def _explaining(name: str, kind: str, *errors: type[Exception]) -> Iterator[None]:
    caught: tuple[type[Exception], ...] = (OSError, RuntimeError, *errors)
    try:
        yield
    except caught as error:
        reason = str(error).strip("'\"").splitlines()[0]
        raise OSError(
            f"{name} is not a readable {kind} file ({reason}); fetch or write it again"
        ) from None


class Cool:
    """One matrix of an HDF5 file. It holds no handle, so it can go to other processes."""

    def __init__(self, path: str, group: str, like: "Cool | None" = None) -> None:
        """`like` is another cell of the same `.scool`, whose bins this one shares."""
        self.path, self.group = os.path.abspath(path), group
        self.name = path if group == "/" else f"{path}::{group}"
        with self._open() as root:
            self.size = len(root["pixels/count"])
            if any(len(root[f"pixels/bin{end}_id"]) != self.size for end in "12"):
                raise OSError("its pixel columns differ in length")
            self.is_square = _text(root.attrs.get("storage-mode", "")) == "square"
            self.bins: Bins = like.bins if like else _read_bins(root)

    @contextmanager
    def _open(self) -> Iterator[Any]:
        with _explaining(self.name, ".cool", KeyError), h5py.File(self.path, "r") as file:
            yield file[self.group]

    def weights(self) -> dict[str, Array]:
        """Return the balancing weights, each to be applied as `is_divisive` says of its name."""
        found = {}
        with self._open() as root, np.errstate(divide="ignore"):
            for name, column in root["bins"].items():
                if name not in ("chrom", "start", "end") and column.dtype.kind == "f":
                    inverted = column.attrs.get("divisive_weights") and not is_divisive(name)
                    found[name] = 1 / column[:] if inverted else column[:]
        return found

    def tasks(self) -> list[Any]:
        """Return independent pieces of the pixel table."""
        return [slice(start, start + CHUNK_PIXELS) for start in range(0, self.size, CHUNK_PIXELS)]

    def read(self, tasks: Sequence[Any]) -> Iterator[Pixels]:
        """Yield the pixels of each task."""
        with self._open() as root:
            columns = pixel_columns(root)
            yield from (read_pixels(columns, rows) for rows in tasks)


def pixel_columns(root: Any) -> list[Any]:
    """Open the datasets of a pixel table."""
    return [root[f"pixels/{name}"] for name in ("bin1_id", "bin2_id", "count")]


def read_pixels(columns: Sequence[Any], rows: slice) -> Pixels:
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


def open_cool(uri: str, bin_size: int | None) -> list[Cool]:
    """Return the matrix that `uri` names, its best resolution, or all its cells."""
    path, group = split_uri(uri)
    with _explaining(path, ".cool"), h5py.File(path, "r") as file:
        members = list(file[group]) if group in file else []
        resolutions, cells = (
            sorted(file[group][name]) if name in members else []
            for name in ("resolutions", "cells")
        )
        known = [f"/{top}/{name}" for top in ("resolutions", "cells") for name in file.get(top, [])]
        known = known or [f"/{name}" for name in file]
    if "pixels" in members:
        return [Cool(path, group)]
    if sizes := [int(name) for name in resolutions if name.isdecimal()]:
        return [
            Cool(
                path, f"{group.rstrip('/')}/resolutions/{choose_resolution(path, sizes, bin_size)}"
            )
        ]
    if cells:
        first, *others = (f"{group.rstrip('/')}/cells/{cell}" for cell in cells)
        model = Cool(path, first)
        return [model, *(Cool(path, other, model) for other in others)]
    raise ValueError(
        f"{path} has no matrix at {group}; name one as {path}::GROUP, from {', '.join(known[:20])}"
    )


class Hic:
    """One resolution of a `.hic` file, with the interface of `Cool`."""

    is_square = False

    def __init__(self, path: str, bin_size: int | None) -> None:
        self.name, self.path = path, os.path.abspath(path)
        check_installed("hictkpy", "hic")
        self._resolution = 0
        ((stored, chromsizes),) = self._ask("contents")
        self._resolution = choose_resolution(path, stored, bin_size)
        self.bins = Bins(chromsizes, self._resolution)

    def _ask(self, question: str, items: Sequence[Any] = ()) -> Iterator[Any]:
        """Yield the answers of `hictk_script.py`, which says why it is another process."""
        script = os.path.join(os.path.dirname(__file__), "hictk_script.py")
        pipes: dict[str, Any] = {"stdin": PIPE, "stdout": PIPE, "stderr": DEVNULL}
        with (
            _explaining(self.name, ".hic", EOFError, pickle.UnpicklingError),
            Popen([sys.executable, script], **pipes) as process,
        ):
            ends: Any = process
            try:
                pickle.dump((question, self.path, self._resolution, list(items)), ends.stdin)
                ends.stdin.close()
                while (answer := pickle.load(ends.stdout)) is not None:
                    if isinstance(answer, OSError):
                        raise answer
                    yield answer
            finally:
                process.kill()

    def weights(self) -> dict[str, Array]:
        """Return the balancing weights, each to be applied as `is_divisive` says of its name."""
        with np.errstate(divide="ignore"):
            return {
                name: column if is_divisive(name) else 1 / column
                for name, column in self._ask("divisors")
            }

    def tasks(self) -> list[Any]:
        """Return bands of rows, as `(chromosome number, start, end)`."""
        band = _HIC_BAND_BINS * self._resolution
        return [
            (number, start, min(start + band, length))
            for number, length in enumerate(self.bins.chromsizes.values())
            for start in range(0, length, band)
        ]

    def read(self, tasks: Sequence[Any]) -> Iterator[Pixels]:
        """Yield the pixels of each band, a chromosome at a time."""
        for one, other, counts in self._ask("pixels", tasks):
            yield [one.astype(np.int64), other.astype(np.int64)], whole_if_possible(counts)


Matrix = Cool | Hic
