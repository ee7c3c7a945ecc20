"""Every id batches as in PyG, or `from_pyg` refuses and names the attribute."""

import warnings

import pytest
import torch
from graphs import contents
from hypothesis import given, settings
from hypothesis import strategies as st
from support import assert_equal
from torch import tensor
from torch_geometric.data import Batch, Data, HeteroData

from coalesce import to_bidirected, to_simple
from coalesce.pyg import from_pyg, to_pyg
from collate import batch, unbatch

pytestmark = [
    pytest.mark.filterwarnings("error:from_pyg"),
    pytest.mark.filterwarnings("ignore:Unable to accurately infer", "ignore:Sparse"),
]


def batched(items, **options):
    return to_pyg(batch([from_pyg(item, **options) for item in items]))


class Bipartite(Data):
    def __inc__(self, key, value, *rest):
        if key == "edge_index":
            return tensor([[len(self.x_s)], [len(self.x_t)]])
        return super().__inc__(key, value, *rest)


class Clustered(Data):
    def __inc__(self, key, value, *rest):
        return int(value.max()) + 1 if key == "cluster" else super().__inc__(key, value, *rest)


def test_index_anywhere_in_the_name_of_a_matrix():
    data = Data(num_nodes=3, edge_index_b=tensor([[2], [0]]))
    assert batched([data, data]).edge_index_b.tolist() == [[2, 5], [0, 3]]


def test_bipartite_edges():
    def pair(sources, targets):
        index = tensor([[0, 1], [targets - 1, 0]])
        return Bipartite(x_s=torch.rand(sources, 4), x_t=torch.rand(targets, 4), edge_index=index)

    assert batched([pair(2, 3)] * 2).edge_index.tolist() == [[0, 1, 2, 3], [2, 0, 5, 3]]
    items = [pair(2, 3), pair(2, 2), pair(5, 1)]
    graph, theirs = batch(map(from_pyg, items)), Batch.from_data_list(items)
    ours = to_pyg(graph)
    for name in ("edge_index", "x_s", "x_t"):
        assert_equal(ours[name], theirs[name])
        assert_equal(ours[2][name], items[2][name])
    assert contents(from_pyg(ours)) == contents(from_pyg(theirs)) == contents(graph)


def test_an_increment_of_its_own_is_refused():
    data = Clustered(num_nodes=3, cluster=tensor([0, 0, 1]))
    with pytest.raises(ValueError, match=r"shifts 'cluster'.*node_ids="):
        from_pyg(data)
    assert batched([data, data], node_ids={"cluster": None}).cluster.tolist() == [0, 0, 1] * 2
    for given_data in (data, Batch.from_data_list([data, data])):
        with pytest.raises(ValueError, match=r"'cluster'.*by something else"):
            from_pyg(given_data, node_ids={"cluster": "nodes"})


@pytest.mark.parametrize("make", [lambda root: tensor([root]), tensor, int])
def test_ids_of_the_whole_graph(make):
    items = [Data(num_nodes=nodes, root_index=make(root)) for nodes, root in ((3, 1), (5, 2))]
    assert batched(items).root_index.tolist() == [1, 5]
    assert to_pyg(from_pyg(Batch.from_data_list(items))).root_index.tolist() == [1, 5]
    assert batched(items, node_ids={"root_index": None}).root_index.tolist() == [1, 2]

    declared = {"node_ids": {"root_index": "nodes"}}
    graph = batch([from_pyg(item, **declared) for item in items])
    assert graph.edges["root_index"].endpoints == ("nodes",)
    assert to_pyg(graph).root_index.tolist() == [1, 5]
    assert to_pyg(graph)[1].root_index.tolist() == [2]
    assert contents(from_pyg(Batch.from_data_list(items), **declared)) == contents(graph)
    assert contents(from_pyg(to_pyg(graph))) == contents(graph)


def test_declared_ids_of_each_node():
    data = Data(num_nodes=3, parent=tensor([-1, 0, 0]))
    declared = {"node_ids": {"parent": "nodes"}}
    whole = to_pyg(from_pyg(Batch.from_data_list([data, data]), **declared))
    assert batched([data, data], **declared).parent.tolist() == [-1, 0, 0, -1, 3, 3]
    assert whole.parent.tolist() == [-1, 0, 0, -1, 3, 3]
    for wrong, message in (({"absent": "nodes"}, "'absent'"), ({"parent": "atoms"}, "'atoms'")):
        with pytest.raises(ValueError, match=f"node_ids.*{message}"):
            from_pyg(data, node_ids=wrong)


