"""Measures graphs: which sets they have, and how many items in each."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from coalesce import EdgeSet, Graph, NodeSet
from coalesce._torch.arrays import as_host_array
from collate._graphs.checks import checked_sizes

NO_COMPONENT = np.iinfo(np.int64).max
"""The smallest component of a graph that has none."""


class Schema(NamedTuple):
    """A graph's sets. *Totals* are its components, then its nodes and edges in this order."""

    nodes: list[str]
    endpoints: dict[str, Sequence[str]]
    needs_fakes: bool = False
    """Whether padding always adds a component, with a node of each set, as it does for PyG."""

    @classmethod
    def of(cls, graph: Graph) -> "Schema":
        """Return the schema of `graph`."""
        if not isinstance(graph, Graph):
            raise TypeError(f"expected a Graph; got {type(graph).__name__}")
        return cls(
            list(graph.nodes), {name: edges.endpoints for name, edges in graph.edges.items()}
        )

    def measure(self, graph: Graph, name: str) -> tuple[list[int], list[int]]:
        """Return the totals of `graph`, and its smallest component in each node set."""
        nodes, endpoints, _ = Schema.of(graph)
        if set(nodes) != set(self.nodes) or endpoints != self.endpoints:
            raise ValueError(
                f"{name} has the node sets {nodes} and the edge sets {endpoints}; "
                f"graphs[0] has {self.nodes} and {self.endpoints}"
            )
        by_name = dict(zip(graph.nodes, checked_sizes(graph, name), strict=False))
        sizes = [by_name[key] for key in self.nodes]
        edges = [graph.edges[key].total_size for key in self.endpoints]
        totals = [graph.num_components, *map(sum, sizes), *edges]
        return totals, [min(each, default=NO_COMPONENT) for each in sizes]


class SizeTable(NamedTuple):
    """What `Schema.measure` gives for a data set, a row per graph."""

    schema: Schema
    totals: NDArray[np.int64]
    smallest: NDArray[np.int64]

    def at(self, rows: Any) -> "SizeTable":
        """Return the table of some of the graphs."""
        return SizeTable(self.schema, self.totals[rows], self.smallest[rows])

    @classmethod
    def of(cls, graphs: Iterable[Graph]) -> "SizeTable":
        """Measure every graph, keeping none of them."""
        schema, totals, smallest = None, [], []
        for number, graph in enumerate(graphs):
            schema = schema or Schema.of(graph)
            row = schema.measure(graph, f"graphs[{number}]")
            totals.append(row[0])
            smallest.append(row[1])
        if schema is None:
            raise ValueError("graphs is empty; it must hold at least one graph")
        return cls(schema, np.array(totals, np.int64), np.array(smallest, np.int64))

    @classmethod
    def of_joined(cls, joined: Graph, components: list[int]) -> "SizeTable":
        """Measure the graphs that were joined, given how many components each had."""
        sets: list[NodeSet | EdgeSet] = [*joined.nodes.values(), *joined.edges.values()]
        ones, counts = np.ones(joined.num_components, np.int64), np.array(components)
        sizes = np.stack([ones, *[as_host_array(items.sizes) for items in sets]], axis=1)
        totals = np.zeros((len(counts), sizes.shape[1]), np.int64)
        smallest = np.full((len(counts), len(joined.nodes)), NO_COMPONENT)
        has_any = counts > 0
        starts = (counts.cumsum() - counts)[has_any]
        totals[has_any] = np.add.reduceat(sizes, starts)
        smallest[has_any] = np.minimum.reduceat(sizes[:, 1 : 1 + len(joined.nodes)], starts)
        return cls(Schema.of(joined), totals, smallest)
