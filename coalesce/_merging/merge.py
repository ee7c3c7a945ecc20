"""Merges duplicate rows and edges."""

from typing import Any, overload

import numpy as np
import torch
from torch import Tensor

from coalesce._backends import BackendName, choose_backend, numba_backend
from coalesce._common.pickling import public
from coalesce._common.reductions import Reduce
from coalesce._common.values import Values, flatten, rebuild
from coalesce._merging.checks import are_constants, check_coords, checked_leaves
from coalesce._merging.grouping import group_rows, reduce_leaf
from coalesce._torch.arrays import (
    ArrayT,
    device_of,
    from_ordered,
    same_kind,
    take_rows,
    to_ordered,
    to_tensor,
)
from coalesce._torch.private import is_eager


@overload
def coalesce(
    coords: ArrayT, values: None = ..., *, reduce: Reduce = ..., backend: BackendName = ...
) -> tuple[ArrayT, None]: ...
@overload
def coalesce(
    coords: ArrayT, values: Values, *, reduce: Reduce = ..., backend: BackendName = ...
) -> tuple[ArrayT, Values]: ...
@public("coalesce")
def coalesce(
    coords: ArrayT, values: Any = None, *, reduce: Reduce = "sum", backend: BackendName = "auto"
) -> tuple[ArrayT, Any]:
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

    Raises:
        TypeError: The coordinates are not integers, or a reduction does not take its values' dtype.
        ValueError: A shape or a device does not match, or a reduction or the back end is unknown.

    Example:
        >>> coalesce(torch.tensor([[1, 0], [0, 2], [1, 0]]), torch.tensor([1.0, 2.0, 4.0]))
        (tensor([[0, 2],
                [1, 0]]), tensor([2., 5.]))
    """
    return merge_checked(coords, check_coords(coords, "coords"), values, reduce, backend)


@overload
def coalesce_edges(
    edge_index: ArrayT, values: None = ..., *, reduce: Reduce = ..., backend: BackendName = ...
) -> tuple[ArrayT, None]: ...
@overload
def coalesce_edges(
    edge_index: ArrayT, values: Values, *, reduce: Reduce = ..., backend: BackendName = ...
) -> tuple[ArrayT, Values]: ...
@public("coalesce")
def coalesce_edges(
    edge_index: ArrayT, values: Any = None, *, reduce: Reduce = "sum", backend: BackendName = "auto"
) -> tuple[ArrayT, Any]:
    """Merge equal columns of an edge index, reducing their values.

    Args:
        edge_index: `(K, E)` integers of any dtype and range. `K > 2` gives hyperedges.
        values: `None`, an array with `E` rows, or a list, tuple or dict of those.
        reduce: As for `coalesce`.
        backend: As for `coalesce`.

    Returns:
        The distinct edges, ascending, and `values` with one row for each, as `coalesce` gives them.

    Raises:
        TypeError: The coordinates are not integers, or a reduction does not take its values' dtype.
        ValueError: A shape or a device does not match, or a reduction or the back end is unknown.

    Example:
        >>> coalesce_edges(torch.tensor([[1, 0, 1], [0, 2, 0]]), {"w": torch.tensor([1, 2, 4])})
        (tensor([[0, 1],
                [2, 0]]), {'w': tensor([2, 5])})
    """
    size = check_coords(edge_index, "edge_index", transposed=True)
    return merge_checked(edge_index, size, values, reduce, backend, edges=True)


def merge_checked(
    index: Any, size: int, values: Any, reduce: Reduce, backend: str, edges: bool = False
) -> tuple[Any, Any]:
    """Merge `size` checked rows, or with `edges`, columns."""
    device, per = device_of(index), "edge" if edges else "row of coords"
    backend = choose_backend(backend, device)
    leaves = checked_leaves(values, reduce, size, device, per)
    if backend == "numba" and are_constants(leaves):
        # With no backward pass to come, nothing needs `inverse`, the dearest part of a grouping.
        merged, reduced = numba_backend.merge(index, leaves, edges)
        return merged, rebuild(values, iter(reduced))
    coords = to_tensor(index.T if edges else index)
    if leaves or is_eager():
        rows, grouping = group_rows(coords, backend)
        reduced = [reduce_leaf(leaf, grouping) for leaf in leaves]
    else:
        rows, reduced = torch.ops.coalesce.group(coords, backend)[0], []
    merged = same_kind((rows.T if edges else rows).contiguous(), index)
    return merged, rebuild(values, iter(reduced))


@overload
def to_undirected(
    edge_index: ArrayT,
    values: None = ...,
    *,
    reduce: Reduce | None = ...,
    backend: BackendName = ...,
) -> tuple[ArrayT, None]: ...
@overload
def to_undirected(
    edge_index: ArrayT, values: Values, *, reduce: Reduce | None = ..., backend: BackendName = ...
) -> tuple[ArrayT, Values]: ...
@public("coalesce")
def to_undirected(
    edge_index: ArrayT,
    values: Any = None,
    *,
    reduce: Reduce | None = None,
    backend: BackendName = "auto",
) -> tuple[ArrayT, Any]:
    """Merge edges by unordered pair, and return each pair in both directions.

    Every input edge counts once toward its pair. A self-loop appears once and is not doubled.

    Args:
        edge_index: `(2, E)` integers.
        values: As for `coalesce`.
        reduce: Required with values: `sum` would double a graph that is already symmetric, and
            `mean` would hide repeated edges.
        backend: As for `coalesce`.

    Returns:
        The edges, ascending, and `values` with one row for each. Gradients flow to `values`.

    Raises:
        TypeError: As for `coalesce`.
        ValueError: As for `coalesce`; or there are values but no `reduce`.

    Example:
        >>> to_undirected(torch.tensor([[0, 1, 2], [1, 0, 2]]), torch.ones(3), reduce="sum")
        (tensor([[0, 1, 2],
                [1, 0, 2]]), tensor([2., 2., 1.]))
    """
    size = check_coords(edge_index, "edge_index", transposed=True)
    if edge_index.shape[0] != 2:
        raise ValueError(f"edge_index must have shape (2, E); got {tuple(edge_index.shape)}")
    if reduce is None and flatten(values):
        raise ValueError(
            "to_undirected needs reduce= when given values: 'sum' doubles a graph that is "
            "already symmetric, and 'mean' hides repeated edges"
        )
    index = to_tensor(edge_index)
    one, other = to_ordered(index)
    folded = torch.stack([torch.minimum(one, other), torch.maximum(one, other)])
    pairs, values = merge_checked(
        folded, size, values, "first" if reduce is None else reduce, backend, edges=True
    )

    both, pair = _in_both_directions(pairs, backend)
    arrays = [leaf.array for leaf in flatten(values)]
    spread = [
        array[same_kind(pair, array)] if isinstance(array, np.ndarray) else take_rows(array, pair)
        for array in arrays
    ]
    merged = same_kind(from_ordered(both, index.dtype), edge_index)
    return merged, rebuild(values, iter(spread))


def _in_both_directions(pairs: Tensor, backend: str) -> tuple[Tensor, Tensor]:
    """Return ascending pairs and their reverses, ascending, and the number of each one's pair."""
    numbers = torch.arange(pairs.shape[1], device=pairs.device)
    if pairs.is_cpu or not is_eager():
        mirrored, twice = torch.cat([pairs, pairs.flip(0)], dim=1), torch.cat([numbers, numbers])
        return merge_checked(mirrored, twice.shape[0], twice, "first", backend, edges=True)
    # With the reverses in front, a stable sort by source is all that it takes.
    (proper,) = (pairs[0] != pairs[1]).nonzero(as_tuple=True)
    mirrored = torch.cat([pairs.flip(0).index_select(1, proper), pairs], dim=1)
    order = mirrored[0].argsort(stable=True)
    return mirrored.index_select(1, order), torch.cat([proper, numbers]).index_select(0, order)
