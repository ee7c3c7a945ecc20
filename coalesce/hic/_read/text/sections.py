"""Separates headers from rows. Files joined with `cat` have a header before each section."""

import io
import re
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from hashlib import blake2b
from itertools import islice
from typing import NamedTuple
from weakref import WeakValueDictionary

from coalesce.hic._bins import MAX_GENOME_BASES
from coalesce.hic._read.text import formats
from coalesce.hic._read.text.dialect import (
    TAB,
    Dialect,
    Preamble,
    are_column_names,
    is_blank,
    read_preamble,
    split_anywhere,
)
from coalesce.hic._read.text.formats import Choice, Layout
from coalesce.hic._read.text.lines import LineError, check_block
from coalesce.hic._read.text.recognition import recognise
from coalesce.hic._read.text.table import Column, Table, parse

_SAMPLE_ROWS = 100
# The second form is hickit's, whose key is also used for comments.
_CHROMSIZE_LINE = r'"?#(?:chromsize:.*|chromosome:[^\S\n]*\S+[^\S\n]+\d+[^\S\n]*)(?:\n|\Z)'
_CHROMSIZE_LINES = re.compile(f"(?i:{_CHROMSIZE_LINE})++".encode())
_NAME_AND_LENGTH = re.compile(r'[\s,;"]*(\S+?)"?[\s,;|]+"?0*([1-9][0-9]*)[\s,;|"]*')
_STARTS_4DN_HEADER = re.compile(f"(?i)#columns:|## pairs format|{_CHROMSIZE_LINE}").match


class Section(NamedTuple):
    """What a header says of the rows after it."""

    layout: Layout
    dialect: Dialect
    chromsizes: dict[str, int]
    names_line: bytes = b""
    """The row of column names, if any, which may come again."""
    assembly: str = ""
    comments: tuple[str, ...] = ()
    """The lines that start with `#`, but for the chromosomes' sizes, if they were asked for."""


class Piece(NamedTuple):
    """Rows of one section, and the header lines that came since the previous piece."""

    rows: bytes
    skipped: int
    section: Section

    def parse(self, extras: Mapping[str, Column]) -> Table:
        """Return the columns that the section's layout lists, and some more."""
        format, columns, width, *_ = self.section.layout
        is_exact = format in formats.BY_BIN_ID
        return parse(self.rows, {**columns, **extras}, width, self.section.dialect, exact=is_exact)


class _Chromsizes(dict[str, int]):
    """Lengths that all inputs with the same header share, so nothing may edit them."""


_chromsizes_in_use: WeakValueDictionary[bytes, _Chromsizes] = WeakValueDictionary()


def _with_chromsizes(known: dict[str, int], text: bytes) -> dict[str, int]:
    """Return `known` and what some `#chromsize:` lines list, which may be many scaffolds."""
    digest = blake2b(text).digest()
    if not known and (shared := _chromsizes_in_use.get(digest)):
        return shared
    sizes = _Chromsizes(known)
    for number, line in enumerate(text.decode(errors="replace").rstrip("\n").split("\n")):
        if not (found := _NAME_AND_LENGTH.fullmatch(line, line.index(":") + 1)):
            message = f"write this as '#chromsize: NAME LENGTH'; got {line.strip()[:60]!r}"
            raise LineError(message, number)
        name, length = found[1], int(found[2][:20])
        if length > MAX_GENOME_BASES:
            message = f"{name} is longer than the limit of {MAX_GENOME_BASES:,} bases"
            raise LineError(message, number)
        if sizes.setdefault(name, length) != length:
            raise LineError(f"{name} has two lengths, {sizes[name]} and {length}; keep one", number)
    if not known:
        _chromsizes_in_use[digest] = sizes
    return sizes


