"""Writes matrices behind their numbers. Torch and NumPy are slow on rows of a few columns."""

from collections.abc import Sequence
from ctypes import addressof, c_char
from itertools import accumulate
from typing import Any

import numpy as np
from numpy import uint64

from coalesce._common.types import Array
from coalesce._kernels.runtime import cold_start, threads
from coalesce._kernels.runtime.intrinsics import pointer_like
from coalesce._kernels.runtime.jit import PerColumn, per_column, task_kernel
from coalesce._kernels.tuning import DEFAULT_TUNING


def write_numbered(matrices: Sequence[Array], out: Array) -> None:
    """Copy `matrices` into `out`, each behind its number. The rows left get the next number."""
    offsets = list(accumulate(map(len, matrices), initial=0))
    write = _write_plainly if cold_start.suits(out.size, DEFAULT_TUNING) else _write_by_kernel
    write(matrices, offsets, out)
    out[offsets[-1] :, 0] = len(matrices)


@cold_start.working()
def _write_plainly(matrices: Sequence[Array], offsets: list[int], out: Array) -> None:
    for number, matrix in enumerate(matrices):
        rows = out[offsets[number] : offsets[number + 1]]
        rows[:, 0] = number
        for column, values in enumerate(matrix.T, 1):
            rows[:, column] = values


def _write_by_kernel(matrices: Sequence[Array], offsets: list[int], out: Array) -> None:
    """Pass the inputs by address. With a call for each, threads would queue for the GIL."""
    # These own the memory behind the addresses, so they must outlive the kernel.
    flats: list[Any] = [matrix.ravel() for matrix in matrices]
    tasks = threads.even_tasks(offsets[-1], threads.team_task_count(offsets[-1], DEFAULT_TUNING))
    target = np.array(offsets, np.int64), out.ravel(), per_column([0] * (out.shape[1] - 1))
    # A kernel reads one dtype, which it takes from `like`.
    for dtype, like in {flat.dtype: flat for flat in flats}.items():
        addresses = [
            addressof(c_char.from_buffer(flat)) if len(flat) and flat.dtype == dtype else 0
            for flat in flats
        ]
        threads.run_kernel(_write_rows, tasks, np.array(addresses, np.int64), like, *target)


@task_kernel
def _write_rows(
    task: Array, addresses: Array, like: Array, offsets: Array, target: Array, columns: PerColumn
) -> None:
    """Write a span of the rows of the flat `target`, from the inputs that have an address."""
    width = len(columns)
    for number in range(len(addresses)):
        if not addresses[number]:
            continue
        source, start = pointer_like(like, addresses[number]), offsets[number]
        for row in range(max(start, task[0]), min(offsets[number + 1], task[1])):
            base = row * (width + 1)
            target[uint64(base)] = number
            for column in range(width):
                target[uint64(base + 1 + column)] = source[(row - start) * width + column]
