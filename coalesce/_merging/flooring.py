"""Finds the voxels of float points on the CPU, in one pass where torch would take seven."""

import numpy as np
from numpy import uint64

from coalesce._common.types import Array
from coalesce._kernels.runtime import threads
from coalesce._kernels.runtime.intrinsics import assume
from coalesce._kernels.runtime.jit import PerColumn, kernel, per_column
from coalesce._kernels.tuning import DEFAULT_TUNING

INT64_BOUND = 2.0**63


def floor_divide(points: Array, edges: list[float], batch: Array | None) -> Array | None:
    """Return `floor(points / edges)` behind a column for `batch`; `None` if one is not an int64."""
    (size, axes), has_batch = points.shape, batch is not None
    out, divisors = np.empty((size, axes + has_batch), np.int64), np.empty(axes, points.dtype)
    divisors[:], columns = edges, per_column([0] * axes)
    if has_batch:
        out[:, 0] = batch
    spans = threads.spans(size, DEFAULT_TUNING)
    fit = threads.run(lambda span: _floor(points, span, columns, divisors, out), spans)
    return out if all(fit) else None


@kernel
def _floor(points: Array, span: threads.Span, columns: PerColumn, edges: Array, out: Array) -> bool:
    assume(points.shape[1] == len(columns))
    all_fit, first = True, out.shape[1] - len(columns)
    for row in range(*span):
        for column in range(len(columns)):
            voxel = np.floor(points[uint64(row), column] / edges[column])
            fits = (voxel >= -INT64_BOUND) & (voxel < INT64_BOUND)
            out[uint64(row), uint64(first + column)] = voxel if fits else 0
            all_fit &= fits
    return all_fit
