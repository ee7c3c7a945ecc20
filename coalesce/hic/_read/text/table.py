"""Parses chosen columns of a block of lines.

Tidy blocks go through Arrow's CSV reader. Any other block is split by Arrow's string kernels,
which is slower but takes any mix of tabs and spaces and can say what is wrong with each line.
"""

import io
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from coalesce._common.types import Array

Kind = Literal["name", "tag", "integer", "number"]
"""A tag is a name that a row may lack."""

NUMBER = r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?"
SEPARATORS = {";": "semicolons", ",": "commas", "|": "vertical bars"}
"""What people put between fields by mistake."""
_PLAIN_INTEGER = r"^-?\d{1,18}$"
_PADDING = " \"'"
_EXACT_IN_FLOAT = 2**53
_NAMES = pa.dictionary(pa.int32(), pa.binary())
_CSV_TYPES = {"name": _NAMES, "tag": _NAMES, "integer": pa.int64(), "number": pa.string()}


class Column(NamedTuple):
    """A field's position, from 0, and what it holds."""

    position: int
    kind: Kind


class Names(NamedTuple):
    """A column of text: row `i` holds `distinct[codes[i]]`."""

    codes: Array
    distinct: list[str]


class Table(NamedTuple):
    """The rows of a block that could be parsed."""

    columns: dict[str, Any]
    lines: int
    line_of_row: Array | None = None
    """`None` where every line is a row."""
    malformed: int = 0
    first_fault: tuple[str, int] | None = None


def parse(block: bytes, columns: Mapping[str, Column], width: int, *, exact: bool = False) -> Table:
    """Parse `columns`. The file's rows usually have `width` fields, and if `exact`, never more."""
    most = width if exact and width else len(block)
    try:
        table = _parse_tidy(block, columns, width, most)
    except pa.ArrowInvalid:
        table = None
    return table or _parse_any(block, columns, width, most)


def whole_if_possible(numbers: Array) -> Array:
    """Return floats as int64 if that loses nothing, else as float64."""
    if np.all((np.abs(numbers) <= _EXACT_IN_FLOAT) & (numbers == np.floor(numbers))):
        return numbers.astype(np.int64)
    return numbers.astype(np.float64, copy=False)


def _needed(columns: Mapping[str, Column]) -> int:
    return 1 + max(column.position for column in columns.values() if column.kind != "tag")


def _names(encoded: Any) -> Names:
    distinct = [name.decode(errors="replace") for name in encoded.dictionary.to_pylist()]
    return Names(encoded.indices.to_numpy(), distinct)


def _parse_tidy(block: bytes, columns: Mapping[str, Column], width: int, most: int) -> Table | None:
    delimiter = b"\t" if b"\t" in block else b" "
    fields = io.BytesIO(block).readline().rstrip(b"\n").split(delimiter)
    if not _needed(columns) <= len(fields) <= most or not block.endswith(b"\n"):
        return None
    # The reader holds all rows to the first one's field count, so only that row can shift unseen.
    if not all(fields[:-1]) or (len(fields) != width and any(b" " in field for field in fields)):
        return None
    present = {key: column for key, column in columns.items() if column.position < len(fields)}
    types = {str(column.position): _CSV_TYPES[column.kind] for column in present.values()}
    table = csv.read_csv(
        pa.py_buffer(block),
        csv.ReadOptions(
            use_threads=False,
            block_size=len(block) + 1,
            column_names=list(map(str, range(len(fields)))),
        ),
        csv.ParseOptions(delimiter=delimiter.decode(), quote_char=False, ignore_empty_lines=False),
        csv.ConvertOptions(column_types=types, include_columns=list(types), null_values=[]),
    )
    parsed: dict[str, Any] = {}
    for key, (position, kind) in present.items():
        column = table.column(str(position))
        array = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
        if kind in ("name", "tag"):
            parsed[key] = names = _names(array)
            if any(
                name != name.strip(_PADDING) or " " in name or not name for name in names.distinct
            ):
                return None
        else:
            parsed[key] = array.to_numpy() if kind == "integer" else _numbers(array)
    return Table(parsed, table.num_rows)


def _numbers(text: Any) -> Array:
    try:
        integers: Array = pc.cast(text, pa.int64()).to_numpy()
    except pa.ArrowInvalid:
        return whole_if_possible(pc.cast(text, pa.float64()).to_numpy())
    return integers


def _flags(array: Any) -> Array:
    flags: Array = array.to_numpy(zero_copy_only=False)
    return flags


