"""Parses chosen columns of a block of lines, and says what is wrong with its first faulty one."""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

import numpy as np

from coalesce._common.types import Array
from coalesce.hic._read.text import fields
from coalesce.hic._read.text.dialect import SPACE, TAB, Dialect, is_number, may_be_thousands
from coalesce.hic._read.text.spans import as_names, as_numbers, as_text, decode

Kind = Literal["name", "tag", "text", "integer", "number"]
"""A tag is a name that a row may lack. Text is a name of which there may be millions."""

_CODES = {
    "name": fields.NAME,
    "tag": fields.TAG,
    "text": fields.NAME,
    "integer": fields.INTEGER,
    "number": fields.NUMBER,
}
_FROM_SPANS = {"name": as_names, "tag": as_names, "text": as_text, "number": as_numbers}
_WAYS = {TAB: (fields.BY_TABS, fields.BY_RUNS), SPACE: (fields.BY_RUNS, fields.BY_EACH_SPACE)}
_SEPARATOR_NAMES = {TAB: "tabs", SPACE: "spaces", ",": "commas", ";": "semicolons", "|": "bars"}
_WANTED = {"name": "a name", "text": "a name", "integer": "a whole number", "number": "a number"}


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
    text: Array
    row_starts: Array
    """As `read_rows` gives them."""
    dialect: Dialect


def parse(
    block: bytes,
    columns: Mapping[str, Column],
    width: int,
    dialect: Dialect,
    *,
    exact: bool = False,
) -> Table:
    """Parse `columns`. The file's rows usually have `width` fields, and if `exact`, never more."""
    text = fields.padded(block)
    if dialect.separator not in _WAYS:
        fields.separate_by_tabs(text, ord(dialect.separator))
    ways = _WAYS.get(dialect.separator, (fields.BY_TABS, fields.BY_TABS))
    decimal = ord(dialect.decimal or "\0") if dialect.separator == ";" else fields.POINTS_ONLY
    lines = fields.count_lines(text, len(block))
    wanted = np.array([(position, _CODES[kind]) for position, kind in columns.values()])
    needed = 1 + max(position for position, kind in columns.values() if kind != "tag")
    widths = needed, width, width if exact and width else len(text)
    bounds = np.empty((max(wanted[:, 0].max(), width) + 2, 2), np.int64)
    faults = np.empty(1, fields.FAULT)
    out, places = np.empty((len(columns), lines), np.int64), np.empty((2, lines), np.int64)
    rows, malformed = fields.read_rows(
        text, len(block), wanted, widths, (*ways, decimal), bounds, out, *places, faults
    )
    parsed = {
        key: _FROM_SPANS[kind](text, values) if kind in _FROM_SPANS else values
        for (key, (_, kind)), values in zip(columns.items(), out[:, :rows], strict=True)
    }
    first = None
    if malformed:
        line, *fault = faults[0].item()
        first = _explain(text, columns, dialect, *fault), line
    return Table(parsed, lines, places[0, :rows], malformed, first, text, places[1, :rows], dialect)


def _explain(
    text: Array,
    columns: Mapping[str, Column],
    dialect: Dialect,
    width: int,
    expected: int,
    column: int,
    span: int,
) -> str:
    if width < expected:
        separator = _SEPARATOR_NAMES[dialect.separator]
        return f"the row is short, with {width} of {expected} fields between {separator}"
    if column < 0:
        return "the row has more fields than the others, as when a line break is lost"
    key, (position, kind) = list(columns.items())[column]
    field = decode(text, span)
    fault = f"not {_WANTED[kind]}"
    if dialect.separator == ";" and may_be_thousands(field) and field[-4] != dialect.decimal:
        fault = "which may have thousands or decimals (save the file with tabs)"
    elif kind == "number" and is_number(field):
        fault = "beyond the limit of 2**63 - 1"
    return f"{key} in column {position + 1} is {field[:40]!r}, {fault}"
