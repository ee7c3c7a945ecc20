"""Reads a list of cells, each of which may have a group."""

import re
from itertools import filterfalse

from coalesce.hic._read.text.dialect import SEPARATORS, Dialect, filled, is_blank
from coalesce.hic._read.text.genome import read_table

_SAMPLE_ROWS = 100
_NAMES_CELLS = re.compile(r"(?i)(cell|(cell.?)?barcode|cell.?(id|name))s?").fullmatch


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
    cell, group = _columns([filled(dialect.cells(line)) for line in head])
    groups: dict[str, str | None] = {}
    for line in lines:
        fields = [*dialect.cells(line), *[""] * (max(cell, group or 0))]
        name, own = fields[cell], None if group is None else fields[group]
        if name and groups.setdefault(name, own) != own:
            raise ValueError(
                f"{path} lists the cell {name!r} in two groups, {groups[name]!r} and {own!r}"
            )
    return groups


def _columns(rows: list[list[str]]) -> tuple[int, int | None]:
    """Return where the cells are, and the groups."""
    width = max(map(len, rows[len(rows) // 2 :]))
    first = next(number for number, row in enumerate(rows) if len(row) >= width)
    # R and pandas label the rows, in a column whose name is empty or left out.
    are_numbered = all(row[0].isdecimal() for row in rows[first + 1 :])
    is_short = (
        first > 0
        and are_numbered
        and rows[first][0].isdecimal()
        and len(rows[first - 1]) == width - 1
    )
    names = ["", *rows[first - 1]] if is_short else rows[first]
    below = {name for row in rows[first + (not is_short) :] for name in row}
    named = [
        at for at, name in enumerate(names[:width]) if _NAMES_CELLS(name) and name not in below
    ]
    # They call a lone column of barcodes `x` or `0`.
    has_labels = (
        names[0] == ""
        and width > 1
        and (bool(named) or (are_numbered and (width > 2 or names[1] in ("x", "0"))))
    )
    cell = named[0] if named and below else int(has_labels)
    return cell, next((at for at in range(has_labels, width) if at != cell), None)
