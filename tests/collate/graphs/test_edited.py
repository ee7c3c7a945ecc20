"""Graphs that were edited after they were built, and sparse features."""

import pytest
import torch
from graphs import contents, library
from hypothesis import given, settings
from hypothesis import strategies as st
from support import assert_equal

import collate
from coalesce import Graph, NodeSet, to_bidirected, to_simple
from coalesce.pyg import to_pyg

SIZES = collate.SizeConstraints(5, {"nodes": 20}, {"edges": 20})


def path(**features):
    index = torch.tensor([[0, 1], [1, 2]])
    return Graph.from_edges(index, node_features=features or {"x": torch.arange(3.0)})


@pytest.mark.parametrize("join", [collate.batch, collate.GraphStore])
def test_a_feature_of_the_wrong_length_is_named(join):
    graphs = [path(), path(), path()]
    # The total is right, so the rows would only move from one graph to the next.
    graphs[1].nodes["nodes"].features["x"] = torch.ones(4)
    graphs[2].nodes["nodes"].features["x"] = torch.ones(2)
    with pytest.raises(
        ValueError, match=r"graphs\[1\]: nodes\['nodes'\].features\['x'\] has 4 rows"
    ):
        join(graphs)


@pytest.mark.parametrize("join", [collate.batch, collate.GraphStore])
@pytest.mark.parametrize("node", [3, -1])
def test_an_edge_into_another_graph_is_named(join, node):
    graphs = [path(), path(), path()]
    graphs[1].edges["edges"].edge_index[1, 1] = node
    with pytest.raises(ValueError, match=rf"graphs\[1\]: .* holds the node id {node}"):
        join(graphs)


USES = {
    "to_simple": to_simple,
    "to_bidirected": to_bidirected,
    "to_pyg": to_pyg,
    "batch": lambda graph: collate.batch([graph]),
    "unbatch": collate.unbatch,
    "store": lambda graph: collate.GraphStore([graph]),
    "pad": lambda graph: collate.pad_to_total_sizes(graph, SIZES),
    "masks": lambda graph: collate.padding_masks(graph, torch.tensor([True, False])),
    "unpad": lambda graph: collate.unpad(graph, torch.tensor([True, False])),
    "sampler": lambda graph: collate.BudgetBatchSampler([graph], SIZES),
}


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize("sizes", [[10**8, 4 - 10**8], [2, 3], [2**63 - 1, 2**63 - 1]])
def test_edited_sizes_are_refused(use, sizes):
    graph = collate.batch([path(), path()])
    graph.edges["edges"].sizes[:] = torch.tensor(sizes)
    with pytest.raises(ValueError, match=r"edges\['edges'\]"):
        USES[use](graph)


def test_edited_sizes_do_not_crash_compiled_code():
    graph = collate.batch([path(), path(), path()])
    graph.edges["edges"].sizes[:] = torch.tensor([10**8, 5 - 10**8, 1])
    torch.compiler.reset()
    masks = torch.compile(collate.padding_masks, backend="aot_eager", fullgraph=True)
    with pytest.raises(RuntimeError, match=r"size"):
        masks(graph, torch.tensor([True, True, False]))


@settings(max_examples=150)
@given(st.integers(0, 99), st.data())
def test_an_edited_graph_is_batched_as_if_built_so_or_refused(seed, data):
    graph = library(seed)
    items = data.draw(st.sampled_from([*graph.nodes.values(), *graph.edges.values()]))
    number = data.draw(st.sampled_from([-1, 0, 1, 2, 5, 10**8]))
    tensors = [items.sizes, getattr(items, "edge_index", None), *items.features.values()]
    tensor = data.draw(st.sampled_from([one for one in tensors if isinstance(one, torch.Tensor)]))
    if tensor.numel() and data.draw(st.booleans()):
        tensor.view(-1)[-1] = number
    else:
        for name in list(items.features)[-1:]:
            items.features[name] = items.features[name][:number]
    others = library(1), library(2)
    try:
        built = Graph(graph.nodes, graph.edges, graph.context)
    except ValueError:
        with pytest.raises(ValueError, match=r"graphs\[1\]"):
            collate.batch([others[0], graph, others[1]])
    else:
        joined = collate.batch([others[0], graph, others[1]])
        assert contents(collate.unbatch(joined)[1]) == contents(built)


@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr])
@pytest.mark.filterwarnings("ignore:Sparse")
def test_sparse_features_come_back(layout):
    dense = [torch.eye(3), torch.eye(3).flip(0) * 2]
    graphs = [path(x=matrix.to_sparse(layout=layout)) for matrix in dense]
    joined = collate.batch(graphs)
    store = collate.GraphStore(graphs)
    unpadded = collate.unpad(*collate.pad_to_total_sizes(joined, SIZES))
    for copies in (collate.unbatch(joined), list(store), collate.unbatch(unpadded)):
        features = [graph.nodes["nodes"].features["x"] for graph in copies]
        assert [feature.layout for feature in features] == [layout] * 2
        assert_equal([feature.to_dense() for feature in features], dense)


def test_batching_under_a_function_transform():
    def total(x):
        return collate.batch([path(x=x)] * 2).nodes["nodes"].features["x"].sum()

    assert torch.func.grad(total)(torch.ones(3)).tolist() == [2, 2, 2]


@pytest.mark.parametrize("join", [collate.batch, lambda two: collate.GraphStore(two).take([0, 1])])
def test_batching_and_unbatching_when_functionalized(join):
    def round_trip(x):
        joined = join([path(x=x), path(x=2 * x)])
        last = collate.unbatch(joined)[1]
        return joined.edges["edges"].edge_index, last.nodes["nodes"].features["x"]

    index, x = torch.func.functionalize(round_trip)(torch.ones(3))
    assert (index.tolist(), x.tolist()) == ([[0, 1, 3, 4], [1, 2, 4, 5]], [2, 2, 2])


@pytest.mark.parametrize("join", [collate.batch, collate.GraphStore])
def test_rows_added_to_an_empty_set_are_not_dropped(join):
    graphs = [Graph({"n": NodeSet([size])}) for size in (2, 0)]
    graphs[1].nodes["n"].features["x"] = torch.ones(5)
    with pytest.raises(ValueError, match=r"graphs\[1\].* has 5 rows; it must have 0"):
        join(graphs)


@pytest.mark.parametrize("join", [collate.batch, collate.GraphStore])
def test_components_do_not_move_between_graphs(join):
    one, other = (Graph({"n": NodeSet(sizes)}) for sizes in ([2, 3], [4]))
    one.nodes["n"], other.nodes["n"] = other.nodes["n"], one.nodes["n"]
    with pytest.raises(ValueError, match=r"graphs\[0\].* must hold 2 non-negative counts"):
        join([one, other])
