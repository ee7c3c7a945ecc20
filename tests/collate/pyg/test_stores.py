"""Stores of PyG's graphs, batch for batch against PyG's loader."""

import pickle

import numpy as np
import pytest
import torch
from pyg_cases import (
    LISTED,
    ONLY_LISTS,
    QUICK,
    SLOW,
    TwoSided,
    assert_same,
    epoch,
    graphs,
    hetero,
    plain,
)
from torch.utils.data import Subset
from torch_geometric import loader
from torch_geometric.data import Batch, Data

from coalesce.pyg import from_pyg
from collate import GraphStore
from collate._graphs import packing
from collate.pyg import DataLoader

pytestmark = pytest.mark.filterwarnings("ignore:Unable to accurately infer", "ignore:Sparse")


@pytest.fixture(params=["in memory", "on disk"])
def make_store(request, tmp_path, monkeypatch):
    monkeypatch.setattr(packing, "_CHUNK_GRAPHS", 3)
    if request.param == "in memory":
        return GraphStore
    return lambda graphs, **options: GraphStore.write(
        tmp_path / "graphs.npz", iter(graphs), **options
    )


@pytest.mark.parametrize("case", [*QUICK, *LISTED])
def test_batches_are_those_of_pyg(make_store, case):
    listed = graphs((QUICK | LISTED)[case])
    store = pickle.loads(pickle.dumps(make_store(listed)))
    for options in ({}, {"follow_batch": ["x", "name", "more"], "exclude_keys": ["y"]}):
        assert_same(
            epoch(DataLoader, store, **options), epoch(loader.DataLoader, listed, **options)
        )
    assert_same(store.take([4, 1]), Batch.from_data_list([listed[4], listed[1]]))
    assert_same(epoch(loader.DataLoader, store), epoch(loader.DataLoader, listed))


@pytest.mark.parametrize("make", [plain, hetero])
def test_views_subsets_and_workers(make_store, make):
    listed, store = graphs(make), make_store(graphs(make))
    view = store[1:][[7, 0, -1, 3, 3]][::-1][torch.tensor([True, False, True, True, True])]
    chosen = [listed[number] for number in (4, 10, 1, 8)]
    assert_same([*pickle.loads(pickle.dumps(view))], chosen)
    ours = epoch(DataLoader, Subset(view, [3, 0, 1]), batch_size=2, num_workers=2)
    assert_same(
        ours, epoch(loader.DataLoader, Subset(chosen, [3, 0, 1]), batch_size=2, num_workers=2)
    )


def test_a_store_of_our_own_graphs(make_store):
    listed = [plain(n + 2) for n in range(6)]
    ours = next(iter(DataLoader(make_store([*map(from_pyg, listed)])[np.array([5, 1])], 2)))
    torch.testing.assert_close(ours.to_dict(), Batch.from_data_list(listed[5:0:-4]).to_dict())


def test_molecules_of_one_and_three_atoms(make_store):
    def molecule(atoms):
        bonds = torch.randint(atoms, (2, 3)) if atoms > 1 else torch.tensor([])
        return Data(
            charge=torch.rand(atoms), cell=torch.rand(3, 3), num_nodes=atoms, edge_index=bonds
        )

    listed = [*map(molecule, (1, 1, 1, 1, 3, 3, 3, 1, 9))]
    batch = next(iter(DataLoader(make_store(listed), 9)))
    assert (batch.cell.shape, batch.edge_index.shape, batch.edge_index.dtype) == (
        (27, 3),
        (2, 12),
        torch.int64,
    )
    assert torch.equal(batch.charge, torch.cat([one.charge for one in listed]))


def test_shifts_that_begin_late(make_store):
    listed = [plain(n) for n in (0, 0, 0, 0, 3, 2, 0, 0, 0, 4)]
    assert_same(make_store(listed).take(range(10)), Batch.from_data_list(listed))


def test_attributes_in_another_order(make_store):
    listed = graphs(ONLY_LISTS["other orders"])
    assert_same(make_store(listed).take(range(11)), Batch.from_data_list(listed))


@pytest.mark.parametrize(
    ("odd", "message"),
    [
        (plain(3, pos=torch.ones(3)), r"graphs\[0\] lacks 'pos', which graphs\[7\] has"),
        (plain(3).update({"x": torch.ones(3, 4)}), r"'x' is .*\(4,\) in graphs\[7\], but .*\(3,\)"),
        (plain(3).update({"x": torch.ones(3, 3).double()}), r"'x' is torch.float64"),
        (plain(3).update({"y": "text"}), r"'y' of graphs\[7\] differs"),
        (plain(3, TwoSided), r"graphs\[7\] is a TwoSided"),
        (plain(3).update({"x": torch.eye(3).to_sparse()}), "'x' is a sparse tensor"),
        (SLOW["EdgeIndex"](3).update({"x": torch.ones(3, 3), "y": torch.ones(1, 2)}), "EdgeIndex"),
    ],
)
def test_refusals_name_the_cause_and_replace_nothing(here, monkeypatch, odd, message):
    monkeypatch.setattr(packing, "_CHUNK_GRAPHS", 3)
    GraphStore.write("graphs.npz", graphs(plain, 2))
    with pytest.raises((TypeError, ValueError), match=message):
        GraphStore.write("graphs.npz", [*graphs(plain, 7), odd])
    assert (len(GraphStore.open("graphs.npz")), len([*here.iterdir()])) == (2, 1)


def test_a_generator_that_refills_one_graph():
    def refilled(graph):
        for number in range(5):
            graph.y = torch.tensor([number])
            yield graph

    assert [int(one.y) for one in GraphStore(refilled(plain(2)))] == [*range(5)]


def test_what_a_file_cannot_hold(here):
    with pytest.raises(TypeError, match=r"'meta'\['tags'\] holds a set"):
        GraphStore.write("graphs.npz", [plain(2, meta={"tags": {1}})])
    store = GraphStore.write("graphs.npz", [plain(2)])
    store._pyg.layout["class"] = "models", "Gone"
    with pytest.raises(ValueError, match="class Gone; import it from models"):
        store[0]
