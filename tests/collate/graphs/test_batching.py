import pytest
import torch
from graphs import contents, libraries, library, sized
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.data import DataLoader

from coalesce import EdgeSet, Graph, NodeSet
from collate import GraphStore, batch, unbatch


def featured(nodes=2, **features):
    return Graph.from_edges(torch.empty(2, 0).long(), num_nodes=nodes, node_features=features)


@given(libraries, st.integers(0, 6))
def test_batch_and_unbatch_are_inverses(device, graphs, cut):
    whole = batch(graph.to(device) for graph in graphs)
    assert list(map(contents, unbatch(whole))) == list(map(contents, graphs))
    nested = batch([batch(part) for part in (graphs[:cut], graphs[cut:]) if part])
    assert contents(nested) == contents(whole) == contents(Graph(**vars(whole)))


def test_only_declared_ids_shift():
    features = {"parent": torch.tensor([-1, 0, 1]), "sample_index": torch.tensor([7, 7, 7])}
    graph = Graph({"n": NodeSet([3], features, {"parent": "n"})})
    joined = batch([graph, graph]).nodes["n"].features
    assert joined["parent"].tolist() == [-1, 0, 1, -1, 3, 4]
    assert joined["sample_index"].tolist() == [7] * 6


@pytest.mark.parametrize("gather", [batch, lambda graphs: GraphStore(graphs).take([0, 1])])
def test_gradients_reach_each_graph(gather):
    x = torch.ones(2, requires_grad=True)
    gather([featured(x=x), featured(x=2 * x)]).nodes["nodes"].features["x"].sum().backward()
    assert x.grad.tolist() == [3, 3]


def test_an_empty_set_may_lack_features():
    graphs = [featured(0), featured(x=torch.ones(2, 3).long()), featured(0, x=torch.empty(0))]
    assert "x" in batch(graphs[::2]).nodes["nodes"].features
    nodes = batch(graphs).nodes["nodes"]
    assert (nodes.sizes.tolist(), nodes.features["x"].dtype) == ([0, 2, 0], torch.int64)


@pytest.mark.parametrize(
    ("odd", "message"),
    [
        (featured(), r"graphs\[2\] lacks the feature 'x'"),
        (featured(x=torch.ones(2), y=[1, 2]), r"feature 'y'.*graphs\[2\] has"),
        (featured(x=torch.ones(2).double()), r"'x'.*float64.*graphs\[2\]"),
        (featured(x=torch.ones(2, 3)), r"'x'.*\(3,\).*graphs\[2\]"),
        (featured(x=[1, 2]), r"'x'.*a list in graphs\[2\]"),
        (Graph({"other": NodeSet([1])}), r"graphs\[2\] has the node sets \['other'\]"),
    ],
)
def test_graphs_that_differ_are_refused(odd, message):
    with pytest.raises(ValueError, match=message):
        batch([featured(x=torch.ones(2))] * 2 + [odd])


def test_narrow_ids_never_wrap():
    graph = Graph.from_edges(torch.tensor([[0], [99]], dtype=torch.int8))
    store = GraphStore([graph] * 9)
    assert contents(store[-1]) == contents(graph)
    for join in (lambda: batch([graph] * 2), lambda: store.take([0, 1])):
        with pytest.raises(ValueError, match="overflow"):
            join()


def test_unbatch_refuses_crossing_edges():
    edges = EdgeSet([1, 0], torch.tensor([[0], [1]]), ("n", "n"))
    with pytest.raises(ValueError, match=r"edges\['e'\] crosses components"):
        unbatch(Graph({"n": NodeSet([1, 1])}, {"e": edges}))


def test_unbatch_names_the_item_that_crosses():
    nodes = {"a": NodeSet([1, 1]), "b": NodeSet([2, 2])}
    edges = EdgeSet([1, 2], torch.tensor([[0, 1, 1], [1, 3, 1]]), ("a", "b"))
    with pytest.raises(ValueError, match="item 2 of component 1 refers to node 1 of 'b'"):
        unbatch(Graph(nodes, {"e": edges}))
    nodes["a"] = NodeSet([1, 1], {"near": torch.tensor([[-1, 2], [2, 3]])}, {"near": "b"})
    with pytest.raises(ValueError, match="item 0 of component 0 refers to node 2 of 'b'"):
        unbatch(Graph(nodes))


@given(libraries, st.lists(st.integers(0, 99), min_size=1))
def test_take_equals_batch(device, graphs, picks):
    graphs = [graph.to(device) for graph in [*graphs, batch(graphs)]]
    picks = [pick % len(graphs) for pick in picks]
    store = GraphStore(graphs)
    assert contents(store.take(picks)) == contents(batch([graphs[pick] for pick in picks]))
    assert list(map(contents, store)) == list(map(contents, graphs))
    assert unbatch(store.take([])) == []


def test_take_checks_its_indices():
    store = GraphStore([sized(1, 1)])
    with pytest.raises(IndexError, match="index 1 is outside"):
        store.take(torch.tensor([0, 1]))
    with pytest.raises(TypeError, match="vector of integers"):
        store.take([True])


@pytest.mark.filterwarnings("ignore:.*pin_memory")
@pytest.mark.parametrize("context", ["fork", "spawn"])
def test_a_store_feeds_workers(context):
    graphs = [library(seed) for seed in range(5)]
    loader = DataLoader(
        GraphStore(graphs),
        2,
        collate_fn=batch,
        num_workers=2,
        multiprocessing_context=context,
        pin_memory=True,
    )
    assert contents(batch(loader)) == contents(batch(graphs))
