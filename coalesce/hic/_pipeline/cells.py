"""Single cells, of which there may be millions, so their names stay in Arrow's arrays.

A cell's key leads its rows, and is a hash, so that workers need not agree.
"""

import os
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy import uint64
from pyarrow import compute

from coalesce import _kernels
from coalesce._common.types import Array, Path
from coalesce._kernels.runtime.jit import kernel
from coalesce._kernels.sorting.sampling import GOLDEN
from coalesce.hic._pipeline.cell_names import is_cell_name
from coalesce.hic._read.text.cell_table import read_cells
from coalesce.hic._texts import buffers_of

_SLICE_CELLS = 1 << 16


def _as_bytes(names: Sequence[str]) -> Any:
    return pa.array(names, pa.large_string()).cast(pa.large_binary())


def _as_text(names: Any) -> list[str]:
    return [name.decode(errors="backslashreplace") for name in names.to_pylist()]


def _keys_of(names: Any) -> Array:
    """Return 63 bits that stand for each name."""
    _hash(*map(np.array, buffers_of(names)), keys := np.empty(len(names), np.int64))
    return keys


@kernel
def _hash(offsets: Array, text: Array, keys: Array) -> None:
    for row in range(len(keys)):
        mixed = uint64(GOLDEN)
        for position in range(offsets[row], offsets[row + 1]):
            mixed = (mixed ^ mixed >> uint64(29) ^ uint64(text[uint64(position)])) * GOLDEN
        keys[row] = (mixed ^ mixed >> uint64(32)) * GOLDEN >> uint64(1)


class CellCounts(NamedTuple):
    """Cells by ascending key, and how many rows of each have passed the filters."""

    keys: Array
    names: Any
    rows: Array

    def name(self, number: int) -> str:
        """Return one cell's name."""
        return _as_text(self.names[number : number + 1])[0]

    def at(self, numbers: Array) -> "CellCounts":
        """Return some of the cells."""
        return CellCounts(self.keys[numbers], self.names.take(numbers), self.rows[numbers])

    def joined(self, others: "Sequence[CellCounts]") -> "CellCounts":
        """Add up the rows of these cells and of others."""
        keys, names, rows = zip(self, *others, strict=True)
        cells, inverse = _distinct(np.concatenate(keys), pa.concat_arrays(names))
        np.add.at(cells.rows, inverse, np.concatenate(rows))
        return cells


def _distinct(keys: Array, names: Any) -> tuple[CellCounts, Array]:
    """Return the cells, with no rows yet, and the number of each entry's cell."""
    if not len(keys):
        return CellCounts(keys, names, keys), keys
    distinct, _, grouping = _kernels.merge(keys[:, None], wants_grouping=True)
    inverse, _, first = grouping.indices()  # type: ignore[union-attr]
    cells = CellCounts(distinct[:, 0], names.take(first), np.zeros(len(first), np.int64))
    if not (expected := cells.names.take(inverse)).equals(names):
        row = compute.index(compute.equal(expected, names), False).as_py()
        one, other = _as_text(pa.concat_arrays([names[row : row + 1], expected[row : row + 1]]))
        raise ValueError(f"the cells {one!r} and {other!r} have one hash; rename one")
    return cells, inverse


class CellChoice:
    """Which cells a job keeps, and into which matrix each goes."""

    def __init__(self, table: Path | None, has_matrices: bool) -> None:
        """Without `has_matrices`, as an `.scool` has, all cells are pooled."""
        self.table, self.has_matrices = table and os.fspath(table), has_matrices
        self._listed: CellCounts | None = None
        self._groups: list[str] = []
        if not self.table:
            return
        groups = read_cells(self.table)
        self.example = next(reversed(groups), "")
        self._listed, numbers = _distinct(_keys_of(names := _as_bytes([*groups])), names)
        if has_matrices and any(groups.values()):
            self._groups = sorted({name or "" for name in groups.values()})
            number_of = {name: number for number, name in enumerate(self._groups)}
            self._group_of = np.empty(len(groups), np.int64)
            self._group_of[numbers] = [number_of[name or ""] for name in groups.values()]

    def identify(self, names: Sequence[Any] | Sequence[str]) -> tuple[CellCounts, Array]:
        """Given names, or columns that join into names, return the cells and each name's number."""
        if isinstance(names[0], str):
            joined = _as_bytes(names)
        else:
            joined = compute.binary_join_element_wise(*names, pa.scalar(b"_", pa.large_binary()))
        return _distinct(_keys_of(joined), joined)

    def are_listed(self, keys: Array) -> Array:
        """Flag the cells that the table has, or all if there is none."""
        if self._listed is None or not len(listed := self._listed.keys):
            return np.full(len(keys), self._listed is None)
        flags: Array = listed.take(listed.searchsorted(keys), mode="clip") == keys
        return flags

    def matrix_keys(self, keys: Array) -> Array:
        """Return what leads the pixels of listed cells: their group's number, or their own key."""
        if self._listed is None or not self._groups:
            return keys
        return self._group_of.take(self._listed.keys.searchsorted(keys), mode="clip")

    def matrices(self, cells: CellCounts) -> dict[int, str]:
        """Return the name of each matrix that `cells` fill, by ascending key."""
        if self._groups:
            return {n: self._groups[n] for n in np.unique(self.matrix_keys(cells.keys)).tolist()}
        return dict(zip(cells.keys.tolist(), _as_text(cells.names), strict=True))

    def lack_a_matrix(self, cells: CellCounts) -> Array:
        """Flag the cells whose matrix would have a name that HDF5 cannot store."""
        if self._groups:
            is_bad = np.array([not is_cell_name(name) for name in self._groups])
            return is_bad.take(self.matrix_keys(cells.keys))
        flags = compute.match_substring_regex(cells.names, r"/|^\.$").to_numpy(zero_copy_only=False)
        return np.array(flags & self.has_matrices)

    def explain_lack(self, cells: CellCounts, number: int) -> str:
        """Say why `lack_a_matrix` flagged a cell."""
        name = cells.name(number)
        if not self._groups:
            return f"{name!r} cannot name a cell in an .scool"
        if group := self._groups[self.matrix_keys(cells.keys)[number]]:
            return (
                f"the group {group!r} of {self.table} cannot name a matrix in an .scool; rename it"
            )
        return f"the cell {name!r} has no group in {self.table}; give it one, or delete its line"


class CellFigures:
    """What is left of each cell once its copies are gone."""

    def __init__(self, cells: CellCounts, dtype: type[Any]) -> None:
        self.cells, self.duplicates = cells, cells.rows.copy()
        self.contacts, self.cis = np.zeros((2, len(cells.keys)), dtype)

    def add(self, keys: Array, rows: Array, contacts: Array, cis: Array) -> None:
        """Count for some distinct cells."""
        numbers = self.cells.keys.searchsorted(keys)
        self.duplicates[numbers] -= rows
        self.contacts[numbers] += contacts
        self.cis[numbers] += cis

    def records(self) -> Iterator[list[dict[str, Any]]]:
        """Yield the report's entries, the largest cell first, some thousands at a time."""
        order = np.argsort(-self.contacts, kind="stable")
        for start in range(0, len(order), _SLICE_CELLS):
            part = order[start : start + _SLICE_CELLS]
            figures = (one[part].tolist() for one in (self.contacts, self.duplicates, self.cis))
            yield [
                {"name": name, "contacts": contacts, "duplicates": duplicates, "cis": cis}
                for name, contacts, duplicates, cis in zip(
                    _as_text(self.cells.names.take(part)), *figures, strict=True
                )
            ]
