"""Merges duplicate rows and edges."""

from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from coalesce import _backends, _kernels
from coalesce._backends.torch_backend import expand
from coalesce._common import values as _values
from coalesce._common.reductions import Reduce
from coalesce._common.types import Array
from coalesce._merging import groups as _groups
from coalesce._merging import segments as _segments
from coalesce._torch import arrays as _arrays

Coords = TypeVar("Coords", Tensor, Array)


def coalesce(
    coords: Coords, values: Any = None, *, reduce: Reduce = "sum", backend: str = "auto"
) -> tuple[Coords, Any]:
    """Merge equal rows of `coords`, reducing their values.

    Args:
        coords: `(N, D)` integers of any dtype and range.
        values: `None`, an array with `N` rows, or a list, tuple or dict of those.
        reduce: `sum`, `mean`, `arbitrary`, `first`, `last`, `min`, `max`, `prod` or `mode`.
            For a dict of values, it may be a dict with the same keys.
        backend: `"auto"`, `"numba"`, `"torch"` or `"torch_scatter"`.

    Returns:
        The distinct rows, ascending, and `values` in the same structure with one row for each.
        Integer `sum` and `prod` give int64, and integer `mean` float64. Gradients flow to
        `values`; ties of `min` and `max` share theirs.

    Example:
        >>> coalesce(torch.tensor([[1, 0], [0, 2], [1, 0]]), torch.tensor([1.0, 2.0, 4.0]))
        (tensor([[0, 2],
                [1, 0]]), tensor([2., 5.]))
    """
    _groups.check_coords(coords, "coords")
    return _merge(coords, values, reduce, backend, edges=False)


def coalesce_edges(
    edge_index: Coords, values: Any = None, *, reduce: Reduce = "sum", backend: str = "auto"
) -> tuple[Coords, Any]:
    """Merge equal columns of a `(K, E)` edge index. Otherwise the same as `coalesce`.

    Example:
        >>> coalesce_edges(torch.tensor([[1, 0, 1], [0, 2, 0]]), {"w": torch.tensor([1, 2, 4])})
        (tensor([[0, 1],
                [2, 0]]), {'w': tensor([2, 5])})
    """
    _groups.check_coords(edge_index, "edge_index", transposed=True)
    return _merge(edge_index, values, reduce, backend, edges=True)


def _merge(
    index: Any, values: Any, reduce: Reduce, backend: str, *, edges: bool
) -> tuple[Any, Any]:
    coords = index.T if edges else index
    backend = _backends.resolve(backend, _arrays.device_of(coords))
    leaves = _groups.checked_leaves(values, reduce, coords, "edge" if edges else "row of coords")
    if (
        backend == "numba"
        and _arrays.is_eager()
        and not any([_arrays.needs_derivative(leaf.array) for leaf in leaves])
    ):
        # With no backward pass to come, nothing needs `inverse`, the dearest part of a grouping.
        distinct, arrays = _kernels.coalesce_rows(
            _arrays.native(_arrays.to_numpy(coords)),
            [_arrays.to_numpy(leaf.array) for leaf in leaves],
            [leaf.reduce for leaf in leaves],
            "F" if edges else "C",
        )
        merged = _arrays.like(distinct.T if edges else distinct, index)
        reduced = [_arrays.like(out, leaf.array) for out, leaf in zip(arrays, leaves, strict=True)]
    else:
        rows, segments = _segments.group(_arrays.to_tensor(coords), backend)
        merged = _arrays.like((rows.T if edges else rows).contiguous(), index)
        reduced = [_groups.reduce_leaf(leaf, segments) for leaf in leaves]
    return merged, _values.rebuild(values, iter(reduced))


def to_undirected(
    edge_index: Coords, values: Any = None, *, reduce: Reduce | None = None, backend: str = "auto"
) -> tuple[Coords, Any]:
    """Merge edges by unordered pair, and return each pair in both directions.

    Every input edge counts once toward its pair. A self-loop appears once and is not doubled.

    Args:
        edge_index: `(2, E)` integers.
        values: As for `coalesce`.
        reduce: Required with values: `sum` would double a graph that is already symmetric, and
            `mean` would hide repeated edges.
        backend: As for `coalesce`.

    Example:
        >>> to_undirected(torch.tensor([[0, 1, 2], [1, 0, 2]]), torch.ones(3), reduce="sum")
        (tensor([[0, 1, 2],
                [1, 0, 2]]), tensor([2., 2., 1.]))
    """
    _groups.check_coords(edge_index, "edge_index", transposed=True)
    if edge_index.shape[0] != 2:
        raise ValueError(f"edge_index must have shape (2, E); got {tuple(edge_index.shape)}")
    if reduce is None and _values.flatten(values, "first"):
        raise ValueError(
            "to_undirected needs reduce= when given values: 'sum' doubles a graph that is "
            "already symmetric, and 'mean' hides repeated edges"
        )
    index = _arrays.to_tensor(edge_index)
    one, other = _arrays.to_ordered(index)
    folded = torch.stack([torch.minimum(one, other), torch.maximum(one, other)])
    pairs, values = _merge(
        folded, values, "first" if reduce is None else reduce, backend, edges=True
    )

    numbers = torch.arange(pairs.shape[1], device=pairs.device)
    mirrored = torch.cat([pairs, pairs.flip(0)], dim=1)
    both, pair = _merge(mirrored, torch.cat([numbers, numbers]), "first", backend, edges=True)
    arrays = [leaf.array for leaf in _values.flatten(values, "first")]
    spread = [
        array[_arrays.like(pair, array)] if isinstance(array, np.ndarray) else expand(array, pair)
        for array in arrays
    ]
    merged = _arrays.like(_arrays.from_ordered(both, index.dtype), edge_index)
    return merged, _values.rebuild(values, iter(spread))
