"""Total sizes, and whether a graph of some totals can be padded to others."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from coalesce import Graph
from coalesce._common.pickling import Versioned, public
from collate._graphs.measuring import Schema


@public("collate")
@dataclass(frozen=True)
class SizeConstraints(Versioned):
    """The totals that a graph is padded to.

    Attributes:
        total_num_components: Components, real and fake.
        total_num_nodes: Nodes, by node set.
        total_num_edges: Edges, by edge set.
        min_nodes_per_component: For some node sets, the nodes that every component must have.

    Raises:
        ValueError: A total is not a non-negative integer.

    Example:
        >>> SizeConstraints(3, {"nodes": 5}, {"edges": 2}).total_num_nodes
        {'nodes': 5}
    """

    total_num_components: int
    total_num_nodes: Mapping[str, int]
    total_num_edges: Mapping[str, int]
    min_nodes_per_component: Mapping[str, int] = field(default_factory=dict)

    def __post_init__(self) -> None:
        components = _count(self.total_num_components, "total_num_components")
        object.__setattr__(self, "total_num_components", components)
        for part in ("total_num_nodes", "total_num_edges", "min_nodes_per_component"):
            given = dict(getattr(self, part))
            counts = {name: _count(size, f"{part}[{name!r}]") for name, size in given.items()}
            object.__setattr__(self, part, counts)


torch.serialization.add_safe_globals([SizeConstraints])


def _count(value: Any, name: str) -> int:
    number = value.item() if hasattr(value, "item") else value
    if not isinstance(number, int) or number < 0:
        raise ValueError(f"{name} must be a non-negative integer; got {value!r}")
    return number


class Budget:
    """Size constraints, checked against a schema. With `strict`, unknown names are errors too."""

    def __init__(self, schema: Schema, sizes: SizeConstraints, *, strict: bool) -> None:
        parts = {
            "total_num_nodes": schema.nodes,
            "total_num_edges": list(schema.endpoints),
            "min_nodes_per_component": schema.nodes,
        }
        for part, names in parts.items():
            given = getattr(sizes, part)
            missing = [name for name in names if name not in given]
            if missing and part.startswith("total"):
                raise ValueError(f"{part} has no target for the set {missing[0]!r}")
            if strict and (unknown := [name for name in given if name not in names]):
                raise ValueError(
                    f"{part} names the unknown set {unknown[0]!r}; the graph has {names}"
                )
        self.schema, self.sizes = schema, sizes

    def obstacle(self, totals: Sequence[int], smallest: Sequence[int] | None = None) -> str | None:
        """Say why a graph of these totals cannot be padded, or return `None` if it can."""
        sizes, count = self.sizes, len(self.schema.nodes)
        nodes = dict(zip(self.schema.nodes, totals[1 : count + 1], strict=True))
        edges = dict(zip(self.schema.endpoints, totals[count + 1 :], strict=True))
        fakes = sizes.total_num_components - totals[0]
        if fakes < (needs_fakes := self.schema.needs_fakes):
            extra = ", and padding needs one more" * needs_fakes
            return (
                f"it has {totals[0]} components{extra}; the limit is {sizes.total_num_components}"
            )

        for number, (name, real) in enumerate(nodes.items()):
            least, limit = sizes.min_nodes_per_component.get(name, 0), sizes.total_num_nodes[name]
            if smallest is not None and smallest[number] < least:
                return (
                    f"node set {name!r} has a component of {smallest[number]} nodes; "
                    f"min_nodes_per_component is {least}"
                )
            if real + (more := max(fakes * least, int(needs_fakes))) > limit:
                extra = f", and fake components need {more} more" if more else ""
                return f"node set {name!r} has {real} nodes{extra}; the limit is {limit}"
        for name, real in edges.items():
            if real > (limit := sizes.total_num_edges[name]):
                return f"edge set {name!r} has {real} edges; the limit is {limit}"

        for kind, reals, limits in (
            ("node", nodes, sizes.total_num_nodes),
            ("edge", edges, sizes.total_num_edges),
        ):
            for name, real in reals.items():
                if not fakes and real < limits[name]:
                    return (
                        f"{kind} set {name!r} has {real} of {limits[name]} {kind}s, but all "
                        f"{totals[0]} components are real, which leaves none to hold fake {kind}s"
                    )
        for name, real in edges.items():
            for end in self.schema.endpoints[name]:
                if real < sizes.total_num_edges[name] and nodes[end] == sizes.total_num_nodes[end]:
                    return (
                        f"edge set {name!r} has {real} of {sizes.total_num_edges[name]} edges, but "
                        f"node set {end!r} is at its limit of {nodes[end]}, which leaves no fake "
                        "node to attach fake edges to"
                    )
        return None


def find_obstacle(graph: Graph, sizes: SizeConstraints) -> str | None:
    """Say why `graph` cannot be padded to `sizes`, or return `None` if it can."""
    schema = Schema.of(graph)
    return Budget(schema, sizes, strict=False).obstacle(*schema.measure(graph, "graph"))


@public("collate")
def satisfies_size_constraints(graph: Graph, sizes: SizeConstraints) -> bool:
    """Say whether a graph fits some totals.

    Args:
        graph: Any graph.
        sizes: The totals.

    Returns:
        Whether `pad_to_total_sizes` can pad `graph` to `sizes`.

    Raises:
        ValueError: A set of the graph has no total.

    Example:
        >>> graph = Graph.from_edges(torch.tensor([[0], [1]]))
        >>> sizes = SizeConstraints(3, {"nodes": 5}, {"edges": 2})
        >>> [satisfies_size_constraints(batch([graph] * n), sizes) for n in (2, 3)]
        [True, False]
    """
    return find_obstacle(graph, sizes) is None
