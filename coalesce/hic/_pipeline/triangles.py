"""Tells whether an input has each contact twice, once in each triangle."""

from math import isclose
from typing import NamedTuple

import numpy as np
from numpy import uint64

from coalesce._common.types import Array
from coalesce._kernels.runtime.jit import kernel
from coalesce._kernels.sorting.sampling import GOLDEN
from coalesce.hic._read.matrices import Matrix

# Fractions may have been rounded to single precision, each triangle on its own.
_TOLERANCE = {True: 1e-14, False: 1e-7}


class Triangles(NamedTuple):
    """The counts' magnitudes on each side of the diagonal, as they were read."""

    above: float = 0
    below: float = 0
    asymmetry: float = 0
    """Zero if each pixel's counts are equal on both sides, or if that was not looked at."""
    are_whole: bool = True

    def joined(self, other: "Triangles") -> "Triangles":
        """Return the triangles of both sets of rows."""
        sums = (ours + theirs for ours, theirs in zip(self[:3], other[:3], strict=True))
        return Triangles(*sums, self.are_whole and other.are_whole)  # type: ignore[call-arg, arg-type]

    def are_mirrored(self) -> bool:
        """Return whether the lower triangle repeats the upper."""
        return (
            self.below > 0
            and isclose(self.above, self.below, rel_tol=1e-7)
            and abs(self.asymmetry) <= self.below * _TOLERANCE[self.are_whole]
        )


def measure(ids: list[Array], side: Array, counts: Array, *, by_pixel: bool) -> Triangles:
    """`side` is positive below the diagonal, and 0 on it and for rows that do not count."""
    is_whole = counts.dtype.kind != "f"
    sizes = counts if is_whole else np.abs(counts)
    above, below = (float(sizes.sum(where=rows, dtype=float)) for rows in (side < 0, side > 0))
    asymmetry = _asymmetry(*ids, side, counts.astype(float, copy=False)) if by_pixel else 0
    return Triangles(above, below, asymmetry, is_whole)


def is_mirrored(matrix: Matrix) -> bool:
    """Read a square matrix through, to compare its triangles."""
    total = Triangles()
    for ids, counts in matrix.read(matrix.parts()):
        total = total.joined(measure(ids, ids[0] - ids[1], counts, by_pixel=True))
    return total.are_mirrored()


@kernel
def _asymmetry(one: Array, other: Array, side: Array, counts: Array) -> float:
    """Weigh each pixel at random, so that only its own mirror image can cancel it."""
    total = 0.0
    for row in range(len(side)):
        low, high = uint64(min(one[row], other[row])), uint64(max(one[row], other[row]))
        mixed = (low * GOLDEN + high + uint64(1)) * GOLDEN
        weight = np.int64((mixed ^ mixed >> uint64(29)) * GOLDEN) * 2.0**-63
        total += weight * np.sign(side[row]) * counts[row] if side[row] else 0.0
    return total
