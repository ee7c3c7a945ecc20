"""Parses chosen columns of a block of lines, and says what is wrong with its first faulty one."""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

import numpy as np

from coalesce._common.types import Array
from coalesce.hic._read.text import fields
from coalesce.hic._read.text.spans import as_names, as_numbers, decode

Kind = Literal["name", "tag", "integer", "number"]
"""A tag is a name that a row may lack."""

SEPARATORS = {";": "semicolons", ",": "commas", "|": "vertical bars"}
"""What people put between fields by mistake."""
_CODES = {
    "name": fields.NAME,
    "tag": fields.TAG,
    "integer": fields.INTEGER,
    "number": fields.NUMBER,
}
_FROM_SPANS = {"name": as_names, "tag": as_names, "number": as_numbers}
_WANTED = {"name": "a name", "integer": "a whole number", "number": "a number"}


class Column(NamedTuple):
    """A field's position, from 0, and what it holds."""

    position: int
    kind: Kind


class Table(NamedTuple):
    """The rows of a block that could be parsed."""

    columns: dict[str, Any]
    lines: int
    line_of_row: Array
    malformed: int
    first_fault: tuple[str, int] | None


def parse(block: bytes, columns: Mapping[str, Column], width: int, *, exact: bool = False) -> Table:
    """Parse `columns`. The file's rows usually have `width` fields, and if `exact`, never more."""
    text = fields.padded(block)
    lines = fields.count_lines(text, len(block))
    wanted = np.array([(position, _CODES[kind]) for position, kind in columns.values()])
    needed = 1 + max(position for position, kind in columns.values() if kind != "tag")
    widths = needed, width, width if exact and width else len(block)
    bounds, faults = np.empty((wanted[:, 0].max() + 2, 2), np.int64), np.empty(1, fields.FAULT)
    out, line_of_row = np.empty((len(columns), lines), np.int64), np.empty(lines, np.int64)
    rows, malformed = fields.read_rows(
        text, len(block), wanted, widths, bounds, out, line_of_row, faults
    )
    parsed = {
        key: _FROM_SPANS[kind](text, values) if kind in _FROM_SPANS else values
        for (key, (_, kind)), values in zip(columns.items(), out[:, :rows], strict=True)
    }
    first = None
    if malformed:
        line, *fault = faults[0].item()
        first = _explain(block.split(b"\n", line + 1)[line], text, columns, *fault), line
    return Table(parsed, lines, line_of_row[:rows], malformed, first)


def _explain(
    line: bytes,
    text: Array,
    columns: Mapping[str, Column],
    width: int,
    expected: int,
    column: int,
    span: int,
) -> str:
    if width < expected:
        used = [name for mark, name in SEPARATORS.items() if line.count(ord(mark)) + 1 >= expected]
        hint = f" (tabs or spaces must separate them, not {used[0]})" if used else ""
        return f"the row is short, with {width} of {expected} fields{hint}"
    if column < 0:
        return "the row has more fields than the others, as when a line break is lost"
    key, (position, kind) = list(columns.items())[column]
    return f"{key} in column {position + 1} is {decode(text, span)[:40]!r}, not {_WANTED[kind]}"
