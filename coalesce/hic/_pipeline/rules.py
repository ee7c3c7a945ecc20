"""The rules for reading rows, and the columns that they need."""

from typing import NamedTuple

from coalesce._common.reductions import ReductionName
from coalesce.hic._read.text.formats import BY_BIN_ID, QUALITIES, STRANDS, Layout
from coalesce.hic._read.text.table import Column

_POSITIONS = ("pos1", "pos2")


class Rules(NamedTuple):
    """Checked options, in the form that goes to workers."""

    zero_based: bool = False
    one_based: bool = False
    mirrored: bool | None = None
    keep_pcr_duplicates: bool = False
    skip_invalid: bool = False
    dedup: bool = False
    min_mapq: int | None = None
    min_distance: int | None = None
    pair_types: frozenset[str] | None = None
    cell_column: int | None = None
    measures_distances: bool = False

    @property
    def reduce(self) -> ReductionName:
        """Counts add up. Of a read's copies, the one from the earliest input is kept."""
        return "min" if self.dedup else "sum"

    def origin(self, layout: Layout) -> int | None:
        """Return what positions count from, or `None` if neither the user nor the format says."""
        return 0 if self.zero_based else 1 if self.one_based else layout.origin

    def extras(self, layout: Layout | None) -> dict[str, Column]:
        """Return the further columns to read from a text layout, or for `None`, from a matrix."""
        needs = {
            "--dedup": (*_POSITIONS, *STRANDS) if self.dedup else (),
            "--min-mapq": () if self.min_mapq is None else QUALITIES,
            "--min-distance": () if self.min_distance is None or _is_bedpe(layout) else _POSITIONS,
            "--pair-types": () if self.pair_types is None else ("pair_type",),
        }
        for flag, names in needs.items():
            if lacking := [name for name in names if not (layout and layout.offers(name))]:
                form = f"{layout.format} file" if layout else "binned matrix"
                raise ValueError(f"{flag} needs {', '.join(lacking)}, which this {form} lacks")
        if layout and self.dedup and "count" in layout.columns:
            raise ValueError("--dedup needs a row for each read, but this file has counts")
        wanted = {name for names in needs.values() for name in names}
        found = {
            name: one for name, one in (layout.extras.items() if layout else ()) if name in wanted
        }
        return found if self.cell_column is None else found | {"cell": self._cell(layout, found)}

    def _cell(self, layout: Layout | None, extras: dict[str, Column]) -> Column:
        number = self.cell_column or 0
        if not layout or layout.format in BY_BIN_ID:
            raise ValueError("--cell-column needs rows of text with positions")
        if layout.width and number > layout.width:
            raise ValueError(f"--cell-column is {number}, but the rows have {layout.width} fields")
        for name, column in (layout.columns | extras).items():
            if column.position == number - 1 and column.kind != "tag":
                raise ValueError(f"--cell-column is {number}, but that column holds {name}")
        return Column(number - 1, "name")


def _is_bedpe(layout: Layout | None) -> bool:
    return layout is not None and layout.format == "bedpe"
