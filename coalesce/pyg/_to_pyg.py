"""Converts a `Graph` to PyTorch Geometric's `Data`, `HeteroData` or `Batch`."""

from functools import cache
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

from coalesce._common.extras import require
from coalesce._common.pickling import public
from coalesce._torch.private import is_eager
from coalesce.graph._checks import check_contents, check_types
from coalesce.graph._graph import Graph
from coalesce.graph._sets import RANK_MARKS, EdgeSet, NodeSet
from coalesce.pyg._rules import ORIGINS, end_name, is_connectivity

_Items = NodeSet | EdgeSet


@public("coalesce.pyg")
def to_pyg(graph: Graph, *, as_batch: bool = False) -> Any:
    """Convert a graph to PyG's classes. Tensors are shared, and no value changes.

    Args:
        graph: Any graph.
        as_batch: Give a `Batch` even for one component.

    Returns:
        `Data` if the sets are named as `from_pyg` names them, else `HeteroData`; for several
        components, a `Batch` of those.

    Raises:
        ValueError: Two features would share a name, or `HeteroData` would need hyperedges.
        ModuleNotFoundError: The `pyg` extra is not installed.

    Example:
        >>> graph = Graph.from_edges(torch.tensor([[0], [1]]))
        >>> to_pyg(graph)
        Data(num_nodes=2, edge_index=[2, 1])
    """
    pyg = require("torch_geometric.data", "pyg")
    if is_eager():
        check_types(graph)
        check_contents(graph)
    own_ends = {end for name, edges in graph.edges.items() for end in _own_ends(name, edges)}
    is_plain = graph.nodes.keys() - own_ends == {"nodes"} and all(
        name == "edges" or is_connectivity(name) or _rank(edges)
        for name, edges in graph.edges.items()
    )
    kind = pyg.Data if is_plain else pyg.HeteroData
    is_batch = as_batch or graph.num_components != 1
    # Past PyG's metaclass, which would look for the class again.
    data = type.__call__(_batch_class(pyg.Batch, kind)) if is_batch else kind()
    writer = _Writer(graph, data, is_plain, is_batch)
    for name, nodes in graph.nodes.items():
        if is_plain and name in own_ends:
            writer.put_features(None, nodes, "target" if name.endswith("1") else "source")
        else:
            writer.put_nodes(name, nodes)
    for name, edges in graph.edges.items():
        writer.put_edges(name, edges)
    return writer.finish()


@cache
def _batch_class(batch: Any, kind: type) -> type:
    """Return the class of a `Batch` of `kind`. Finding it takes a third of a conversion."""
    return type(batch(_base_cls=kind))


