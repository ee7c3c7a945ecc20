"""Accounts for every row."""

from collections import Counter
from dataclasses import dataclass, field
from math import gcd
from typing import Any, NamedTuple

from coalesce._common.types import Array
from coalesce.hic._pipeline.triangles import Triangles
from coalesce.hic._records import check_total

_NAMES_KEPT = 50


@dataclass
class Tally:
    """What became of some rows."""

    kept: int = 0
    dropped: Counter[str] = field(default_factory=Counter)
    total: float = 0
    """The sum of the kept counts: an `int` for as long as all of them are whole."""
    triangles: Triangles = field(default_factory=Triangles)
    step: int = 0
    """The positions' common divisor. It and the next two are kept where their origin is unknown."""
    has_edges: bool = False
    """Whether a position would lie in the next bin if it counted from 0."""
    has_only_edges: bool = True
    unlisted: set[str] = field(default_factory=set)
    lines: int = 0
    distances: Array | int = 0
    """The kept counts as `by_distance` gives them, once any have been measured."""
    straddling: Array | int = 0
    """For each step of `by_distance`, the binned rows that may lie on either side of it."""
    cells: dict[int, str] = field(default_factory=dict)

    @property
    def read(self) -> int:
        """The number of rows."""
        return self.kept + self.dropped.total()

    def add(self, other: "Tally") -> None:
        """Count the rows of `other` too."""
        self.kept += other.kept
        self.dropped += other.dropped
        self.total += other.total
        self.triangles = self.triangles.joined(other.triangles)
        self.step = gcd(self.step, other.step)
        self.has_edges |= other.has_edges
        self.has_only_edges &= other.has_only_edges
        self.lines += other.lines
        self.distances = self.distances + other.distances
        self.straddling = self.straddling + other.straddling
        for key, name in other.cells.items():
            if self.cells.setdefault(key, name) != name:
                raise ValueError(
                    f"the cells {name!r} and {self.cells[key]!r} have one hash; rename one"
                )
        if len(self.unlisted) < _NAMES_KEPT:
            self.unlisted |= other.unlisted
        check_total(self.total)

    def drop_copies(self, count: int) -> None:
        """Take back rows that were kept, as they have turned out to be copies of others."""
        self.kept, self.total = self.kept - count, self.total - count
        self.dropped += Counter(duplicate=count)

    def rows(self) -> dict[str, Any]:
        """Return the report's counts of rows."""
        dropped = dict(sorted(self.dropped.items()))
        return {"rows_read": self.read, "rows_kept": self.kept, "rows_dropped": dropped}

    def report(self, pixels: int) -> dict[str, Any]:
        """Return the summary that users see."""
        return {
            **self.rows(),
            "pixels": pixels,
            "contacts": self.total,
            "share_merged": 1 - pixels / self.kept if self.kept else 0.0,
        }


class Chunk(NamedTuple):
    """Upper-triangle pixels, not yet merged, and what became of the rows that they came from.

    With `dedup`, `coords` holds the reads' keys instead. With cells, theirs come first.
    """

    coords: Array
    counts: Array
    tally: Tally
