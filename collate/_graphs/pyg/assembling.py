"""Builds PyG's `Batch`, with the records by which it is later taken apart."""

from collections.abc import Collection, Sequence
from copy import copy
from functools import cache
from operator import itemgetter
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import get_worker_info
from torch_geometric.data import Batch

from coalesce.pyg._rules import StoreKey
from collate._graphs.features import as_array
from collate._graphs.pyg.source import Attribute, Counts, Graphs, Joined, map_tree

_NO_SHIFT = b"none"


def assemble(
    graphs: Graphs, follow_batch: Collection[str] | None, exclude_keys: Collection[str] | None
) -> Any:
    """Return what `Batch.from_data_list` would."""
    kind: type = type(graphs.model)
    blank = copy(_blank(kind)) if graphs.has_stock_rules else Batch(_base_cls=kind)
    batch = blank.stores_as(graphs.model)
    followed, excluded = set(follow_batch or ()), {*(exclude_keys or ()), "ptr"}
    node_stores = graphs.node_stores()
    known = {_NO_SHIFT: torch.from_numpy(np.zeros(graphs.count, np.int64))}
    slices: dict[Any, Any] = {}
    increments: dict[Any, Any] = {}
    for store in batch.stores:
        key = store._key
        for name in graphs.names[key]:
            if name in excluded:
                continue
            if name == "num_nodes":
                store._num_nodes = graphs.declared_nodes(key)
                store.num_nodes = sum(store._num_nodes)
                continue
            parts = _joined(graphs, graphs.tree(key, name), known)
            store._mapping[name], _part(slices, key)[name], _part(increments, key)[name] = parts
            if name in followed:
                store[f"{name}_batch"], store[f"{name}_ptr"] = _followed(parts[1])
        if key in node_stores:
            store._mapping["batch"], store._mapping["ptr"] = _batch_and_ptr(graphs.node_counts(key))
    batch._num_graphs, batch._slice_dict, batch._inc_dict = graphs.count, slices, increments
    return batch


def _joined(graphs: Graphs, tree: Any, known: dict[bytes, Tensor]) -> Sequence[Any]:
    """Return the batch's value, where each graph's part starts, and what was added to it.

    These two records are only read, so attributes share those that are `known`.
    """
    if type(tree) is not Attribute:
        parts = map_tree(lambda leaf: _joined(graphs, leaf, known), tree)
        return [map_tree(itemgetter(field), parts) for field in range(3)]
    joined = graphs.join(tree)
    if (bounds := known.get(key := joined.sizes.tobytes())) is None:
        bounds = known[key] = _bounds(joined.sizes)
    if isinstance(joined.value, list):
        return joined.value, bounds, None
    if (increments := graphs.increments(tree)) is None:
        return joined.value, bounds, known[_NO_SHIFT]
    value, steps = _shifted(tree, joined, increments)
    return value, bounds, steps


@cache
def _blank(kind: type) -> Any:
    """Making an empty batch takes ten times as long as copying one."""
    return Batch(_base_cls=kind)


def _part(records: dict[Any, Any], key: StoreKey) -> dict[Any, Any]:
    return records if key is None else records.setdefault(key, {})


def _bounds(sizes: Counts) -> Tensor:
    bounds = np.zeros(len(sizes) + 1, np.int64)
    np.add.accumulate(sizes, out=bounds[1:])
    return torch.from_numpy(bounds)


def _batch_and_ptr(sizes: Counts) -> tuple[Tensor, Tensor]:
    return torch.from_numpy(np.arange(len(sizes), dtype=np.int64).repeat(sizes)), _bounds(sizes)


def _followed(slices: Any) -> tuple[Any, Any]:
    if isinstance(slices, Tensor):
        return _batch_and_ptr(np.diff(slices.numpy()))
    if isinstance(slices, list):
        return tuple(map(list, zip(*map(_followed, slices), strict=True)))  # type: ignore[return-value]
    found = {key: _followed(part) for key, part in slices.items()}
    return {key: one[0] for key, one in found.items()}, {key: one[1] for key, one in found.items()}


def _shifted(attribute: Attribute, joined: Joined, increments: Counts) -> tuple[Tensor, Tensor]:
    """Add to each graph's part the increments of those before it. Return those sums too."""
    value, sizes, dim = cast(Tensor, joined.value), joined.sizes, joined.dim
    steps = increments.cumsum(axis=0) - increments
    if steps.ndim == 1 and not steps[-1]:
        return value, torch.from_numpy(steps)
    array = as_array(value.contiguous())
    if array is None or array.dtype.kind not in "iuf" or steps.ndim > array.ndim + 1:
        raise ValueError(f"{attribute} is to be shifted, but does not hold plain numbers")
    # In PyG, adding a tensor with dimensions widens the ids, but a worker narrows them again.
    if steps.ndim > 1 and array.dtype.kind != "f" and not get_worker_info():
        array = array.astype(np.int64, copy=False)
    aligned = steps.reshape(len(steps), *[1] * (array.ndim + 1 - steps.ndim), *steps.shape[1:])
    along_dim = aligned.swapaxes(0, dim % array.ndim + 1).squeeze(0)
    array += along_dim.astype(array.dtype, copy=False).repeat(sizes, axis=dim)
    return torch.from_numpy(array), torch.from_numpy(steps)
