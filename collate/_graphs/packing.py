"""Packs any number of graphs into one, a few at a time, so that only the result grows."""

import re
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor, strided

from coalesce import EdgeSet, Graph, NodeSet
from collate._graphs.batching import Items, join
from collate._graphs.features import cut
from collate._graphs.measuring import SizeTable

# A chunk is held twice, and each small graph in it also takes some kilobytes of Python objects.
_CHUNK_BYTES, _CHUNK_GRAPHS = 2 << 20, 512
TABLES = ("totals", "starts", "smallest")
"""The arrays with a row for each graph: those of a `SizeTable`, and where its items start."""


class Place(NamedTuple):
    """Where an array of a store belongs."""

    level: str
    """`"nodes"`, `"edges"`, `"context"` or `"graphs"`; or `"pyg"`, with an attribute's number."""
    set_name: Any
    part: str
    """`"features"`, or one of the level's own arrays."""
    name: Any = None


class Column(Protocol):
    """Collects the rows of one array."""

    def append(self, rows: Any) -> None:
        """Take a tensor or a list that is not empty, and is like those before it."""


Pack = Callable[[Callable[[Place], Column]], tuple[Any, dict[Place, Any]]]
"""`pack`, or its like for PyG's graphs, with the graphs given."""


class Outline(NamedTuple):
    """What a store knows of its sets, beside their arrays."""

    node_ids: dict[tuple[str, Any], dict[str, str]]
    """For each set, by its level and its name."""
    endpoints: dict[Any, tuple[str, ...]]


def pack(
    graphs: Iterable[Graph], column_at: Callable[[Place], Column]
) -> tuple[Outline, dict[Place, Any]]:
    """Append all rows to their columns. Return the outline, and a model of each array.

    A model tells the kind, dtype and width. If its column has got no rows, it has none either.

    Node ids stay relative to their graph, so a narrow dtype need only hold one batch. Each chunk
    is joined behind a sample of those before it, and so is checked against them as `batch` would.
    """
    sample, done, starts = None, 0, np.zeros(1, np.int64)
    for chunk, is_full in in_chunks(graphs, _bytes_of):
        sampled: dict[Place, Any] = {} if sample is None else _arrays(sample)
        joined, table = _join(sample, chunk, done)
        totals, smallest = table.totals[-len(chunk) :], table.smallest[-len(chunk) :]
        ends = starts + totals.cumsum(axis=0)
        tables = dict(zip(TABLES, (totals, ends - totals, smallest), strict=True))
        arrays = {
            place: cut(rows, len(sampled[place]), len(rows)) if place in sampled else rows
            for place, rows in _arrays(joined).items()
        }
        arrays |= {
            Place("graphs", None, part): torch.from_numpy(rows) for part, rows in tables.items()
        }
        for place, rows in arrays.items():
            if len(rows):
                column_at(place).append(rows)
        if not is_full:
            return _outline(joined), arrays
        sample, done, starts = _sample_of(joined), done + len(chunk), ends[-1]
        # Otherwise they, or views of them, would last while the next chunk is made.
        empty = {place: copy_head(rows, 0) for place, rows in arrays.items()}
        del joined, arrays, rows, chunk[:]
    if sample is None:
        raise ValueError("graphs is empty; it must hold at least one graph")
    return _outline(sample), empty


def unpack(outline: Outline, arrays: dict[Place, Any]) -> Graph:
    """Make one graph of all the arrays, with no copy."""

    def features(level: str, name: Any) -> dict[str, Any]:
        return {
            place.name: rows
            for place, rows in arrays.items()
            if place[:3] == (level, name, "features")
        }

    nodes, edges = {}, {}
    for (level, name), node_ids in outline.node_ids.items():
        sizes = arrays[Place(level, name, "sizes")]
        if level == "nodes":
            nodes[name] = NodeSet(sizes, features(level, name), node_ids)
        else:
            index, endpoints = arrays[Place(level, name, "ids")].T, outline.endpoints[name]
            edges[name] = EdgeSet(sizes, index, endpoints, features(level, name), node_ids)
    return Graph(nodes, edges, features("context", None), validate=False)


