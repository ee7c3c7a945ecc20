"""`Graph` and its node and edge sets."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from coalesce._torch.arrays import to_tensor
from coalesce._torch.private import is_traced, map_tensors
from coalesce.graph import _checks, _flatten

Features = Mapping[str, Any]
"""Each is a tensor with a row per item, or a list with an entry per item."""


def _stored(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return to_tensor(value) if value.dtype.kind in "biufc" else value.tolist()
    return list(value) if isinstance(value, tuple) else value


def _own(record: Any, **fields: Any) -> None:
    for name, value in fields.items():
        object.__setattr__(record, name, value)


def _normalize(items: "NodeSet | EdgeSet") -> None:
    sizes = _stored(items.sizes)
    if isinstance(sizes, list):
        sizes = torch.tensor(sizes, dtype=None if sizes else torch.int64)
    features = {name: _stored(value) for name, value in items.features.items()}
    _own(items, sizes=sizes, features=features, node_ids=dict(items.node_ids))


def _describe(features: Features, node_ids: Mapping[str, str]) -> str:
    parts = []
    for name, value in features.items():
        is_tensor = isinstance(value, Tensor)
        kind = f"{str(value.dtype)[6:]}{list(value.shape)}" if is_tensor else f"list[{len(value)}]"
        parts.append(f"{name}: {kind}" + (f" of {node_ids[name]}" if name in node_ids else ""))
    return "{" + ", ".join(parts) + "}"


@dataclass(frozen=True, eq=False)
class NodeSet:
    """Nodes of one type, component after component.

    Attributes:
        sizes: int64, the number of nodes in each component.
        features: Tensors with a row per node, or lists with an entry per node.
        node_ids: For each feature that holds node ids, the node set that they refer to. Batching
            shifts only these, and leaves their negative sentinels alone.
    """

    sizes: Tensor
    features: Features = field(default_factory=dict)
    node_ids: Mapping[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        _normalize(self)

    @property
    def total_size(self) -> int:
        """The number of nodes in all components."""
        # A shape, unlike a sum, is known to the compiler and never waits for a GPU.
        for value in self.features.values():
            return len(value)
        return int(self.sizes.sum())

    def __repr__(self) -> str:
        return f"NodeSet({self.total_size} nodes, {_describe(self.features, self.node_ids)})"


@dataclass(frozen=True, eq=False)
class EdgeSet:
    """Edges of one type, component after component.

    Attributes:
        sizes: int64, the number of edges in each component.
        edge_index: `(K, E)` node ids, which count over a whole node set. `K > 2` is a hyperedge.
        endpoints: The node set of each of the `K` rows.
        features: As for `NodeSet`, per edge.
        node_ids: As for `NodeSet`.
    """

    sizes: Tensor
    edge_index: Tensor
    endpoints: Sequence[str]
    features: Features = field(default_factory=dict)
    node_ids: Mapping[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        _normalize(self)
        if isinstance(self.endpoints, str):
            raise TypeError(f"endpoints must name a node set per row; got {self.endpoints!r}")
        _own(self, edge_index=_stored(self.edge_index), endpoints=tuple(self.endpoints))

    @property
    def total_size(self) -> int:
        """The number of edges in all components."""
        return self.edge_index.shape[1]

    def __repr__(self) -> str:
        ends = " -> ".join(map(str, self.endpoints))
        return (
            f"EdgeSet({self.total_size} edges, {ends}, {_describe(self.features, self.node_ids)})"
        )


@dataclass(frozen=True, eq=False, init=False)
class Graph:
    """Named node sets and edge sets over one or more components. A batch is a `Graph` too.

    Args:
        nodes: Node sets by name.
        edges: Edge sets by name.
        context: Features with a row or an entry per component.
        num_components: Read from the sets or the context if omitted; else 1.
        validate: Whether to check sizes, row counts and node ids, which waits for a GPU.
            Compiled code never checks.

    Example:
        >>> Graph.from_edges(torch.tensor([[0, 1], [1, 2]]), edge_features={"w": torch.ones(2)})
        Graph(
          1 component, context {}
          nodes: NodeSet(3 nodes, {})
          edges: EdgeSet(2 edges, nodes -> nodes, {w: float32[2]})
        )
    """

    nodes: Mapping[str, NodeSet]
    edges: Mapping[str, EdgeSet]
    context: Features
    num_components: int

    def __init__(
        self,
        nodes: Mapping[str, NodeSet] | None = None,
        edges: Mapping[str, EdgeSet] | None = None,
        context: Features | None = None,
        num_components: int | None = None,
        *,
        validate: bool = True,
    ) -> None:
        stored = {name: _stored(value) for name, value in (context or {}).items()}
        _own(self, nodes=dict(nodes or {}), edges=dict(edges or {}), context=stored)
        validate = validate and not is_traced()
        if validate:
            _checks.check_types(self, NodeSet, EdgeSet)
        if num_components is None:
            sets: list[NodeSet | EdgeSet] = [*self.nodes.values(), *self.edges.values()]
            per_component = [*[items.sizes for items in sets], *stored.values()]
            num_components = len(per_component[0]) if per_component else 1
        _own(self, num_components=num_components)
        if validate:
            _checks.check_contents(self)

    @classmethod
    def from_edges(
        cls,
        edge_index: Tensor,
        *,
        num_nodes: int | None = None,
        node_features: Features | None = None,
        edge_features: Features | None = None,
        context: Features | None = None,
    ) -> "Graph":
        """Return one component with the sets `"nodes"` and `"edges"`.

        `num_nodes` defaults to the node features' row count, else to the largest id plus one.
        """
        edge_index = _stored(edge_index)
        _checks.check_edge_index(edge_index, "edge_index")
        if num_nodes is None and node_features:
            name, value = next(iter(node_features.items()))
            num_nodes = _checks.row_count(_stored(value), f"node_features[{name!r}]")
        elif num_nodes is None:
            num_nodes = max(int(edge_index.long().max()) + 1, 0) if edge_index.numel() else 0
        arity, size = edge_index.shape
        node_sizes, edge_sizes = (
            torch.tensor([n], device=edge_index.device) for n in (num_nodes, size)
        )
        return cls(
            {"nodes": NodeSet(node_sizes, node_features or {})},
            {"edges": EdgeSet(edge_sizes, edge_index, ("nodes",) * arity, edge_features or {})},
            context,
        )

    def to(self, device: torch.device | str | int, *, non_blocking: bool = False) -> "Graph":
        """Return this graph with every tensor, those in list features too, on `device`."""
        target = torch.device(device)
        return self._moved(lambda tensor: tensor.to(target, non_blocking=non_blocking))

    def pin_memory(self) -> "Graph":
        """Return this graph in page-locked memory, as a DataLoader asks."""
        return self._moved(lambda tensor: tensor.pin_memory())

    def _moved(self, move: Callable[[Tensor], Tensor]) -> "Graph":
        moved: Graph = map_tensors(move, self)
        return moved

    def __repr__(self) -> str:
        count = f"{self.num_components} component{'' if self.num_components == 1 else 's'}"
        lines = [f"{count}, context {_describe(self.context, {})}"]
        lines += [f"{name}: {items}" for name, items in (*self.nodes.items(), *self.edges.items())]
        return "Graph(\n  " + "\n  ".join(lines) + "\n)"


_flatten.register(NodeSet, ("sizes",), "features", ("node_ids",))
_flatten.register(EdgeSet, ("sizes", "edge_index"), "features", ("endpoints", "node_ids"))
_flatten.register(Graph, ("nodes", "edges"), "context", ("num_components",), validate=False)
