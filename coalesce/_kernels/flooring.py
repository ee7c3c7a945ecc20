"""Finds the voxels of float points on the CPU, in one pass where torch would take seven."""

import numpy as np
from numpy import uint64

from coalesce._common.types import Array
from coalesce._kernels.runtime import cold_start, threads
from coalesce._kernels.runtime.intrinsics import assume
from coalesce._kernels.runtime.jit import PerColumn, per_column, task_kernel
from coalesce._kernels.tuning import DEFAULT_TUNING

INT64_BOUND = 2.0**63


def _floor_divide_in_numpy(points: Array, edges: list[float], batch: Array | None) -> Array | None:
    voxels = np.floor(points / np.array(edges, points.dtype))
    is_in_range = abs(voxels).max(initial=0) < INT64_BOUND
    if not (is_in_range and (batch is None or int(batch.max(initial=0)) < INT64_BOUND)):
        return None
    columns = [voxels] if batch is None else [batch[:, None], voxels]
    return np.concatenate(columns, axis=1, dtype=np.int64, casting="unsafe")


@cold_start.at_first(_floor_divide_in_numpy)
def floor_divide(points: Array, edges: list[float], batch: Array | None) -> Array | None:
    """Return `floor(points / edges)` behind a column for `batch`; `None` unless all fit int64.

    The result is int32 where that holds it, which leaves the merge half as much to read.
    """
    (size, axes), has_batch = points.shape, batch is not None
    divisors = np.array(edges if len(edges) == axes else [edges[0]] * axes, points.dtype)
    tasks = threads.tasks_for(size, DEFAULT_TUNING)
    for dtype in (np.int32, np.int64):
        out, misfits = np.empty((size, axes + has_batch), dtype), np.zeros(1, bool)
        given = points, per_column([0] * axes), divisors, batch, out, misfits
        threads.run_kernel(_floor, tasks, *given)
        if not misfits[0]:
            return out
    return None


@task_kernel
def _floor(
    task: Array,
    points: Array,
    columns: PerColumn,
    edges: Array,
    batch: Array | None,
    out: Array,
    misfits: Array,
) -> None:
    """With the number of `columns` fixed, the loop vectorises."""
    axes, first, bound = len(columns), int(batch is not None), -float(np.iinfo(out.dtype).min)
    assume((points.shape[1] == axes) & (out.shape[1] == first + axes))
    all_fit, as_integer, as_float = True, out.dtype.type, points.dtype.type
    for row in range(task[0], task[1]):
        if batch is not None:
            out[uint64(row), 0] = number = batch[uint64(row)]
            all_fit &= as_integer(number) == number
        for column in range(axes):
            voxel = np.floor(points[uint64(row), column] / edges[column])
            fits = (voxel >= -bound) & (voxel < bound)
            out[uint64(row), uint64(first + column)] = as_integer(voxel if fits else as_float(0))
            all_fit &= fits
    if not all_fit:
        misfits[0] = True
