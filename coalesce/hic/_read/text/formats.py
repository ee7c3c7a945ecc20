"""The text formats, and what one line can be: a row of some of them, or a comment."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from coalesce.hic._read.text.dialect import (
    NUMBER,
    SEPARATORS,
    Dialect,
    filled,
    is_number,
    split_anywhere,
)
from coalesce.hic._read.text.table import Column, Kind

FORMATS = ("pairs", "hicpro", "juicer", "bedpe", "bg2", "coo", "hicpro-matrix")
BY_BIN_ID = ("coo", "hicpro-matrix")
_KINDS: dict[str, Kind] = {
    "chrom1": "name",
    "chrom2": "name",
    "pair_type": "tag",
    "count": "number",
    "strand1": "name",
    "strand2": "name",
}
STRANDS, QUALITIES = ("strand1", "strand2"), ("mapq1", "mapq2")
POINTS = ("chrom1", "pos1", "chrom2", "pos2")
INTERVALS = ("chrom1", "start1", "end1", "chrom2", "start2", "end2")
PIXELS = ("bin1", "bin2", "count")
_SPREADSHEET_ERRORS = ("#DIV/0!", "#N/A", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#VALUE!")


class Layout(NamedTuple):
    """A format, where its columns are, and how many fields its rows usually have."""

    format: str
    columns: dict[str, Column]
    width: int = 0
    origin: int | None = 1
    """What positions count from; `None` for 1, unless they look like the starts of bins."""
    extras: Mapping[str, Column] = {}
    """Where the columns would be that are read only for an option that needs them."""
    names: tuple[str, ...] = ()
    """What the file calls its columns, if it says."""

    def offers(self, name: str) -> bool:
        """Return whether the rows have a column."""
        column = self.columns.get(name) or self.extras.get(name)
        return column is not None and (not self.width or column.position < self.width)


def make_columns(names: Sequence[str], numbers: Iterable[int]) -> dict[str, Column]:
    """Return the columns of these names, given their numbers from 1."""
    pairs = zip(names, numbers, strict=False)
    return {name: Column(number - 1, _KINDS.get(name, "integer")) for name, number in pairs}


def make_layout(format: str, names: Sequence[str], numbers: Iterable[int], *extras: int) -> Layout:
    """`extras` are the numbers of the strands' columns, and then those of the qualities'."""
    # Juicer divides a position by the bin size, and files with a score rely on that.
    origin = 1 if format != "juicer" else 0 if "count" in names else None
    further = make_columns((*STRANDS, *QUALITIES), extras)
    return Layout(format, make_columns(names, numbers), 0, origin, further)


# Each layout beside the pattern of its rows, with one tab between fields. In the patterns, T is any
# text, C a name, N a number, S a strand and J a strand as Juicer writes it.
SHAPES = [
    (
        make_layout("pairs", (*POINTS, "pair_type"), (2, 3, 4, 5, 8), 6, 7),
        "T C N C N( S( S( T)*)?)?",
    ),
    (make_layout("hicpro", POINTS, (2, 3, 5, 6), 4, 7, 11, 12), "T C N S C N S( T)*"),
    (make_layout("juicer", POINTS, (2, 3, 6, 7), 1, 5, 9, 12), "J C N N J C N N(( T){2,})?"),
    (make_layout("juicer", (*POINTS, "count"), (2, 3, 6, 7, 9)), "J C N N J C N N T"),
    (make_layout("juicer", POINTS, (3, 4, 7, 8), 2, 6, 10, 11), "T J C N N J C N N N N"),
    (make_layout("bedpe", INTERVALS, range(1, 7)), "C N N C N N( T)*"),
    (
        make_layout("bg2", (*INTERVALS, "count"), range(1, 8)),
        "C N N C N N (N|(?i:-?nan|-?inf))( T)*",
    ),
    (make_layout("coo", PIXELS, (1, 2, 3)), "N N T"),
    (make_layout("hicpro-matrix", PIXELS, (1, 2, 3)), "N N T"),
]
# Juicer's shortest rows look like too much else to be recognised. By their number of fields:
JUICER_EXTRA_SHORT = {
    4: make_layout("juicer", POINTS, (1, 2, 3, 4)),
    5: make_layout("juicer", (*POINTS, "count"), (1, 2, 3, 4, 5)),
}
_TOKENS = str.maketrans(
    {" ": "\t", "T": "[^\t]*", "C": "[^\t]+", "N": f"(?:{NUMBER})", "S": "[-+.]", "J": "(?:0|1|16)"}
)
_PATTERNS = [re.compile(pattern.translate(_TOKENS)) for _, pattern in SHAPES]


class Choice(NamedTuple):
    """What the user has said about the format, and what the bin table implies."""

    format: str | None = None
    columns: tuple[int, ...] | None = None
    bed_ids: bool | None = None
    """Whether a BED's own ids differ from its row numbers; `None` without a BED."""
    keeps_comments: bool = False


def parse_columns(columns: str | Sequence[int]) -> tuple[int, ...]:
    """Check `--columns`."""
    parts = [
        str(part).strip() for part in (columns.split(",") if isinstance(columns, str) else columns)
    ]
    numbers = tuple(int(part) if part.isdecimal() else 0 for part in parts)
    if (
        len(numbers) not in (4, 5)
        or len(set(numbers)) < len(numbers)
        or not all(0 < n < 10**6 for n in numbers)
    ):
        raise ValueError(
            f"--columns must be C1,P1,C2,P2[,COUNT], as distinct numbers from 1; got {columns!r}"
        )
    return numbers


def fitting_shapes(row: list[str]) -> list[tuple[int, int]]:
    """Return `(shape, width)` for each shape that a row's fields fit."""
    joined = "\t".join(fields := filled(row))
    shapes = [
        shape
        for shape, pattern in enumerate(_PATTERNS)
        if pattern.fullmatch(joined) and _ascends(SHAPES[shape][0], fields)
    ]
    # With numbers for chromosomes, rows that have strands also look like intervals.
    stranded = [shape for shape in shapes if SHAPES[shape][0].format in ("hicpro", "juicer")]
    return [(shape, len(fields)) for shape in stranded or shapes]


def is_row(choice: Choice, fields: list[str]) -> bool:
    """Return whether fields have the layout that the user gave, or else any that is known."""
    if choice.columns:
        return all(n <= len(fields) and is_number(fields[n - 1]) for n in choice.columns[1:4:2])
    joined = "\t".join(filled(fields))
    return any(pattern.fullmatch(joined) for pattern in _PATTERNS)


def may_be_row(fields: list[str]) -> bool:
    """A row of any layout has two numbers."""
    return sum(is_number(field) is not None for field in fields) >= 2


def _ascends(layout: Layout, fields: list[str]) -> bool:
    if "end1" not in layout.columns:
        return True
    return float(fields[1]) <= float(fields[2]) and float(fields[4]) <= float(fields[5])


def is_comment(line: str, choice: Choice) -> bool:
    """Tell a line that starts with `#` from a row whose read name does."""
    first, *_ = words = split_anywhere(line)
    if first in _SPREADSHEET_ERRORS:
        return False
    if first.endswith(":") or not first.strip("#") or len(words) < 5:
        return True
    rows = [Dialect(separator).split(line) for separator in SEPARATORS]
    if choice.columns:
        return 1 in choice.columns or not any(is_row(choice, row) for row in rows)
    layouts = [SHAPES[shape][0] for row in rows for shape, _ in fitting_shapes(row)]
    return not any(all(column.position for column in layout.columns.values()) for layout in layouts)
