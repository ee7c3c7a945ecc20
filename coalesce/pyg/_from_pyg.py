"""Converts PyTorch Geometric's `Data`, `HeteroData` and `Batch` to a `Graph`."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from coalesce._common.extras import require
from coalesce._common.pickling import public
from coalesce._torch.arrays import per_row
from coalesce.graph._graph import Graph
from coalesce.graph._sets import EdgeSet, NodeSet, as_feature
from coalesce.pyg._levels import LEVELS, guess_level, per_component
from coalesce.pyg._rules import ORIGINS, RANK_MARKS, end_name, is_connectivity, is_id_matrix, warn
from coalesce.pyg._store import Store

NodeIds = Mapping[str, str | Sequence[str] | None]
_Owners = dict[str, tuple[Any, str]]
"""For each level of a store, the dict that holds its set, and the set's name."""


@public("coalesce.pyg")
def from_pyg(
    data: Any, *, levels: Mapping[str, str] | None = None, node_ids: NodeIds | None = None
) -> Graph:
    """Convert a `Data`, a `HeteroData` or a `Batch` of either, sharing its tensors.

    `Data` gives the sets `"nodes"` and `"edges"`, and one more edge set for `face` and for each
    matrix with `index` in its name. `HeteroData` gives edge sets named `source__relation__target`.
    Wherever `collate.batch` would not shift an attribute as PyG does, a warning says so.

    Args:
        data: What to convert.
        levels: PyG does not record what an attribute belongs to, so its length decides, and
            PyG's naming conventions break ties. This overrides both, by attribute name, with
            `"node"`, `"edge"` or `"context"`.
        node_ids: For attributes that hold node ids, the node set that they point into, so that
            batching shifts them; for a matrix with a column per item, that may be one set per row.
            Ids of the whole graph become an edge set. `None` says that an attribute holds no ids.

    Returns:
        A graph with a component for each graph of a `Batch`, or else with one.

    Raises:
        TypeError: `data` is none of PyG's three classes.
        ValueError: An attribute or the edges cannot be assigned to the graphs of a `Batch`,
            `edge_index` is sparse, or an option names something unknown.
        ModuleNotFoundError: The `pyg` extra is not installed.

    Example:
        >>> from torch_geometric.data import Data
        >>> from_pyg(Data(torch.ones(3, 4), torch.tensor([[0], [1]]))).nodes["nodes"]
        NodeSet(3 nodes, {x: float32[3, 4]})
    """
    pyg = require("torch_geometric.data", "pyg")
    if not isinstance(data, (pyg.Data, pyg.HeteroData)):
        raise TypeError(f"data must be Data, HeteroData or Batch; got {type(data).__name__}")
    levels, node_ids = levels or {}, node_ids or {}
    if unknown := {name: level for name, level in levels.items() if level not in LEVELS}:
        raise ValueError(f"levels must be among {', '.join(LEVELS)}; got {unknown}")
    if absent := [name for name in node_ids if name not in data]:
        raise ValueError(f"node_ids names {absent[0]!r}; the data has {sorted(data.keys())}")
    reader = _Reader(data, levels, node_ids, isinstance(data, pyg.Batch))
    if isinstance(data, pyg.HeteroData):
        reader.read_heterogeneous()
    else:
        reader.read_homogeneous()
    return Graph(reader.nodes, reader.edges, reader.context, reader.components)


def _guess(store: Store, name: str, owners: _Owners, holds_ids: bool) -> str:
    sizes = {level: sets[key].sizes for level, (sets, key) in owners.items()}
    if holds_ids and store.is_graph_level(name):
        return "context"
    if holds_ids and "node" in sizes and "edge" not in name:
        # A list of chosen nodes is as long as the edges only by chance.
        sizes.pop("edge", None)
    return guess_level(store, name, sizes)