class _Writer:
    """Fills in PyG's data itself, as `Batch.from_data_list` would shift features by their names."""

    def __init__(self, graph: Graph, data: Any, is_plain: bool, is_batch: bool) -> None:
        self._graph, self._data, self._is_plain, self._is_batch = graph, data, is_plain, is_batch
        self._slices: dict[Any, Any] = {}
        self._shifts: dict[Any, Any] = {}
        self._known_bounds: dict[_Items, Tensor] = {}
        self._origins: dict[Any, Any] = vars(data).setdefault(ORIGINS, {})

    def _put(
        self, key: Any, name: str, value: Any, items: _Items | None, shift: Tensor | None = None
    ) -> None:
        """Store a value with a row for each of `items`, or without them, for each graph."""
        store = self._data.stores[0] if key is None else self._data[key]
        if name in store:
            raise ValueError(f"two features are named {name!r}; PyG has room for one")
        store[name] = value
        if self._is_batch:
            count = self._graph.num_components
            bounds = torch.arange(count + 1) if items is None else self._bounds(items).clone()
            for table, entry in ((self._slices, bounds), (self._shifts, shift)):
                (table if key is None else table.setdefault(key, {}))[name] = entry

    def _bounds(self, items: _Items) -> Tensor:
        if items not in self._known_bounds:
            self._known_bounds[items] = items.offsets.cpu()
        return self._known_bounds[items]

    def _starts(self, target: str | None) -> Tensor | None:
        """Return what a batch has added to the ids of a node set."""
        return self._bounds(self._graph.nodes[target])[:-1] if target and self._is_batch else None

    def put_features(self, key: Any, items: _Items, level: str) -> None:
        for name, value in items.features.items():
            if name in RANK_MARKS.values():
                continue
            target = items.node_ids.get(name)
            self._origins[key, name] = level, target
            if self._is_batch and isinstance(value, list):
                bounds = self._bounds(items).tolist()
                self._put(key, name, [value[a:b] for a, b in pairwise(bounds)], None)
            else:
                self._put(key, name, value, items, self._starts(target))

    def put_nodes(self, name: str, nodes: NodeSet) -> None:
        key = None if self._is_plain else name
        self.put_features(key, nodes, "node")
        store = self._data._store if self._is_plain else self._data[name]
        if not isinstance(nodes.features.get("x", nodes.features.get("pos")), Tensor):
            store.num_nodes = nodes.total_size
            if self._is_batch:
                store._num_nodes = nodes.sizes.tolist()
                if not self._is_plain:
                    self._slices.setdefault(name, {})
        if self._is_batch:
            store.batch = nodes.batch
            store.ptr = self._bounds(nodes).to(nodes.sizes.device, copy=True)

    def put_edges(self, name: str, edges: EdgeSet) -> None:
        index, rank = edges.edge_index, _rank(edges)
        shift = None
        if self._is_batch:
            starts = [self._bounds(self._graph.nodes[end]) for end in edges.endpoints]
            shift = torch.stack(starts, dim=1)[:-1, :, None]
            shift = shift.flatten() if rank == 1 else shift
        if rank:
            key, attribute = self._home(name)
            self._origins[key, attribute] = "context", edges.endpoints
            index = index[0] if rank == 1 else index
        else:
            key = None if self._is_plain else _triple(name, edges)
            attribute = name if self._is_plain and name != "edges" else "edge_index"
        if ends := _own_ends(name, edges):
            self._origins[key, attribute, "ends"] = [self._graph.nodes[end].sizes for end in ends]
        self._put(key, attribute, index, edges, shift)
        self.put_features(key, edges, "edge")

    def _home(self, name: str) -> tuple[Any, str]:
        """Return the store that declared ids came from, and their name in it."""
        owner, _, attribute = name.rpartition("__")
        if not self._is_plain and owner in self._graph.nodes:
            return owner, attribute
        if not self._is_plain and owner in self._graph.edges:
            return _triple(owner, self._graph.edges[owner]), attribute
        return None, name

    def finish(self) -> Any:
        """Add the context, and what a `Batch` records of its making."""
        for name, value in self._graph.context.items():
            self._origins[None, name] = "context", None
            is_entry = isinstance(value, list) and not self._is_batch
            self._put(None, name, value[0] if is_entry else value, None)
        data = self._data
        if self._is_batch:
            data._num_graphs = self._graph.num_components
            data._slice_dict, data._inc_dict = self._slices, self._shifts
        return data


def _rank(edges: EdgeSet) -> int:
    """Return the dimensions of the attribute that `node_ids=` made this set from, if it did."""
    return next((rank for rank, mark in RANK_MARKS.items() if mark in edges.features), 0)


def _own_ends(name: str, edges: EdgeSet) -> tuple[str, ...]:
    """Return the endpoints, if `from_pyg` made them for this set alone."""
    attribute = "edge_index" if name == "edges" else name
    ends = tuple(end_name(attribute, row) for row in range(len(edges.endpoints)))
    return ends if ends == edges.endpoints else ()


def _triple(name: str, edges: EdgeSet) -> tuple[str, str, str]:
    if len(edges.endpoints) != 2:
        raise ValueError(
            f"edges[{name!r}] has {len(edges.endpoints)} endpoints; HeteroData needs 2"
        )
    source, target = edges.endpoints
    prefix, suffix = f"{source}__", f"__{target}"
    is_triple = name.startswith(prefix) and name.endswith(suffix)
    return source, name[len(prefix) : -len(suffix)] if is_triple else name, target
