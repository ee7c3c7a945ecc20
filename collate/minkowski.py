"""MinkowskiEngine's collation and quantization, with its signatures and return shapes."""

import logging
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import numpy as np
import torch
from torch import Tensor

import coalesce
from coalesce._common.pickling import Versioned
from coalesce._merging.voxelize import first_points
from coalesce._torch.arrays import take_rows
from coalesce._torch.private import is_eager
from collate._sparse.coordinates import batched_coordinates, convert
from collate._sparse.items import as_tensor, check_rows, in_worker, join

__all__ = [
    "SparseCollation",
    "batch_sparse_collate",
    "batched_coordinates",
    "sparse_collate",
    "sparse_quantize",
]

_Device = torch.device | str | None


def sparse_collate(
    coords: Sequence[Any],
    feats: Sequence[Any],
    labels: Sequence[Any] | None = None,
    dtype: torch.dtype = torch.int32,
    device: _Device = None,
) -> tuple[Any, ...]:
    """Join the coordinates, features and labels of several items.

    Args:
        coords: `(N_i, D)` arrays.
        feats: An array with `N_i` rows for each item.
        labels: Arrays, which are concatenated; or anything else, which comes back as a list.
        dtype: As for `batched_coordinates`; it governs the coordinates alone.
        device: Likewise.

    Returns:
        `(coords, feats)`, and `labels` if given. Column 0 of `coords` is the item's number.

    Raises:
        TypeError: Coordinates or features are not arrays of numbers.
        ValueError: The batch is empty, rows or shapes do not match, or a coordinate does not fit
            `dtype`.

    Example:
        >>> sparse_collate([torch.tensor([[5]])] * 2, [torch.ones(1, 3)] * 2, ["cup", "mug"])[2]
        ['cup', 'mug']
    """
    for name, parts in (("feats", feats), ("labels", labels)):
        if parts is not None and len(parts) != len(coords):
            raise ValueError(
                f"{name} has {len(parts)} items; it must have {len(coords)}, as coords"
            )
    joined = batched_coordinates(coords, dtype, device)
    features = [
        check_rows(as_tensor(part, f"feats[{i}]"), len(coords[i]), f"feats[{i}]")
        for i, part in enumerate(feats)
    ]
    out = joined, join(features, "feats[{}]", shared=in_worker())
    if labels is None:
        return out
    if not isinstance(labels[0], (Tensor, np.ndarray)):
        return *out, list(labels)
    arrays = [as_tensor(part, f"labels[{i}]") for i, part in enumerate(labels)]
    for number, array in enumerate(arrays):
        if not array.dim():
            raise ValueError(f"labels[{number}] has no dimensions; pass a number or shape (1,)")
    return *out, join(arrays, "labels[{}]", shared=in_worker())


def _check_lengths(data: Sequence[Sequence[Any]], allowed: tuple[int, ...], form: str) -> None:
    if not len(data):
        raise ValueError("the batch is empty; it must hold at least one item")
    for number, item in enumerate(data):
        if len(item) not in allowed or len(item) != len(data[0]):
            raise ValueError(f"item {number} has {len(item)} parts; every item must be {form}")


def batch_sparse_collate(
    data: Sequence[Sequence[Any]], dtype: torch.dtype = torch.int32, device: _Device = None
) -> tuple[Any, ...]:
    """Join a list of items; a DataLoader's `collate_fn`.

    Args:
        data: Each item as `(coords, feats)`, or each as `(coords, feats, labels)`.
        dtype: As for `batched_coordinates`; it governs the coordinates alone.
        device: Likewise.

    Returns:
        What `sparse_collate` does.

    Raises:
        TypeError: Coordinates or features are not arrays of numbers.
        ValueError: The batch is empty, rows or shapes do not match, or a coordinate does not fit
            `dtype`.

    Example:
        >>> item = torch.tensor([[5], [6]]), torch.ones(2, 3), "cup"
        >>> batch_sparse_collate([item, item])[0].tolist()
        [[0, 5], [0, 6], [1, 5], [1, 6]]
    """
    _check_lengths(data, (2, 3), "(coords, feats), or every item (coords, feats, labels)")
    coords, feats, *labels = zip(*data, strict=True)
    return sparse_collate(coords, feats, labels[0] if labels else None, dtype, device)


@dataclass
class SparseCollation(Versioned):
    """A `collate_fn` for `(coords, feats, labels)` items.

    Attributes:
        limit_numpoints: If positive, a batch keeps the longest run of leading items within this
            many points, and a warning about the rest is logged.
        dtype: As for `batched_coordinates`; it governs the coordinates alone.
        device: Likewise.

    Raises:
        ValueError: When called: as for `sparse_collate`, or the first item exceeds the limit.

    Example:
        >>> item = torch.tensor([[5], [6]]), torch.ones(2, 3), "cup"
        >>> SparseCollation(limit_numpoints=5)([item] * 3)[2]
        ['cup', 'cup']
    """

    limit_numpoints: int = -1
    dtype: torch.dtype = torch.int32
    device: _Device = None

    def __call__(self, list_data: Sequence[Sequence[Any]]) -> tuple[Any, ...]:
        """Return `(coords, feats, labels)`."""
        _check_lengths(list_data, (3,), "(coords, feats, labels)")
        totals = list(accumulate(len(item[0]) for item in list_data))
        limit = self.limit_numpoints
        if 0 < limit < totals[-1]:
            if not (kept := bisect_right(totals, limit)):
                raise ValueError(f"item 0 has {totals[0]} points; limit_numpoints is {limit}")
            logging.getLogger(__name__).warning(
                "%d points exceed limit_numpoints=%d; keeping %d of %d items",
                *(totals[-1], limit, kept, len(totals)),
            )
            list_data = list_data[:kept]
        return batch_sparse_collate(list_data, self.dtype, self.device)


