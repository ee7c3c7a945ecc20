"""What passes from the pipeline to the writers."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from coalesce._common.types import Array
from coalesce.hic._bins import Bins

ASSEMBLY, SCHEMA_ASSEMBLY = "genome-assembly", "assembly"
"""cooler writes the first attribute, and hictk the second, as cooler's schema has it."""
MAX_TOTAL = 2**63 - 1
PIXEL_COLUMNS = ("bin1_id", "bin2_id", "count")
_SLICE_ROWS = 1 << 20
_NAMES_A_TOTAL = re.compile(
    r"(?i)(^n?|[^a-z])(cis|trans|total|sum|(contact|count|read|pair)s?)($|[^a-z])"
)


class Weight(NamedTuple):
    """A column of balancing weights, or any other of a bin table, with its attributes."""

    values: Array
    attributes: dict[str, Any]

    def divides(self, name: str) -> bool:
        """Return whether these divide counts. Only a file that does not say goes by the name."""
        return bool(self.attributes.get("divisive_weights", is_divisive(name)))

    def as_named(self, name: str) -> Array:
        """Return values that are to be applied as their name suggests."""
        return self.in_sense(name, is_divisive(name))

    def in_sense(self, name: str, is_divisive: bool) -> Array:
        """Return values that divide counts, or that multiply them."""
        if self.divides(name) == is_divisive:
            return self.values
        with np.errstate(divide="ignore"):
            return np.where(self.values == 0, np.nan, 1 / self.values)


class Annotations(NamedTuple):
    """What a file says beyond its bins and pixels."""

    weights: Mapping[str, Weight] = {}
    attributes: Mapping[str, Any] = {}
    """The matrix's, such as `genome-assembly`."""
    file_attributes: Mapping[str, Any] = {}
    """Those of an `.mcool` as a whole."""
    columns: Mapping[str, Weight] = {}
    """The bin table's further columns, such as GC content."""

    @property
    def assembly(self) -> str | None:
        """The name of the genome's assembly, if the file has one."""
        for attributes, key in product(
            (self.attributes, self.file_attributes), (ASSEMBLY, SCHEMA_ASSEMBLY)
        ):
            name = attributes.get(key)
            name = name.decode(errors="replace") if isinstance(name, bytes) else name
            if isinstance(name, str) and names_assembly(name):
                return name
        return None

    def with_assembly(self, name: str | None) -> "Annotations":
        """Return annotations in which every attribute for the assembly says `name`."""
        if name is None:
            return self
        stated = {ASSEMBLY: name, SCHEMA_ASSEMBLY: name}
        whole = {key: stated.get(key, value) for key, value in self.file_attributes.items()}
        return self._replace(attributes={**self.attributes, **stated}, file_attributes=whole)

    def without_totals(self) -> "Annotations":
        """Drop the attributes that count contacts, such as cooltools' `cis`."""
        ours, whole = (
            {
                key: value
                for key, value in attributes.items()
                if not (_NAMES_A_TOTAL.search(key) and np.asarray(value).dtype.kind in "iuf")
            }
            for attributes in (self.attributes, self.file_attributes)
        )
        return self._replace(attributes=ours, file_attributes=whole)

    def weights_as_named(self) -> dict[str, Array]:
        """Return weights that are each to be applied as their name suggests."""
        return {name: weight.as_named(name) for name, weight in self.weights.items()}


class Header(NamedTuple):
    """All that there is to know of a finished matrix, but for its pixels."""

    bins: Bins
    total: float
    """The sum of the counts: an `int` if all are whole."""
    annotations: Annotations

    @property
    def dtype(self) -> type[Any]:
        """The dtype that holds every count."""
        return np.float64 if isinstance(self.total, float) else np.int64


class Pixels(NamedTuple):
    """Some distinct pixels of the upper triangle, ascending, after those that came before."""

    coords: Array
    counts: Array
    matrix: int = 0
    """Which of an output's matrices they belong to."""


def in_slices(chunks: Iterable[tuple[Array, Array]], dtype: type[Any]) -> Iterator[Pixels]:
    """Yield non-empty pieces small enough to convert without a second memory budget."""
    for coords, counts in chunks:
        for start in range(0, len(coords), _SLICE_ROWS):
            rows = slice(start, start + _SLICE_ROWS)
            yield Pixels(coords[rows], counts[rows].astype(dtype, copy=False))


def exact_sum(counts: Array) -> float:
    """Add up non-negative counts, without wrapping around."""
    if counts.dtype.kind == "f":
        return float(counts.sum())
    fits = int(counts.max(initial=0)) * len(counts) <= MAX_TOTAL
    return int(counts.sum(dtype=np.int64 if fits else object))


def check_total(total: float) -> None:
    """Refuse a sum of counts that no file could state."""
    if total > MAX_TOTAL if isinstance(total, int) else not np.isfinite(total):
        raise ValueError("the counts add up to more than 64 bits can hold; scale them down")


def names_assembly(text: str) -> bool:
    """Tell an assembly's name from what files put in the place of one."""
    return text not in ("", "unknown")


def is_divisive(name: str) -> bool:
    """Return whether a weight of this name divides counts, as Juicer's do."""
    return re.fullmatch(r"(GW_|INTER_)?(KR|VC|VC_SQRT|SCALE)", name) is not None


def are_valid_counts(counts: Array, *, signed: bool) -> Array:
    """Flag finite counts. Only `signed` floats, such as log ratios, may be negative."""
    if counts.dtype.kind != "f":
        return counts >= 0
    return np.isfinite(counts) if signed else (counts >= 0) & (counts < np.inf)


def multipliers_of(weights: Mapping[str, Array], columns: Mapping[str, Weight], name: str) -> Array:
    """Return each bin's factor under the weights `name`, or NaN where it is masked.

    Any other column of floats serves too, if it is asked for by name.
    """
    if name not in weights and name in columns and columns[name].values.dtype.kind == "f":
        weights = {name: columns[name].values}
    if name not in weights:
        raise ValueError(
            f"there are no weights named {name!r}, only {list(weights)}; --balance and "
            "Contacts.balance add some, and merging or changing the bin size drops them"
        )
    with np.errstate(divide="ignore"):
        factors = 1 / weights[name] if is_divisive(name) else weights[name]
    return np.where(np.isfinite(factors), factors, np.nan)


def by_matrix(chunks: Iterable[Pixels], keys: Sequence[int]) -> Iterator[Pixels]:
    """Take the leading key off ascending pixels, and number their matrices as `keys` ascend."""
    numbers = {key: number for number, key in enumerate(keys)}
    for coords, counts, _ in chunks:
        starts = np.flatnonzero(np.diff(coords[:, 0], prepend=-1)).tolist()
        for start, stop in zip(starts, [*starts[1:], len(coords)], strict=True):
            yield Pixels(coords[start:stop, 1:], counts[start:stop], numbers[coords[start, 0]])
