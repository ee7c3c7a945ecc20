"""Accounts for every row."""

from collections import Counter
from dataclasses import dataclass, field
from math import gcd
from typing import TYPE_CHECKING, Any, NamedTuple

from coalesce._common.types import Array
from coalesce.hic._pipeline.triangles import Triangles
from coalesce.hic._read.text.pairs import Lines
from coalesce.hic._records import check_total

if TYPE_CHECKING:
    from coalesce.hic._pipeline.cells import CellCounts

_NAMES_KEPT = 50
_MAX_LOOSE_CELLS, _MAX_LOOSE_PARTS = 1 << 18, 256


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
    cells: "list[CellCounts]" = field(default_factory=list)
    """The listed cells that were seen, in parts that may overlap."""
    unlisted_cell: str | None = None
    stats: Counter[str] = field(default_factory=Counter)
    """Entries of pairtools' statistics."""
    comments: dict[tuple[str, ...], None] = field(default_factory=dict)
    """Those of each distinct header, in order."""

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
        self.stats.update(other.stats)
        self.comments |= other.comments
        self.unlisted_cell = self.unlisted_cell or other.unlisted_cell
        self.cells += other.cells
        first, *loose = [len(part.keys) for part in self.cells] or [0]
        if len(loose) > _MAX_LOOSE_PARTS or sum(loose) > first // 2 + _MAX_LOOSE_CELLS:
            self.all_cells()
        if len(self.unlisted) < _NAMES_KEPT:
            self.unlisted |= other.unlisted
        check_total(self.total)

    def all_cells(self) -> "CellCounts":
        """Return the cells as one table, given that there are any."""
        if len(self.cells) > 1:
            self.cells = [self.cells[0].joined(self.cells[1:])]
        return self.cells[0]

    def take_back(self, dropped: Counter[str], total: float) -> None:
        """Drop rows that had been kept, which leaves `total` contacts."""
        self.kept, self.total = self.kept - dropped.total(), total
        self.dropped += dropped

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

    A matrix's key may come first. In a job that goes `by_reads`, they are packed `Reads` instead.
    """

    coords: Array
    counts: Any
    tally: Tally
    lines: Lines | None = None