def test_a_second_index_of_an_edge_type():
    data = HeteroData(user={"num_nodes": 2}, item={"num_nodes": 3})
    data["user", "buys", "item"].edge_index = tensor([[0], [2]])
    data["buys"].edge_label_index = tensor([[1, 0], [1, 1]])
    ours = batched([data, data], node_ids={"edge_label_index": ("user", "item")})
    assert_equal(ours["buys"].to_dict(), Batch.from_data_list([data, data])["buys"].to_dict())


def test_a_pair_of_graphs_in_one_data():
    index = tensor([[0], [1]])
    data = Data(x_s=torch.ones(2, 1), x_t=torch.ones(3, 1), edge_index_s=index, edge_index_t=index)
    with pytest.raises(ValueError, match=r"cannot count the nodes.*edge_index_s"):
        from_pyg(data)


@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr])
def test_sparse_adjacency(layout):
    matrix = torch.eye(3).to_sparse(layout=layout)
    with pytest.raises(ValueError, match=r"'adj_t' is a sparse adjacency.*to_edge_index"):
        from_pyg(Data(num_nodes=3, adj_t=matrix))
    graph = from_pyg(Data(num_nodes=3, adj_t=matrix), node_ids={"adj_t": None})
    assert list(graph.nodes["nodes"].features) == ["adj_t"]
    with pytest.raises(ValueError, match=r"'edge_index' is sparse.*to_edge_index"):
        from_pyg(Data(num_nodes=3, edge_index=matrix))


@pytest.mark.parametrize(("name", "value"), [("energy", tensor([2.5])), ("cell", torch.eye(3))])
def test_an_ambiguous_level(name, value):
    shapes = (3, 1), (4, 2)
    items = [
        Data(num_nodes=n, edge_index=torch.zeros(2, e).long(), **{name: value}) for n, e in shapes
    ]
    with pytest.warns(UserWarning, match=f"'{name}'.*levels="):
        graphs = [from_pyg(item) for item in items]
    with pytest.raises(ValueError, match=f"'{name}'.*has it in the context.*levels="):
        batch(graphs)
    assert len(batched(items, levels={name: "context"})[name]) == 2


@pytest.mark.parametrize("simplify", [lambda *a, **k: to_simple(*a, **k)[0], to_bidirected])
def test_labelled_edges_are_not_reordered_unnoticed(simplify):
    index, label = tensor([[2, 0, 1], [0, 1, 1]]), torch.arange(3)
    graph = from_pyg(
        Data(num_nodes=3, edge_index=index[:, :2], edge_label_index=index, edge_label=label)
    )
    with pytest.raises(ValueError, match=r"edge_label_index.*edge_label.*edge_sets="):
        simplify(graph)
    simple = simplify(graph, edge_sets=["edges"])
    assert_equal(
        (simple.edges["edge_label_index"].edge_index, simple.context["edge_label"][0]),
        (index, label),
    )


NAMES = ["edge_index", "edge_index_b", "a_index", "index_of", "face", "ids", "sub_batch"]
INCREMENTS = {
    "default": None,
    "none": lambda data, value: 0,
    "nodes": lambda data, value: data.count,
    "maximum": lambda data, value: int(value.max()) + 1,
    "by row": lambda data, value: (
        torch.arange(len(value))[:, None] + data.count if value.dim() == 2 else 1
    ),
}
FORMS = {
    "scalar": lambda nodes, length: (),
    "one": lambda nodes, length: (1,),
    "per node": lambda nodes, length: (nodes,),
    "one row": lambda nodes, length: (1, length),
    "two rows": lambda nodes, length: (2, length),
    "three rows": lambda nodes, length: (3, length),
}


