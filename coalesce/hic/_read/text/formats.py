"""The text formats, and how a file's header and first rows reveal which one it is."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from math import gcd
from typing import NamedTuple

from coalesce.hic._read.text.lines import LineError
from coalesce.hic._read.text.table import SEPARATORS, Column, Kind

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
_POINTS = ("chrom1", "pos1", "chrom2", "pos2")
_INTERVALS = ("chrom1", "start1", "end1", "chrom2", "start2", "end2")
_PIXELS = ("bin1", "bin2", "count")
_SYNONYMS = {"chr1": "chrom1", "chr2": "chrom2", "bin1_id": "bin1", "bin2_id": "bin2"}
# A row of column names calls at least one numeric column something like this.
_NUMERIC_NAME = re.compile(
    r"(?i).*(pos|start|end|bin|count|coord|loc|size|len|val|score).*|[pvx]\d+|[ijxy]|row|col"
)
_SPREADSHEET_ERRORS = ("#DIV/0!", "#N/A", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#VALUE!")
_COUNTS_IGNORED = (
    "read as BEDPE because of its name, so each row counts once; if column 7 holds the counts of "
    "these bins, pass --format bg2, and otherwise --format bedpe"
)
_NUMBER = r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?"
_IS_NUMBER = re.compile(_NUMBER).fullmatch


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


def _columns(names: Sequence[str], numbers: Iterable[int]) -> dict[str, Column]:
    pairs = zip(names, numbers, strict=False)
    return {name: Column(number - 1, _KINDS.get(name, "integer")) for name, number in pairs}


def _layout(format: str, names: Sequence[str], numbers: Iterable[int], *extras: int) -> Layout:
    """`extras` are the numbers of the strands' columns, and then those of the qualities'."""
    return Layout(format, _columns(names, numbers), extras=_columns((*STRANDS, *QUALITIES), extras))


# Each layout beside the pattern of its rows, with one tab between fields. In the patterns, T is any
# text, N a number, S a strand and J a strand as Juicer writes it.
_SHAPES = [
    (_layout("pairs", (*_POINTS, "pair_type"), (2, 3, 4, 5, 8), 6, 7), "T T N T N( S( S( T)*)?)?"),
    (_layout("hicpro", _POINTS, (2, 3, 5, 6), 4, 7, 11, 12), "T T N S T N S( T)*"),
    (_layout("juicer", _POINTS, (2, 3, 6, 7), 1, 5, 9, 12), "J T N N J T N N(( T){2,})?"),
    (_layout("juicer", (*_POINTS, "count"), (2, 3, 6, 7, 9)), "J T N N J T N N T"),
    (_layout("juicer", _POINTS, (3, 4, 7, 8), 2, 6, 10, 11), "T J T N N J T N N N N"),
    (_layout("bedpe", _INTERVALS, range(1, 7)), "T N N T N N( T)*"),
    (_layout("bg2", (*_INTERVALS, "count"), range(1, 8)), "T N N T N N (N|(?i:-?nan|-?inf))( T)*"),
    (_layout("coo", _PIXELS, (1, 2, 3)), "N N T"),
    (_layout("hicpro-matrix", _PIXELS, (1, 2, 3)), "N N T"),
]
# Juicer's shortest rows look like too much else to be recognised. By their number of fields:
_JUICER_EXTRA_SHORT = {
    4: _layout("juicer", _POINTS, (1, 2, 3, 4)),
    5: _layout("juicer", (*_POINTS, "count"), (1, 2, 3, 4, 5)),
}
_TOKENS = str.maketrans(
    {" ": "\t", "T": "[^\t]*", "N": f"(?:{_NUMBER})", "S": "[-+.]", "J": "(?:0|1|16)"}
)
_PATTERNS = [re.compile(pattern.translate(_TOKENS)) for _, pattern in _SHAPES]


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


def _splits(line: str) -> list[list[str]]:
    """Return the line's fields by any white space, and by tabs alone."""
    return [
        [field.strip(" \"'") for field in way] for way in (line.split(), line.rstrip().split("\t"))
    ]


def count_fields(line: str, least: int) -> int:
    """Count by tabs where that gives `least` fields, since those may contain spaces."""
    return min(map(len, _splits(line)), key=lambda count: (count < least, count))


