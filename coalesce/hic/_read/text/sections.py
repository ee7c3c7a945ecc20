"""Separates headers from rows. Files joined with `cat` have a header before each section."""

import io
import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from typing import NamedTuple

from coalesce.hic._read.text import formats
from coalesce.hic._read.text.formats import Choice, Layout
from coalesce.hic._read.text.lines import LineError, check_block
from coalesce.hic._read.text.recognition import recognise
from coalesce.hic._read.text.table import Column, Table, parse

_SAMPLE_ROWS = 100
_HICKIT_CHROMOSOME = re.compile(r"#chromosome:\s*\S+\s+0*[1-9][0-9]{0,17}\s*")


class Section(NamedTuple):
    """What a header says of the rows after it."""

    layout: Layout
    chromsizes: dict[str, int]
    names_line: bytes = b""
    """The row of column names, if any, which may come again."""
    assembly: str = ""


class Piece(NamedTuple):
    """Rows of one section, and the header lines that came since the previous piece."""

    rows: bytes
    skipped: int
    section: Section

    def parse(self, extras: Mapping[str, Column]) -> Table:
        """Return the columns that the section's layout lists, and some more."""
        format, columns, width, *_ = self.section.layout
        return parse(self.rows, {**columns, **extras}, width, exact=format in formats.BY_BIN_ID)


def _is_4dn_header(line: str) -> bool:
    starts = ("#chromsize:", "#columns:", "## pairs format")
    return line.startswith(starts) or _HICKIT_CHROMOSOME.fullmatch(line) is not None


class _Header:
    def __init__(self) -> None:
        self.chromsizes: dict[str, int] = {}
        self.names: list[str] = []
        self.names_line = b""
        self.is_4dn = False
        self.assembly = ""

    def read_comment(self, line: str) -> None:
        key, _, rest = line.partition(":")
        self.is_4dn |= _is_4dn_header(line)
        if key == "#columns":
            self.names = rest.split()
        elif key == "#genome_assembly":
            self.assembly = rest.strip()
        elif key == "#chromsize" or _HICKIT_CHROMOSOME.fullmatch(line):
            fields = rest.split()
            if len(fields) != 2 or not re.fullmatch(r"0*[1-9][0-9]{0,17}", fields[1]):
                raise LineError(
                    f"write this as '#chromsize: NAME LENGTH'; got {line.strip()[:60]!r}"
                )
            name, length = fields[0], int(fields[1])
            if self.chromsizes.setdefault(name, length) != length:
                raise LineError(
                    f"{name} has two lengths, {self.chromsizes[name]} and {length}; keep one"
                )
        elif not self.is_4dn and ":" not in line and "chrom1" in line:
            self.names = formats.column_names(line) or self.names


def split_sections(
    blocks: Iterable[bytes], path: str, choice: Choice, section: Section | None = None
) -> Iterator[Piece | LineError]:
    """Yield the rows of `blocks`, given the `section` that they start in, if not the first.

    A fault is yielded, not raised, so that it stays behind the pieces that are still being parsed.
    """
    header, skipped = _Header(), 0

    def open_section(rows: bytes) -> Section:
        if section and not header.is_4dn and header.names_line in (b"", section.names_line):
            return section
        lines = (line.decode(errors="replace") for line in io.BytesIO(rows) if line.strip())
        sample = [line.rstrip("\n") for line in islice(lines, _SAMPLE_ROWS)]
        layout = recognise(path, choice, header.names, header.is_4dn, sample)
        return Section(layout, header.chromsizes, header.names_line, header.assembly)

    try:
        for block in blocks:
            check_block(block, path)
            start = 0
            while start < len(block):
                end = block.find(b"\n", start) + 1 or len(block)
                if _read_header_line(block[start:end], header, section, choice):
                    skipped, start = skipped + 1, end
                    continue
                names_line = header.names_line or (section.names_line if section else b"")
                rows, end = _rows_before_header(block, start, names_line, choice)
                section = open_section(rows)
                yield Piece(rows, skipped, section)
                header, skipped, start = _Header(), 0, end
        if section is None and not (
            header.is_4dn or header.names or choice.format or choice.columns
        ):
            raise LineError("there is no header and no row; check the step that wrote this")
        if skipped or section is None:
            yield Piece(b"", skipped, open_section(b""))
    except LineError as error:
        yield LineError(error.message, error.line + skipped)


def _read_header_line(raw: bytes, header: _Header, section: Section | None, choice: Choice) -> bool:
    """Take in a line if it is blank, a comment or a row of column names."""
    line = raw.decode(errors="replace")
    if not line.strip() or (section is None and line.startswith(("track name=", "track type="))):
        return True
    if line.startswith("#"):
        if is_comment := formats.is_comment(line, choice):
            header.read_comment(line)
        return is_comment
    if section is not None and not header.is_4dn:
        return raw == section.names_line
    if header.names_line or not (names := formats.column_names(line)):
        return False
    header.names, header.names_line = header.names or names, raw
    return True


def _rows_before_header(
    block: bytes, start: int, names_line: bytes, choice: Choice
) -> tuple[bytes, int]:
    """Return the rows up to the next header or the block's end, and where that is.

    Comments and repeats of the row of names become blank lines, so that line numbers hold.
    """
    kept, end = [], len(block)
    # One byte is found far quicker than two, and most blocks have no `#` at all.
    position = start if block.find(b"#", start) >= 0 else end
    while position := block.find(b"\n#", position) + 1:
        stop = block.find(b"\n", position) % (len(block) + 1)
        line = block[position:stop].decode(errors="replace")
        if not formats.is_comment(line, choice):
            continue
        if _is_4dn_header(line) or ("chrom1" in line and block.startswith(b"\n#", stop)):
            end = position
            break
        kept.append(block[start:position])
        start = stop
    rows = b"".join([*kept, block[start:end]]) if kept else block[start:end]
    while names_line and (repeat := b"\n" + names_line) in rows:
        rows = rows.replace(repeat, b"\n\n")
    return rows, end
