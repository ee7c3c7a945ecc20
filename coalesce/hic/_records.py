"""What passes from the pipeline to the writers."""

import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from coalesce._common.types import Array
from coalesce.hic._bins import Bins

MAX_TOTAL = 2**63 - 1
_SLICE_ROWS = 1 << 20


class Header(NamedTuple):
    """All that there is to know of a finished matrix, but for its pixels."""

    bins: Bins
    total: float
    """The sum of the counts: an `int` if all are whole."""
    weights: dict[str, Array]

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


def is_divisive(name: str) -> bool:
    """Return whether a weight of this name divides counts, as Juicer's do."""
    return re.fullmatch(r"(GW_|INTER_)?(KR|VC|VC_SQRT|SCALE)", name) is not None
