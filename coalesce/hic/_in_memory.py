"""A contact matrix in memory."""

import os
import warnings
from collections.abc import Callable, Iterable
from copy import copy
from dataclasses import dataclass, field, replace
from functools import partial
from math import inf
from numbers import Real
from operator import index
from typing import Any

import numpy as np

from coalesce import _kernels
from coalesce._common.checks import check_leaf
from coalesce._common.pickling import Versioned, public
from coalesce._common.reductions import ReductionName, find_reduction
from coalesce._common.types import Array, Path
from coalesce._common.values import Leaf
from coalesce.hic._bins import Bins
from coalesce.hic._block import check_block, cut_block
from coalesce.hic._checks import (
    as_array,
    as_coords,
    check_pixels,
    check_shapes,
    checked_loose_pixels,
    checked_weights,
)
from coalesce.hic._pipeline.balancing import Balancer, Settings
from coalesce.hic._pipeline.coarsening import coarse_ids, sum_pixels
from coalesce.hic._pipeline.row_filter import as_pixels
from coalesce.hic._pipeline.tally import Tally
from coalesce.hic._read.matrices import as_counts
from coalesce.hic._records import (
    Annotations,
    Header,
    Weight,
    exact_sum,
    in_slices,
    is_divisive,
    multipliers_of,
)
from coalesce.hic._regions import ContactMatrix, blacklisted, list_regions
from coalesce.hic._thinning import draw_contacts
from coalesce.hic._write.drafts import drafts
from coalesce.hic._write.output import check_output, write_file


