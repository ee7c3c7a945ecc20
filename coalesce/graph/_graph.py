"""`Graph`: node sets, edge sets and a context."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from coalesce._common.pickling import Versioned, public
from coalesce._torch.private import is_traced, map_tensors
from coalesce.graph import _checks, _flatten
from coalesce.graph._sets import (
    EdgeSet,
    Features,
    NodeSet,
    accelerator_of,
    as_feature,
    describe_features,
    set_frozen,
)


@public("coalesce")
@dataclass(frozen=True, eq=False, init=False)
class Graph(Versioned):
    """Named node sets and edge sets over one or more components. A batch is a `Graph` too.

    Args:
        nodes: Node sets by name.
        edges: Edge sets by name.
        context: Features with a row or an entry per component.
        num_components: Read from the sets or the context if omitted; else 1.
        validate: Whether to check sizes, row counts and node ids, which waits for a GPU.
            Compiled code never checks.

    Raises:
        TypeError: A set or a feature is of the wrong type.
        ValueError: Sizes and row counts disagree, or an id names no node.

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
        stored = {name: as_feature(value) for name, value in (context or {}).items()}
        set_frozen(self, nodes=dict(nodes or {}), edges=dict(edges or {}), context=stored)
        is_plain = not is_traced()
        if validate and is_plain:
            _checks.check_types(self)
        if num_components is None:
            sets: list[NodeSet | EdgeSet] = [*self.nodes.values(), *self.edges.values()]
            per_component = [*[items.sizes for items in sets], *stored.values()]
            num_components = len(per_component[0]) if per_component else 1
        set_frozen(self, num_components=num_components)
        if validate and is_plain:
            _checks.check_contents(self)
        if is_plain:
            self._move_sizes_to_the_data()

    def _move_sizes_to_the_data(self) -> None:
        """Masks and PyG's `batch` are made from the sizes, also of a set without features."""
        data = [edges.edge_index for edges in self.edges.values()]
        owners: list[NodeSet | EdgeSet] = [*self.nodes.values(), *self.edges.values()]
        for owner in owners:
            data += owner.features.values()
        device = accelerator_of([*data, *self.context.values()])
        for named in (self.nodes, self.edges) if device else ():
            for name, items in named.items():
                if isinstance(items.sizes, Tensor) and items.sizes.is_cpu:
                    named[name] = replace(items, sizes=items.sizes.to(device))  # type: ignore[index]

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
        """Build a graph with one kind of node and one kind of edge.

        Args:
            edge_index: `(K, E)` node ids.
            num_nodes: By default, the node features' row count, else the largest id plus one.
            node_features: Features with a row per node.
            edge_features: Features with a row per edge.
            context: Features with one row.

        Returns:
            One component with the sets `"nodes"` and `"edges"`.

        Raises:
            TypeError: `edge_index` is not a tensor of integers.
            ValueError: As for `Graph`.

        Example:
            >>> Graph.from_edges(torch.tensor([[0], [4]])).nodes["nodes"]
            NodeSet(5 nodes, {})
        """
        edge_index = as_feature(edge_index)
        _checks.check_edge_index(edge_index, "edge_index")
        if num_nodes is None and node_features:
            name, value = next(iter(node_features.items()))
            num_nodes = _checks.row_count(as_feature(value), f"node_features[{name!r}]")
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
        """Move the graph to a device.

        Args:
            device: Where the tensors go.
            non_blocking: As for `Tensor.to`.

        Returns:
            A graph with every tensor on `device`. That includes those in the lists, tuples and
            dicts of list features, but not those inside other objects, such as dataclasses.

        Raises:
            RuntimeError: Torch does not know the device.

        Example:
            >>> graph = Graph.from_edges(torch.tensor([[0], [1]]))
            >>> graph.to("cpu").edges["edges"].edge_index.device
            device(type='cpu')
        """
        target = torch.device(device)
        return self._moved(lambda tensor: tensor.to(target, non_blocking=non_blocking))

    def pin_memory(self) -> "Graph":
        """Copy the graph to page-locked memory, as a DataLoader asks.

        Returns:
            A graph with every tensor pinned.

        Raises:
            RuntimeError: There is no accelerator to pin memory for.

        Example:
            >>> graph = Graph.from_edges(torch.tensor([[0], [1]]))
            >>> graph = graph.pin_memory() if torch.cuda.is_available() else graph
        """
        return self._moved(lambda tensor: tensor.pin_memory())

    def _moved(self, move: Callable[[Tensor], Tensor]) -> "Graph":
        moved: Graph = map_tensors(move, self)
        return moved

    def __repr__(self) -> str:
        count = f"{self.num_components} component{'' if self.num_components == 1 else 's'}"
        lines = [f"{count}, context {describe_features(self.context, {})}"]
        lines += [f"{name}: {items}" for name, items in (*self.nodes.items(), *self.edges.items())]
        return "Graph(\n  " + "\n  ".join(lines) + "\n)"


_flatten.register(Graph, ("nodes", "edges"), "context", ("num_components",), validate=False)
torch.serialization.add_safe_globals([Graph])
