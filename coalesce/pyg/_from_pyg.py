"""Converts PyTorch Geometric's `Data`, `HeteroData` and `Batch` to a `Graph`."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from coalesce._common.checks import kind_of
from coalesce._common.extras import require
from coalesce._common.pickling import public
from coalesce._torch.arrays import per_row
from coalesce.graph._graph import Graph
from coalesce.graph._sets import RANK_MARKS, EdgeSet, NodeSet, as_feature
from coalesce.pyg._levels import guess_level, per_component
from coalesce.pyg._rules import ORIGINS, check_levels, end_name, is_connectivity, is_id_matrix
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
    Whatever PyG shifts by a number of nodes is taken for node ids, so `collate.batch` does too.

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
            PyG would batch it in a way that a `Graph` cannot, it may belong to nodes or to edges,
            or an option names something unknown.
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
    check_levels(levels)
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
        sizes = self._sizes(ends)
        if not store.shifts_by(name, sizes) and not self.origins:
            raise ValueError(
                f"{name!r} would become edges between {list(ends)}, but its class shifts or joins "
                f"it otherwise; say what it is with node_ids={{{name!r}: ...}}, or use HeteroData"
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
            is_undeclared = level is None and name not in self.node_ids
            if is_undeclared:
                target = self._shifting_sets(store, name)
            elif level is None and target:
                self._check_declared(store, name, target)
            level = self.levels.get(name) or level or _guess(store, name, owners, bool(target))
            value = store.unshifted(name, keeps_sentinels=bool(recorded))
            if is_undeclared and target:
                self._check_are_ids(name, torch.as_tensor(value), target, level)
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

    def _shifting_sets(self, store: Store, name: str) -> str | list[str] | None:
        """Return the node sets by whose sizes PyG shifts an attribute, if it shifts it."""
        nodes = self.nodes.get("nodes") if store.key is None else None
        # A graph without nodes shifts by 0, and must still be like the others.
        is_shifted_by_name = is_connectivity(name) and nodes and not nodes.total_size
        if not (store.is_shifted(name) or is_shifted_by_name):
            if name not in self.levels:
                store.check_is_joined_by_rows(name)
            return None
        own = [store.key[::2]] if isinstance(store.key, tuple) else [(store.key,)]
        for ends in (*own, *zip(self.nodes)):
            if self.nodes.keys() >= set(ends) and store.is_shifted_by(name, self._sizes(ends)):
                is_matrix = getattr(store[name], "ndim", 0) == 2
                return list(ends) if is_matrix and len(ends) > 1 else ends[0]
        raise ValueError(
            f"PyG shifts {name!r} when it batches, but not as it would a tensor of node ids; pass "
            f"node_ids={{{name!r}: None}} to leave it as it is, or give its ids a node type of "
            "their own in HeteroData"
        )

    def _sizes(self, ends: Sequence[str]) -> list[Tensor]:
        return [self.nodes[end].sizes for end in ends]

    def _check_declared(self, store: Store, name: str, target: str | Sequence[str]) -> None:
        ends = [target] if isinstance(target, str) else target
        is_known = self.nodes.keys() >= set(ends) and isinstance(store[name], (Tensor, int))
        if is_known and store.is_shifted(name) and not store.is_shifted_by(name, self._sizes(ends)):
            raise ValueError(
                f"node_ids= would shift {name!r} by the node count, but its class shifts it by "
                "something else; use HeteroData, with a node type for these ids"
            )

    def _check_are_ids(
        self, name: str, ids: Tensor, target: str | Sequence[str], level: str
    ) -> None:
        """Only a feature can have negative ids, which stand for no node."""
        sizes = self._sizes([target] if isinstance(target, str) else target)
        low, high = (
            (int(ids.min()), int(ids.max())) if ids.numel() and kind_of(ids) in "iu" else (0, -1)
        )
        is_beyond = high >= max(int(each.max()) for each in sizes)
        if kind_of(ids) not in "iu" or is_beyond or (low < 0 and level == "context"):
            raise ValueError(
                f"PyG shifts {name!r} by the node count, but it holds values that name no node; "
                f"pass node_ids={{{name!r}: None}} to leave it as it is"
            )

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
