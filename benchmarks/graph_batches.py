"""Batching, padding and simplifying graphs."""

import merging
import torch
from harness import close, race, versus, versus_table
from torch_geometric.data import Batch, Data

import coalesce
import collate
from coalesce import pyg

GRAPHS = 256


def molecule():
    nodes = int(torch.randint(12, 29, ()))
    edges = int(2.2 * nodes)
    index = torch.randint(nodes, (2, edges))
    return Data(torch.rand(nodes, 7), index, torch.rand(edges, 4), y=torch.zeros(1))


def _same_batch(ours, theirs):
    edges = ours.edges["edges"]
    close(
        (ours.nodes["nodes"].features["x"], edges.edge_index, edges.features["edge_attr"]),
        (theirs.x, theirs.edge_index, theirs.edge_attr),
    )


def main(_device):
    versus_table("Graphs")
    dataset = [molecule() for _ in range(10_000)]
    graphs = [pyg.from_pyg(data) for data in dataset]
    store, indices = collate.GraphStore(graphs), torch.randperm(len(graphs))[:GRAPHS].tolist()
    chosen, theirs = [graphs[i] for i in indices], [dataset[i] for i in indices]
    peers = {"`Batch.from_data_list`": lambda: Batch.from_data_list(theirs)}
    versus(
        f"`batch`, {GRAPHS} graphs", race(lambda: collate.batch(chosen), peers, _same_batch), peers
    )
    versus("`GraphStore.take`", race(lambda: store.take(indices), peers, _same_batch), peers)

    batch, sizes = collate.batch(chosen), collate.learn_size_constraints(store, GRAPHS)
    peers = {"our `batch`": lambda: collate.batch(chosen)}
    best = race(
        lambda: collate.pad_to_total_sizes(batch, sizes),
        peers,
        lambda padded, plain: _same_batch(collate.unpad(*padded), pyg.to_pyg(plain)),
    )
    versus("`pad_to_total_sizes`", best, peers)

    coords, values = merging.load("graph", "cpu")
    index = coords.T.contiguous()
    graph = coalesce.Graph.from_edges(index, edge_features={"w": values})
    peers = {"our `coalesce_edges`": lambda: coalesce.coalesce_edges(index, values)}
    best = race(
        lambda: coalesce.to_simple(graph, reduce="sum")[0].edges["edges"],
        peers,
        lambda edges, merged: close((edges.edge_index, edges.features["w"]), merged),
    )
    versus("`to_simple`, `graph`", best, peers)
