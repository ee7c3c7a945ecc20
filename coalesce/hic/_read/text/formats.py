"""The text formats, and what one line can be: a row of some of them, a comment or column names."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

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
# A row of column names calls at least one numeric column something like this.
_NUMERIC_NAME = re.compile(
    r"(?i).*(pos|start|end|bin|count|coord|loc|size|len|val|score).*|[pvx]\d+|[ijxy]|row|col"
)
_SPREADSHEET_ERRORS = ("#DIV/0!", "#N/A", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#VALUE!")
_NUMBER = r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?"
is_number = re.compile(_NUMBER).fullmatch


class Layout(NamedTuple):
    """A format, where its columns are, and how many fields its rows usually have."""

    format: str
    columns: dict[str, Column]
    width: int = 0
    doubt: str = ""
    """Why the user should check the choice, if they should."""
    extras: Mapping[str, Column] = {}
    """Where the columns would be that are read only for an option that needs them."""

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
    return Layout(
        format, make_columns(names, numbers), extras=make_columns((*STRANDS, *QUALITIES), extras)
    )


# Each layout beside the pattern of its rows, with one tab between fields. In the patterns, T is any
# text, N a number, S a strand and J a strand as Juicer writes it.
SHAPES = [
    (
        make_layout("pairs", (*POINTS, "pair_type"), (2, 3, 4, 5, 8), 6, 7),
        "T T N T N( S( S( T)*)?)?",
    ),
    (make_layout("hicpro", POINTS, (2, 3, 5, 6), 4, 7, 11, 12), "T T N S T N S( T)*"),
    (make_layout("juicer", POINTS, (2, 3, 6, 7), 1, 5, 9, 12), "J T N N J T N N(( T){2,})?"),
    (make_layout("juicer", (*POINTS, "count"), (2, 3, 6, 7, 9)), "J T N N J T N N T"),
    (make_layout("juicer", POINTS, (3, 4, 7, 8), 2, 6, 10, 11), "T J T N N J T N N N N"),
    (make_layout("bedpe", INTERVALS, range(1, 7)), "T N N T N N( T)*"),
    (
        make_layout("bg2", (*INTERVALS, "count"), range(1, 8)),
        "T N N T N N (N|(?i:-?nan|-?inf))( T)*",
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
    {" ": "\t", "T": "[^\t]*", "N": f"(?:{_NUMBER})", "S": "[-+.]", "J": "(?:0|1|16)"}
)
_PATTERNS = [re.compile(pattern.translate(_TOKENS)) for _, pattern in SHAPES]


class Choice(NamedTuple):
    """What the user has said about the format, and what the bin table implies."""

    format: str | None = None
    columns: tuple[int, ...] | None = None
    bed_ids: bool | None = None
    """Whether a BED's own ids differ from its row numbers; `None` without a BED."""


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


def split_both_ways(line: str) -> list[list[str]]:
    """Return the line's fields by any white space, and by tabs alone."""
    return [
        [field.strip(" \"'") for field in way] for way in (line.split(), line.rstrip().split("\t"))
    ]


def count_fields(line: str, least: int) -> int:
    """Count by tabs where that gives `least` fields, since those may contain spaces."""
    return min(map(len, split_both_ways(line)), key=lambda count: (count < least, count))


def fitting_shapes(line: str) -> list[tuple[int, int]]:
    """Return `(shape, width)` for each shape that the line fits."""
    for fields in split_both_ways(line):
        joined = "\t".join(fields)
        shapes = [shape for shape, pattern in enumerate(_PATTERNS) if pattern.fullmatch(joined)]
        if shapes := [shape for shape in shapes if _ascends(SHAPES[shape][0], fields)]:
            # With numbers for chromosomes, rows that have strands also look like intervals.
            stranded = [
                shape for shape in shapes if SHAPES[shape][0].format in ("hicpro", "juicer")
            ]
            return [(shape, len(fields)) for shape in stranded or shapes]
    return []


def _ascends(layout: Layout, fields: list[str]) -> bool:
    if "end1" not in layout.columns:
        return True
    return float(fields[1]) <= float(fields[2]) and float(fields[4]) <= float(fields[5])


def is_comment(line: str, choice: Choice) -> bool:
    """Tell a line that starts with `#` from a row whose read name does."""
    first, *_ = fields = line.split()
    if first in _SPREADSHEET_ERRORS:
        return False
    if first.endswith(":") or not first.strip("#"):
        return True
    if choice.columns:
        positions = choice.columns[1:4:2]
        return 1 in choice.columns or not all(
            n <= len(fields) and is_number(fields[n - 1]) for n in positions
        )
    if len(fields) < 5:
        return True
    layouts = [SHAPES[shape][0] for shape, _ in fitting_shapes(line)]
    return not any(all(column.position for column in layout.columns.values()) for layout in layouts)


def column_names(line: str) -> list[str] | None:
    """Return the fields of a line that names columns, or `None` for any other line."""
    fields = split_both_ways(line.lstrip("#"))[1 if "\t" in line else 0]
    if any(map(is_number, fields)) or not any(map(_NUMERIC_NAME.fullmatch, fields)):
        return None
    return fields
