"""Reads a list of cells, each of which may have a group."""

import re
from itertools import filterfalse

from coalesce.hic._read.text.dialect import SEPARATORS, Dialect, filled, is_blank
from coalesce.hic._read.text.genome import read_table

_SAMPLE_ROWS = 100
_NAMES_CELLS = re.compile(r"(?i)(cell|(cell.?)?barcode|cell.?(id|name)|bc|cb)s?").fullmatch


def read_cells(path: str) -> dict[str, str | None]:
    """Return each cell's group: `None` if the table has no groups, and empty if the cell lacks one.

    Names have no form that tells them from a title or a header. Those pass for cells, and are
    harmless, as they match none.
    """
    text = read_table(path).decode(errors="backslashreplace")
    if not (lines := [*filterfalse(is_blank, text.split("\n"))]):
        raise ValueError(f"{path} lists no cells; check the step that wrote it")
    head = lines[:_SAMPLE_ROWS]
    dialect = next(
        (
            one
            for one in map(Dialect, SEPARATORS)
            if len(one.cells(head[-1])) > 1
            or 2 * sum(len(one.cells(x)) > 1 for x in head) > len(head)
        ),
        Dialect(),
    )
    first, cell, group = _columns([filled(dialect.cells(line)) for line in head])
    groups: dict[str, str | None] = {}
    for line in lines[first:]:
        fields = [*dialect.cells(line), *[""] * (max(cell, group or 0))]
        name, own = fields[cell], None if group is None else fields[group]
        if name and groups.setdefault(name, own) != own:
            raise ValueError(
                f"{path} lists the cell {name!r} in two groups, {groups[name]!r} and {own!r}"
            )
    return groups


def _columns(rows: list[list[str]]) -> tuple[int, int, int | None]:
    """Return the first row after any known header, and where the cells and the groups are."""
    width = max(map(len, rows[len(rows) // 2 :]))
    # R and pandas may number the rows, in a column whose name is empty or left out.
    numbers = [int(row[0]) for row in rows if len(row) > 1 and row[0].isdecimal()]
    is_numbered = len(numbers) > 0 and numbers == [*range(numbers[0], numbers[0] + len(numbers))]
    for number, row in enumerate(rows[:-1]):
        names = [""] * (len(row) == width - 1 and is_numbered) + row
        named = [at for at, name in enumerate(names) if _NAMES_CELLS(name)]
        if len(names) == width and (named or row[0] == ""):
            labels = int(names[0] == "" and (bool(named) or (is_numbered and numbers[0] <= 1)))
            cell = named[0] if named else labels
            others = [at for at in range(labels, width) if at != cell]
            return number + 1, cell, next(iter(others), None)
    return 0, 0, 1 if width > 1 else None
