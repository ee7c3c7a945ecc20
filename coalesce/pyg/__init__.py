"""PyTorch Geometric's `coalesce` and `to_undirected`, and conversion to and from its data."""

from typing import Any

import torch
from torch import Tensor

from coalesce._common.values import flatten, rebuild
from coalesce._joining.concat import concat
from coalesce._merging.merge import coalesce_edges
from coalesce.pyg._from_pyg import from_pyg
from coalesce.pyg._to_pyg import to_pyg

__all__ = ["coalesce", "from_pyg", "to_pyg", "to_undirected"]

_OMITTED: Any = object()
_SYNONYMS = {"add": "sum", "mul": "prod", "amin": "min", "amax": "max", "any": "arbitrary"}
# PyG keeps the dtype, so its sum of bools is their OR.
_FOR_BOOLS = {"sum": "max"}


def coalesce(
    edge_index: Any,
    edge_attr: Any = _OMITTED,
    num_nodes: int | None = None,
    reduce: str = "sum",
    is_sorted: bool = False,
    sort_by_row: bool = True,
) -> Any:
    """Sort edges and merge repeats, as `torch_geometric.utils.coalesce` does.

    Integer sums give int64 and integer means float64; a sum of bools is their OR, as in PyG.

    Args:
        edge_index: `(2, E)` node ids, or a `(row, col)` tuple.
        edge_attr: `None`, a tensor with `E` rows, or a list, tuple or dict of those.
        num_nodes: A hint that the result never depends on.
        reduce: One of PyG's reductions, or of ours.
        is_sorted: A hint that the result never depends on.
        sort_by_row: Whether edges ascend by source first, or by target first.

    Returns:
        The index alone if `edge_attr` is omitted, else `(index, attributes)`. A `(row, col)`
        tuple comes back as a tuple, and a list or tuple of attributes as a list.

    Raises:
        TypeError: The ids are not integers, or a reduction does not take its values' dtype.
        ValueError: A shape or a device does not match, or a reduction is unknown.

    Example:
        >>> coalesce(torch.tensor([[1, 0, 1], [0, 1, 0]]))
        tensor([[0, 1],
                [1, 0]])
    """
    index = _as_matrix(edge_index)
    values = None if edge_attr is _OMITTED else edge_attr
    ours: Any = _SYNONYMS.get(reduce, reduce)
    leaves = {leaf.name: leaf.array for leaf in flatten(values, ours, "edge_attr")}
    reduces: dict[str, Any] = {
        name: _FOR_BOOLS.get(ours, ours) if getattr(array, "dtype", None) == torch.bool else ours
        for name, array in leaves.items()
    }
    index, merged = coalesce_edges(index if sort_by_row else index.flip(0), leaves, reduce=reduces)
    index = index if sort_by_row else index.flip(0)
    out = tuple(index) if isinstance(edge_index, tuple) else index
    if edge_attr is _OMITTED:
        return out
    values = rebuild(values, iter(merged.values()))
    return out, list(values) if isinstance(values, tuple) else values


def to_undirected(
    edge_index: Any, edge_attr: Any = _OMITTED, num_nodes: int | None = None, reduce: str = "add"
) -> Any:
    """Append every edge's reverse and coalesce, as `torch_geometric.utils.to_undirected` does.

    So under addition, self-loops and edges that are already symmetric double.

    Args:
        edge_index: As for `coalesce`.
        edge_attr: As for `coalesce`. An integer here stands for `num_nodes`, as in PyG.
        num_nodes: A hint that the result never depends on.
        reduce: As for `coalesce`.

    Returns:
        The index alone if `edge_attr` is omitted, else `(index, attributes)`.

    Raises:
        TypeError: As for `coalesce`.
        ValueError: As for `coalesce`; or `edge_index` does not have two rows.

    Example:
        >>> to_undirected(torch.tensor([[0], [1]]))
        tensor([[0, 1],
                [1, 0]])
    """
    if isinstance(edge_attr, int):
        edge_attr = _OMITTED
    index = _as_matrix(edge_index)
    if index.dim() != 2 or len(index) != 2:
        raise ValueError(f"edge_index must have shape (2, E); got {tuple(index.shape)}")
    if edge_attr is not _OMITTED:
        leaves = flatten(edge_attr)
        edge_attr = rebuild(edge_attr, (concat([leaf.array] * 2) for leaf in leaves))
    return coalesce(concat([index, index.flip(0)], 1), edge_attr, num_nodes, reduce)


def _as_matrix(edge_index: Any) -> Tensor:
    if isinstance(edge_index, (tuple, list)):
        return torch.stack(edge_index)
    # PyG's EdgeIndex is a tensor subclass without memory of its own.
    plain: Tensor = edge_index.as_tensor() if hasattr(edge_index, "as_tensor") else edge_index
    return plain
