"""A file in version 1 of the GraphStore format must open whole, for good."""

from pathlib import Path

import torch
from graphs import contents

from coalesce import EdgeSet, Graph, NodeSet
from collate import GraphStore


def graph(people):
    features = {"name": ["ü"] * people, "boss": torch.arange(people) - 1}
    index, hours = torch.tensor([[people - 1], [2]], dtype=torch.int32), torch.ones(1, 2).bfloat16()
    return Graph(
        {"person": NodeSet([people], features, {"boss": "person"}), "book": NodeSet([3])},
        {"reads": EdgeSet([1], index, ("person", "book"), {"hours": hours * people})},
        {"notes": [{"pair": (1.5, None), 2: [b"raw", torch.arange(people)]}]},
    )


def test_it_opens_whole():
    store = GraphStore.open(Path(__file__).with_name("graph_store_1.npz"))
    assert [contents(one) for one in store] == [contents(graph(2)), contents(graph(1))]
