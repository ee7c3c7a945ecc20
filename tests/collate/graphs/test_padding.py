import pytest
import torch
from graphs import contents, from_case, libraries, sized
from hypothesis import given
from hypothesis import strategies as st
from support import peer_cases

import collate
from coalesce import EdgeSet, Graph, NodeSet
from collate import SizeConstraints, batch, pad_to_total_sizes

ERRORS = {
    "missing_target": "has no target",
    "unknown_name": "unknown set",
    "too_many_nodes": "nodes; the limit",
    "too_many_edges": "edges; the limit",
}


def constraints(spec):
    return SizeConstraints(spec["components"], spec["nodes"], spec["edges"], spec["min_nodes"])


def budget(components, nodes, edges, least=0):
    return SizeConstraints(components, {"nodes": nodes}, {"edges": edges}, {"nodes": least})


def from_totals(totals):
    def sizes(total):
        return [total] + [0] * (totals["components"] - 1)

    return Graph(
        {name: NodeSet(sizes(total)) for name, total in totals["nodes"].items()},
        {
            name: EdgeSet(sizes(total), torch.zeros(2, total).long(), name.split("->"))
            for name, total in totals["edges"].items()
        },
        num_components=totals["components"],
    )


@pytest.mark.parametrize("case", peer_cases("pad"))
def test_pad_cases(case):
    given, expected = case["input"], case["expected"]
    graph, sizes = from_case(given["graph"]), constraints(given["constraints"])
    if "error" in expected:
        with pytest.raises(ValueError, match=ERRORS[expected["error"]]):
            pad_to_total_sizes(graph, sizes)
        return
    padded, mask = pad_to_total_sizes(graph, sizes, padding_values=given["padding_values"])

    def cover(name, ids):
        fake = ids[graph.edges[name].total_size :].unique().tolist()
        return [fake[0], fake[0] + len(fake)] if fake and fake[-1] - fake[0] < len(fake) else None

    nodes, edges = padded.nodes.items(), padded.edges.items()
    found = {
        "mask": mask,
        "context": padded.context,
        "node_sizes": {name: part.sizes for name, part in nodes},
        "edge_sizes": {name: part.sizes for name, part in edges},
        "node_features": {name: part.features for name, part in nodes if part.features},
        "edge_features": {name: part.features for name, part in edges},
        "endpoints": {name: part.edge_index for name, part in edges},
        "fake_endpoints_cover": {
            name: [cover(name, ids) for ids in part.edge_index] for name, part in edges
        },
    }
    found = torch.utils._pytree.tree_map_only(torch.Tensor, torch.Tensor.tolist, found)
    assert {key: found[key] for key in expected} == expected


@pytest.mark.parametrize("case", peer_cases("satisfies"))
def test_satisfies_cases(case):
    graph, sizes = from_case(case["input"]["graph"]), constraints(case["input"]["constraints"])
    assert collate.satisfies_size_constraints(graph, sizes) is case["expected"]["result"]


@pytest.mark.parametrize("case", peer_cases("find_tight", "learn_constraints"))
def test_constraint_cases(case):
    given, expected = case["input"], case["expected"]["constraints"]
    graphs = [from_totals(totals) for totals in given["totals"]]
    if case["op"] == "find_tight":
        options = {
            "batch_size": given["target_batch_size"],
            "min_nodes_per_component": given["min_nodes"],
        }
        found = collate.find_tight_size_constraints(graphs, **options)
    else:
        options = {key: given[key] for key in ("batch_size", "success_ratio", "sample_size")}
        found = collate.learn_size_constraints(graphs, **options)
    # Nothing tells us that sizes are static, so room for padding is always reserved.
    room = int(given["static_shapes"])
    assert found.total_num_components == expected["components"] + room
    node_room = room * bool(expected["edges"])
    assert found.total_num_nodes == {name: n + node_room for name, n in expected["nodes"].items()}
    tolerance = case["expected"].get("edge_tolerance", 0)
    assert found.total_num_edges == pytest.approx(expected["edges"], abs=tolerance)


@pytest.mark.parametrize("case", peer_cases("dynamic_batch"))
def test_dynamic_batch_cases(case):
    graphs = [from_case(spec) for spec in case["input"]["graphs"]]
    sizes, expected = constraints(case["input"]["constraints"]), case["expected"]
    if "error" in expected:
        with pytest.raises(ValueError, match=ERRORS[expected["error"]]):
            list(collate.dynamic_batch(graphs, sizes))
        return
    indices = list(collate.BudgetBatchSampler(graphs, sizes))
    assert list(map(len, indices)) == expected["batch_lengths"]
    assert list(map(contents, collate.dynamic_batch(iter(graphs), sizes))) == [
        contents(batch([graphs[i] for i in chosen])) for chosen in indices
    ]


