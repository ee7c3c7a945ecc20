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
    """The upper triangle of a contact matrix, as `read_contacts` returns it.

    Attributes:
        coords: `(N, 2)` int64 bin ids, distinct and ascending.
        counts: `(N,)` int64, or float64 if any count has a fraction.
        bins: What the ids refer to.
        report: `rows_read`, `rows_kept`, `rows_dropped` by reason, `pixels`, `contacts` and
            `share_merged`.
        weights: Stored balancing weights, by name.

    Example:
        >>> pixels, counts = np.array([[0, 1], [1, 1]]), np.array([2, 5])
        >>> contacts = Contacts(pixels, counts, Bins({"a": 20}, 10), {})
        >>> int(contacts.counts.sum())
        7
    """

    coords: Array = field(repr=False)
    counts: Array = field(repr=False)
    bins: Bins
    report: dict[str, Any]
    weights: dict[str, Array] = field(default_factory=dict, repr=False)

    def coarsen(self, factor: int) -> "Contacts":
        """Join every `factor` bins of each chromosome.

        Args:
            factor: How many bins become one.

        Returns:
            New contacts with the same total. Weights do not carry over.

        Raises:
            ValueError: `factor` is not a positive integer.

        Example:
            >>> pixels, counts = np.array([[0, 1], [1, 1]]), np.array([2, 5])
            >>> contacts = Contacts(pixels, counts, Bins({"a": 20}, 10), {})
            >>> contacts.coarsen(2).counts
            array([7])
        """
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
        """Write a file, whole or not at all.

        Args:
            path: Its name ends in `.cool`, `.mcool`, `.tsv`, `.tsv.gz` or `.parquet`.
            force: Overwrite a file that exists.

        Raises:
            ValueError: The format is unknown, or cannot hold these bins.
            OSError: The file exists, or cannot be written.

        Example:
            >>> pixels, counts = np.array([[0, 1], [1, 1]]), np.array([2, 5])
            >>> contacts = Contacts(pixels, counts, Bins({"a": 20}, 10), {})
            >>> contacts.save("out.cool")
        """
        name = os.fspath(path)
        suffix = check_output(name, ())
        header = Header(self.bins, exact_sum(self.counts), self.weights)
        chunks = in_slices([(self.coords, self.counts)], header.dtype)
        with drafts([name], force=force) as files, files[name].writing() as temporary:
            write_file(temporary, suffix, [header], chunks)

    def multipliers(self, name: str = "weight") -> Array:
        """Return the factors that balance the matrix: a count is multiplied by those of its bins.

        Args:
            name: The weights. Those that divide counts, such as `KR`, are inverted.

        Returns:
            Each bin's factor, or NaN where it is masked.

        Raises:
            ValueError: There are no weights of that name.

        Example:
            >>> weights = {"KR": np.array([2.0, 0.0])}
            >>> bins = Bins({"a": 20}, 10)
            >>> contacts = Contacts(np.array([[0, 1]]), np.array([2]), bins, {}, weights)
            >>> contacts.multipliers("KR")
            array([0.5, nan])
        """
        return _multipliers(self.weights, name)

    def block(self, rows: range, columns: range) -> tuple[Array, Array, Array]:
        """Return a block of the symmetric matrix, on or above the diagonal.

        Args:
            rows: A range of bin ids.
            columns: Another, which neither starts nor stops before `rows`.

        Returns:
            `(coords, sources, counts)`: ascending coordinates within the block, in both
            triangles, whose values are `counts[sources]`. A pixel and its mirror image share one
            entry of `counts`.

        Raises:
            TypeError: An argument is not a `range`.
            ValueError: The block lies below the diagonal.

        Example:
            >>> pixels, counts = np.array([[0, 1], [1, 1]]), np.array([2, 5])
            >>> contacts = Contacts(pixels, counts, Bins({"a": 20}, 10), {})
            >>> coords, sources, counts = contacts.block(range(2), range(2))
            >>> coords.tolist(), counts[sources].tolist()
            ([[0, 1], [1, 0], [1, 1]], [2, 2, 5])
        """
        check_block(rows, columns)
        return cut_block(self.coords, self.counts, rows, columns)


@public("coalesce.hic")
class ContactFile(Versioned):
    """A `.cool` matrix left on disk, with the `bins`, `multipliers` and `block` of `Contacts`.

    Get one from `open_contacts`. Each process opens the file for itself.

    Attributes:
        bins: What the ids refer to.

    Example:
        >>> pixels, counts = np.array([[0, 1], [1, 1]]), np.array([2, 5])
        >>> contacts = Contacts(pixels, counts, Bins({"a": 20}, 10), {})
        >>> contacts.save("out.cool")
        >>> open_contacts("out.cool").bins
        Bins(2 of 10 bp on 1 chromosomes)
    """

    def __init__(self, matrix: Cool) -> None:
        self.bins = matrix.bins
        self._matrix = matrix
        self._opened: tuple[int, RowReader] | None = None

    def _to_state(self, attributes: dict[str, Any]) -> dict[str, Any]:
        return {**attributes, "_matrix": dict(vars(self._matrix)), "_opened": None}

    def _from_state(self, state: dict[str, Any]) -> dict[str, Any]:
        fields = getattr(state["_matrix"], "__dict__", state["_matrix"])
        return {**state, "_matrix": Cool(**fields)}

    def multipliers(self, name: str = "weight") -> Array:
        """Return the factors that balance the matrix: a count is multiplied by those of its bins.

        Args:
            name: The weights. Those that divide counts, such as `KR`, are inverted.

        Returns:
            Each bin's factor, or NaN where it is masked.

        Raises:
            ValueError: There are no weights of that name.

        Example:
            >>> weights = {"KR": np.array([2.0, 0.0])}
            >>> bins = Bins({"a": 20}, 10)
            >>> contacts = Contacts(np.array([[0, 1]]), np.array([2]), bins, {}, weights)
            >>> contacts.save("out.cool")
            >>> open_contacts("out.cool").multipliers("KR")
            array([0.5, nan])
        """
        return _multipliers(self._matrix.weights(), name)

    def block(self, rows: range, columns: range) -> tuple[Array, Array, Array]:
        """Read a block of the symmetric matrix, and no other rows of the file.

        Args:
            rows: A range of bin ids.
            columns: Another, which neither starts nor stops before `rows`.

        Returns:
            What `Contacts.block` does.

        Raises:
            TypeError: An argument is not a `range`.
            ValueError: The block lies below the diagonal, or the file disagrees with its own index.

        Example:
            >>> pixels, counts = np.array([[0, 1], [1, 1]]), np.array([2, 5])
            >>> contacts = Contacts(pixels, counts, Bins({"a": 20}, 10), {})
            >>> contacts.save("out.cool")
            >>> open_contacts("out.cool").block(range(1), range(2))[0]
            array([[0, 1]])
        """
        check_block(rows, columns)
        if self._opened is None or self._opened[0] != os.getpid():
            self._opened = os.getpid(), RowReader(self._matrix)
        return cut_block(*self._opened[1].read(rows, columns), rows, columns)
