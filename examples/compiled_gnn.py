"""Trains a message-passing network on padded batches, so that it compiles only once.

Takes the folder of a TU data set, such as MUTAG, and generates graphs when given none.
"""

import argparse
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader

import collate
from coalesce import EdgeSet, Graph, NodeSet


def read_tu(folder):
    """A TU data set numbers its nodes from 1 over all graphs, so it is one large batch."""
    found = list(Path(folder).glob("*_A.txt"))
    if len(found) != 1:
        raise SystemExit(f"{folder} must hold one TU data set, with a file named NAME_A.txt")

    def path(part):
        return found[0].with_name(found[0].name.removesuffix("A.txt") + f"{part}.txt")

    def read(part):
        table = np.loadtxt(path(part), np.int64, delimiter=",", ndmin=2, encoding="utf-8-sig")
        return torch.from_numpy(table)

    owner, labels = read("graph_indicator")[:, 0] - 1, read("graph_labels")[:, 0]
    kinds = read("node_labels")[:, 0] if path("node_labels").exists() else torch.zeros_like(owner)
    edges = read("A").T - 1
    edges = edges[:, owner[edges[0]].argsort(stable=True)]
    x = nn.functional.one_hot(kinds.unique(return_inverse=True)[1]).float()
    node_sizes, edge_sizes = (
        ids.bincount(minlength=len(labels)) for ids in (owner, owner[edges[0]])
    )
    whole = Graph(
        {"nodes": NodeSet(node_sizes, {"x": x})},
        {"edges": EdgeSet(edge_sizes, edges, ("nodes", "nodes"))},
        {"y": labels.unique(return_inverse=True)[1]},
    )
    return collate.unbatch(whole)


def generate(count=200):
    """Random graphs, whose class is whether they are dense."""
    graphs = []
    for number in range(count):
        nodes, label = int(torch.randint(8, 30, ())), number % 2
        edges = torch.randint(nodes, (2, nodes * (1 + 2 * label)))
        features, context = {"x": torch.rand(nodes, 4)}, {"y": torch.tensor([label])}
        graphs.append(Graph.from_edges(edges, node_features=features, context=context))
    return graphs


class Network(nn.Module):
    def __init__(self, inputs, classes, width=32):
        super().__init__()
        self.embed, self.head = nn.Linear(inputs, width), nn.Linear(width, classes)
        self.layers = nn.ModuleList(nn.Linear(width, width) for _ in range(2))

    def forward(self, graph):
        nodes, (source, target) = graph.nodes["nodes"], graph.edges["edges"].edge_index
        state = self.embed(nodes.features["x"])
        for layer in self.layers:
            state = layer(state.index_add(0, target, state[source])).tanh()
        owner = nodes.batch
        pooled = state.new_zeros(graph.num_components, state.shape[1]).index_add(0, owner, state)
        return self.head(pooled / 10)


def masked_loss(logits, graph, mask):
    return nn.functional.cross_entropy(logits[mask], graph.context["y"][mask])


def train(graphs, epochs=10, compiler="inductor"):
    """Return each epoch's mean loss."""
    store = collate.GraphStore(graphs)
    sizes = collate.learn_size_constraints(store, batch_size=32, sample_size=10_000)
    sampler = collate.BudgetBatchSampler(store, sizes, shuffle=True)
    loader = DataLoader(store, batch_sampler=sampler, collate_fn=collate.batch)

    classes = 1 + max(int(graph.context["y"]) for graph in graphs)
    model = Network(graphs[0].nodes["nodes"].features["x"].shape[1], classes)
    compiled = torch.compile(model, fullgraph=True, dynamic=False, backend=compiler)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.005)
    history = []
    for epoch in range(epochs):
        sampler.set_epoch(epoch)
        losses = []
        for batch in loader:
            padded, mask = collate.pad_to_total_sizes(batch, sizes)
            loss = masked_loss(compiled(padded), padded, mask)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
        history.append(sum(losses) / len(losses))
        print(f"epoch {epoch}: {len(losses)} batches, loss {history[-1]:.3f}")
    return history


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?")
    folder = parser.parse_args().folder
    torch.manual_seed(0)
    train(read_tu(folder) if folder else generate())
