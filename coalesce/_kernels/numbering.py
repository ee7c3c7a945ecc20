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


def write_numbered(matrices: Sequence[Array], out: Array) -> int | None:
    """Copy `matrices` into `out`, each behind its number. The rows left get the next number.

    Signed integers may be wider than those of `out`. Return the first matrix that overflows them.
    """
    offsets = list(accumulate(map(len, matrices), initial=0))
    out[offsets[-1] :, 0] = len(matrices)
    culprit = _write(matrices, offsets, out)
    return culprit if culprit < len(matrices) else None


def _write_in_numpy(matrices: Sequence[Array], offsets: list[int], out: Array) -> int:
    for number, matrix in enumerate(matrices):
        rows = out[offsets[number] : offsets[number + 1]]
        converted = matrix.astype(out.dtype, copy=False)
        if out.dtype.kind == "i" and out.itemsize < matrix.itemsize and (converted != matrix).any():
            return number
        rows[:, 0] = number
        for column, values in enumerate(converted.T, 1):
            rows[:, column] = values
    return len(matrices)


@cold_start.at_first(_write_in_numpy)
def _write(matrices: Sequence[Array], offsets: list[int], out: Array) -> int:
    """Pass the inputs by address. With a call for each, threads would queue for the GIL."""
    # These own the memory behind the addresses, so they must outlive the kernel.
    flats: list[Any] = [matrix.ravel() for matrix in matrices]
    tasks = threads.tasks_for(offsets[-1], DEFAULT_TUNING)
    tasks[:, 2] = len(flats)
    target = np.array(offsets, np.int64), out.ravel(), per_column([0] * (out.shape[1] - 1))
    # A kernel reads one dtype, which it takes from `like`.
    for dtype, like in {flat.dtype: flat for flat in flats}.items():
        addresses = [
            addressof(c_char.from_buffer(flat)) if len(flat) and flat.dtype == dtype else 0
            for flat in flats
        ]
        threads.run_kernel(_write_rows, tasks, np.array(addresses, np.int64), like, *target)
    return int(min(tasks[:, 2].tolist()))


@task_kernel
def _write_rows(
    task: Array, addresses: Array, like: Array, offsets: Array, target: Array, columns: PerColumn
) -> None:
    """Write a span of the rows of the flat `target`, from the inputs that have an address.

    The task's last entry is the input to stop at. One that overflows becomes that.
    """
    # The compiler settles whether the dtype is one of integers.
    width, is_integer = len(columns), target.dtype.type(0.5) == 0
    for number in range(task[2]):
        if not addresses[number]:
            continue
        source, start, overflows = pointer_like(like, addresses[number]), offsets[number], False
        for row in range(max(start, task[0]), min(offsets[number + 1], task[1])):
            base = row * (width + 1)
            target[uint64(base)] = number
            for column in range(width):
                target[uint64(base + 1 + column)] = value = source[(row - start) * width + column]
                overflows |= is_integer and target.dtype.type(value) != value
        if overflows:
            task[2] = number
            return