@settings(max_examples=400)
@given(
    name=st.sampled_from(NAMES),
    increment=st.sampled_from(list(INCREMENTS)),
    form=st.sampled_from(list(FORMS)),
    place=st.sampled_from(["Data", "Data", "graph", "node type", "edge type"]),
    shapes=st.lists(st.tuples(st.integers(1, 4), st.integers(1, 4)), min_size=2, max_size=3),
)
def test_ids_batch_as_in_pyg_or_are_refused(name, increment, form, place, shapes):
    class Custom(Data if place == "Data" else HeteroData):
        def __inc__(self, key, value, *rest):
            if key == name and INCREMENTS[increment]:
                return INCREMENTS[increment](self, value)
            return super().__inc__(key, value, *rest)

    # PyG keeps its classes of batches by name.
    Custom.__name__ += str(place == "Data")

    def store_of(data):
        keys = {"node type": "n", "edge type": ("n", "to", "n")}
        return data[keys[place]] if place in keys else data

    def make(nodes, length):
        data = Custom(count=nodes)
        (data if place == "Data" else data["n"]).num_nodes = nodes
        if place != "Data":
            data["n", "to", "n"].edge_index = torch.zeros(2, 5, dtype=torch.int64)
        store_of(data)[name] = torch.full(FORMS[form](nodes, length), nodes - 1)
        return data

    items = [make(*shape) for shape in shapes]
    try:
        theirs = store_of(Batch.from_data_list(items))[name]
    except (RuntimeError, IndexError):
        return
    with warnings.catch_warnings(action="ignore"):
        try:
            graphs = [from_pyg(item) for item in items]
        except (TypeError, ValueError) as error:
            refusal = str(error)
        else:
            refusal = None
    if refusal is not None:
        assert name in refusal
    else:
        try:
            joined = batch(graphs)
        except ValueError as error:
            refusal = str(error)
        if refusal is not None:
            assert name in refusal
            return
        ours = to_pyg(joined)
        prefix = {"node type": "n__", "edge type": "n__to__n__"}.get(place, "")
        found = ours[prefix + name] if prefix + name in joined.context else store_of(ours)[name]
        assert found.flatten().tolist() == theirs.flatten().tolist()
        assert list(map(contents, unbatch(joined))) == list(map(contents, graphs))


def test_a_name_both_of_the_graph_and_of_a_node_type():
    data = HeteroData(y=tensor([7]), user={"x": torch.ones(2, 1), "y": tensor([1, 2])})
    ours = batched([data, data])
    assert (ours.y.tolist(), ours["user"].y.tolist()) == ([7, 7], [1, 2, 1, 2])


@pytest.mark.parametrize(
    ("index", "name"), [("edge_label_index", "edge_label"), ("edge_index_b", "edge_attr_b")]
)
def test_as_many_labels_as_edges(index, name):
    def make(count):
        edges = torch.arange(count).flip(0).expand(2, -1)
        return Data(num_nodes=9, edge_index=edges, **{index: edges, name: torch.rand(count)})

    items = [make(2), make(3)]
    graph, theirs = batch(map(from_pyg, items)), Batch.from_data_list(items)
    ours = to_pyg(to_simple(graph, edge_sets=["edges"])[0])
    assert_equal((ours[index], ours[name]), (theirs[index], theirs[name]))


def test_index_in_the_name_of_a_node_feature():
    data = Data(num_nodes=3, index_feat=tensor([[0.5], [1], [1]]))
    with pytest.raises(ValueError, match="'index_feat'"):
        from_pyg(data)
    graph = from_pyg(data, node_ids={"index_feat": None})
    assert list(graph.nodes["nodes"].features) == ["index_feat"]


def test_declared_ids_follow_the_class_in_how_they_join():
    class ByRows(Data):
        def __cat_dim__(self, *_):
            return 0

    items = [ByRows(num_nodes=3, nbr_index=tensor([[1, 2], [0, 2], [0, 1]]))] * 2
    ours = batched(items, node_ids={"nbr_index": "nodes"})
    assert_equal(ours.nbr_index, Batch.from_data_list(items).nbr_index)


def test_chosen_nodes_and_their_labels():
    def make(edges):
        index = torch.zeros(2, edges, dtype=torch.int64)
        return Data(num_nodes=5, edge_index=index, chosen=tensor([3, 1]), y=torch.ones(1, 2))

    graph = batch([from_pyg(make(edges), node_ids={"chosen": "nodes"}) for edges in (2, 4)])
    assert to_pyg(graph).chosen.tolist() == [3, 1, 8, 6]
    assert to_pyg(to_simple(graph)[0]).chosen.tolist() == [3, 1, 8, 6]


def test_ids_that_a_class_shifts_by_its_nodes():
    class Tree(Data):
        def __inc__(self, key, *rest):
            return self.num_nodes if key == "parent" else super().__inc__(key, *rest)

    items = [Tree(num_nodes=3, parent=tensor([-1, 0, 0])), Tree(num_nodes=2, parent=tensor([1, 1]))]
    assert batched(items).parent.tolist() == [-1, 0, 0, 4, 4]
    shop = HeteroData(user={"num_nodes": 2}, item={"num_nodes": 3})
    shop["user", "buys", "item"].update(
        {"edge_index": tensor([[0], [2]]), "index_b": tensor([[1], [1]])}
    )
    assert batched([shop, shop])["buys"].index_b.tolist() == [[1, 3], [1, 4]]
