"""Converts PyTorch Geometric's `Data`, `HeteroData` and `Batch` to a `Graph`."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from coalesce._common.extras import require
from coalesce._common.pickling import public
from coalesce._torch.arrays import per_row
from coalesce.graph._graph import Graph
from coalesce.graph._sets import EdgeSet, NodeSet

ORIGINS = "_coalesce_origins"
"""Where `to_pyg` records each feature's level and node set, by store and name."""
_LEVELS = ("node", "edge", "context")


def is_connectivity(name: Any) -> bool:
    """Return whether PyG takes a matrix of this name for node ids, with a column per item."""
    return name == "face" or (isinstance(name, str) and name.endswith("_index"))


@public("coalesce.pyg")
def from_pyg(data: Any, *, levels: Mapping[str, str] | None = None) -> Graph:
    """Convert a `Data`, a `HeteroData` or a `Batch` of either, sharing its tensors.

    `Data` gives the sets `"nodes"` and `"edges"`, and one more edge set for `face` and for each
    matrix named `*_index`. `HeteroData` gives edge sets named `source__relation__target`.

    Args:
        data: What to convert.
        levels: PyG does not record what an attribute belongs to, so its length decides, and
            PyG's naming conventions break ties. This overrides both, by attribute name, with
            `"node"`, `"edge"` or `"context"`.

    Returns:
        A graph with a component for each graph of a `Batch`, or else with one.

    Raises:
        TypeError: `data` is none of PyG's three classes.
        ValueError: An attribute or the edges cannot be assigned to the graphs of a `Batch`.
        ModuleNotFoundError: The `pyg` extra is not installed.

    Example:
        >>> from torch_geometric.data import Data
        >>> from_pyg(Data(torch.ones(3, 4), torch.tensor([[0], [1]]))).nodes["nodes"]
        NodeSet(3 nodes, {x: float32[3, 4]})
    """
    pyg = require("torch_geometric.data", "pyg")
    if not isinstance(data, (pyg.Data, pyg.HeteroData)):
        raise TypeError(f"data must be Data, HeteroData or Batch; got {type(data).__name__}")
    levels = levels or {}
    if unknown := {name: level for name, level in levels.items() if level not in _LEVELS}:
        raise ValueError(f"levels must be among {', '.join(_LEVELS)}; got {unknown}")
    reader = _Reader(data, levels, isinstance(data, pyg.Batch))
    return reader.heterogeneous() if isinstance(data, pyg.HeteroData) else reader.homogeneous()


