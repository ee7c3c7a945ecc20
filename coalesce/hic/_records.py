"""What passes from the pipeline to the writers."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from coalesce._common.types import Array
from coalesce.hic._bins import Bins

ASSEMBLY = "genome-assembly"
MAX_TOTAL = 2**63 - 1
PIXEL_COLUMNS = ("bin1_id", "bin2_id", "count")
_SLICE_ROWS = 1 << 20


class Weight(NamedTuple):
    """A column of balancing weights as a file stores it, with its attributes."""

    values: Array
    attributes: dict[str, Any]

    def divides(self, name: str) -> bool:
        """Return whether these divide counts. Only a file that does not say goes by the name."""
        return bool(self.attributes.get("divisive_weights", is_divisive(name)))

    def as_named(self, name: str) -> Array:
        """Return values that are to be applied as their name suggests."""
        with np.errstate(divide="ignore"):
            return self.values if self.divides(name) == is_divisive(name) else 1 / self.values


class Annotations(NamedTuple):
    """What a file says beyond its bins and pixels."""

    weights: Mapping[str, Weight] = {}
    attributes: Mapping[str, Any] = {}
    """The matrix's, such as `genome-assembly`."""
    file_attributes: Mapping[str, Any] = {}
    """Those of an `.mcool` as a whole."""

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


def multipliers_of(weights: Mapping[str, Array], name: str) -> Array:
    """Return each bin's factor under the weights `name`, or NaN where it is masked."""
    if name not in weights:
        raise ValueError(
            f"there are no weights named {name!r}, only {list(weights)}; --balance and "
            "Contacts.balance add some, and merging or changing the bin size drops them"
        )
    with np.errstate(divide="ignore"):
        factors = 1 / weights[name] if is_divisive(name) else weights[name]
    return np.where(np.isfinite(factors), factors, np.nan)
