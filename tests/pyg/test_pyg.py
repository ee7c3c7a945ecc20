import pytest
import torch
from graphs import contents, library
from support import assert_equal
from torch_geometric import EdgeIndex, utils
from torch_geometric.data import Batch, Data, HeteroData

from coalesce import Graph, NodeSet, pyg
from collate import GraphStore, batch

INDEX = torch.randint(5, (2, 40), generator=torch.Generator().manual_seed(0))
ATTR = torch.arange(80.0).view(40, 2) % 3 + 1


@pytest.mark.parametrize("name", ["coalesce", "to_undirected"])
@pytest.mark.parametrize("reduce", ["sum", "add", "mean", "min", "amax", "mul"])
@pytest.mark.parametrize("attr", [(), (None,), (ATTR,), ([ATTR, ATTR[:, 0]],), ((ATTR,),)])
def test_same_results_as_pyg(name, reduce, attr):
    ours, theirs = (getattr(module, name)(INDEX, *attr, reduce=reduce) for module in (pyg, utils))
    torch.testing.assert_close(ours, theirs)
    assert type(ours) is type(theirs)
    assert type(ours[1]) is type(theirs[1])


def test_other_forms_of_call():
    flags = ATTR[:, 0] > 1
    assert_equal(pyg.coalesce(INDEX, flags), utils.coalesce(INDEX, flags))
    assert_equal(
        pyg.coalesce(INDEX, ATTR, 5, "sum", False, False),
        utils.coalesce(INDEX, ATTR, sort_by_row=False),
    )
    assert_equal(pyg.coalesce(tuple(INDEX)), utils.coalesce(tuple(INDEX)))
    assert_equal(pyg.coalesce(EdgeIndex(INDEX)), utils.coalesce(INDEX))
    assert_equal(pyg.to_undirected(INDEX, 5), utils.to_undirected(INDEX, 5))


def test_wrong_hints_and_dicts_lose_nothing():
    index, attr = pyg.coalesce(INDEX, {"w": ATTR}, num_nodes=2, is_sorted=True)
    assert_equal((index, attr["w"]), utils.coalesce(INDEX, ATTR))


def molecule(nodes, edges):
    return Data(
        x=torch.rand(nodes, 2),
        edge_index=torch.randint(nodes, (2, edges)),
        edge_attr=torch.rand(edges),
        face=torch.randint(nodes, (3, 2)),
        y=torch.tensor([nodes]),
        name=f"{nodes} atoms",
    )


def shop(users, purchases):
    data = HeteroData(y=torch.tensor([users]))
    data["user"].x, data["user"].names = torch.rand(users, 2), [str(i) for i in range(users)]
    data["item"].num_nodes = 3
    data["user", "buys", "item"].edge_index = torch.randint(min(users, 3), (2, purchases))
    data["user", "buys", "item"].price = torch.rand(purchases)
    return data


def stored(data):
    return contents({str(store._key): dict(store.items()) for store in data.stores})


@pytest.mark.parametrize("make", [molecule, shop])
def test_conversion_round_trips_and_commutes_with_batching(make):
    items = [make(*shape) for shape in [(3, 5), (4, 4), (1, 1), (2, 0)]]
    theirs = Batch.from_data_list(items)
    ours = batch(map(pyg.from_pyg, items))
    assert contents(pyg.from_pyg(theirs)) == contents(ours)
    back = pyg.to_pyg(ours)
    assert isinstance(back, Batch)
    assert stored(back) == stored(theirs)
    assert list(map(stored, back.to_data_list())) == list(map(stored, items))
    assert [stored(pyg.to_pyg(pyg.from_pyg(item))) for item in items] == list(map(stored, items))


def test_levels():
    data = Data(edge_index=INDEX[:, :5], num_nodes=5, weight=torch.ones(5), embedding=torch.ones(9))
    with pytest.raises(ValueError, match=r"'weight' has a row for each node and for each edge"):
        pyg.from_pyg(data)
    graph = pyg.from_pyg(data, levels={"weight": "edge"})
    assert list(graph.edges["edges"].features) == ["weight"]
    assert graph.context["embedding"].shape == (1, 9)


def test_to_pyg_shifts_by_declaration_not_by_name():
    nodes = NodeSet([2], {"parent": torch.tensor([1, 0])}, {"parent": "nodes"})
    graph = Graph({"nodes": nodes}, context={"sample_index": torch.tensor([7])})
    data = pyg.to_pyg(batch([graph, graph]))
    assert (data.sample_index.tolist(), data.parent.tolist()) == ([7, 7], [1, 0, 3, 2])
    assert (data[1].sample_index.tolist(), data[1].parent.tolist()) == ([7], [1, 0])


def test_what_pyg_cannot_hold_is_refused():
    with pytest.raises(ValueError, match=r"'lends'.*3 endpoints"):
        pyg.to_pyg(library(0))
    with pytest.raises(ValueError, match="two features are named 'y'"):
        pyg.to_pyg(Graph({"nodes": NodeSet([1], {"y": [1]})}, context={"y": [2]}))


@pytest.mark.parametrize("copies", [1, 2])
def test_a_round_trip_keeps_levels_and_node_ids(copies):
    cycle = Graph.from_edges(
        torch.tensor([[0, 1, 2], [1, 2, 0]]), edge_features={"w": torch.rand(3)}
    )
    nodes = NodeSet([3], {"parent": torch.tensor([-1, 0, 1])}, {"parent": "nodes"})
    graph = batch([Graph({"nodes": nodes}, cycle.edges, {"code": torch.rand(1, 3)})] * copies)
    for as_batch in (False, True):
        data = pyg.to_pyg(graph, as_batch=as_batch)
        assert isinstance(data, Batch) == (as_batch or copies > 1)
        assert contents(pyg.from_pyg(data)) == contents(graph)


def test_what_pyg_shifted_by_name_is_restored():
    data = Data(x=torch.ones(3, 1), edge_index=INDEX[:, :2] % 3, sample_index=torch.tensor([7]))
    with pytest.raises(ValueError, match=r"'sample_index' .* name no node.*node_ids="):
        pyg.from_pyg(data)
    graph = pyg.from_pyg(Batch.from_data_list([data, data]), node_ids={"sample_index": None})
    assert graph.context["sample_index"].tolist() == [7, 7]


def test_a_second_index_in_an_edge_type_is_refused():
    data = shop(2, 2)
    data["buys"].edge_label_index = INDEX[:, :3]
    with pytest.raises(ValueError, match="'edge_label_index' holds node ids"):
        pyg.from_pyg(data)


def test_a_batch_of_no_graphs_round_trips():
    none = GraphStore([Graph.from_edges(torch.tensor([[0], [1]]))]).take([])
    assert contents(pyg.from_pyg(pyg.to_pyg(none))) == contents(none)


def test_each_attribute_of_a_batch_has_its_own_slices():
    data = pyg.to_pyg(Graph({"nodes": NodeSet([2, 2], {"x": torch.ones(4), "z": torch.ones(4)})}))
    data.z = data.z.repeat_interleave(2)
    data._slice_dict["z"] *= 2
    assert [(len(one.x), len(one.z)) for one in data.to_data_list()] == [(2, 4)] * 2
