"""Finds the voxels of float points on the CPU, in one pass where torch would take seven."""

import numpy as np
from numpy import uint64

from coalesce._common.types import Array
from coalesce._kernels.runtime import threads
from coalesce._kernels.runtime.intrinsics import assume
from coalesce._kernels.runtime.jit import PerColumn, per_column, task_kernel
from coalesce._kernels.tuning import DEFAULT_TUNING

INT64_BOUND = 2.0**63


def floor_divide(points: Array, edges: list[float], batch: Array | None) -> Array | None:
    """Return `floor(points / edges)` behind a column for `batch`; `None` if one is not an int64."""
    (size, axes), has_batch = points.shape, batch is not None
    out = np.empty((size, axes + has_batch), np.int64)
    divisors = np.array(edges if len(edges) == axes else [edges[0]] * axes, points.dtype)
    columns = per_column([0] * axes), per_column([0] * (axes + has_batch))
    if has_batch:
        out[:, 0] = batch
    tasks = threads.even_tasks(size, threads.team_task_count(size, DEFAULT_TUNING))
    misfits = np.zeros(1, bool)
    threads.run_kernel(_floor, tasks, points, columns, divisors, out, misfits)
    return None if misfits[0] else out


@task_kernel
def _floor(
    task: Array,
    points: Array,
    columns: tuple[PerColumn, PerColumn],
    edges: Array,
    out: Array,
    misfits: Array,
) -> None:
    """With the number of `columns` of both arrays fixed, the loop vectorises."""
    axes, width = len(columns[0]), len(columns[1])
    assume((points.shape[1] == axes) & (out.shape[1] == width))
    all_fit, first = True, width - axes
    for row in range(task[0], task[1]):
        for column in range(axes):
            voxel = np.floor(points[uint64(row), column] / edges[column])
            fits = (voxel >= -INT64_BOUND) & (voxel < INT64_BOUND)
            out[uint64(row), uint64(first + column)] = voxel if fits else 0
            all_fit &= fits
    if not all_fit:
        misfits[0] = True
