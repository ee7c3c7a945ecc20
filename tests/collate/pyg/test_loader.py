"""Our loader beside PyG's, batch for batch."""

import pickle
import re

import numpy as np
import pytest
import torch
from pyg_cases import (
    LISTED,
    ONLY_LISTS,
    QUICK,
    SLOW,
    Packed,
    assert_same,
    epoch,
    graphs,
    hetero,
    plain,
)
from torch.utils.data import IterableDataset, Subset, get_worker_info
from torch_geometric import loader
from torch_geometric.data import Batch, Data, InMemoryDataset

from collate.pyg import DataLoader

pytestmark = pytest.mark.filterwarnings("ignore:Unable to accurately infer", "ignore:Sparse")


def compare(dataset, **options):
    ours, theirs = (epoch(kind, dataset, **options) for kind in (DataLoader, loader.DataLoader))
    assert_same(ours, theirs)
    return ours[0], theirs[0]


@pytest.mark.parametrize("case", [*QUICK, *LISTED, *SLOW, *ONLY_LISTS])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"follow_batch": ["x", "edge_index", "name", "more", "layers"], "exclude_keys": ["x", "y"]},
    ],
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


@pytest.mark.skipif(
    not hasattr(torch._C, "_storage_Use_Count"), reason="this torch cannot count views"
)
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


def test_a_longer_list_of_tensors_is_not_cut_short():
    with pytest.raises(ValueError, match=r"item 1 .*\['layers'\]\[1\]"):
        list(DataLoader([plain(2, layers=[torch.ones(1)] * n) for n in (1, 2)], 2))


def test_a_transform_edits_copies():
    dataset = Packed(graphs(plain), lambda graph: double(graph).update({"new": 1}))
    for _ in range(3):
        compare(dataset)
    assert_same(dataset._data_list, graphs(plain))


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
