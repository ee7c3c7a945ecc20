"""Our loader beside PyG's, batch for batch."""

import pickle
import re
from collections import namedtuple
from collections.abc import Mapping

import numpy as np
import pytest
import torch
from support import assert_equal
from torch.utils.data import IterableDataset, Subset, get_worker_info
from torch_geometric import EdgeIndex, loader
from torch_geometric.data import Batch, Data, HeteroData, InMemoryDataset, TemporalData
from torch_geometric.data.data import BaseData

from collate.pyg import DataLoader

pytestmark = pytest.mark.filterwarnings("ignore:Unable to accurately infer", "ignore:Sparse")
Pair = namedtuple("Pair", ["graph", "weight"])


class Packed(InMemoryDataset):
    def __init__(self, graphs, transform=None):
        super().__init__(transform=transform)
        self.data, self.slices = self.collate(graphs)


class TwoSided(Data):
    def __inc__(self, key, value, *args, **kwargs):
        if key == "edge_index":
            return torch.tensor([[len(self.x)], [len(self.x) + 2]])
        return value.shape[1] if key == "stacked" else super().__inc__(key, value, *args, **kwargs)

    def __cat_dim__(self, key, value, *args, **kwargs):
        own = {"stacked": None, "columns": 1}
        return own[key] if key in own else super().__cat_dim__(key, value, *args, **kwargs)


class Shifted(Data):
    def __inc__(self, key, *_):
        return 50 * (key == "edge_index")


class Counted(Data):
    def __init__(self, x=None, **attributes):
        super().__init__(kind="counted", **attributes)
        self.x = x

    @property
    def num_nodes(self):
        return 100