def _sets(graph: Graph) -> Iterator[tuple[str, str, Items]]:
    yield from (("nodes", name, items) for name, items in graph.nodes.items())
    yield from (("edges", name, items) for name, items in graph.edges.items())


def _outline(graph: Graph) -> Outline:
    node_ids = {(level, name): dict(items.node_ids) for level, name, items in _sets(graph)}
    return Outline(node_ids, {name: tuple(one.endpoints) for name, one in graph.edges.items()})


def _arrays(graph: Graph) -> dict[Place, Any]:
    """Return the arrays that `unpack` takes. Edges have a row each, so that more can follow."""
    arrays = {
        Place("context", None, "features", name): rows for name, rows in graph.context.items()
    }
    for level, name, items in _sets(graph):
        arrays[Place(level, name, "sizes")] = items.sizes
        if isinstance(items, EdgeSet):
            arrays[Place(level, name, "ids")] = items.edge_index.T
        arrays |= {
            Place(level, name, "features", key): rows for key, rows in items.features.items()
        }
    return arrays


def in_chunks(
    graphs: Iterable[Any], bytes_of: Callable[[Any], int]
) -> Iterator[tuple[list[Any], bool]]:
    """Yield each chunk, and whether it is full. One that is not is the last."""
    chunk, size = [], 0
    for graph in graphs:
        chunk.append(graph)
        size += bytes_of(graph)
        if size >= _CHUNK_BYTES or len(chunk) == _CHUNK_GRAPHS:
            yield chunk, True
            chunk, size = [], 0
    if chunk:
        yield chunk, False


def _bytes_of(graph: Graph) -> int:
    if not isinstance(graph, Graph):
        return 0
    parts = [*graph.context.values()]
    for nodes in graph.nodes.values():
        parts += nodes.features.values()
    for edges in graph.edges.values():
        parts += edges.edge_index, *edges.features.values()
    return sum(map(estimate_bytes, parts))


def estimate_bytes(value: Any) -> int:
    """A list is judged by its first entry."""
    if (isinstance(value, Tensor) and value.layout is strided) or isinstance(value, np.ndarray):
        return value.nbytes
    if isinstance(value, dict):
        return sum(map(estimate_bytes, value.values()))
    if isinstance(value, (list, tuple)):
        return len(value) * estimate_bytes(value[0]) if value else 0
    return sys.getsizeof(value)


def _join(sample: Graph | None, chunk: list[Graph], done: int) -> tuple[Graph, SizeTable]:
    graphs = chunk if sample is None else [sample, *chunk]
    try:
        joined = join(graphs, shift=False)
    except (TypeError, ValueError) as error:
        if sample is None:
            raise

        def renumber(found: re.Match[str]) -> str:
            return f"graphs[{done + int(found[1]) - 1}]" if int(found[1]) else "an earlier graph"

        raise type(error)(re.sub(r"graphs\[(\d+)\]", renumber, str(error))) from None
    return joined, SizeTable.of_joined(joined, [graph.num_components for graph in graphs])


def copy_head(rows: Any, count: int) -> Any:
    """Return up to `count` rows, which keep neither a larger tensor nor its history alive.

    A tensor without rows keeps its history, since no column does.
    """
    head = cut(rows, 0, min(len(rows), count))
    if not isinstance(head, Tensor):
        return head
    return (head.detach() if len(rows) else head).clone()


def _sample_of(graph: Graph) -> Graph:
    """Return a graph of the same form, with one item in each set that has any."""
    arrays = {place: copy_head(rows, 1) for place, rows in _arrays(graph).items()}
    for level, name, items in _sets(graph):
        arrays[Place(level, name, "sizes")].fill_(min(items.total_size, 1))
        if isinstance(items, EdgeSet):
            arrays[Place(level, name, "ids")].zero_()
        for key in items.node_ids:
            ids = arrays[Place(level, name, "features", key)]
            ids.copy_(ids.long().clamp(max=0))
    return unpack(_outline(graph), arrays)