@public("coalesce.hic")
@dataclass(frozen=True, eq=False)
class Contacts(ContactMatrix, Versioned):
    """The upper triangle of a contact matrix, as `read_contacts` returns it.

    Attributes:
        coords: `(N, 2)` int64 bin ids, distinct and ascending.
        counts: `(N,)` int64, or float64 if any count has a fraction or is negative.
        bins: What the ids refer to.
        report: `rows_read`, `rows_kept`, `rows_dropped` by reason, `pixels`, `contacts` and
            `share_merged`.
        weights: Balancing weights, by name. `KR`, `VC`, `VC_SQRT` and `SCALE` divide counts, and
            others multiply them; those that a file marks otherwise are inverted here.

    Raises:
        TypeError: A field is of the wrong type or dtype.
        ValueError: The fields break the rules above, or a count is not finite.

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
    # What the file said, which `save` writes again.
    _annotations = Annotations()

    def __post_init__(self) -> None:
        coords, counts = as_coords(self.coords), as_array(self.counts, "counts", "biuf")
        vars(self).update(coords=coords, counts=counts)
        check_pixels(self.coords, self.counts, self.bins)
        vars(self)["weights"] = checked_weights(self.weights, self.bins)

    @classmethod
    def from_pixels(
        cls, coords: Any, values: Any, bins: Bins, *, reduce: ReductionName = "sum"
    ) -> "Contacts":
        """Fold pixels into the upper triangle, and merge those that then coincide.

        Args:
            coords: `(N, 2)` bin ids, in any order and either triangle: an array, tensor or list.
            values: `(N,)` or `(N, 1)` finite numbers.
            bins: What the ids refer to.
            reduce: As for `coalesce`. Where both triangles are given, `"sum"` counts a pixel
                twice, and `"mean"` once.

        Returns:
            New contacts, with no weights.

        Raises:
            TypeError: An argument is of the wrong type or dtype.
            ValueError: The shapes differ, an id is not a bin's, or a value is not finite.

        Example:
            >>> contacts = Contacts.from_pixels([[1, 0], [0, 1]], [2, 5], Bins({"a": 20}, 10))
            >>> contacts.coords.tolist(), contacts.counts.tolist()
            ([[0, 1]], [7])
        """
        reduction = find_reduction(reduce)
        coords, values = checked_loose_pixels(coords, values, bins)
        check_leaf(Leaf("values", values, reduction), len(coords), "pixel")
        folded = as_pixels(coords[:, 0], coords[:, 1], bins)
        pixels, (counts,), _ = _kernels.merge(folded, [(values, reduction)])
        counts = as_counts(counts) if counts.dtype.kind == "f" else counts
        report = Tally(kept=len(values), total=exact_sum(counts)).report(len(pixels))
        return cls(pixels, counts, bins, report)

    @classmethod
    def _from_header(
        cls, coords: Array, counts: Array, header: Header, report: dict[str, Any]
    ) -> "Contacts":
        contacts = cls(coords, counts, header.bins, report, header.annotations.weights_as_named())
        vars(contacts)["_annotations"] = header.annotations
        return contacts

    def _header(self) -> Header:
        """Weights that are unchanged go back as they were stored."""
        weights = {}
        for name, values in self.weights.items():
            stored = self._annotations.weights.get(name, Weight(values, {}))
            if not np.array_equal(values, stored.as_named(name), equal_nan=True):
                stored = Weight(
                    values, {**stored.attributes, "divisive_weights": is_divisive(name)}
                )
            weights[name] = stored
        columns = {
            name: one for name, one in self._annotations.columns.items() if name not in weights
        }
        annotations = self._annotations._replace(weights=weights, columns=columns)
        return Header(self.bins, exact_sum(self.counts), annotations)

    def _checked(self) -> "Contacts":
        """Return a copy that was checked just now. It shares the arrays."""
        checked = copy(self)
        checked.__post_init__()
        return checked

    def _to_state(self, attributes: dict[str, Any]) -> dict[str, Any]:
        return {**attributes, "_annotations": tuple(_with_columns_as(tuple, self._annotations))}

    def _from_state(self, state: dict[str, Any]) -> dict[str, Any]:
        plain = Annotations(*state.get("_annotations", ()))
        return {**state, "_annotations": _with_columns_as(Weight._make, plain)}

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
        fine = self._checked()
        bins = fine.bins._coarsened(int(factor))
        coords, counts, _ = sum_pixels(coarse_ids(fine.coords, fine.bins, bins), fine.counts)
        kept = self.report.get("rows_kept") or len(coords) or 1
        share = 1 - len(coords) / kept if len(coords) else 0.0
        report = {**self.report, "pixels": len(coords), "share_merged": share}
        coarse = replace(
            fine,
            coords=coords,
            counts=counts,
            bins=bins,
            report=report,
            weights=fine.weights if factor == 1 else {},
        )
        stored = self._annotations
        vars(coarse)["_annotations"] = stored if factor == 1 else stored._replace(columns={})
        return coarse

    def downsample(self, total: int, *, seed: int = 0) -> "Contacts":
        """Draw contacts without replacement, as a shallower run of the same library would.

        Args:
            total: Exactly how many contacts to keep.
            seed: Decides which.

        Returns:
            New contacts without the pixels that are left empty. Weights do not carry over.

        Raises:
            ValueError: The map has fewer contacts, or values that are not counts.

        Example:
            >>> contacts = Contacts.from_pixels([[0, 1], [1, 1]], [20, 50], Bins({"a": 20}, 10))
            >>> int(contacts.downsample(7).counts.sum())
            7
        """
        deep = self._checked()
        counts = as_counts(deep.counts)
        if counts.dtype.kind == "f":
            raise ValueError("downsample needs counts, but this map has fractions or negatives")
        if not (isinstance(total, Real) and 0 <= float(total) <= counts.sum() and total % 1 == 0):
            raise ValueError(
                f"total must be a whole number of contacts, from 0 to the map's {counts.sum():,}; "
                f"got {total!r}"
            )
        kept = draw_contacts(counts, int(total), np.random.default_rng(index(seed) % 2**64))
        coords, kept = deep.coords.compress(kept, axis=0), kept[kept > 0]
        report = {**self.report, "pixels": len(kept), "contacts": int(total)}
        report["share_merged"] = 1 - len(kept) / int(total) if total else 0.0
        header = Header(self.bins, int(total), self._annotations._replace(weights={}))
        return Contacts._from_header(coords, kept, header, report)

    def balance(
        self,
        *,
        ignore_diags: int = 2,
        mad_max: float = 5,
        min_nnz: int = 10,
        cis_only: bool = False,
        tol: float = 1e-5,
        max_iters: int = 200,
        blacklist: Path | Iterable[str] | None = None,
    ) -> "Contacts":
        """Find weights that make each row add up to 1, by iterative correction as cooler does.

        Args:
            ignore_diags: How many diagonals, from the main one, do not count.
            mad_max: Bins whose log coverage lies more median absolute deviations below the median
                are masked. With 0, none is.
            min_nnz: Bins with fewer pixels are masked.
            cis_only: Whether to balance each chromosome by its own contacts alone.
            tol: The variance of the rows' sums at which to stop, also relative to their mean.
            max_iters: After this many iterations, it warns, and masks the rows that miss 1.
            blacklist: What to mask: a BED file, or a list of regions as `fetch` takes them.

        Returns:
            Contacts that share these pixels, and have the weights `"weight"`, NaN where masked.

        Raises:
            ValueError: A setting or a region is out of range, or the map has negative values.

        Example:
            >>> pixels, counts = np.array([[0, 1], [0, 2], [1, 2]]), np.array([2, 2, 2])
            >>> contacts = Contacts(pixels, counts, Bins({"a": 30}, 10), {})
            >>> contacts.balance(ignore_diags=1, min_nnz=1).multipliers()
            array([0.5, 0.5, 0.5])
        """
        settings = Settings(ignore_diags, mad_max, min_nnz, bool(cis_only), tol, max_iters)
        settings.check()
        balanced = self._checked()
        regions = [] if blacklist is None else list_regions(blacklist, balanced.bins)
        masked = blacklisted(regions, balanced.bins)
        balancer = Balancer(balanced.bins, settings, inf, None)
        for coords, counts, _ in in_slices([(balanced.coords, balanced.counts)], np.float64):
            balancer.add(coords, counts)
        weight = balancer.weight(partial(warnings.warn, stacklevel=3), masked)
        stored = self._annotations
        vars(balanced).update(
            report=dict(self.report),
            weights={**balanced.weights, "weight": weight.values},
            _annotations=stored._replace(
                weights={**stored.weights, "weight": weight._replace(values=weight.values.copy())}
            ),
        )
        return balanced

    def save(self, path: Path, *, force: bool = False) -> None:
        """Write a file, whole or not at all.

        Args:
            path: Its name ends in `.cool`, `.mcool`, `.parquet`, or with an optional `.gz`, in
                `.tsv` or `.bg2`.
            force: Overwrite a file that exists.

        Raises:
            ValueError: The format is unknown or cannot hold this map, or an edit broke its rules.
            OSError: The file exists, or cannot be written.

        Example:
            >>> pixels, counts = np.array([[0, 1], [1, 1]]), np.array([2, 5])
            >>> contacts = Contacts(pixels, counts, Bins({"a": 20}, 10), {})
            >>> contacts.save("out.cool")
        """
        name = os.fspath(path)
        suffix = check_output(name, ())
        checked = self._checked()
        header = checked._header()
        chunks = in_slices([(checked.coords, checked.counts)], header.dtype)
        with (
            drafts([name], force=force, flag="force=True") as files,
            files[name].writing() as temporary,
        ):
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
        return multipliers_of(
            checked_weights(self.weights, self.bins), self._annotations.columns, name
        )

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
        check_shapes(self.coords, self.counts)
        return cut_block(self.coords, self.counts, rows, columns)


def _with_columns_as(kind: Callable[[Any], Any], annotations: Annotations) -> Annotations:
    weights, columns = (
        {name: kind(column) for name, column in table.items()}
        for table in (annotations.weights, annotations.columns)
    )
    return annotations._replace(weights=weights, columns=columns)