def _fitting(line: str) -> list[tuple[int, int]]:
    """Return `(shape, width)` for each shape that the line fits."""
    for fields in _splits(line):
        joined = "\t".join(fields)
        shapes = [shape for shape, pattern in enumerate(_PATTERNS) if pattern.fullmatch(joined)]
        if shapes := [shape for shape in shapes if _ascends(_SHAPES[shape][0], fields)]:
            # With numbers for chromosomes, rows that have strands also look like intervals.
            stranded = [
                shape for shape in shapes if _SHAPES[shape][0].format in ("hicpro", "juicer")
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
            n <= len(fields) and _IS_NUMBER(fields[n - 1]) for n in positions
        )
    if len(fields) < 5:
        return True
    layouts = [_SHAPES[shape][0] for shape, _ in _fitting(line)]
    return not any(all(column.position for column in layout.columns.values()) for layout in layouts)


def column_names(line: str) -> list[str] | None:
    """Return the fields of a line that names columns, or `None` for any other line."""
    fields = _splits(line.lstrip("#"))[1 if "\t" in line else 0]
    if any(map(_IS_NUMBER, fields)) or not any(map(_NUMERIC_NAME.fullmatch, fields)):
        return None
    return fields


def _from_names(names: Sequence[str], choice: Choice) -> Layout | None:
    numbers = {_SYNONYMS.get(name.lower(), name.lower()): n for n, name in enumerate(names, 1)}
    if choice.columns:
        numbers = {
            key: n for key, n in numbers.items() if key == "pair_type" and n not in choice.columns
        }
        numbers |= zip((*_POINTS, "count"), choice.columns, strict=False)
    if (
        [numbers.get(name) for name in _POINTS] == [2, 3, 4, 5]
        and len(names) < 8
        and 8 not in numbers.values()
    ):
        # As in pairs without a header, an unnamed column 8 is the pair type.
        numbers.setdefault("pair_type", 8)
    pixels = "hicpro-matrix" if choice.format == "hicpro-matrix" else "coo"
    intervals = "bedpe" if choice.format == "bedpe" or "count" not in numbers else "bg2"
    for format, needed, optional in (
        ("pairs", _POINTS, ("pair_type", "count")),
        (intervals, _INTERVALS, ("count",)),
        (pixels, _PIXELS, ()),
    ):
        if set(needed) <= set(numbers) and (choice.columns or choice.format in (None, format)):
            used = [name for name in (*needed, *optional) if name in numbers]
            return _layout(format, used, [numbers[name] for name in used])
    return None


def recognise(
    path: str, choice: Choice, names: Sequence[str], is_4dn: bool, sample: Sequence[str]
) -> Layout:
    """Return the layout of a file, given its column names, if any, and its first rows."""
    _check_separator(sample)
    if _ends_in_balanced_values(sample):
        layout = _recognise(
            path, choice, names, is_4dn, [row.rpartition("\t")[0] for row in sample]
        )
        layout = layout._replace(width=layout.width + 1)
    else:
        layout = _recognise(path, choice, names, is_4dn, sample)
    named = {
        name.lower(): n for n, name in enumerate(names, 1) if name.lower() in STRANDS + QUALITIES
    }
    return layout._replace(extras={**layout.extras, **_columns(list(named), named.values())})


def _check_separator(sample: Sequence[str]) -> None:
    """A row of any format has two numbers, which a wrong separator hides."""
    unsplit = [
        row for row in sample if sum(bool(_IS_NUMBER(field)) for field in _splits(row)[0]) < 2
    ]
    for mark, name in SEPARATORS.items():
        if 2 * sum(row.count(mark) >= 2 for row in unsplit) > len(sample):
            raise LineError(
                f"the fields are separated by {name}; save the file with tabs or spaces"
            )


def _ends_in_balanced_values(sample: Sequence[str]) -> bool:
    """`cooler dump -b` adds a fraction to a pixel's 3 or 7 fields, or nothing if it is masked."""
    rows = [row.split("\t") for row in sample]
    if {len(row) for row in rows} not in ({4}, {8}):
        return False
    last = [row[-1].strip() for row in rows]
    if not all(field in ("", "nan") or _IS_NUMBER(field) for field in last):
        return False
    return 2 * sum(not field.isdecimal() for field in last) > len(rows)