class _Reader:
    """Fills in the parts of a `Graph`, store by store."""

    def __init__(
        self, data: Any, levels: Mapping[str, str], node_ids: NodeIds, is_batch: bool
    ) -> None:
        self.data, self.levels, self.node_ids, self.is_batch = data, levels, node_ids, is_batch
        self.components = data.num_graphs if is_batch else 1
        self.origins = vars(data).get(ORIGINS, {})
        self.nodes: dict[str, NodeSet] = {}
        self.edges: dict[str, EdgeSet] = {}
        self.context: dict[str, Any] = {}

    def read_homogeneous(self) -> None:
        store = Store(self.data, self.data._store, self.is_batch)
        self.nodes["nodes"] = NodeSet(store.node_sizes())
        indices = [name for name in store.names if self._holds_edges(store, name)]
        for name in indices:
            index = store.index(name)
            ends = self._own_ends(store, name) or ["nodes"] * index.shape[0]
            self.edges["edges" if name == "edge_index" else name] = self._edge_set(
                store, name, index, ends
            )
        owners: _Owners = {"node": (self.nodes, "nodes")}
        if edges := self.edges.get("edges"):
            owners["edge"] = self.edges, "edges"
            if len(edges.endpoints) == 2 and edges.endpoints[0] != "nodes":
                source, target = edges.endpoints
                owners |= {"source": (self.nodes, source), "target": (self.nodes, target)}
        self._read_features(store, indices, owners, "")

    def read_heterogeneous(self) -> None:
        stores = {store._key: Store(self.data, store, self.is_batch) for store in self.data.stores}
        for store in stores.values():
            for name in store.names:
                if name != "edge_index" and self._is_named_as_edges(store, name):
                    raise ValueError(
                        f"{name!r} holds node ids beside edge_index; make it an edge type, or "
                        "name its node sets in node_ids="
                    )
        self.nodes = {name: NodeSet(stores[name].node_sizes()) for name in self.data.node_types}
        self._read_features(stores[None], [], {}, "")
        for name in self.data.node_types:
            self._read_features(stores[name], [], {"node": (self.nodes, name)}, f"{name}__")
        for triple in self.data.edge_types:
            name, ends, store = "__".join(triple), triple[::2], stores[triple]
            if "edge_index" not in store.names or not set(ends) <= set(self.nodes):
                raise ValueError(f"{triple} needs an edge_index, and num_nodes for both its ends")
            self.edges[name] = self._edge_set(store, "edge_index", store.index("edge_index"), ends)
            self._read_features(store, ["edge_index"], {"edge": (self.edges, name)}, f"{name}__")

    def _is_placed_by_user(self, store: Store, name: str) -> bool:
        return name in self.levels or name in self.node_ids or (store.key, name) in self.origins

    def _is_named_as_edges(self, store: Store, name: str) -> bool:
        is_named = name == "face" or name.endswith("_index")
        is_matrix = getattr(store[name], "ndim", 0) == 2 or store.is_sparse(name)
        return is_named and is_matrix and not self._is_placed_by_user(store, name)

    def _holds_edges(self, store: Store, name: str) -> bool:
        """A matrix with `index` elsewhere in its name is taken for edges only if it really is."""
        if self._is_named_as_edges(store, name):
            return True
        index = store[name]
        if self._is_placed_by_user(store, name) or not (
            is_connectivity(name) and is_id_matrix(index)
        ):
            return False
        sizes = self.nodes["nodes"].sizes
        if len(index) > 2 and len(index) == int(sizes.sum()):
            return False  # It has a row for each node.
        if not store.shifts_by(name, [sizes] * len(index)):
            return store.row_sizes(name) is not None
        return not index.numel() or 0 <= int(index.min()) <= int(index.max()) < int(sizes.sum())

    def _own_ends(self, store: Store, name: str) -> list[str] | None:
        """Add a node set for each row of an index whose class shifts each row on its own."""
        recorded = self.origins.get((store.key, name, "ends"))
        if (
            self.is_batch
            and not recorded
            and store.shifts_by(name, [self.nodes["nodes"].sizes] * len(store[name]))
        ):
            return None
        if (sizes := recorded or store.row_sizes(name)) is None:
            return None
        ends = {end_name(name, row): NodeSet(each) for row, each in enumerate(sizes)}
        self.nodes |= ends
        return list(ends)

    def _edge_set(self, store: Store, name: str, index: Tensor, ends: Sequence[str]) -> EdgeSet:
        sizes = [self.nodes[end].sizes for end in ends]
        if not store.shifts_by(name, sizes) and not self.origins:
            warn(
                f"{name!r} becomes edges between {list(ends)}, but its class shifts or joins it "
                f"otherwise, so batches will differ from PyG's; say what it is with "
                f"node_ids={{{name!r}: ...}} or levels=, or set num_nodes"
            )
        if self.components == 1:
            return EdgeSet(torch.full((1,), index.shape[1], device=index.device), index, ends)
        bounds = sizes[0].cumsum(0)[:-1].to(index.device)
        owners = torch.bucketize(index[0].long().contiguous(), bounds, right=True)
        if (owners.diff() < 0).any():
            raise ValueError("the Batch's edges are not in order of graph; sort them first")
        return EdgeSet(owners.bincount(minlength=self.components), index, ends)

    def _read_features(self, store: Store, taken: list[str], owners: _Owners, prefix: str) -> None:
        """Give each attribute to the set of its level, or else to the context."""
        for name in (name for name in store.names if name not in taken):
            level, recorded = self.origins.get((store.key, name), (None, None))
            target = self.node_ids.get(name, recorded)
            if level is None and name not in self.node_ids:
                store.warn_if_pyg_differs(name)
            elif level is None and target:
                ends = [target] if isinstance(target, str) else target
                if self.nodes.keys() >= set(ends):
                    store.warn_if_shifted_otherwise(name, [self.nodes[end].sizes for end in ends])
            level = self.levels.get(name) or level or _guess(store, name, owners, bool(target))
            value = store.unshifted(name, keeps_sentinels=bool(recorded))
            if level == "context" and target:
                self.edges[prefix + name] = self._id_set(store, name, value, target)
            elif level == "context":
                self.context[prefix + name] = per_component(store, name, value)
            elif level in owners:
                sets, key = owners[level]
                if level == "edge" and name not in self.levels:
                    key = self._index_beside(name, taken, key)
                self._add_feature(sets[key], name, value, target)
            else:
                raise ValueError(f"levels puts {name!r} on {level}s, which its store lacks")

    def _index_beside(self, name: str, indices: list[str], main: str) -> str:
        """`edge_label` belongs to `edge_label_index`, even with as many rows as there are edges."""
        for index in (f"{name}_index", re.sub("attr|weight|type", "index", name)):
            is_other = index in indices and index != "edge_index"
            if is_other and torch.equal(self.edges[index].sizes, self.edges[main].sizes):
                return index
        return main

    def _add_feature(self, items: Any, name: str, value: Any, target: Any) -> None:
        """Edit a set in place, which nobody else holds yet."""
        if self.is_batch and isinstance(value, list):
            value = [entry for part in value for entry in part]
        if target:
            value = self._shifted(name, torch.as_tensor(value), items.sizes, target)
            items.node_ids[name] = target
        items.features[name] = as_feature(value)

    def _shifted(self, name: str, ids: Tensor, lengths: Tensor, target: Any) -> Tensor:
        """Turn each graph's own ids into those of the batch, leaving negative sentinels alone."""
        if not isinstance(target, str) or target not in self.nodes:
            raise ValueError(
                f"node_ids maps {name!r} to {target!r}; the node sets are {list(self.nodes)}"
            )
        if self.components == 1:
            return ids
        sizes = self.nodes[target].sizes
        steps = (sizes.cumsum(0) - sizes).repeat_interleave(lengths.to(sizes.device)).to(ids)
        return torch.where(ids < 0, ids, ids + per_row(steps, ids))

    def _id_set(self, store: Store, name: str, value: Any, target: Any) -> EdgeSet:
        """Return a graph's ids as edges, with an endpoint for each row of a matrix."""
        ids = torch.atleast_1d(torch.as_tensor(value, device=store.device))
        if ids.dim() > 2 or (ids.dim() == 2 and not store.joins_columns(name)):
            raise ValueError(
                f"{name!r} has shape {tuple(ids.shape)}; the node ids of a whole graph must be a "
                "vector, or a matrix that PyG joins by column"
            )
        rows = torch.atleast_2d(ids)
        ends = [target] * len(rows) if isinstance(target, str) else list(target)
        if len(ends) != len(rows):
            raise ValueError(
                f"node_ids names {len(ends)} sets for the {len(rows)} rows of {name!r}"
            )
        lengths = store.slice_lengths(name, rows.shape[1])
        shifted = [
            self._shifted(name, row, lengths, end) for row, end in zip(rows, ends, strict=True)
        ]
        index = rows if self.components == 1 else torch.stack(shifted)
        return EdgeSet(
            lengths, index, ends, {RANK_MARKS[ids.dim()]: index.new_empty(rows.shape[1], 0)}
        )
