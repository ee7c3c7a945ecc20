"""Contact matrices, in memory or left on disk."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from coalesce import _kernels
from coalesce._common.reductions import SUM
from coalesce._common.types import Array
from coalesce._common.units import DEFAULT_MEMORY, parse_bases
from coalesce.hic._bins import Bins
from coalesce.hic._block import check_block, cut_block
from coalesce.hic._pipeline.binning import Rules
from coalesce.hic._pipeline.job import Job, Path
from coalesce.hic._pipeline.tally import exact_sum
from coalesce.hic._read import matrices as _matrices
from coalesce.hic._read.cool_rows import RowReader
from coalesce.hic._write import drafts as _files
from coalesce.hic._write import output as _output


def _multipliers(weights: Mapping[str, Array], name: str) -> Array:
    if name not in weights:
        raise ValueError(
            f"there are no weights named {name!r}, only {list(weights)}; `cooler balance` adds "
            "some, and merging or changing the bin size drops them"
        )
    with np.errstate(divide="ignore"):
        factors = 1 / weights[name] if _matrices.is_divisive(name) else weights[name]
    return np.where(np.isfinite(factors), factors, np.nan)


@dataclass(frozen=True, eq=False)
class Contacts:
    """The upper triangle of a contact matrix.

    Attributes:
        coords: `(N, 2)` int64 bin ids, distinct and ascending.
        counts: `(N,)` int64, or float64 if any count has a fraction.
        bins: What the ids refer to.
        report: `rows_read`, `rows_kept`, `rows_dropped` by reason, `pixels`, `contacts` and
            `share_merged`.
        weights: Stored balancing weights, by name.
    """

    coords: Array = field(repr=False)
    counts: Array = field(repr=False)
    bins: Bins
    report: dict[str, Any]
    weights: dict[str, Array] = field(default_factory=dict, repr=False)

    def coarsen(self, factor: int) -> "Contacts":
        """Join every `factor` bins of each chromosome. Weights do not carry over."""
        if not isinstance(factor, (int, np.integer)) or factor < 1:
            raise ValueError(f"factor must be a positive integer; got {factor!r}")
        bins = self.bins._coarsened(int(factor))
        coarse = bins._locate(*self.bins.intervals(self.coords)[:2])
        coords, (counts,), _ = _kernels.merge(coarse, [(self.counts, SUM)])
        kept = self.report.get("rows_kept") or len(coords) or 1
        merged = {
            "pixels": len(coords),
            "share_merged": 1 - len(coords) / kept if len(coords) else 0.0,
        }
        weights = self.weights if factor == 1 else {}
        return replace(
            self,
            coords=coords,
            counts=counts,
            bins=bins,
            report=self.report | merged,
            weights=weights,
        )

    def save(self, path: Path, *, force: bool = False) -> None:
        """Write a `.cool`, `.mcool`, `.tsv`, `.tsv.gz` or `.parquet`, whole or not at all."""
        name = os.fspath(path)
        suffix = _output.check_output(name, ())
        stream = _output.PixelStream(
            self.bins,
            exact_sum(self.counts),
            [(self.coords, self.counts)],
            lambda _: self.weights,
            0,
            None,
        )
        with _files.drafts([name], force=force) as drafts, drafts[name].writing() as temporary:
            _output.write_file(temporary, suffix, stream)

    def multipliers(self, name: str = "weight") -> Array:
        """Return each bin's factor under the weights `name`, or NaN where it is masked."""
        return _multipliers(self.weights, name)

    def block(self, rows: range, columns: range) -> tuple[Array, Array, Array]:
        """Return a block of the symmetric matrix: two ranges of bin ids, on or above the diagonal.

        Returns:
            `(coords, sources, counts)`: ascending coordinates within the block, in both
            triangles, whose values are `counts[sources]`. A pixel and its mirror image share one
            entry of `counts`.
        """
        check_block(rows, columns)
        return cut_block(self.coords, self.counts, rows, columns)


class ContactFile:
    """A `.cool` matrix left on disk, with the `bins`, `multipliers` and `block` of `Contacts`.

    Get one from `open_contacts`. Each process opens the file for itself.
    """

    def __init__(self, matrix: _matrices.Cool) -> None:
        self.bins = matrix.bins
        self._matrix = matrix
        self._opened: tuple[int, RowReader] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_opened": None}

    def multipliers(self, name: str = "weight") -> Array:
        """Return each bin's factor under the weights `name`, or NaN where it is masked."""
        return _multipliers(self._matrix.weights(), name)

    def block(self, rows: range, columns: range) -> tuple[Array, Array, Array]:
        """Read the rows of a block, and return what `Contacts.block` does."""
        check_block(rows, columns)
        if self._opened is None or self._opened[0] != os.getpid():
            self._opened = os.getpid(), RowReader(self._matrix)
        return cut_block(*self._opened[1].read(rows, columns), rows, columns)


def open_contacts(path: Path, *, bin_size: int | str | None = None) -> Contacts | ContactFile:
    """Leave a `.cool` on disk if it stores the wanted matrix as it is; else read the file."""
    uri = os.fspath(path)
    size = None if bin_size is None else parse_bases(bin_size)
    if os.path.exists(_matrices.split_uri(uri)[0]) and _matrices.is_cool(uri):
        matrix, *other_cells = _matrices.open_cool(uri, size)
        if matrix.is_square:
            # Adding the triangles of a full matrix would double it.
            return read_contacts(uri, bin_size=size, mirrored=True)
        if not other_cells and size in (None, matrix.bins.bin_size):
            return ContactFile(matrix)
    return read_contacts(uri, bin_size=size)


def read_contacts(
    paths: Path | Sequence[Path],
    *,
    bin_size: int | str | None = None,
    chromsizes: Path | Mapping[str, int] | None = None,
    bins: Path | None = None,
    format: str | None = None,
    columns: str | Sequence[int] | None = None,
    zero_based: bool = False,
    mirrored: bool = False,
    keep_pcr_duplicates: bool = False,
    skip_invalid: bool = False,
    threads: int | None = None,
    memory: int | str = DEFAULT_MEMORY,
    tmpdir: Path | None = None,
    scheduler: str | None = None,
) -> Contacts:
    """Bin, fold and merge any mix of Hi-C files, as `coalesce contacts` does.

    The options are that command's input flags. `chromsizes` may also be a dict, and `columns` a
    list. `memory` bounds the work but not the result, which is held in memory.
    """
    job = Job(
        [paths] if isinstance(paths, (str, os.PathLike)) else list(paths),
        None if bin_size is None else parse_bases(bin_size),
        chromsizes,
        bins,
        format,
        columns,
        Rules(zero_based, mirrored, keep_pcr_duplicates, skip_invalid),
    )
    with job.run(threads, memory, tmpdir, scheduler) as stream:
        empty = np.empty((0, 2), np.int64), np.empty(0, stream.dtype)
        coords, counts = map(np.concatenate, zip(empty, *stream.chunks, strict=True))
    return Contacts(
        coords, counts, stream.bins, job.tally.report(len(coords)), job.weights(stream.bins)
    )
