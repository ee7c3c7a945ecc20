"""Writes matrices behind their numbers. Torch and NumPy are slow on rows of a few columns."""

from collections.abc import Iterable

from numpy import uint64

from coalesce._common.types import Array
from coalesce._kernels.runtime.jit import PerColumn, kernel, per_column


def write_numbered(matrices: Iterable[Array], out: Array) -> None:
    """Copy `matrices` into `out`, each behind its number. The rows left get the next number."""
    flat, columns = out.ravel(), per_column([0] * (out.shape[1] - 1))
    start = number = 0
    for matrix in matrices:
        _write_rows(matrix.ravel(), number, flat, start, columns)
        start, number = start + len(matrix), number + 1
    out[start:, 0] = number


@kernel
def _write_rows(flat: Array, number: int, target: Array, start: int, columns: PerColumn) -> None:
    """Copy rows into the flat `target` from row `start` on, each behind its `number`."""
    width = len(columns)
    for row in range(len(flat) // width):
        base = (start + row) * (width + 1)
        target[uint64(base)] = number
        for column in range(width):
            target[uint64(base + 1 + column)] = flat[uint64(row * width + column)]
