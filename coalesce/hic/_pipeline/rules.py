"""The rules for reading rows, and the columns that they need."""

from typing import TYPE_CHECKING, NamedTuple

from coalesce._common.reductions import ReductionName
from coalesce.hic._pipeline.reads import Packing
from coalesce.hic._read.text.formats import BY_BIN_ID, QUALITIES, STRANDS, Layout
from coalesce.hic._read.text.pairs import column_names
from coalesce.hic._read.text.table import Column

if TYPE_CHECKING:
    from coalesce.hic._pipeline.cells import CellChoice

_POSITIONS = ("pos1", "pos2")


class Rules(NamedTuple):
    """Checked options, in the form that goes to workers."""

    zero_based: bool = False
    one_based: bool = False
    mirrored: bool | None = None
    keep_pcr_duplicates: bool = False
    skip_invalid: bool = False
    dedup: bool = False
    max_mismatch: int = 0
    min_mapq: int | None = None
    min_distance: int | None = None
    pair_types: frozenset[str] | None = None
    cell_column: tuple[int | str, ...] = ()
    min_cell_contacts: int = 0
    cells: "CellChoice | None" = None
    measures_distances: bool = False
    measures_strands: bool = False
    counts_stats: bool = False
    pairs_columns: tuple[str, ...] = ()
    """The names that the columns of every input must have, if their rows are kept whole."""
    has_intervals: bool = False
    """Whether any input has, whose widths are then part of every key."""

    @property
    def packing(self) -> Packing:
        """The form of the rows, if they go `by_reads`."""
        has_ranks = bool(self.counts_stats or self.pairs_columns)
        return Packing(self.dedup, self.cells is not None, has_ranks)

    @property
    def by_reads(self) -> bool:
        """Whether rows are merged by their places first, and only then counted and binned."""
        judges_cells = self.cells and (self.min_cell_contacts or self.measures_distances)
        return bool(self.dedup or self.packing.has_ranks or judges_cells)

    @property
    def reduce(self) -> ReductionName:
        """Counts add up. Of a read's copies, the one from the earliest input is kept."""
        return "min" if self.dedup else "sum"

    def origin(self, layout: Layout) -> int | None:
        """Return what positions count from, or `None` if neither the user nor the format says."""
        return 0 if self.zero_based else 1 if self.one_based else layout.origin

    def extras(self, layout: Layout | None) -> dict[str, Column]:
        """Return the further columns to read from a text layout, or for `None`, from a matrix."""
        is_bedpe = layout is not None and layout.format == "bedpe"
        positions = () if is_bedpe else _POSITIONS
        needs = {
            "--dedup": (*positions, *STRANDS) if self.dedup else (),
            "--stats": (*positions, *STRANDS) if self.counts_stats else (),
            "--min-mapq": () if self.min_mapq is None else QUALITIES,
            "--min-distance": () if self.min_distance is None else positions,
            "--pair-types": () if self.pair_types is None else ("pair_type",),
        }
        for flag, names in needs.items():
            if lacking := [name for name in names if not (layout and layout.offers(name))]:
                form = f"{layout.format} file" if layout else "binned matrix"
                raise ValueError(f"{flag} needs {', '.join(lacking)}, which this {form} lacks")
            if "strand1" in names and layout and "count" in layout.columns:
                raise ValueError(f"{flag} needs a row for each read, but this file has counts")
        if self.dedup and is_bedpe and not self.has_intervals:
            raise ValueError("intervals follow positions; pass the joined files separately")
        if self.pairs_columns and (own := column_names(layout)) != self.pairs_columns:
            raise ValueError(
                f"--pairs needs the same columns throughout, but these are {' '.join(own)}, and "
                f"the first input's are {' '.join(self.pairs_columns)}"
            )
        wanted = {name for names in needs.values() for name in names}
        found = {
            name: one for name, one in (layout.extras.items() if layout else ()) if name in wanted
        }
        if self.measures_strands and layout and all(map(layout.offers, STRANDS)):
            found = {name: layout.extras[name]._replace(kind="tag") for name in STRANDS} | found
        cells = (_cell_column(one, layout, found) for one in self.cell_column)
        return found | {f"cell {number}": one for number, one in enumerate(cells, 1)}


def _cell_column(given: int | str, layout: Layout | None, extras: dict[str, Column]) -> Column:
    if not layout or layout.format in BY_BIN_ID:
        raise ValueError("--cell-column needs rows of text with positions")
    if isinstance(number := given, str):
        names = [*layout.names] if given in layout.names else [*map(str.lower, layout.names)]
        if (name := number if given in layout.names else number.lower()) not in names:
            found = f"are {' '.join(layout.names)}" if names else "have no names; give its number"
            raise ValueError(f"--cell-column is {given}, but the columns {found}")
        number = names.index(name) + 1
    if layout.width and number > layout.width:
        raise ValueError(f"--cell-column is {given}, but the rows have {layout.width} fields")
    for name, column in (layout.columns | extras).items():
        if column.position == number - 1 and column.kind != "tag":
            raise ValueError(f"--cell-column is {given}, but that column holds {name}")
    return Column(number - 1, "text")