def _recognise(
    path: str, choice: Choice, names: Sequence[str], is_4dn: bool, sample: Sequence[str]
) -> Layout:
    fits = Counter(fit for line in sample for fit in _fitting(line))
    width = count_fields(sample[0], 3) if sample else 0
    if named := _from_names(names, choice):
        # A known shape says more than the names do, such as that a `score` is the count.
        agreeing = {
            fit: n
            for fit, n in fits.items()
            if named.columns.items() <= _SHAPES[fit[0]][0].columns.items()
        }
        if is_4dn or choice.columns or choice.format or not agreeing:
            return named._replace(width=fits.most_common(1)[0][0][1] if fits else width)
        fits = Counter(agreeing)

    stated = choice.format or ("pairs" if is_4dn or not sample else None)
    votes: Counter[int] = Counter()
    for (shape, _), count in fits.items():
        if stated in (None, _SHAPES[shape][0].format):
            votes[shape] += count
    most = max(votes.values(), default=0)
    if stated == "juicer" and not most and width in _JUICER_EXTRA_SHORT:
        return _JUICER_EXTRA_SHORT[width]._replace(width=width)
    if stated and not most:
        return next(layout for layout, _ in _SHAPES if layout.format == stated)._replace(
            width=width
        )
    if not stated and 2 * most < len(sample):
        raise LineError(
            f"no known format has rows like {sample[0][:60]!r}; separate fields by tabs or "
            "spaces, and pass --format or --columns C1,P1,C2,P2"
        )
    best = [
        _SHAPES[shape][0]._replace(width=next(w for (s, w), _ in fits.most_common() if s == shape))
        for shape in sorted(votes)
        # A few faulty counts must be reported, not make the file pass for one without counts.
        if votes[shape] == most
        or ("count" in _SHAPES[shape][0].columns and 2 * votes[shape] >= most)
    ]
    by_format = {layout.format: layout for layout in sorted(best, key=lambda one: len(one.columns))}
    layout = by_format[stated or _break_tie(path, choice, by_format, sample)]
    could_have_counts = layout.format == "bedpe" and "bg2" in by_format
    if could_have_counts and (_may_be_binned(choice, sample) or _intervals_tile(sample)):
        return layout._replace(doubt=_COUNTS_IGNORED)
    return layout


def _intervals(sample: Sequence[str]) -> set[tuple[str, float, float]]:
    rows = [fields for line in sample if len(fields := _splits(line)[0]) > 5]
    return {
        (row[start - 1], float(row[start]), float(row[start + 1]))
        for row in rows
        for start in (1, 4)
        if _IS_NUMBER(row[start]) and _IS_NUMBER(row[start + 1])
    }


def _intervals_tile(sample: Sequence[str]) -> bool:
    """Bins of any size, from 0 or from 1, never overlap and often touch. Reads seldom do both."""
    neighbours = pairwise(sorted(_intervals(sample)))
    gaps = [after[1] - before[2] for before, after in neighbours if before[0] == after[0]]
    return min(gaps, default=-1) in (0, 1)


def _may_be_binned(choice: Choice, sample: Sequence[str]) -> bool:
    """Return whether there is a bin table, or the intervals of the sample lie on one grid."""
    if choice.bed_ids is not None:
        return True
    spans = [span[1:] for span in _intervals(sample)]
    # A chromosome's last bin is short, so the grid is read from the starts.
    grid = gcd(*(int(min(start, 2**62)) for start, _ in spans))
    return all(end - start <= grid for start, end in spans) or not grid


def _break_tie(path: str, choice: Choice, fitting: dict[str, Layout], sample: Sequence[str]) -> str:
    if len(fitting) == 1:
        return next(iter(fitting))
    endings = os.path.basename(path).lower().split(".")[1:]
    endings = ["hicpro-matrix" if ending == "matrix" else ending for ending in endings]
    hinted = [ending for ending in endings if ending in fitting]
    if hinted and (hinted[-1] != "hicpro-matrix" or choice.bed_ids is not None):
        return hinted[-1]
    if "coo" in fitting and not choice.bed_ids and not path.endswith((".matrix", ".matrix.gz")):
        return "coo"
    is_seven_wide = set(fitting) == {"bedpe", "bg2"} and fitting["bg2"].width == 7
    if is_seven_wide and _may_be_binned(choice, sample):
        return "bg2"
    raise LineError(
        f"the formats {' and '.join(sorted(fitting))} both fit; "
        "choose with --format, or give --columns"
    )
