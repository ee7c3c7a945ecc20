"""Converts between `Graph` and PyTorch Geometric's `Data`, `HeteroData` and `Batch`."""

from collections.abc import Mapping
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

from coalesce._extras import require
from coalesce.graph._graph import EdgeSet, Graph, NodeSet

_LEVELS = ("node", "edge", "context")
_BOOKKEEPING = ("num_nodes", "edge_index")


def _is_connectivity(name: Any) -> bool:
    """Return whether PyG takes a matrix of this name for node ids, with a column per item."""
    return name == "face" or (isinstance(name, str) and name.endswith("_index"))


def from_pyg(data: Any, *, levels: Mapping[str, str] | None = None) -> Graph:
    """Convert a `Data`, a `HeteroData` or a `Batch` of either, sharing its tensors.

    `Data` gives the sets `"nodes"` and `"edges"`, and one more edge set for `face` and for each
    matrix named `*_index`. `HeteroData` gives edge sets named `source__relation__target`.

    Args:
        data: What to convert.
        levels: PyG does not record what an attribute belongs to, so its length decides, and
            PyG's naming conventions break ties. This overrides both, by attribute name, with
            `"node"`, `"edge"` or `"context"`.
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
        self.slices = getattr(data, "_slice_dict", {}) if is_batch else {}
        self.context: dict[str, Any] = {}

    def homogeneous(self) -> Graph:
        store = self.data._store
        sizes = {"node": self._node_sizes(store)}
        matrices = {
            "edges" if name == "edge_index" else name: value
            for name, value in store.items()
            if _is_connectivity(name) and isinstance(value, Tensor) and value.dim() == 2
        }
        edges = {
            name: self._edge_set(index, ["nodes"] * len(index), sizes["node"])
            for name, index in matrices.items()
        }
        if "edges" in edges:
            sizes["edge"] = edges["edges"].sizes
        features = self._sort(store, self.slices, sizes, skip=set(matrices) - {"edges"})
        if "edges" in edges:
            edges["edges"].features.update(features["edge"])  # type: ignore[attr-defined]
        nodes = {"nodes": NodeSet(sizes["node"], features["node"])}
        return Graph(nodes, edges, self.context, self.components)

    def heterogeneous(self) -> Graph:
        nodes, edges = {}, {}
        self._sort(self.data._global_store, self.slices, {})
        for name, store in self.data.node_items():
            sizes = self._node_sizes(store)
            features = self._sort(store, self.slices.get(name, {}), {"node": sizes}, f"{name}__")
            nodes[name] = NodeSet(sizes, features["node"])
        for triple, store in self.data.edge_items():
            name, ends = "__".join(triple), triple[::2]
            if "edge_index" not in store or not set(ends) <= set(nodes):
                raise ValueError(f"{triple} needs an edge_index, and num_nodes for both its ends")
            bare = self._edge_set(store.edge_index, ends, nodes[ends[0]].sizes)
            features = self._sort(
                store, self.slices.get(triple, {}), {"edge": bare.sizes}, f"{name}__"
            )
            edges[name] = EdgeSet(bare.sizes, bare.edge_index, ends, features["edge"])
        return Graph(nodes, edges, self.context, self.components)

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

    def _sort(
        self,
        store: Any,
        slices: Mapping[str, Any],
        sizes: dict[str, Tensor],
        prefix: str = "",
        skip: frozenset[str] | set[str] = frozenset(),
    ) -> dict[str, dict[str, Any]]:
        """Return a store's node and edge features, and put the rest in the context."""
        features: dict[str, dict[str, Any]] = {"node": {}, "edge": {}}
        for name, value in store.items():
            is_added = name in ("batch", "ptr") or name.endswith(("_batch", "_ptr"))
            if (
                name in _BOOKKEEPING
                or name in skip
                or (self.is_batch and is_added and name not in slices)
            ):
                continue
            lengths = self._lengths(value, slices.get(name))
            level = self.levels.get(name) or self._level(name, value, lengths, sizes)
            if level == "context":
                self.context[prefix + name] = self._per_component(name, value, lengths)
            elif level not in sizes:
                raise ValueError(f"levels puts {name!r} on {level}s, which its store lacks")
            elif self.is_batch and isinstance(value, list):
                features[level][name] = [entry for part in value for entry in part]
            else:
                features[level][name] = value
        return features

    def _lengths(self, value: Any, slices: Any) -> list[int] | None:
        """Return how many rows of `value` each graph has, where that is known."""
        parts = value if self.is_batch and isinstance(value, list) else [value]
        if not all(isinstance(part, (list, tuple)) or getattr(part, "ndim", 0) for part in parts):
            return None
        if isinstance(value, Tensor) and isinstance(slices, Tensor) and slices[-1] == len(value):
            lengths: list[int] = slices.diff().tolist()
            return lengths
        return [len(part) for part in parts]

    def _level(
        self, name: str, value: Any, lengths: list[int] | None, sizes: dict[str, Tensor]
    ) -> str:
        fitting = [
            level for level, each in sizes.items() if lengths in (each.tolist(), [int(each.sum())])
        ]
        if not fitting or (name == "y" and lengths == [1] * self.components):
            return "context"
        return "edge" if "edge" in fitting and "edge" in name else fitting[0]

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


