"""Accounts for every row."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from coalesce._common.types import Array
from coalesce.hic._records import MAX_TOTAL

_NAMES_KEPT = 50


@dataclass
class Tally:
    """What became of some rows."""

    kept: int = 0
    dropped: Counter[str] = field(default_factory=Counter)
    total: float = 0
    """The sum of the kept counts: an `int` for as long as all of them are whole."""
    above: float = 0
    below: float = 0
    """The counts' magnitudes on each side of the diagonal, as they were read."""
    asymmetry: float = 0
    """Zero if each pixel's counts are equal on both sides. Kept only for mirrored input."""
    is_on_grid: bool = True
    """Whether every position is a multiple of the bin size."""
    unlisted: set[str] = field(default_factory=set)
    lines: int = 0

    @property
    def read(self) -> int:
        """The number of rows."""
        return self.kept + self.dropped.total()

    def add(self, other: "Tally") -> None:
        """Count the rows of `other` too."""
        self.kept += other.kept
        self.dropped += other.dropped
        self.total += other.total
        self.above += other.above
        self.below += other.below
        self.asymmetry += other.asymmetry
        self.is_on_grid &= other.is_on_grid
        self.lines += other.lines
        if len(self.unlisted) < _NAMES_KEPT:
            self.unlisted |= other.unlisted
        if self.total > MAX_TOTAL if isinstance(self.total, int) else not np.isfinite(self.total):
            raise ValueError("the counts add up to more than 64 bits can hold; scale them down")

    def report(self, pixels: int) -> dict[str, Any]:
        """Return the summary that users see."""
        return {
            "rows_read": self.read,
            "rows_kept": self.kept,
            "rows_dropped": dict(sorted(self.dropped.items())),
            "pixels": pixels,
            "contacts": self.total,
            "share_merged": 1 - pixels / self.kept if self.kept else 0.0,
        }


class Chunk(NamedTuple):
    """Upper-triangle pixels, not yet merged, and what became of the rows that they came from."""

    coords: Array
    counts: Array
    tally: Tally
