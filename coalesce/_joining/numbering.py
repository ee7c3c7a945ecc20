"""Writes matrices behind their numbers. Torch and NumPy are slow on rows of a few columns."""

from collections.abc import Iterable

from numpy import uint64

from coalesce._common.types import Array
from coalesce._kernels.runtime import cold_start
from coalesce._kernels.runtime.jit import PerColumn, kernel, per_column
from coalesce._kernels.tuning import DEFAULT_TUNING


def write_numbered(matrices: Iterable[Array], out: Array) -> None:
    """Copy `matrices` into `out`, each behind its number. The rows left get the next number."""
    flat, columns = out.ravel(), per_column([0] * (out.shape[1] - 1))
    write = _write_plainly if cold_start.suits(out.size, DEFAULT_TUNING) else _write_rows
    start = number = 0
    for matrix in matrices:
        write(matrix.ravel(), number, flat, start, columns)
        start, number = start + len(matrix), number + 1
    out[start:, 0] = number


@cold_start.working()
def _write_plainly(flat: Array, number: int, target: Array, start: int, columns: PerColumn) -> None:
    width = len(columns)
    rows = target.reshape(-1, width + 1)[start : start + len(flat) // width]
    rows[:, 0] = number
    for column in range(width):
        rows[:, column + 1] = flat[column::width]


@kernel
def _write_rows(flat: Array, number: int, target: Array, start: int, columns: PerColumn) -> None:
    """Copy rows into the flat `target` from row `start` on, each behind its `number`."""
    width = len(columns)
    for row in range(len(flat) // width):
        base = (start + row) * (width + 1)
        target[uint64(base)] = number
        for column in range(width):
            target[uint64(base + 1 + column)] = flat[uint64(row * width + column)]