class _Reader:
    def __init__(self, data: Any, levels: Mapping[str, str], is_batch: bool) -> None:
        self.data, self.levels, self.is_batch = data, levels, is_batch
        self.components = data.num_graphs if is_batch else 1
        self.origins = vars(data).get(ORIGINS, {})
        self.context: dict[str, Any] = {}

    def homogeneous(self) -> Graph:
        store = self.data._store
        sizes = {"node": self._node_sizes(store)}
        edges = {
            "edges" if name == "edge_index" else name: self._edge_set(
                index, ["nodes"] * len(index), sizes["node"]
            )
            for name, index in store.items()
            if self._holds_edges(store, name)
        }
        if "edges" in edges:
            sizes["edge"] = edges["edges"].sizes
        found = self._sort(store, sizes)
        if "edges" in edges:
            edges["edges"] = replace(edges["edges"], **found["edge"])
        nodes = {"nodes": NodeSet(sizes["node"], **found["node"])}
        return Graph(nodes, edges, self.context, self.components)

    def heterogeneous(self) -> Graph:
        for store in self.data.stores:
            if extra := [
                name for name in store if name != "edge_index" and self._holds_edges(store, name)
            ]:
                raise ValueError(
                    f"{extra[0]!r} holds node ids beside edge_index; make it an edge type"
                )
        nodes, edges = {}, {}
        self._sort(self.data._global_store, {})
        for name, store in self.data.node_items():
            sizes = self._node_sizes(store)
            nodes[name] = NodeSet(sizes, **self._sort(store, {"node": sizes}, f"{name}__")["node"])
        for triple, store in self.data.edge_items():
            name, ends = "__".join(triple), triple[::2]
            if "edge_index" not in store or not set(ends) <= set(nodes):
                raise ValueError(f"{triple} needs an edge_index, and num_nodes for both its ends")
            bare = self._edge_set(store.edge_index, ends, nodes[ends[0]].sizes)
            edges[name] = replace(
                bare, **self._sort(store, {"edge": bare.sizes}, f"{name}__")["edge"]
            )
        return Graph(nodes, edges, self.context, self.components)

    def _holds_edges(self, store: Any, name: str) -> bool:
        is_feature = name in self.levels or (store._key, name) in self.origins
        return is_connectivity(name) and getattr(store[name], "ndim", 0) == 2 and not is_feature

    def _recorded(self, table: str, store: Any) -> Mapping[str, Any]:
        """Return a store's part of what a `Batch` records about its making."""
        whole = getattr(self.data, table, {}) if self.is_batch else {}
        return whole if store._key is None else whole.get(store._key, {})

    def _node_sizes(self, store: Any) -> Tensor:
        if self.is_batch and "ptr" in store:
            sizes: Tensor = store.ptr.diff()
            return sizes
        if self.components != 1:
            raise ValueError("the Batch has no ptr; give its graphs x or num_nodes")
        return torch.tensor([store.num_nodes or 0])

    def _edge_set(self, index: Any, endpoints: Any, source_sizes: Tensor) -> EdgeSet:
        index = index.as_tensor() if hasattr(index, "as_tensor") else index
        bounds = source_sizes.cumsum(0)[:-1].to(index.device)
        owners = torch.bucketize(index[0].long().contiguous(), bounds, right=True)
        if (owners.diff() < 0).any():
            raise ValueError("the Batch's edges are not in order of graph; sort them first")
        return EdgeSet(owners.bincount(minlength=self.components), index, endpoints)

    def _sort(self, store: Any, sizes: dict[str, Tensor], prefix: str = "") -> dict[str, Any]:
        """Return the `features` and `node_ids` of each level, and put the rest in the context."""
        found: dict[str, Any] = {level: {"features": {}, "node_ids": {}} for level in sizes}
        slices, shifts = self._recorded("_slice_dict", store), self._recorded("_inc_dict", store)
        for name, value in store.items():
            is_added = name in ("batch", "ptr") or name.endswith(("_batch", "_ptr"))
            if (
                name == "num_nodes"
                or self._holds_edges(store, name)
                or (self.is_batch and is_added and name not in slices)
            ):
                continue
            lengths = self._lengths(value, slices.get(name))
            level, target = self.origins.get((store._key, name), (None, None))
            level = self.levels.get(name) or level or self._level(name, lengths, sizes)
            shift = shifts.get(name)
            if target is None and isinstance(shift, Tensor) and shift.any():
                # PyG shifted this because of its name; each graph gets its own values back.
                steps = shift.repeat_interleave(slices[name].diff(), 0).to(value)
                value = value - (steps if "index" in name else per_row(steps, value))
            if level == "context":
                self.context[prefix + name] = self._per_component(name, value, lengths)
                continue
            if level not in sizes:
                raise ValueError(f"levels puts {name!r} on {level}s, which its store lacks")
            if self.is_batch and isinstance(value, list):
                value = [entry for part in value for entry in part]
            found[level]["features"][name] = value
            if target is not None:
                found[level]["node_ids"][name] = target
        return found

    def _lengths(self, value: Any, slices: Any) -> list[int] | None:
        """Return how many rows of `value` each graph has, where that is known."""
        parts = value if self.is_batch and isinstance(value, list) else [value]
        if not all(isinstance(part, (list, tuple)) or getattr(part, "ndim", 0) for part in parts):
            return None
        if isinstance(value, Tensor) and isinstance(slices, Tensor) and slices[-1] == len(value):
            lengths: list[int] = slices.diff().tolist()
            return lengths
        return [len(part) for part in parts]

    def _level(self, name: str, lengths: list[int] | None, sizes: dict[str, Tensor]) -> str:
        fitting = [
            level for level, each in sizes.items() if lengths in (each.tolist(), [int(each.sum())])
        ]
        if not fitting or (name == "y" and lengths == [1] * self.components):
            return "context"
        if "edge" in name and "edge" in sizes:
            return "edge" if "edge" in fitting else "context"
        return fitting[0]

    def _per_component(self, name: str, value: Any, lengths: list[int] | None) -> Any:
        if isinstance(value, (int, float)):
            return torch.tensor([value])
        if not isinstance(value, Tensor):
            return value if self.is_batch and isinstance(value, list) else [value]
        if lengths is None:
            return value[None]
        if lengths in ([1] * self.components, [self.components]):
            return value
        if len(lengths) != self.components:
            raise ValueError(f"{name!r} has {len(value)} rows: not one per node, edge or graph")
        parts = value.split(lengths)
        return torch.stack(parts) if len(set(lengths)) == 1 else list(parts)
