"""Reads chromosome sizes and bin tables."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from coalesce._common.types import Array
from coalesce.hic._read.text import formats, lines, table
from coalesce.hic._read.text.table import Column

_NOT_A_ROW = re.compile(rb"(?m)^(#|track |browser ).*")


class Bed(NamedTuple):
    """A bin table, row by row as in its file."""

    path: str
    names: list[str]
    chrom: Array
    start: Array
    end: Array
    ids: Array | None
    """Column 4, if it numbers the bins."""


def _load(path: str) -> bytes:
    """Return the file with every line but its rows blanked, so that line numbers hold."""
    blocks, before = [], 0
    for block in lines.read_blocks(path):
        try:
            lines.check_block(block, path)
        except lines.LineError as error:
            raise error.within(path, before) from None
        before += block.count(b"\n")
        blocks.append(_NOT_A_ROW.sub(b"", block))
    text = b"".join(blocks) + b"\n"
    first = text.lstrip().partition(b"\n")[0]
    if formats.column_names(first.decode(errors="replace")):
        text = text.replace(first, b"", 1)
    if not text.strip():
        raise ValueError(f"{path} lists no chromosomes; check the step that wrote it")
    return text


def _parse(path: str, text: bytes, columns: Mapping[str, Column], form: str) -> table.Table:
    parsed = _table(text, columns)
    if parsed.first_fault:
        message, line = parsed.first_fault
        raise lines.LineError(f"{message}; each line must be {form}", line).within(path, 0)
    return parsed


def _first_line(text: bytes) -> str:
    return text.lstrip().partition(b"\n")[0].decode(errors="replace")


def _table(text: bytes, columns: Mapping[str, Column]) -> table.Table:
    least = 1 + max(column.position for column in columns.values())
    width = formats.count_fields(_first_line(text), least)
    return table.parse(text.rstrip() + b"\n", columns, width)


def _refuse(path: str, parsed: table.Table, row: Any, message: str) -> ValueError:
    return lines.LineError(message, int(parsed.line_of_row[row])).within(path, 0)


def read_chromsizes(path: str) -> dict[str, int]:
    """Read `name length` lines, such as a `.fai` has, or a BED with a line per chromosome."""
    text = _load(path)
    is_bed = len(first := _first_line(text).split()) > 2 and first[1] == "0"
    columns = {"name": Column(0, "name"), "length": Column(2 if is_bed else 1, "integer")}
    parsed = _parse(path, text, columns, "a name and a length")
    codes, distinct = parsed.columns["name"]
    sizes: dict[str, int] = {}
    for row, (code, length) in enumerate(
        zip(codes, parsed.columns["length"].tolist(), strict=True)
    ):
        name = distinct[code]
        if length < 1:
            raise _refuse(path, parsed, row, f"the length of {name} must be positive; got {length}")
        if sizes.setdefault(name, length) != length:
            raise _refuse(
                path, parsed, row, f"{name} has two lengths, {sizes[name]} and {length}; keep one"
            )
    return sizes


def read_bed(path: str) -> Bed:
    """Read `chrom start end [id]` lines that do not overlap."""
    text = _load(path)
    columns = {
        "chrom": Column(0, "name"),
        "start": Column(1, "integer"),
        "end": Column(2, "integer"),
    }
    parsed = _parse(path, text, columns, "a chromosome, a start and an end")
    (chrom, names), start, end = (parsed.columns[key] for key in columns)
    if (empty := np.flatnonzero((start < 0) | (end <= start))).size:
        raise _refuse(path, parsed, empty[0], "a bin must have 0 <= start < end")
    order = np.lexsort((start, chrom))
    before, after = order[:-1], order[1:]
    if (clashes := after[(chrom[before] == chrom[after]) & (start[after] < end[before])]).size:
        raise _refuse(path, parsed, clashes[0], "this bin overlaps another; bins must be disjoint")

    fourth = _table(text, {"id": Column(3, "integer")})
    ids = fourth.columns["id"]
    is_numbered = not fourth.malformed and bool(np.diff(np.sort(ids)).all())
    return Bed(path, names, chrom.astype(np.int64), start, end, ids if is_numbered else None)