class _Header:
    """The lines since the last row."""

    def __init__(self, choice: Choice, previous: Section | None) -> None:
        self.choice, self.previous = choice, previous
        self.chromsizes: dict[str, int] = {}
        self.names: list[str] = []
        self.names_line = b""
        self.is_4dn = False
        self.assembly = ""
        self.comments: list[str] = []
        self.lines = 0
        self._preamble: Preamble | None = None
        self._preamble_lines = 0

    def read(self, block: bytes, start: int) -> int:
        """Take in the lines of a block from `start` on, and return where its rows begin."""
        while start < len(block):
            if found := _CHROMSIZE_LINES.match(block, start):
                self.chromsizes, self.is_4dn = _with_chromsizes(self.chromsizes, found[0]), True
                end = found.end()
            else:
                end = block.find(b"\n", start) + 1 or len(block)
                if not self._read_line(block, start, end):
                    break
            self.lines, start = self.lines + 1 + block.count(b"\n", start, end - 1), end
        return start

    def _read_line(self, block: bytes, start: int, end: int) -> bool:
        """Take in a line if it is blank, a comment, a title or a row of column names."""
        line = block[start:end].decode(errors="replace")
        if not self._has_fields(line):
            self._read_comment(line.lstrip('"'))
            if self.choice.keeps_comments and line.startswith(("#", '"#')):
                self.comments.append(block[start:end].decode(errors="surrogateescape"))
            return True
        if self.previous and not self.is_4dn:
            return block[start:end] == self.previous.names_line
        if self._preamble is None:
            tests = partial(formats.is_row, self.choice), formats.may_be_row
            self._preamble = read_preamble(self._sample(block, start), *tests)
        _, titles, names = self._preamble
        if self._preamble_lines == titles + bool(names):
            return False
        if self._preamble_lines == titles:
            self.names, self.names_line = self.names or names, block[start:end]
        self._preamble_lines += 1
        return True

    def _has_fields(self, line: str) -> bool:
        if line.startswith(("#", '"#')):
            return not formats.is_comment(line, self.choice)
        is_track = not self.previous and line.startswith(("track name=", "track type="))
        return not (is_track or is_blank(line))

    def _read_comment(self, line: str) -> None:
        key, _, rest = line.partition(":")
        self.is_4dn |= bool(_STARTS_4DN_HEADER(line))
        if key.lower() == "#columns":
            self.names = split_anywhere(rest)
        elif key.lower() == "#genome_assembly":
            self.assembly = rest.strip(' \t\n,;|"')
        elif not self.is_4dn and ":" not in line and "chrom1" in line.lower():
            names = split_anywhere(line.lstrip("#"))
            self.names = names if are_column_names(names) else self.names

    def _sample(self, block: bytes, start: int) -> list[str]:
        (stream := io.BytesIO(block)).seek(start)
        lines = (line.decode(errors="replace") for line in stream)
        return [*islice(filter(self._has_fields, lines), _SAMPLE_ROWS)]

    def section(self, path: str, rows: bytes) -> Section:
        """Return what holds for the `rows` that follow."""
        if self.previous and not self.is_4dn:
            return self.previous
        dialect = self._preamble.dialect if self._preamble else Dialect()
        sample = [dialect.split(line, len(self.names)) for line in self._sample(rows, 0)]
        may_be_names = sample[:1] == [["0", "1", "2"]] and dialect.separator == ","
        if may_be_names and not (self.names or self.choice.format):
            raise LineError(
                "0,1,2 may be what pandas calls unnamed columns; delete that line, or pass "
                "--format coo if it is a pixel"
            )
        layout = recognise(path, self.choice, self.names, self.is_4dn, sample)
        # A spreadsheet pads these lines, and may quote them.
        padding = "\n" if dialect.separator == TAB else f'\n"{dialect.separator}'
        comments = tuple(line.lstrip('"').rstrip(padding) for line in self.comments)
        return Section(layout, dialect, self.chromsizes, self.names_line, self.assembly, comments)


def split_sections(
    blocks: Iterable[bytes], path: str, choice: Choice, section: Section | None = None
) -> Iterator[Piece | LineError]:
    """Yield the rows of `blocks`, given the `section` that they start in, if not the first.

    A fault is yielded, not raised, so that it stays behind the pieces that are still being parsed.
    """
    header = _Header(choice, section)
    try:
        for block in _with_whole_head(iter(blocks)):
            check_block(block, path)
            start = 0
            while (start := header.read(block, start)) < len(block):
                names_line = header.names_line or (section.names_line if section else b"")
                rows, start = _rows_before_header(block, start, names_line, choice)
                section = header.section(path, rows)
                yield Piece(rows, header.lines, section)
                header = _Header(choice, section)
        if section is None and not (
            header.is_4dn or header.names or choice.format or choice.columns
        ):
            raise LineError("there is no header and no row; check the step that wrote this")
        if header.lines or section is None:
            yield Piece(b"", header.lines, header.section(path, b""))
    except LineError as error:
        yield LineError(error.message, error.line + header.lines)


def _with_whole_head(blocks: Iterator[bytes]) -> Iterator[bytes]:
    """Join the first blocks, so that the rows that tell the format do not depend on their size."""
    head, rows = [], 0
    for block in blocks:
        head.append(block)
        rows += block.count(b"\n") - block.count(b"\n#") - block.startswith(b"#")
        if rows > 2 * _SAMPLE_ROWS:
            break
    yield b"".join(head)
    del head
    yield from blocks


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
        if _STARTS_4DN_HEADER(line) or ("chrom1" in line and block.startswith(b"\n#", stop)):
            end = position
            break
        kept.append(block[start:position])
        start = stop
    rows = b"".join([*kept, block[start:end]]) if kept else block[start:end]
    while names_line and (repeat := b"\n" + names_line) in rows:
        rows = rows.replace(repeat, b"\n\n")
    return rows, end