def _integers(text: Any) -> tuple[Array, Array]:
    """Return whole numbers, also as R and pandas write them (`1e+05`, `7.0`), and which are."""
    is_plain = pc.match_substring_regex(text, _PLAIN_INTEGER)
    values, valid = (
        pc.cast(pc.if_else(is_plain, text, "0"), pa.int64()).to_numpy(),
        _flags(is_plain),
    )
    if valid.all():
        return values, valid
    is_number = pc.match_substring_regex(text, f"^{NUMBER}$")
    floats = pc.cast(pc.if_else(is_number, text, "0.5"), pa.float64()).to_numpy()
    # Whatever is too large to be exact is beyond every chromosome, and is refused as that.
    others = np.clip(floats, -(2**62), 2**62).astype(np.int64)
    return np.where(valid, values, others), valid | (floats == np.floor(floats))


class _Split(NamedTuple):
    """One way of cutting lines into fields: how many each has, their text, and their validity."""

    widths: Array
    text: dict[str, Any]
    valid: dict[str, Array]

    def is_sound(self) -> Array:
        sound: Array = np.logical_and.reduce(list(self.valid.values()))
        return sound


def _split(fields: Any, columns: Mapping[str, Column]) -> _Split:
    offsets = fields.offsets.to_numpy()
    widths, text, valid = np.diff(offsets), {}, {}
    for key, (position, kind) in columns.items():
        found = fields.values.take(pa.array(offsets[:-1] + position, mask=widths <= position))
        text[key] = found = pc.ascii_trim(found.fill_null(""), _PADDING)
        if kind == "name":
            valid[key] = pc.binary_length(found).to_numpy() > 0
        elif kind == "integer":
            valid[key] = _integers(found)[1]
        elif kind == "number":
            valid[key] = _flags(pc.match_substring_regex(found, f"^{NUMBER}$"))
    return _Split(widths, text, valid)


def _parse_any(block: bytes, columns: Mapping[str, Column], width: int, most: int) -> Table:
    # Viewed as text unchecked, since read names need not be UTF-8.
    whole = pa.array([block.removesuffix(b"\n")], pa.binary()).view(pa.string())
    lines = pc.split_pattern(whole, "\n").values
    trimmed = pc.ascii_trim_whitespace(lines)
    numbers = np.flatnonzero(pc.binary_length(trimmed).to_numpy())
    by_tab = _split(pc.split_pattern(lines.take(numbers), "\t"), columns)
    by_space = _split(pc.ascii_split_whitespace(trimmed.take(numbers)), columns)

    # Tabs come first, for read names with spaces. A line that has lost a field between two tabs
    # must not have its later fields shifted left.
    needed = _needed(columns)
    tabbed = by_tab.widths >= needed
    use_tabs = by_tab.is_sound() | (tabbed & ((by_space.widths < width) | ~by_space.is_sound()))
    use_tabs &= ~(by_space.is_sound() & (by_space.widths == width))
    split = _Split(
        np.where(use_tabs, by_tab.widths, by_space.widths),
        {key: pc.if_else(use_tabs, by_tab.text[key], by_space.text[key]) for key in columns},
        {key: np.where(use_tabs, by_tab.valid[key], by_space.valid[key]) for key in by_tab.valid},
    )
    sound, expected = split.is_sound() & (by_space.widths <= most), np.full(len(numbers), needed)
    if not block.endswith(b"\n") and len(numbers) and split.widths[-1] == needed < width:
        # The file stops in the middle of a row, perhaps in the middle of a number that we use.
        sound[-1], expected[-1] = False, width

    parsed: dict[str, Any] = {}
    for key, (_, kind) in columns.items():
        text = split.text[key].filter(sound)
        if kind in ("name", "tag"):
            parsed[key] = _names(text.view(pa.binary()).dictionary_encode())
        else:
            parsed[key] = _integers(text)[0] if kind == "integer" else _numbers(text)
    faults = np.flatnonzero(~sound)
    first = None
    if len(faults):
        number = int(numbers[faults[0]])
        line = lines.view(pa.binary())[number].as_py().decode(errors="replace")
        first = _explain(split, columns, faults[0], expected[faults[0]], line), number
    return Table(parsed, len(lines) if block else 0, numbers[sound], len(faults), first)


def _explain(
    split: _Split, columns: Mapping[str, Column], row: int, expected: int, line: str
) -> str:
    if split.widths[row] < expected:
        used = [name for mark, name in SEPARATORS.items() if line.count(mark) + 1 >= expected]
        hint = f" (tabs or spaces must separate them, not {used[0]})" if used else ""
        return f"the row is short, with {split.widths[row]} of {expected} fields{hint}"
    key = next((key for key, valid in split.valid.items() if not valid[row]), None)
    if key is None:
        return "the row has more fields than the others, as when a line break is lost"
    found = split.text[key].view(pa.binary())[row].as_py().decode(errors="replace")
    wanted = {"name": "a name", "integer": "a whole number", "number": "a number"}
    position, kind = columns[key]
    return f"{key} in column {position + 1} is {found[:40]!r}, not {wanted[kind]}"
