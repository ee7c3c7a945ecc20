"""Groups points by the voxel that they fall in."""

from collections.abc import Sequence
from math import inf
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from coalesce._backends import BackendName, numba_backend
from coalesce._common.checks import MAX_ROWS, check_row_count, kind_of
from coalesce._common.pickling import public
from coalesce._common.types import Array
from coalesce._merging.groups import Groups, group_checked, publish
from coalesce._torch.arrays import (
    CPU,
    ArrayT,
    check_array,
    device_of,
    in_32_bits_or_more,
    in_native_dtype,
    to_numpy,
    to_tensor,
    widest_float,
)
from coalesce._torch.private import assert_when_run, is_eager, is_traced

_INT64_BOUND = 2.0**63


@public("coalesce")
def voxelize(
    points: ArrayT,
    size: float | Sequence[float] | Tensor | Array,
    *,
    batch: Tensor | Array | None = None,
    backend: BackendName = "auto",
) -> Groups[ArrayT]:
    """Group points by `floor(points / size)`.

    Floats are divided in their own precision (16-bit ones in float32), and integers exactly
    where `size` is whole.

    Args:
        points: `(N, D)` real numbers.
        size: The voxel's edge, or one edge per axis.
        batch: `(N,)` integer item numbers. They become column 0, so items never merge.
        backend: As for `coalesce`.

    Returns:
        Groups with int64 coordinates.

    Raises:
        TypeError: The points are not real numbers, or `batch` is not integers.
        ValueError: A shape is wrong, `size` is not positive, or a voxel or an item number is
            NaN or beyond int64.

    Example:
        >>> voxelize(torch.tensor([[0.1, 0.2], [-0.1, 0.7], [0.4, 0.3]]), 0.5).coords
        tensor([[-1,  1],
                [ 0,  0]])
    """
    check_array(points, "points")
    if kind_of(points) not in "iuf":
        raise TypeError(f"points must hold real numbers; got dtype {points.dtype}")
    if len(shape := points.shape) != 2 or shape[1] == 0:
        raise ValueError(f"points must have shape (N, D) with D >= 1; got {tuple(shape)}")
    if not is_traced():
        check_row_count(shape[0], "points")
    edges = _edges(size, shape[1])
    if batch is not None:
        check_array(batch, "batch", device_of(points))
        if kind_of(batch) not in "iu":
            raise TypeError(f"batch must have an integer dtype; got {batch.dtype}")
        if tuple(batch.shape) != (shape[0],):
            raise ValueError(
                f"batch must have shape ({shape[0]},), one item number per point; "
                f"got {tuple(batch.shape)}"
            )
    if backend in ("auto", "numba") and is_eager() and device_of(points) == CPU:
        items = None if batch is None else in_native_dtype(to_numpy(batch))
        # Otherwise torch does the work, and names any point that has no voxel.
        if found := numba_backend.group_voxels(to_numpy(points), cast(list[float], edges), items):
            return publish(*found, "numba", points)

    voxels = _voxels(to_tensor(points).detach(), edges)
    if batch is not None:
        _require_int64(numbers := to_tensor(batch), "batch")
        voxels = torch.cat([numbers.long()[:, None], voxels], dim=1)
    return group_checked(voxels, backend, points)


def first_points(points: Tensor, size: Any) -> tuple[Array, Array] | None:
    """Return the int32 voxels as they first appear, and where. `None` leaves it to `voxelize`."""
    if not (points.is_cpu and is_eager() and len(shape := points.shape) == 2):
        return None
    if not (0 < shape[0] <= MAX_ROWS and shape[1] and points.layout == torch.strided):
        return None
    return numba_backend.first_points(to_numpy(points), cast(list[float], _edges(size, shape[1])))


def _edges(size: object, axes: int) -> list[float] | Tensor:
    if isinstance(size, Tensor) and is_traced():
        _require((size > 0) & size.isfinite(), "size must be positive and finite")
        return size.detach().expand(axes)
    if type(size) is float and 0 < size < inf:  # Spares a small call the rest.
        return [size]
    plain = size.tolist() if isinstance(size, (Tensor, np.ndarray, np.generic)) else size
    edges: list[Any] = list(plain) if isinstance(plain, (list, tuple)) else [plain]
    if len(edges) not in (1, axes) or not all(
        isinstance(edge, (int, float, np.number)) and 0 < edge < inf for edge in edges
    ):
        raise ValueError(
            f"size must be a positive, finite number, or {axes} of them; got {plain!r}"
        )
    return edges


def _voxels(points: Tensor, edges: list[float] | Tensor) -> Tensor:
    if points.is_floating_point():
        points = in_32_bits_or_more(points)
    else:
        _require_int64(points, "points")
        if isinstance(edges, Tensor):
            is_whole = not edges.is_floating_point()
        elif is_whole := all(edge == int(edge) and edge < _INT64_BOUND for edge in edges):
            edges = [int(edge) for edge in edges]
        if is_whole:
            return points.long() // torch.as_tensor(edges, device=points.device)
        points = points.to(widest_float(points))
    voxels = (points / torch.as_tensor(edges, dtype=points.dtype, device=points.device)).floor()
    _require(
        (voxels >= -_INT64_BOUND) & (voxels < _INT64_BOUND),
        "points must be finite, not NaN, and points / size must be in the range of int64",
    )
    return voxels.long()


def _require_int64(integers: Tensor, name: str) -> None:
    if integers.dtype == torch.uint64:
        _require(integers.long() >= 0, f"{name} must fit int64")


def _require(holds: Tensor, message: str) -> None:
    if is_traced():
        assert_when_run(holds.all(), message)
    elif not holds.all():
        raise ValueError(f"{message}; row {int((~holds).nonzero()[0, 0])} breaks this")