def edges(nodes, dtype=torch.int64):
    return torch.randint(max(nodes, 1), (2, nodes * 2 // 3), dtype=dtype)


def plain(n, kind=Data, **more):
    return kind(x=torch.rand(n, 3), edge_index=edges(n), y=torch.rand(1, 2), **more)


def hetero(n):
    graph = HeteroData(a={"x": torch.rand(n, 2)}, b={"y": torch.rand(n + 1), "num_nodes": n + 1})
    graph["a", "to", "b"].update(
        {"edge_index": edges(n, torch.int32), "edge_label_index": edges(3)}
    )
    graph["b", "to", "b"].edge_index = edges(n)
    graph.label, graph.name, graph.root_index = torch.rand(1), f"g{n}", torch.tensor([n])
    return graph


# What is quick from any data set, from a list alone, and not at all.
QUICK = {
    "plain": plain,
    "hetero": hetero,
    "text and numbers": lambda n: plain(
        n, name=f"g{n}", size_=n, mass=n / 3, flag=n > 2, root_index=n // 2
    ),
    "lists": lambda n: plain(n, words=["w"] * n, pairs=[(n, 1)], array=np.arange(n)),
    "scalars": lambda n: plain(n, z=torch.tensor(n), one_index=torch.tensor(n // 2)),
    "dtypes": lambda n: Data(
        pos=torch.rand(n, 3).bfloat16(), edge_index=edges(n, torch.int16), m=torch.rand(n) > 0.5
    ),
    "declared nodes": lambda n: Data(num_nodes=n + 2, edge_index=edges(n), x=torch.rand(n)),
    "named nodes": lambda n: Data(node_kind=torch.rand(n), face=torch.randint(9, (3, n))),
    "no nodes": lambda n: Data(y=torch.rand(n, 0, 2), ptr=torch.arange(2)),
    "strided": lambda n: Data(x=torch.rand(3, n).T, edge_index=edges(n).T.contiguous().T),
}
LISTED = {
    "subclass": lambda n: plain(n, TwoSided, stacked=torch.arange(3), columns=torch.rand(2, n)),
    "own count": lambda n: plain(n, Counted),
    "batch vectors": lambda n: plain(n + 1, batch=torch.arange(n + 1), sub_batch=torch.arange(2)),
    "guessed nodes": lambda n: Data(edge_index=edges(n)),
}
SLOW = {
    "nested": lambda n: plain(
        n, more={"a_index": edges(n), "b": {"c": n}}, layers=[torch.rand(n)] * 2
    ),
    "sparse": lambda n: plain(n, adj=torch.eye(n + 1).to_sparse()),
    "EdgeIndex": lambda n: Data(
        x=torch.rand(n), edge_index=EdgeIndex(edges(n), sparse_size=(n, n))
    ),
    "float ids": lambda n: plain(n, refractive_index=torch.rand(1)),
}
ONLY_LISTS = {
    "mixed dtypes": lambda n: Data(
        x=torch.ones(n).to([torch.int32, torch.float64][n % 2]),
        edge_index=edges(n, [torch.int8, torch.int64][n % 2]),
    ),
    "mixed classes": lambda n: plain(n, [Data, Shifted][n % 2]),
    "other orders": lambda n: Data(**dict([*plain(n).items()][:: 1 if n % 2 else -1])),
    "gradients": lambda n: plain(n, w=torch.rand(n, requires_grad=True)),
    "batches": lambda n: Batch.from_data_list([plain(n + 1), plain(2)]),
    "temporal": lambda n: TemporalData(*torch.randint(5, (3, n + 1))),
    "containers": lambda n: {
        "pair": Pair(plain(n), 0.5),
        "more": [hetero(n), n, "text", torch.ones(2)],
    },
}


def graphs(make, count=11):
    torch.manual_seed(0)
    return [make(number * 5 % 7) for number in range(count)]


def assert_same(ours, theirs):
    assert type(ours) is type(theirs)
    if isinstance(ours, BaseData):
        for one, other in zip(ours.stores, theirs.stores, strict=True):
            assert_same(
                *(
                    {key: value for key, value in sorted(vars(store).items()) if key != "_parent"}
                    for store in (one, other)
                )
            )
    elif isinstance(ours, Mapping):
        assert list(ours) == list(theirs)
        assert_same(list(ours.values()), list(theirs.values()))
    elif isinstance(ours, (list, tuple)):
        for one, other in zip(ours, theirs, strict=True):
            assert_same(one, other)
    elif isinstance(ours, torch.Tensor):
        assert ours.requires_grad == theirs.requires_grad
        assert_equal(
            *(
                one.to_dense().as_subclass(torch.Tensor)
                if type(one) is torch.Tensor
                else one.as_tensor()
                for one in (ours, theirs)
            )
        )
    else:
        np.testing.assert_equal(ours, theirs)


def epoch(kind, dataset, **options):
    torch.manual_seed(1)
    return [*kind(dataset, **{"batch_size": 5, "shuffle": True, **options})], torch.rand(1)


def compare(dataset, **options):
    ours, theirs = (epoch(kind, dataset, **options) for kind in (DataLoader, loader.DataLoader))
    assert_same(ours, theirs)
    return ours[0], theirs[0]


@pytest.mark.parametrize("case", [*QUICK, *LISTED, *SLOW, *ONLY_LISTS])
@pytest.mark.parametrize(
    "options", [{}, {"follow_batch": ["x", "edge_index", "name"], "exclude_keys": ["x", "y"]}]
)
def test_batches_are_those_of_pyg(case, options):
    listed = graphs((QUICK | LISTED | SLOW | ONLY_LISTS)[case])
    is_packable = case not in (*ONLY_LISTS, "sparse", "own count")
    for dataset in [listed, Packed(listed)] if is_packable else [listed]:
        for _ in ("with PyG's cache empty", "and full"):
            ours, theirs = compare(dataset, **options)
        if is_packable and not options:
            assert_same(
                *([batch.to_data_list(), batch[1], batch[1:3]] for batch in (ours[0], theirs[0]))
            )
            assert_same(pickle.loads(pickle.dumps(ours[0])), pickle.loads(pickle.dumps(theirs[0])))


@pytest.mark.parametrize("case", [*QUICK, *LISTED])
def test_the_quick_ways_are_taken(case, monkeypatch):
    listed = graphs((QUICK | LISTED)[case])
    packed = Packed(listed)
    monkeypatch.delattr(Batch, "from_data_list")
    assert len(epoch(DataLoader, listed)[0]) == 3
    if case in QUICK:
        assert len(epoch(DataLoader, Subset(packed.shuffle()[1:], [7, 0, 3]))[0]) == 1
        assert packed._data_list is None


class Doubling(Packed):
    def get(self, idx):
        return double(super().get(idx))


class Stream(IterableDataset):
    def __iter__(self):
        return iter(graphs(plain))


def double(graph):
    graph.x = graph.x * 2
    return graph


@pytest.mark.parametrize(
    ("make", "options"),
    [
        (lambda listed: Packed(listed).shuffle()[2:][[0, 5, 5, -1]], {}),
        (
            lambda listed: Subset(
                Subset(Packed(listed)[::-1], torch.arange(9)), np.array([8, -2, 1])
            ),
            {},
        ),
        (lambda listed: Packed(listed[1:2]), {}),
        (lambda listed: Packed(listed, double), {}),
        (lambda listed: Packed(listed) + Packed(listed), {"drop_last": True}),
        (Doubling, {}),
        (Packed, {"shuffle": False, "sampler": [3, -1, 3], "collate_fn": len}),
        (Packed, {"shuffle": False, "batch_size": 1, "batch_sampler": [[1], torch.tensor([2, 0])]}),
        (lambda _: Stream(), {"shuffle": False}),
    ],
)
def test_data_sets_and_samplers(make, options):
    assert compare(make(graphs(plain)), **options)[0]


@pytest.mark.parametrize(
    "edit",
    [
        lambda dataset: dataset._data.x.mul_(2),
        lambda dataset: double(dataset._data),
        lambda dataset: [double(graph) for graph in dataset._data_list or ()],
        lambda dataset: setattr(dataset, "transform", double),
        lambda dataset: setattr(dataset, "_indices", range(10, -1, -1)),
        lambda dataset: vars(dataset).update(vars(Packed(graphs(hetero)))),
    ],
)
@pytest.mark.parametrize("is_cached", [False, True])
def test_edits_show_as_they_do_in_pyg(edit, is_cached):
    dataset = Packed(graphs(plain))
    batches = iter(DataLoader(dataset, 4))
    next(batches).x.zero_()
    if is_cached:
        assert_same([*dataset][1], graphs(plain)[1])
    edit(dataset)
    assert_same([*batches], [*loader.DataLoader(dataset, 4)][1:])


def set_transform(_worker):
    dataset = get_worker_info().dataset
    dataset.transform = double if (len(dataset), dataset.num_features) == (11, 3) else None


@pytest.mark.parametrize(
    "options", [{"persistent_workers": True}, {"worker_init_fn": set_transform}]
)
def test_workers(options):
    compare(Packed(graphs(plain)), num_workers=2, **options)


@pytest.mark.slow
def test_spawned_workers_keep_the_users_data_set_in_view():
    dataset = InMemoryDataset()
    dataset.data, dataset.slices = dataset.collate(graphs(hetero))
    ours = DataLoader(
        dataset, 4, num_workers=1, multiprocessing_context="spawn", persistent_workers=True
    )
    for _ in range(2):
        assert_same([*ours], [*loader.DataLoader(dataset, 4, num_workers=1)])
        assert (ours.dataset is dataset, len(ours)) == (True, 3)


@pytest.mark.parametrize(
    "listed",
    [
        [Data(x=torch.ones(1, 2)), Data(x=torch.ones(1, 3))],
        [Data(x=torch.ones(1), y=1), Data(x=torch.ones(1))],
        [Data(y=torch.ones(1)), Data(y="text")],
        [object()],
    ],
)
def test_errors_are_those_of_pyg(listed):
    with pytest.raises((RuntimeError, KeyError, TypeError, AttributeError)) as theirs:
        next(iter(loader.DataLoader(listed, 2)))
    with pytest.raises(theirs.type) as ours:
        next(iter(DataLoader(listed, 2)))
    assert str(ours.value) == str(theirs.value)


EDITS = {
    "replaced": lambda cache: cache[2].update({"y": torch.zeros(1, 2)}),
    "converted": lambda cache: [graph.update({"one": graph.one.float()}) for graph in cache],
    "narrowed": lambda cache: [graph.update({"x": graph.x[:, :2]}) for graph in cache],
    "unsqueezed": lambda cache: [graph.y.unsqueeze_(0) for graph in cache],
    "rebound": lambda cache: setattr(cache[2].x, "data", cache[2].x * 5),
    "added": lambda cache: [graph.update({"new": 1}) for graph in cache],
    "renamed": lambda cache: cache[3].update({"name": "other"}),
    "reordered": lambda cache: cache.reverse(),
    "swapped in": lambda cache: cache.__setitem__(3, cache[1].clone()),
}


@pytest.mark.parametrize("is_seen_before", [False, True])
@pytest.mark.parametrize("edit", EDITS)
def test_edits_to_pygs_cache_are_seen(edit, is_seen_before):
    dataset = Packed([plain(n + 2, name=f"g{n}", one=torch.tensor([n])) for n in range(8)])
    ours, _ = DataLoader(dataset, 4), list(dataset)
    for _ in range(2 * is_seen_before):
        assert_same([*ours], [*loader.DataLoader(dataset, 4)])
    EDITS[edit](dataset._data_list)
    assert_same([*ours], [*loader.DataLoader(dataset, 4)])


@pytest.mark.parametrize("make", [plain, hetero])
def test_an_unedited_cache_keeps_the_packed_way(make, monkeypatch):
    dataset = Packed([make(n) for n in range(8)])
    theirs = [*loader.DataLoader(dataset, 4)]
    monkeypatch.setattr("collate.pyg._collater.ListedGraphs", lambda _: pytest.fail("not packed"))
    for _ in range(2):
        assert_same([*DataLoader(dataset, 4)], theirs)
    assert b"collate." not in pickle.dumps(dataset._data_list)
    assert type(dataset[1].stores[0]._mapping) is dict


@pytest.mark.parametrize("form", [list, Packed])
def test_a_change_to_pygs_own_rule(form, monkeypatch):
    dataset, stock = form([plain(n + 2, ids=torch.tensor([n])) for n in range(8)]), Data.__inc__
    list(DataLoader(dataset, 4))
    monkeypatch.setattr(
        Data,
        "__inc__",
        lambda self, key, *rest: self.num_edges if key == "ids" else stock(self, key, *rest),
    )
    assert_same([*DataLoader(dataset, 4)], [*loader.DataLoader(dataset, 4)])


@pytest.mark.parametrize(
    ("make", "path"),
    [
        (hetero, ["valve", "x"]),
        (hetero, ["a", "pos"]),
        (plain, ["pos"]),
        (lambda n: plain(n, meta={"a": 1}), ["meta", "b"]),
    ],
)
def test_what_only_a_later_graph_has_is_not_lost(make, path):
    graphs = [make(3), make(4)]
    (graphs[1][path[0]] if path[1:] else graphs[1])[path[-1]] = torch.ones(4, 1)
    with pytest.raises(ValueError, match=f"item 1 .*{'.*'.join(path)}.*exclude_keys"):
        list(DataLoader(graphs, 2))
    for name in path:
        options = {"exclude_keys": [name]}
        assert_same([*DataLoader(graphs, 2, **options)], [*loader.DataLoader(graphs, 2, **options)])


def test_int64_where_numpy_prefers_int32(monkeypatch):
    """As NumPy 1 does on Windows."""

    def narrow(make):
        def made(*given, **options):
            array = make(*given, **options)
            is_typed = options or (make is np_array and len(given) > 1)
            return array if is_typed or array.dtype != np.int64 else array.astype(np.int32)

        return made

    graphs, np_array = [plain(n) for n in range(8)], np.array
    datasets, theirs = (graphs, Packed(graphs)), [*loader.DataLoader(graphs, 4)]
    with monkeypatch.context() as patch:
        patch.setattr(np, "arange", narrow(np.arange))
        patch.setattr(np, "array", narrow(np.array))
        found = [[*DataLoader(dataset, 4)] for dataset in datasets]
    assert_same(found, [theirs] * 2)


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (lambda: Packed(graphs(plain)), "joined 11 graphs from packed tensors"),
        (lambda: Packed(graphs(plain), double), "has a transform.*from a list"),
        (lambda: graphs(SLOW["sparse"]), "not from a list: .*Tensor.*by PyG's collater"),
    ],
)
def test_the_way_is_logged_with_its_reason(make, expected, caplog):
    with caplog.at_level("DEBUG", "collate"):
        next(iter(DataLoader(make(), 11)))
    assert re.search(expected, " ".join(caplog.messages))
