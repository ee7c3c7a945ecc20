import io
import pickle
from contextlib import suppress
from dataclasses import FrozenInstanceError, make_dataclass, replace

import numpy as np
import pytest
import torch
from graphs import contents, libraries, library, sized
from hypothesis import given
from support import data_file, peer_cases, reference
from torch.utils._pytree import tree_leaves, tree_map

from coalesce import EdgeSet, Graph, NodeSet, to_bidirected, to_simple
from collate import batch, unbatch

INDEX = torch.tensor([[2, 0, 2, 1], [0, 1, 0, 0]])
NODES = {"n": NodeSet([3])}


def weighted(index=INDEX, **features):
    return Graph.from_edges(index, edge_features=features)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (
            lambda: Graph({"n": NodeSet([3], {"x": torch.ones(2)})}),
            r"'x'\] has 2 rows; it must have 3",
        ),
        (lambda: Graph({"n": NodeSet([3], {"x": "abc"})}), "a tensor or a list"),
        (lambda: Graph({"n": NodeSet([-1])}), "non-negative"),
        (lambda: Graph({"n": NodeSet([1.5])}), "int64"),
        (lambda: Graph({"n": NodeSet([1]), "m": NodeSet([1, 1])}), "one per component"),
        (lambda: Graph({"n": 3}), "must be a NodeSet"),
        (lambda: Graph(NODES, context={"y": [1, 2]}), "one per component"),
        (lambda: Graph(context={"y": torch.tensor(1)}), "no dimensions"),
        (lambda: Graph(NODES, {"e": EdgeSet([4], INDEX, ("n", "m"))}), "node set 'm'"),
        (lambda: Graph(NODES, {"e": EdgeSet([3], INDEX, ("n", "n"))}), r"must be \(2, 3\)"),
        (lambda: Graph.from_edges(INDEX, num_nodes=2), "node id 2.*has 2 nodes"),
        (lambda: Graph.from_edges(INDEX - 1), "node id -1"),
        (lambda: Graph.from_edges(INDEX.float()), "integer dtype"),
        (lambda: Graph({"n": NodeSet([1], {}, {"up": "n"})}), "lists 'up'"),
        (lambda: Graph({"n": NodeSet([1], {"up": torch.tensor([1])}, {"up": "n"})}), "node id 1"),
        (lambda: to_simple(weighted(), reduce="add"), "reduce must be one of"),
        (lambda: to_simple(weighted(), reduce={"w": "sum"}), "names 'w'"),
        (lambda: to_simple(weighted(), reduce={"edges": {"w": "sum"}}), "does not have"),
        (lambda: to_simple(weighted(w=list("abcd")), reduce="sum"), r"'w'\] holds a list"),
        (lambda: to_simple(weighted(w=torch.ones(4)), reduce="mode"), r"'w'\] has dtype"),
        (lambda: to_simple(library(1), reduce={"witness": "sum"}), "holds node ids"),
        (lambda: to_bidirected(library(1)), "'reads'.*bipartite"),
        (lambda: to_bidirected(Graph.from_edges(INDEX.T)), "hyperedges"),
    ],
)
def test_errors_name_the_cause(build, message):
    with pytest.raises((ValueError, TypeError), match=message):
        build()


@given(libraries)
def test_graphs_survive_pickling_moving_and_mapping(device, graphs):
    graph = batch(graphs)
    moved = graph.to(device)
    for copy in (pickle.loads(pickle.dumps(graph)), moved, tree_map(torch.clone, graph)):
        assert contents(copy) == contents(graph)
    assert {leaf.device.type for leaf in tree_leaves(graph.to("meta"))} == {"meta"}
    with pytest.raises(FrozenInstanceError):
        graph.num_components = 2


class Double(torch.nn.Module):
    def forward(self, graph):
        edges = graph.edges["edges"]
        doubled = replace(edges, features={"w": 2 * edges.features["w"]})
        return Graph(graph.nodes, {"edges": doubled}, graph.context)


def test_graphs_enter_and_leave_compiled_and_exported_code():
    graph = Graph.from_edges(INDEX, edge_features={"w": torch.ones(4)}, context={"name": ["a"]})
    saved = io.BytesIO()
    program = torch.export.export(Double(), (graph,))
    # Older releases refuse `None`, and newer ones would pickle the example.
    with suppress(ValueError):
        program.example_inputs = None
    torch.export.save(program, saved)
    compiled = torch.compile(Double(), fullgraph=True, backend="aot_eager")
    for module in (compiled, torch.export.load(saved).module()):
        assert contents(module(graph)) == contents(Double()(graph))


@pytest.mark.parametrize("case", peer_cases("to_simple", "to_bidirected"))
def test_peer_cases(device, case):
    given = case["input"]
    features = {"value": torch.tensor(given["value"])} if given.get("value") else {}
    graph = weighted(torch.tensor(given["index"]), **features).to(device)
    if case["op"] == "to_bidirected":
        found = {"index": to_bidirected(graph).edges["edges"].edge_index}
    else:
        simple, mapping = to_simple(graph, reduce=given["aggregator"], counts="counts")
        edges = simple.edges["edges"]
        found = {"index": edges.edge_index, "inverse": mapping["edges"], **edges.features}
    expected = {key: value for key, value in case["expected"].items() if value is not None}
    assert {key: value.tolist() for key, value in found.items()} == expected


