"""Graphs for tests."""

import json

import torch
from hypothesis import strategies as st
from support import data_file

from coalesce import EdgeSet, Graph, NodeSet


def contents(graph):
    """Everything in a graph, as plain values that `==` compares exactly."""

    def plain(value):
        if isinstance(value, torch.Tensor):
            return value.dtype, tuple(value.shape), value.tolist()
        if isinstance(value, (Graph, NodeSet, EdgeSet)):
            return plain(vars(value))
        if isinstance(value, dict):
            return {key: plain(item) for key, item in value.items()}
        return [plain(item) for item in value] if isinstance(value, list) else value

    return plain(graph)


def sized(nodes, edges):
    return Graph.from_edges(torch.zeros(2, edges, dtype=torch.int64), num_nodes=nodes)


def library(seed):
    """One component with every kind of set and feature. Any set may be empty."""
    generator = torch.Generator().manual_seed(seed)

    def ids(high, *shape, low=0):
        return torch.randint(low, max(high, low + 1), shape, generator=generator)

    people, books = ids(4, 2).tolist()
    reads, lends = (int(ids(7, 1)) * bool(people and books) for _ in range(2))
    return Graph(
        {
            "person": NodeSet(
                [people],
                {
                    "favourite": ids(books, people, 2, low=-2),
                    "name": [f"p{i}" for i in range(people)],
                },
                {"favourite": "book"},
            ),
            "book": NodeSet([books]),
        },
        {
            "reads": EdgeSet(
                [reads],
                torch.stack([ids(people, reads), ids(books, reads)]).int(),
                ("person", "book"),
                {
                    "hours": ids(9, reads, 2).float(),
                    "pages": [torch.arange(i) for i in range(reads)],
                },
            ),
            "lends": EdgeSet(
                [lends],
                torch.stack([ids(people, lends), ids(books, lends), ids(people, lends)]),
                ("person", "book", "person"),
                {"witness": ids(people, lends)},
                {"witness": "person"},
            ),
        },
        {"sample_index": torch.tensor([7]), "town": [f"town {seed}"]},
    )


libraries = st.lists(st.integers(0, 999).map(library), min_size=1, max_size=6)


def from_case(spec):
    """Build a graph of `peer_cases.json`."""
    if isinstance(spec, str):
        spec = json.loads(data_file("graphs/peer_cases.json").read_text())["graphs"][spec]

    def features(given):
        return {
            name: rows if rows and isinstance(rows[0], str) else torch.tensor(rows)
            for name, rows in given.items()
        }

    nodes = {
        name: NodeSet(part["sizes"], features(part["features"]))
        for name, part in spec["nodes"].items()
    }
    edges = {
        name: EdgeSet(
            part["sizes"],
            torch.tensor([end["index"] for end in part["endpoints"]], dtype=torch.int64),
            [end["node_set"] for end in part["endpoints"]],
            features(part["features"]),
        )
        for name, part in spec["edges"].items()
    }
    return Graph(nodes, edges, features(spec["context"]), spec["num_components"])
