"""How a table was saved: its separator, its decimal mark, and the lines above its rows."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import takewhile
from typing import NamedTuple

TAB, SPACE = "\t", " "
SEPARATORS = (TAB, ";", ",", "|", SPACE)
"""In order of preference. `SPACE` stands for any run of white space."""
NUMBER = r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?"
is_number = re.compile(NUMBER).fullmatch
is_blank = re.compile(r'[\s,;|"]*').fullmatch
split_anywhere = re.compile(r'[^\s,;|"]+').findall
"""Returns the words of a line whose separator is not known."""

_MAX_TITLES = 20
_MISSING = {"NA", "NaN", "nan", "None", "NULL", "#N/A"}
# A row of column names calls at least one numeric column something like this.
_NUMERIC_NAME = re.compile(
    r"(?i).*(pos|start|end|bin|count|coord|loc|size|len|val|score).*|[pvx]\d+|[ijxy]|row|col"
)
_HAS_DECIMALS = re.compile(r"[+-]?\d*([.,])\d+([eE][+-]?\d+)?").fullmatch
may_be_thousands = re.compile(r"[1-9]\d{0,2}[.,]\d{3}").fullmatch

IsRow = Callable[[list[str]], bool]


class Dialect(NamedTuple):
    """A file's separator and decimal mark."""

    separator: str = TAB
    decimal: str = "."
    """Between semicolons it may be a comma, and is empty if the first rows do not show it."""

    def cells(self, line: str) -> list[str]:
        """Return a line's fields as they are written, but for quotes and padding."""
        if self.separator == SPACE:
            found = line.split()
        elif self.separator == TAB:
            found = line.split(TAB)
        else:
            parts = line.replace(TAB, SPACE).split('"')
            parts[::2] = [unquoted.replace(self.separator, TAB) for unquoted in parts[::2]]
            found = '"'.join(parts).split(TAB)
        return [cell.strip(" \"'\n") for cell in found]

    def split(self, line: str, usual: int = 0) -> list[str]:
        """Return the fields as the parser reads them, if rows have `usual` many."""
        fields = self.cells(line)
        if len(fields) < usual and self.separator == SPACE:
            if len(by_each := re.split(r"\s", line.rstrip("\n"))) == usual:
                return [field.strip("\"'") for field in by_each]
        elif self.separator == ";":
            return [one.replace(",", ".") if _HAS_DECIMALS(one) else one for one in fields]
        return fields


class Preamble(NamedTuple):
    """What the first lines of a table say."""

    dialect: Dialect
    titles: int
    names: list[str]
    """The row of column names that follows the titles, if one does."""


def filled(fields: list[str]) -> list[str]:
    """Return the fields without the empty ones at their end."""
    length = len(fields)
    while length and not fields[length - 1]:
        length -= 1
    return fields[:length]


def are_column_names(fields: list[str]) -> bool:
    """Tell a row of names from a row of data."""
    numbers = fields[1:] if fields[:1] == [""] else fields
    # These are what pandas calls unnamed columns. Three alone could be a pixel.
    if (
        len(fields) > 2
        and fields != ["0", "1", "2"]
        and numbers == [*map(str, range(len(numbers)))]
    ):
        return True
    return not any(map(is_number, fields)) and any(map(_NUMERIC_NAME.fullmatch, fields))


def read_preamble(lines: Sequence[str], *tests: IsRow) -> Preamble:
    """Judge the first lines that are neither blank nor comments.

    The separator is the one by which most of them pass the first of `tests` that any passes.
    """
    options = [Dialect(one) for one in SEPARATORS if one == SPACE or any(one in x for x in lines)]
    if options[0].separator != TAB and all(
        tests[0](words := line.split()) and set(SEPARATORS).isdisjoint(words) for line in lines[-3:]
    ):
        # Commas and bars are then within a field.
        options.insert(0, options.pop())
    dialect, is_row = _most_rows(lines, options, tests)
    if dialect.separator == ";":
        dialect = dialect._replace(decimal=_decimal_mark([dialect.cells(line) for line in lines]))

    rows = [dialect.split(line) for line in lines]
    widths = Counter(len(filled(row)) for row in rows[-_MAX_TITLES:] if is_row(row))
    width = max(widths, key=widths.__getitem__, default=0)
    above = [*takewhile(lambda row: are_column_names(row) or not is_row(row), rows[:_MAX_TITLES])]
    if named := [number for number, row in enumerate(above) if are_column_names(row)]:
        # Where a title has such words too, the names are the longer line.
        number = max(reversed(named), key=lambda number: len(filled(above[number])))
        names = filled(dialect.cells(lines[number]))
        # Names that were typed by hand may have another separator than the rows.
        return Preamble(dialect, number, names if names[1:] else split_anywhere(lines[number]))

    cells = {cell for row in rows if is_row(row) for cell in enumerate(row) if cell[1]}

    def is_title(row: list[str]) -> bool:
        """A faulty first row must be reported, and one with spaces for tabs must be read."""
        is_spaced_row = dialect.separator == TAB and is_row(" ".join(row).split())
        has_data = any(map(is_number, row)) or not (
            cells.isdisjoint(enumerate(row)) and _MISSING.isdisjoint(row)
        )
        return len(filled(row)) != width > 0 and not (is_spaced_row or has_data)

    return Preamble(dialect, len([*takewhile(is_title, above)]), [])


def _most_rows(
    lines: Sequence[str], options: list[Dialect], tests: Sequence[IsRow]
) -> tuple[Dialect, IsRow]:
    for is_row in tests:
        best, most = options[0], 0
        for dialect in options:
            rows = [dialect.split(line) for line in lines]
            others = [row for row in rows if not is_row(row)]
            if (count := len(rows) - len(others)) > most:
                best, most = dialect, count
            # Only titles are left, which must not tip the scales with their words.
            widths = [len(row) for row in others if not are_column_names(row)]
            if count and set(widths) <= {1} and 2 * len(widths) <= len(rows):
                return best, is_row
        if most:
            return best, is_row
    # Every row is faulty, and must not be cut at the commas within a number.
    is_spaced = options[0].separator != TAB and all(SPACE in line for line in lines)
    return options[-1 if is_spaced else 0], tests[-1]


def _decimal_mark(rows: list[list[str]]) -> str:
    shown = (_HAS_DECIMALS(cell) for row in rows for cell in row if not may_be_thousands(cell))
    marks = {found[1] for found in shown if found}
    return marks.pop() if len(marks) == 1 else ""