@pytest.mark.parametrize(
    "reduce", [{"w": "mean", "tag": "last"}, {"edges": {"w": "mean"}, "tag": "last"}]
)
def test_a_reduction_per_feature(reduce):
    w = torch.tensor([1.0, 2, 3, 4], requires_grad=True)
    graph = weighted(w=w, time=torch.arange(4), tag=list("abcd"))
    features = to_simple(graph, reduce=reduce, counts=None)[0].edges["edges"].features
    assert set(features) == {"w", "time", "tag"}
    assert (features["w"].tolist(), features["time"].tolist()) == ([2, 4, 2], [1, 3, 0])
    assert features["tag"] == list("bdc")
    features["w"].sum().backward()
    assert w.grad.tolist() == [0.5, 1, 0.5, 1]


def test_lists_are_simplified_inside_a_gradient():
    def total(w):
        simple, _ = to_simple(weighted(w=w, names=list("abcd")), reduce={"w": "mean"})
        assert simple.edges["edges"].features["names"] == ["b", "d", "a"]
        return simple.edges["edges"].features["w"].sum()

    assert torch.func.grad(total)(torch.ones(4)).tolist() == [0.5, 1, 0.5, 1]


def test_counts_may_be_edited_before_backward():
    w = torch.ones(4, requires_grad=True)
    features = to_simple(weighted(w=w), reduce="mean")[0].edges["edges"].features
    features["count"].clamp_(max=1)
    features["w"].sum().backward()
    assert w.grad.tolist() == [0.5, 1, 0.5, 1]


@given(libraries)
def test_simplifying_keeps_components_apart(device, graphs):
    whole = batch(graphs).to(device)
    simple, mapping = to_simple(whole, reduce={"hours": "sum"})
    each = [to_simple(graph, reduce={"hours": "sum"})[0] for graph in graphs]
    assert [contents(part) for part in unbatch(simple)] == [contents(part) for part in each]
    old, new = whole.edges["reads"], simple.edges["reads"]
    assert torch.equal(new.edge_index[:, mapping["reads"]], old.edge_index)
    expected = reference(old.edge_index.T, old.features["hours"], "sum")
    assert (new.edge_index.T.tolist(), new.features["hours"].tolist()) == expected


def test_component_sizes_stay_true():
    simple, _ = to_simple(batch([sized(2, 2), sized(0, 0), sized(2, 1)]))
    assert simple.edges["edges"].sizes.tolist() == [1, 0, 1]


def test_bidirected_counts_each_edge_once():
    graph = weighted(
        torch.tensor([[0, 1, 1], [1, 0, 1]]), w=torch.tensor([1, 2, 4]), tag=list("abc")
    )
    edges = to_bidirected(batch([graph, graph]), reduce={"w": "sum"}).edges["edges"]
    assert edges.edge_index.tolist() == [[0, 1, 1, 2, 3, 3], [1, 0, 1, 3, 2, 3]]
    assert (edges.sizes.tolist(), edges.features["w"].tolist()) == ([3, 3], [3, 3, 4] * 2)
    assert edges.features["tag"] == list("aacaac")


def test_college_messages():
    graph = Graph.from_edges(np.loadtxt(data_file("graphs/CollegeMsg.txt"), np.int64)[:, :2].T)
    edges = to_simple(graph)[0].edges["edges"]
    most, position = edges.features["count"].max(0)
    assert (edges.total_size, most, edges.edge_index[:, position].tolist()) == (
        20_296,
        98,
        [38, 475],
    )
    assert to_bidirected(graph).edges["edges"].total_size == 2 * 13_838


def test_umls():
    triples = np.loadtxt(data_file("graphs/umls_train.txt"), str)
    entities, ends = np.unique(triples[:, ::2], return_inverse=True)
    index = ends.reshape(-1, 2).T
    chosen = {relation: index[:, triples[:, 1] == relation] for relation in set(triples[:, 1])}
    edges = {name: EdgeSet([part.shape[1]], part, ("e", "e")) for name, part in chosen.items()}
    simple, _ = to_simple(Graph({"e": NodeSet([len(entities)])}, edges))
    sizes = [part.total_size for part in simple.edges.values()]
    assert (len(entities), len(sizes), sum(sizes)) == (135, 46, 5216)
    assert to_simple(Graph.from_edges(index))[0].edges["edges"].total_size == 3589


@pytest.mark.parametrize("edge_sets", [["kept"], "kept", iter(["kept"])])
def test_other_edge_sets_pass_through(edge_sets):
    edges = EdgeSet([2], torch.tensor([[1, 1], [0, 0]]), ("n", "n"))
    other = EdgeSet([2], torch.tensor([[1, 1], [0, 0]]), ("n", "m"))
    graph = Graph({"n": NodeSet([2]), "m": NodeSet([1])}, {"other": other, "kept": edges})
    simple, mapping = to_simple(graph, edge_sets=edge_sets)
    both = to_bidirected(graph, edge_sets=["kept"])
    assert (list(mapping), list(simple.edges)) == (["kept"], ["other", "kept"])
    assert simple.edges["other"] is both.edges["other"] is other
    assert (simple.edges["kept"].total_size, both.edges["kept"].edge_index.tolist()) == (
        1,
        [[0, 1], [1, 0]],
    )
    with pytest.raises(ValueError, match="edge_sets names 'absent'"):
        to_simple(graph, edge_sets=["absent"])


def test_to_moves_what_its_docstring_says():
    boxed = make_dataclass("Box", ["tensor"])(torch.ones(1))
    graph = Graph(context={"nested": [{"in": (torch.ones(1),)}], "boxed": [boxed]}).to("meta")
    assert graph.context["nested"][0]["in"][0].is_meta
    assert graph.context["boxed"][0] is boxed
    assert "dataclasses" in Graph.to.__doc__
