"""Tells whether an input has each contact twice, once in each triangle."""

from typing import NamedTuple

import numpy as np
from numpy import uint64

from coalesce._common.types import Array
from coalesce._kernels.runtime.jit import kernel
from coalesce._kernels.sorting.sampling import GOLDEN
from coalesce.hic._bins import Bins
from coalesce.hic._read.matrices import Matrix

_ABOVE, _BELOW, _ASYMMETRY, _SQUARES = range(4)
# Fractions may have been rounded to a few digits, each triangle on its own.
_ROUNDING = 1e-4


class Triangles(NamedTuple):
    """Sums over the counts on each side of the diagonal, as they were read."""

    sums: Array = np.zeros((2, 4))
    """A row for the pixels within chromosomes, and one for those between."""
    are_whole: bool = True

    @property
    def below(self) -> float:
        """The total of the lower triangle."""
        return float(self.sums[:, _BELOW].sum())

    def joined(self, other: "Triangles") -> "Triangles":
        """Return the triangles of both sets of rows."""
        return Triangles(self.sums + other.sums, self.are_whole and other.are_whole)

    def are_mirrored(self) -> bool:
        """Return whether the lower triangle repeats the upper, or at least its cis pixels."""
        above, below, asymmetry, squares = self.sums[self.sums[:, _BELOW] > 0].T
        noise = below * 1e-14 + (0 if self.are_whole else _ROUNDING * np.sqrt(squares))
        is_even = abs(above - below) <= below * 1e-7 + noise
        return bool(self.sums[0, _BELOW] > 0 or not self.sums[0, _ABOVE]) and bool(
            len(below) and (is_even & (abs(asymmetry) <= noise)).all()
        )


def measure(ids: list[Array], bins: Bins, side: Array, counts: Array) -> Triangles:
    """`side` is positive below the diagonal, and 0 on it and for rows that do not count."""
    sums = np.zeros((2, 4))
    _add_up(*ids, bins.offsets, side, counts.astype(float, copy=False), sums)
    return Triangles(sums, counts.dtype.kind != "f")


def is_mirrored(matrix: Matrix) -> bool:
    """Read a square matrix through, to compare its triangles."""
    total = Triangles()
    for ids, counts in matrix.read(matrix.parts()):
        total = total.joined(measure(ids, matrix.bins, ids[0] - ids[1], counts))
    return total.are_mirrored()


@kernel
def _add_up(
    one: Array, other: Array, offsets: Array, side: Array, counts: Array, sums: Array
) -> None:
    """Weigh each pixel at random, so that only its own mirror image can cancel it."""
    first = end = 0
    for row in range(len(side)):
        if not side[row]:
            continue
        if not first <= one[row] < end:
            chrom = np.searchsorted(offsets[1:-1], one[row], side="right")
            first, end = offsets[chrom], offsets[chrom + 1]
        low, high = uint64(min(one[row], other[row])), uint64(max(one[row], other[row]))
        mixed = (low * GOLDEN + high + uint64(1)) * GOLDEN
        weight = np.int64((mixed ^ mixed >> uint64(29)) * GOLDEN) * 2.0**-63
        part, count = int(not first <= other[row] < end), counts[row]
        sums[part, int(side[row] > 0)] += abs(count)
        sums[part, _ASYMMETRY] += weight * np.sign(side[row]) * count
        sums[part, _SQUARES] += count * count
