"""Contact matrices, in memory or left on disk."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from coalesce._common.pickling import Versioned, public
from coalesce._common.types import Array, Path
from coalesce.hic._bins import Bins
from coalesce.hic._block import check_block, cut_block
from coalesce.hic._pipeline.coarsening import sum_pixels
from coalesce.hic._read.cool import Cool
from coalesce.hic._read.cool_rows import RowReader
from coalesce.hic._records import Header, exact_sum, in_slices, is_divisive
from coalesce.hic._write.drafts import drafts
from coalesce.hic._write.output import check_output, write_file


def _multipliers(weights: Mapping[str, Array], name: str) -> Array:
    if name not in weights:
        raise ValueError(
            f"there are no weights named {name!r}, only {list(weights)}; `cooler balance` adds "
            "some, and merging or changing the bin size drops them"
        )
    with np.errstate(divide="ignore"):
        factors = 1 / weights[name] if is_divisive(name) else weights[name]
    return np.where(np.isfinite(factors), factors, np.nan)


@public("coalesce.hic")
@dataclass(frozen=True, eq=False)
class Contacts(Versioned):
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
        coords, counts, _ = sum_pixels(self.bins._ids_in(bins, self.coords), self.counts)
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
        suffix = check_output(name, ())
        header = Header(self.bins, exact_sum(self.counts), self.weights)
        chunks = in_slices([(self.coords, self.counts)], header.dtype)
        with drafts([name], force=force) as files, files[name].writing() as temporary:
            write_file(temporary, suffix, [header], chunks)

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


@public("coalesce.hic")
class ContactFile(Versioned):
    """A `.cool` matrix left on disk, with the `bins`, `multipliers` and `block` of `Contacts`.

    Get one from `open_contacts`. Each process opens the file for itself.
    """

    def __init__(self, matrix: Cool) -> None:
        self.bins = matrix.bins
        self._matrix = matrix
        self._opened: tuple[int, RowReader] | None = None

    def _to_state(self, attributes: dict[str, Any]) -> dict[str, Any]:
        return {**attributes, "_matrix": dict(vars(self._matrix)), "_opened": None}

    def _from_state(self, state: dict[str, Any], version: int) -> dict[str, Any]:
        fields = vars(state["_matrix"]) if version == 1 else state["_matrix"]
        return {**state, "_matrix": Cool(**fields)}

    def multipliers(self, name: str = "weight") -> Array:
        """Return each bin's factor under the weights `name`, or NaN where it is masked."""
        return _multipliers(self._matrix.weights(), name)

    def block(self, rows: range, columns: range) -> tuple[Array, Array, Array]:
        """Read the rows of a block, and return what `Contacts.block` does."""
        check_block(rows, columns)
        if self._opened is None or self._opened[0] != os.getpid():
            self._opened = os.getpid(), RowReader(self._matrix)
        return cut_block(*self._opened[1].read(rows, columns), rows, columns)