def to_pyg(graph: Graph) -> Any:
    """Convert to `Data` if the sets are named as `from_pyg` names them, else to `HeteroData`.

    A graph of several components gives a `Batch`. Tensors are shared, and no value changes.
    """
    pyg = require("torch_geometric.data", "pyg")
    is_plain = list(graph.nodes) == ["nodes"] and all(
        name == "edges" or _is_connectivity(name) for name in graph.edges
    )
    kind = pyg.Data if is_plain else pyg.HeteroData
    is_batch = graph.num_components != 1
    data = pyg.Batch(_base_cls=kind) if is_batch else kind()
    # Filled in here, as `Batch.from_data_list` would shift features by their names.
    slices: dict[Any, Any] = {}
    shifts: dict[Any, Any] = {}
    starts = {name: _bounds(nodes.sizes)[:-1] for name, nodes in graph.nodes.items()}

    def put(key: Any, name: str, value: Any, sizes: Tensor, shift: Tensor | None = None) -> None:
        store = data if key is None else data[key]
        if name in store:
            raise ValueError(f"two features are named {name!r}; PyG has room for one")
        store[name] = value
        for table, entry in ((slices, _bounds(sizes)), (shifts, shift)):
            (table if key is None else table.setdefault(key, {}))[name] = entry

    ones = torch.ones(graph.num_components, dtype=torch.int64)

    def put_features(key: Any, items: NodeSet | EdgeSet) -> None:
        for name, value in items.features.items():
            if is_batch and isinstance(value, list):
                bounds = _bounds(items.sizes).tolist()
                put(key, name, [value[a:b] for a, b in pairwise(bounds)], ones)
            else:
                put(key, name, value, items.sizes, starts.get(items.node_ids.get(name, "")))

    for name, nodes in graph.nodes.items():
        key: Any = None if is_plain else name
        put_features(key, nodes)
        store = data._store if is_plain else data[name]
        if not isinstance(nodes.features.get("x", nodes.features.get("pos")), Tensor):
            store.num_nodes = nodes.total_size
            if is_batch:
                store._num_nodes = nodes.sizes.tolist()
                if not is_plain:
                    slices.setdefault(name, {})
        if is_batch:
            store.batch = torch.repeat_interleave(nodes.sizes)
            store.ptr = _bounds(nodes.sizes).to(nodes.sizes.device)
    for name, edges in graph.edges.items():
        key = None if is_plain else _triple(name, edges)
        shift = torch.stack([starts[end] for end in edges.endpoints], dim=1)[..., None]
        attribute = name if is_plain and name != "edges" else "edge_index"
        put(key, attribute, edges.edge_index, edges.sizes, shift)
        put_features(key, edges)
    for name, value in graph.context.items():
        put(None, name, value[0] if isinstance(value, list) and not is_batch else value, ones)
    if is_batch:
        data._num_graphs, data._slice_dict, data._inc_dict = graph.num_components, slices, shifts
    return data


def _bounds(sizes: Tensor) -> Tensor:
    return torch.nn.functional.pad(sizes.cpu().cumsum(0), (1, 0))


def _triple(name: str, edges: EdgeSet) -> tuple[str, str, str]:
    if len(edges.endpoints) != 2:
        raise ValueError(
            f"edges[{name!r}] has {len(edges.endpoints)} endpoints; HeteroData needs 2"
        )
    source, target = edges.endpoints
    prefix, suffix = f"{source}__", f"__{target}"
    is_triple = name.startswith(prefix) and name.endswith(suffix)
    return source, name[len(prefix) : -len(suffix)] if is_triple else name, target