def sparse_quantize(
    coordinates: Any,
    features: Any = None,
    labels: Any = None,
    ignore_label: int = -100,
    return_index: bool = False,
    return_inverse: bool = False,
    return_maps_only: bool = False,
    quantization_size: Any = None,
    device: _Device = "cpu",
) -> Any:
    """Keep the first point of each voxel, in the order that voxels are first seen.

    Args:
        coordinates: `(N, D)` points. A voxel is `floor(point / quantization_size)`.
        features: `N` rows.
        labels: `N` integers. A voxel whose points disagree gets `ignore_label`.
        ignore_label: See `labels`.
        return_index: Also return each voxel's first point.
        return_inverse: Also return each point's voxel. Needs `return_index`.
        return_maps_only: Return only the index, and the inverse if asked for.
        quantization_size: The voxel's edge, or one edge per axis; 1 by default.
        device: Where the work is done.

    Returns:
        Those that apply of int32 voxels, features, int32 labels, index and inverse; a lone result
        is not wrapped. Features keep their kind. The others are tensors, but NumPy arrays where
        NumPy coordinates come with labels.

    Raises:
        TypeError: An input is not an array of real numbers.
        ValueError: Rows do not match, a voxel or a label does not fit int32, or `return_inverse`
            comes alone.

    Example:
        >>> points = torch.tensor([[9], [9], [5], [5]])
        >>> sparse_quantize(points, labels=torch.tensor([2, 3, 1, 1]))[1].tolist()
        [-100, 1]
    """
    if return_inverse and not (return_index or return_maps_only):
        raise ValueError("return_inverse=True needs return_index=True")
    points = as_tensor(coordinates, "coordinates").to(device)
    points, size = _in_precision_of_division(points, coordinates, quantization_size)
    # Without the inverse, a merge does the work in half the time of a grouping.
    if labels is None and not return_inverse and (found := first_points(points, size)):
        results, maps = [torch.from_numpy(found[0])], [torch.from_numpy(found[1])]
    else:
        results, maps = _quantize(points, size, labels, ignore_label, return_inverse)

    out: list[Any] = maps if return_maps_only else results + maps if return_index else results
    if labels is not None and isinstance(coordinates, np.ndarray):
        out = [tensor.cpu().numpy() for tensor in out]
    if features is not None and not return_maps_only:
        rows, index = (
            check_rows(as_tensor(features, "features"), points.shape[0], "features"),
            maps[0],
        )
        if isinstance(features, np.ndarray):
            out.insert(1, rows.numpy().take(index.cpu().numpy(), axis=0))
        else:
            out.insert(1, take_rows(rows, index.to(rows.device)))
    return out[0] if len(out) == 1 else tuple(out)


def _quantize(
    points: Tensor, size: Any, labels: Any, ignore_label: int, wants_inverse: bool
) -> tuple[list[Tensor], list[Tensor]]:
    """Return the voxels and any labels, and then the index and any inverse."""
    groups = coalesce.voxelize(points, size)
    index, order = _by_appearance(groups.first, groups.inverse)
    results = [convert(groups.coords.index_select(0, order), torch.int32, "the voxel grid")]
    if labels is not None:
        given = check_rows(as_tensor(labels, "labels"), len(points), "labels")
        if given.is_floating_point() and (given % 1).any():
            raise ValueError(f"labels must be whole numbers; got fractions of dtype {given.dtype}")
        given = convert(given, torch.int32, "labels").to(points.device)
        lowest, highest = groups.reduce(given, "min"), groups.reduce(given, "max")
        results.append(torch.where(lowest == highest, lowest, ignore_label)[order])
    if not wants_inverse:
        return results, [index]
    numbers = torch.arange(len(order), device=order.device)
    ranks = torch.empty_like(order).scatter_(0, order, numbers)
    return results, [index, ranks.index_select(0, groups.inverse)]


def _by_appearance(first: Tensor, inverse: Tensor) -> tuple[Tensor, Tensor]:
    """Return `first.sort()`. On the CPU, marking the points is many times as quick."""
    if not (first.is_cpu and is_eager()):
        return first.sort()
    is_first = np.zeros(inverse.shape[0], bool)
    is_first[first.numpy()] = True
    index = is_first.nonzero()[0]
    return torch.from_numpy(index), torch.from_numpy(inverse.numpy().take(index))


def _in_precision_of_division(points: Tensor, given: Any, size: Any) -> tuple[Tensor, Any]:
    """MinkowskiEngine turns a list of sizes into an array of the points' own library."""
    if size is None or not points.is_floating_point():
        return points, 1 if size is None else size
    if not isinstance(given, np.ndarray):
        is_listed = isinstance(size, (list, tuple)) or getattr(size, "ndim", 0) > 0
        return points, torch.as_tensor(size).float() if is_listed else size
    if type(size) in (float, int):  # Python's numbers leave an array's precision as it is.
        return points, size
    divisor = size.cpu().numpy() if isinstance(size, Tensor) else size
    quotient = given[:0] / divisor if np.size(divisor) in (1, *given.shape[1:]) else given
    return points.double() if quotient.dtype == np.float64 else points, size
