"""Converts a `Graph` to PyTorch Geometric's `Data`, `HeteroData` or `Batch`."""

from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

from coalesce._common.extras import require
from coalesce._common.pickling import public
from coalesce.graph._graph import Graph
from coalesce.graph._sets import EdgeSet, NodeSet
from coalesce.pyg._from_pyg import ORIGINS, is_connectivity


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
    is_plain = list(graph.nodes) == ["nodes"] and all(
        name == "edges" or is_connectivity(name) for name in graph.edges
    )
    kind = pyg.Data if is_plain else pyg.HeteroData
    is_batch = as_batch or graph.num_components != 1
    data = pyg.Batch(_base_cls=kind) if is_batch else kind()
    # Filled in here, as `Batch.from_data_list` would shift features by their names.
    slices: dict[Any, Any] = {}
    shifts: dict[Any, Any] = {}
    origins = vars(data)[ORIGINS] = {}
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
        level = "node" if isinstance(items, NodeSet) else "edge"
        for name, value in items.features.items():
            origins[key, name] = level, items.node_ids.get(name)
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
        origins[None, name] = "context", None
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
