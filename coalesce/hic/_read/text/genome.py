"""Reads chromosome sizes, and tables of bins or of other intervals."""

import io
import re
from collections.abc import Mapping
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from coalesce._common.types import Array
from coalesce.hic._bins import MAX_GENOME_BASES
from coalesce.hic._read.text import lines, table
from coalesce.hic._read.text.dialect import Dialect, filled, is_blank, is_number, read_preamble
from coalesce.hic._read.text.table import Column

_NOT_A_ROW = re.compile(rb'(?m)^("?#|track |browser ).*')
_SPLIT_THOUSANDS = re.compile(r".* \d{1,3}\t\d{3}").fullmatch
_SAMPLE_ROWS = 100


class Bed(NamedTuple):
    """A table of intervals, row by row as in its file."""

    path: str
    names: list[str]
    chrom: Array
    start: Array
    end: Array
    ids: Array | None
    """Column 4, if it numbers the bins."""


class _Rows(NamedTuple):
    """A small table, with every line but its rows blanked, so that line numbers hold."""

    path: str
    text: bytes
    dialect: Dialect
    first: list[str]
    """The fields of the first row, after any label."""
    labels: int
    """1 if rows start with a label, as R and pandas write them."""
    names: list[str]

    def position(self, pattern: str, default: int) -> int:
        """Return where the column is that has such a name, if the file names one so."""
        found = (at for at, name in enumerate(self.names) if re.fullmatch(pattern, name.lower()))
        return next(found, default)

    def try_parsing(self, columns: Mapping[str, Column]) -> table.Table:
        shifted = {key: Column(at + self.labels, kind) for key, (at, kind) in columns.items()}
        return table.parse(self.text, shifted, len(self.first) + self.labels, self.dialect)

    def parse(self, columns: Mapping[str, Column], form: str) -> table.Table:
        parsed = self.try_parsing(columns)
        if parsed.first_fault:
            message, line = parsed.first_fault
            raise lines.LineError(f"{message}; each line must be {form}", line).within(self.path, 0)
        return parsed


def read_table(path: str) -> bytes:
    """Return a small table's text, with its comments blanked."""
    blocks, before = [], 0
    for block in lines.read_blocks(path):
        try:
            lines.check_block(block, path)
        except lines.LineError as error:
            raise error.within(path, before) from None
        before += block.count(b"\n")
        blocks.append(_NOT_A_ROW.sub(b"", block))
    return b"".join(blocks) + b"\n"


def _load(path: str, numbers: int, *, may_be_empty: bool = False) -> _Rows:
    """Read a table whose rows are a name and at least so many numbers."""
    text = read_table(path)
    decoded = ((line.decode(errors="replace"), n) for n, line in enumerate(io.BytesIO(text)))
    head = [*islice((one for one in decoded if not is_blank(one[0])), _SAMPLE_ROWS)]

    def has_numbers(fields: list[str], start: int = 0, stop: int | None = None) -> bool:
        # Commas must not cut such as `chr1 248,956,422`.
        is_cut = _SPLIT_THOUSANDS("\t".join(fields[:2]))
        return not is_cut and sum(bool(is_number(one)) for one in fields[start:stop]) >= numbers

    # The numbers follow the name, or a label and the name; or else they are anywhere.
    is_row, is_labelled = (partial(has_numbers, start=at, stop=at + numbers) for at in (1, 2))
    dialect, titles, names = read_preamble(
        [line for line, _ in head], is_row, is_labelled, has_numbers
    )
    if head and dialect.cells(head[0][0]) == [*map(str, range(numbers + 1))]:
        names = dialect.cells(head[0][0])  # As pandas calls unnamed columns.
    if len(head) == (skipped := titles + bool(names)):
        if may_be_empty:
            return _Rows(path, b"", dialect, [], 0, [])
        raise ValueError(f"{path} lists no chromosomes; check the step that wrote it")
    line, number = head[skipped]
    first = filled(dialect.split(line))
    is_unnamed = len(first) == len(names) + 1 > 2 and first[0].isdecimal() and is_labelled(first)
    labels = int(names[:1] == [""] or is_unnamed)
    rows = b"\n" * number + text.split(b"\n", number)[-1]
    return _Rows(path, rows, dialect, first[labels:], labels, names[names[:1] == [""] :])


def _refuse(path: str, parsed: table.Table, row: Any, message: str) -> ValueError:
    return lines.LineError(message, int(parsed.line_of_row[row])).within(path, 0)


def read_chromsizes(path: str) -> dict[str, int]:
    """Read `name length` lines, such as a `.fai` has, or a BED with a line per chromosome."""
    rows = _load(path, 1)
    is_bed = len(rows.first) > 2 and rows.first[1] == "0"
    columns = {
        "name": Column(rows.position("name|chr(om(osome)?)?", 0), "name"),
        "length": Column(rows.position("length|size", 2 if is_bed else 1), "integer"),
    }
    parsed = rows.parse(columns, "a name and a length")
    codes, distinct = parsed.columns["name"]
    sizes: dict[str, int] = {}
    for row, (code, length) in enumerate(
        zip(codes, parsed.columns["length"].tolist(), strict=True)
    ):
        name = distinct[code]
        if length < 1:
            raise _refuse(path, parsed, row, f"the length of {name} must be positive; got {length}")
        if length > MAX_GENOME_BASES:
            message = f"{name} is longer than the limit of {MAX_GENOME_BASES:,} bases"
            raise _refuse(path, parsed, row, message)
        if sizes.setdefault(name, length) != length:
            raise _refuse(
                path, parsed, row, f"{name} has two lengths, {sizes[name]} and {length}; keep one"
            )
    return sizes


def _intervals(rows: _Rows, noun: str) -> tuple[Bed, table.Table]:
    columns = {
        "chrom": Column(rows.position("chr(om(osome)?)?|seqnames", 0), "name"),
        "start": Column(rows.position("(chrom)?start", 1), "integer"),
        "end": Column(rows.position("(chrom)?end", 2), "integer"),
    }
    parsed = rows.parse(columns, "a chromosome, a start and an end")
    (chrom, names), start, end = (parsed.columns[key] for key in columns)
    if (empty := np.flatnonzero((start < 0) | (end <= start))).size:
        raise _refuse(rows.path, parsed, empty[0], f"a {noun} must have 0 <= start < end")
    return Bed(rows.path, names, chrom, start, end, None), parsed


def read_regions(path: str) -> Bed:
    """Read any `chrom start end` lines, or none."""
    return _intervals(_load(path, 2, may_be_empty=True), "region")[0]


def read_bed(path: str) -> Bed:
    """Read `chrom start end [id]` lines that do not overlap."""
    (_, names, chrom, start, end, _), parsed = _intervals(rows := _load(path, 2), "bin")
    order = np.lexsort((start, chrom))
    before, after = order[:-1], order[1:]
    if (clashes := after[(chrom[before] == chrom[after]) & (start[after] < end[before])]).size:
        raise _refuse(path, parsed, clashes[0], "this bin overlaps another; bins must be disjoint")

    fourth = rows.try_parsing({"id": Column(3, "integer")})
    ids = fourth.columns["id"]
    is_numbered = not fourth.malformed and bool(np.diff(np.sort(ids)).all())
    return Bed(path, names, chrom.astype(np.int64), start, end, ids if is_numbered else None)