@pytest.mark.parametrize(
    ("sizes", "message"),
    [
        (budget(1, 9, 9), "2 components; the limit is 1"),
        (budget(3, 9, 9, 3), "'nodes' has a component of 2 nodes; min_nodes_per_component is 3"),
        (
            budget(5, 9, 9, 2),
            "'nodes' has 5 nodes, and fake components need 6 more; the limit is 9",
        ),
        (budget(3, 9, 3), "'edges' has 4 edges; the limit is 3"),
        (budget(2, 6, 4), "'nodes' has 5 of 6 nodes, but all 2 components are real"),
        (budget(3, 5, 5), "'edges' has 4 of 5 edges, but node set 'nodes' is at its limit of 5"),
    ],
)
def test_each_obstacle_has_its_message(sizes, message):
    graph = batch([sized(2, 1), sized(3, 3)])
    assert not collate.satisfies_size_constraints(graph, sizes)
    with pytest.raises(ValueError, match=message):
        pad_to_total_sizes(graph, sizes)


@given(libraries, st.integers(0, 3), st.booleans())
def test_unpad_undoes_padding(device, graphs, spare, validate):
    graph = batch(graphs).to(device)
    sizes = collate.find_tight_size_constraints(graphs, batch_size=len(graphs) + spare)
    padded, mask = pad_to_total_sizes(graph, sizes, validate=validate)
    assert contents(collate.unpad(padded, mask)) == contents(graph)
    assert len(collate.unbatch(Graph(**vars(padded)))) == sizes.total_num_components
    node_masks, edge_masks = collate.padding_masks(padded, mask)
    assert {name: len(part) for name, part in node_masks.items()} == sizes.total_num_nodes
    assert {name: len(part) for name, part in edge_masks.items()} == sizes.total_num_edges
    again, all_real = pad_to_total_sizes(padded, sizes)
    assert (contents(again), bool(all_real.all())) == (contents(padded), True)


def test_masks_and_gradients():
    x = torch.ones(2, requires_grad=True)
    graph = Graph.from_edges(torch.tensor([[0], [1]]), node_features={"x": x, "name": ["a", "b"]})
    padded, mask = pad_to_total_sizes(graph, budget(2, 4, 3))
    nodes, edges = collate.padding_masks(padded, mask)
    assert (nodes["nodes"].tolist(), edges["edges"].tolist()) == ([1, 1, 0, 0], [1, 0, 0])
    assert padded.nodes["nodes"].features["name"] == ["a", "b", "", ""]
    padded.nodes["nodes"].features["x"].backward(torch.arange(4.0))
    assert x.grad.tolist() == [0, 1]
    with pytest.raises(ValueError, match="leading components"):
        collate.unpad(padded, ~mask)


def test_fake_edges_spread_evenly_within_the_first_fake_component():
    padded, _ = pad_to_total_sizes(sized(2, 0), budget(3, 7, 5, least=2))
    assert padded.nodes["nodes"].sizes.tolist() == [2, 3, 2]
    assert padded.edges["edges"].edge_index.tolist() == [[2, 2, 3, 4, 4]] * 2
    huge, _ = pad_to_total_sizes(sized(2**40, 0), budget(2, 2**40 + 3, 4))
    assert (huge.edges["edges"].edge_index[0] - 2**40).tolist() == [0, 1, 2, 2]


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"nodes": {"nodes": {"x": [1, 2]}}}, "must be a scalar"),
        ({"nodes": {"nodes": {"x": torch.ones(1)}}}, "must be a scalar"),
        ({"nodes": {"nodes": {"x": "text"}}}, r"\['x'\]: fill must be a number"),
        ({"nodes": {"nodes": {"y": 1}}}, "names 'y'"),
        ({"nodes": {"x": 1}}, "names 'x'"),
        ({"node_sets": {}}, "names 'node_sets'"),
    ],
)
def test_bad_padding_values(values, message):
    graph = Graph.from_edges(torch.tensor([[0], [1]]), node_features={"x": torch.ones(2)})
    with pytest.raises(ValueError, match=message):
        pad_to_total_sizes(graph, budget(2, 4, 3), padding_values=values)


def test_tight_constraints_cover_fake_components_too():
    graphs = [sized(100, 0), batch([sized(1, 0)] * 10)]
    sizes = collate.find_tight_size_constraints(graphs, min_nodes_per_component={"nodes": 1})
    assert all(collate.satisfies_size_constraints(graph, sizes) for graph in graphs)


@pytest.mark.parametrize(
    "call",
    [
        lambda: collate.find_tight_size_constraints([]),
        lambda: collate.find_tight_size_constraints([sized(1, 1)], batch_size=0),
        lambda: collate.learn_size_constraints([sized(1, 1)], 2, success_ratio=1.5),
        lambda: budget(1, -1, 1),
    ],
)
def test_senseless_budgets_are_refused(call):
    with pytest.raises(ValueError, match="must"):
        call()
