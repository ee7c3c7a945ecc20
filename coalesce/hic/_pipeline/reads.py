"""Rows before they are binned, and the keys by which those are merged.

A *place* counts along the chromosomes laid end to end. The limit on a genome leaves room for nine
times that in a key.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from coalesce import _kernels
from coalesce._common.types import Array
from coalesce._kernels.sorting.sort import as_runs
from coalesce.hic._bins import Bins
from coalesce.hic._read.text.spans import Names

NO_STRAND, _FORWARD, _REVERSE, UNKNOWN_STRAND = range(-1, 3)
_SIGNS = {"+": _FORWARD, "-": _REVERSE, ".": UNKNOWN_STRAND}
ORIENTATIONS = [one + other for one in _SIGNS for other in _SIGNS]
UNKNOWN_ORIENTATION = ORIENTATIONS.index("..")
LINE_BITS = 49
"""A *rank* is the code of a pair's type, and in these bits, its line. The lowest copy is kept."""


class Reads(NamedTuple):
    """Pairs in the upper triangle. A job that has no use for a field leaves it `None`."""

    one: Array
    other: Array
    orientations: Array
    inputs: Array
    rows: Array
    counts: Array
    cells: Any = None
    ranks: Any = None

    def at(self, rows: Array | slice) -> "Reads":
        """Return some of them, by their numbers."""
        return Reads(*(None if field is None else field[rows] for field in self))  # type: ignore[arg-type]

    def after(self, earlier: "Reads | None") -> "Reads":
        """Return `earlier` and these as one."""
        if earlier is None:
            return self
        pairs = zip(earlier, self, strict=True)
        return Reads(*(None if pair[0] is None else np.concatenate(pair) for pair in pairs))  # type: ignore[arg-type]

    def chromosomes(self, bins: Bins) -> list[Array]:
        """Return the number of each end's chromosome."""
        return [bins._origins.searchsorted(end, "right") - 1 for end in (self.one, self.other)]


class Packing(NamedTuple):
    """How reads travel through a merge: by cell, and then by place.

    With `dedup`, copies have equal keys, and the least of their values stays. Otherwise all that
    tells two rows apart is in the key, and the values add up.
    """

    dedup: bool
    has_cells: bool
    has_ranks: bool

    def pack(self, reads: Reads, widths: Sequence[Array] = ()) -> tuple[Array, list[Array]]:
        """Copies must also agree in `widths`, those of their intervals."""
        second = reads.other * len(ORIENTATIONS) + reads.orientations
        keys = [*[reads.cells] * self.has_cells, reads.one, second, *widths]
        marks = [reads.inputs, *[reads.ranks] * self.has_ranks]
        if self.dedup:
            return np.column_stack(keys), marks
        return np.column_stack([*keys, *marks]), [reads.rows, reads.counts]

    def unpack(self, keys: Array, values: Sequence[Array]) -> Reads:
        """Undo `pack`. The ranks are a view."""
        one, second, *rest = keys.T[self.has_cells :]
        other = second // len(ORIENTATIONS)
        orientations = (second - other * len(ORIENTATIONS)).astype(np.int8)
        marks, sums = (values, [np.ones(len(keys), np.int32)] * 2) if self.dedup else (rest, values)
        cells, ranks = keys[:, 0] if self.has_cells else None, marks[1] if self.has_ranks else None
        return Reads(one, other, orientations, marks[0], sums[0], sums[1], cells, ranks)


def sorting_order(*columns: Array) -> Array:
    """Return the row numbers in the stable order of one or more rows."""
    runs = as_runs(_kernels.merge(np.column_stack(columns), wants_grouping=True).grouping)  # type: ignore[arg-type]
    order: Array = runs.words & runs.row_mask if runs.row_mask else np.arange(len(runs.words))
    return order


def _strand_code(name: str) -> int:
    if name.removeprefix("-").isdecimal():
        # Juicer writes 0 for the forward strand, and any other number for the reverse.
        return _REVERSE if float(name) else _FORWARD
    return _SIGNS.get(name, NO_STRAND)


def strand_codes(strands: Names) -> Array:
    """Return a number for each row's strand."""
    return np.array(list(map(_strand_code, strands.distinct)), np.int8).take(strands.codes)


def orientations_of(one: Array, other: Array, is_flipped: Array) -> Array:
    """Return the places in `ORIENTATIONS` of two columns of strands."""
    codes: Array = np.where(is_flipped, other * len(_SIGNS) + one, one * len(_SIGNS) + other)
    return codes


def type_codes(types: Names, is_flipped: Array) -> Array:
    """Return numbers that sort as pair types do, or 0 for what is too long to be one."""

    def code(name: str) -> int:
        is_type = len(name) <= 2 and name.isascii()
        return sum(ord(x) << 7 - 7 * n for n, x in enumerate(name)) if is_type else 0

    both = [(code(name), code(name[::-1] if name.isalpha() else name)) for name in types.distinct]
    codes: Array = np.array(both, np.int64).take(2 * types.codes + is_flipped)
    return codes


def type_name(code: int) -> str:
    """Undo `type_codes`."""
    return bytes(divmod(code, 128)).decode().rstrip("\0")
