"""A store in memory, on disk and as a slice gives what `batch` does."""

import io
import json
import pickle
import signal
import subprocess
import sys
import zipfile
from datetime import date

import numpy as np
import pytest
import torch
from graphs import contents, libraries, library, sized
from hypothesis import given
from hypothesis import strategies as st
from support import assert_equal
from torch.autograd import forward_ad
from torch.utils.data import DataLoader, StackDataset, Subset, default_collate

import collate
from coalesce import EdgeSet, Graph, NodeSet
from collate import GraphStore
from collate._graphs import packing
from collate._graphs.store import size_table

GRAPHS = [library(seed) for seed in range(9)]


@pytest.fixture(params=["in memory", "on disk"])
def make(request, tmp_path):
    return (
        GraphStore
        if request.param == "in memory"
        else lambda graphs: GraphStore.write(tmp_path / "store", graphs)
    )


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(packing, "_CHUNK_GRAPHS", 2)


def with_nodes(count, **features):
    return Graph({"n": NodeSet([count], features)})


def assert_holds(store, graphs):
    assert len(store) == len(graphs)
    assert [contents(graph) for graph in store] == [
        contents(collate.batch([one])) for one in graphs
    ]


@given(graphs=libraries, data=st.data())
def test_any_choice_from_any_slice(make, small_chunks, graphs, data):
    graphs = [*graphs, collate.batch(graphs[:2])]
    store = make(iter(graphs))
    for _ in range(2):
        indices = data.draw(st.lists(st.integers(-len(graphs), len(graphs) - 1), min_size=1))
        assert contents(store.take(indices)) == contents(
            collate.batch([graphs[i] for i in indices])
        )
        part = data.draw(st.slices(len(graphs)).filter(lambda one, graphs=graphs: graphs[one]))
        store, graphs = store[part], graphs[part]
    assert collate.find_tight_size_constraints(
        store, batch_size=3
    ) == collate.find_tight_size_constraints(graphs, batch_size=3)


def test_a_store_measures_graphs_of_any_number_of_components(make, small_chunks):
    several = collate.batch([library(seed) for seed in range(5)])
    none = GraphStore([several]).take([])
    graphs = [none, several, library(7), none, none, library(8), several, none]
    stored, listed = size_table(make(graphs)), size_table(graphs)
    assert stored.totals.tolist() == listed.totals.tolist()
    assert stored.smallest.tolist() == listed.smallest.tolist()


def test_a_slice_has_its_own_bounds(make):
    store = make(GRAPHS)
    assert (len(store[5:2]), store[5:2].take([]).num_components) == (0, 0)
    with pytest.raises(IndexError, match="index 3 is outside a store of 3"):
        store[2:5][3]
    with pytest.raises(ValueError, match="empty"):
        collate.find_tight_size_constraints(store[:0])


def test_empty_sets_may_lack_features_in_any_chunk(make, small_chunks):
    empty, other_dtype = with_nodes(0), with_nodes(0, x=torch.ones(0, 5).long(), y=[])
    graphs = [empty] * 3 + [other_dtype, with_nodes(2, x=torch.ones(2, 3))] + [other_dtype] * 4
    assert contents(make(graphs).take(range(9))) == contents(collate.batch(graphs))


@pytest.mark.parametrize(
    ("odd", "error", "message"),
    [
        (with_nodes(1), ValueError, r"graphs\[700\] lacks the feature 'x' .* an earlier graph has"),
        (with_nodes(1, x=torch.ones(1).double()), ValueError, r"float64 .* graphs\[700\]"),
        (sized(1, 1), ValueError, r"graphs\[700\] has the node sets"),
        (None, TypeError, r"graphs\[700\] must be a Graph"),
    ],
)
def test_a_late_misfit_is_named(make, odd, error, message):
    with pytest.raises(error, match=message):
        make([with_nodes(1, x=torch.ones(1))] * 700 + [odd])


@pytest.mark.parametrize("dtype", [torch.bool, torch.uint16, torch.bfloat16, torch.complex64])
def test_dtypes_and_shapes(make, small_chunks, dtype):
    values = torch.arange(24).view(2, 3, 4).to(dtype).transpose(1, 2).conj()
    graphs = [with_nodes(2, x=values, nothing=values[:, :0], one=values[:, 1, 1])] * 3
    assert_holds(make(graphs), graphs)


def test_graphs_without_sets_or_components(make, small_chunks):
    graphs = [Graph(context={"y": torch.ones(count)}) for count in (0, 0, 0, 2, 0)]
    assert_holds(make(graphs), graphs)
    assert make([Graph(num_components=3)] * 3).take([2, 0]).num_components == 6


def test_gradients_and_sparse_features_stay_in_memory(small_chunks):
    tracked = torch.ones(1, requires_grad=True)
    graphs = [
        with_nodes(1, x=x, s=torch.eye(1, 4).to_sparse())
        for x in [torch.zeros(1)] * 3 + [tracked] * 2
    ]
    features = GraphStore(graphs).take([4, 0, 3]).nodes["n"].features
    assert torch.autograd.grad(features["x"].sum(), tracked)[0].item() == 2
    assert_equal(features["s"].to_dense(), torch.eye(1, 4).repeat(3, 1))


def test_list_entries_keep_their_types(tmp_path):
    entries = [
        *(None, True, 2**70, float("-inf"), '=1+1, "ü" \ud800\n', b"\xff,", [], ((1,), [2])),
        {"tuple": 1, (2, None): {}},
        *(np.float32(1.5), np.str_("a"), np.arange(6, dtype=">i2").reshape(2, 3).T),
        *(torch.tensor(1.5).bfloat16(), torch.ones(0, 2)),
    ]
    graph = Graph({("any", 1): NodeSet([len(entries)], {0: entries})})
    stored = GraphStore.write(tmp_path / "store", [graph] * 2)[1]
    assert repr(stored.nodes["any", 1].features) == repr({0: entries})


def failing():
    yield from GRAPHS * 80
    raise KeyboardInterrupt


@pytest.mark.parametrize(
    ("graphs", "error", "message"),
    [
        (failing, KeyboardInterrupt, None),
        (list, ValueError, "graphs is empty"),
        (
            lambda: [with_nodes(1, day=[{"on": date.min}])],
            TypeError,
            r"'day' of nodes\['n'\] holds a date.*pickle",
        ),
        (lambda: [with_nodes(1, o=[np.array([None])])], TypeError, "pickle"),
        (lambda: [with_nodes(1, s=torch.eye(1).to_sparse())], TypeError, "'s' .* is sparse"),
    ],
)
def test_a_failed_write_leaves_the_old_store(tmp_path, graphs, error, message):
    GraphStore.write(tmp_path / "store", GRAPHS)
    with pytest.raises(error, match=message):
        GraphStore.write(tmp_path / "store", graphs())
    assert_holds(GraphStore.open(tmp_path / "store"), GRAPHS)
    assert [path.name for path in tmp_path.iterdir()] == ["store"]


def test_a_killed_write_leaves_the_old_store(tmp_path):
    script = """
import os, signal, sys, coalesce, collate
def graphs():
    yield from [coalesce.Graph()] * 600
    os.kill(os.getpid(), signal.SIGKILL)
collate.GraphStore.write(sys.argv[1], graphs())
"""
    GraphStore.write(path := tmp_path / "store", GRAPHS)
    assert subprocess.run([sys.executable, "-c", script, path]).returncode == -signal.SIGKILL
    assert_holds(GraphStore.open(path), GRAPHS)


def test_a_store_outlives_its_file_but_its_pickle_does_not(tmp_path):
    store = GraphStore.write(path := tmp_path / "store", GRAPHS)
    assert_holds(GraphStore.write(path, store[::-2]), GRAPHS[::-2])
    assert_holds(store, GRAPHS)
    with pytest.raises(ValueError, match="store has been replaced"):
        pickle.loads(pickle.dumps(store))


def rewritten(data, compression=zipfile.ZIP_STORED, **changes):
    with (
        zipfile.ZipFile(io.BytesIO(data)) as old,
        zipfile.ZipFile(file := io.BytesIO(), "w", compression) as new,
    ):
        for name in old.namelist():
            member = old.read(name)
            new.writestr(
                name, json.dumps(json.loads(member) | changes) if "json" in name else member
            )
    return file.getvalue()


def saved_by(save):
    save(file := io.BytesIO())
    return file.getvalue()


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        *((lambda data, end=end: data[:end], "cut short") for end in (0, 3, 1000, -30, -1)),
        (lambda data: data.replace(b"'shape': (", b"'shape': [", 1), "damaged"),
        (lambda data: data[:500] + data[564:], "damaged"),
        (lambda _: saved_by(lambda file: torch.save(GRAPHS, file)), "not a GraphStore"),
        (lambda _: saved_by(lambda file: np.savez(file, np.ones(3))), "not a GraphStore"),
        (lambda data: rewritten(data, format="other"), "not a GraphStore.*'other'"),
        (lambda data: rewritten(data, zipfile.ZIP_DEFLATED), "compressed"),
        (lambda data: rewritten(data, version=2, contents=None), "version 2 .* upgrade"),
    ],
)
def test_other_files_are_refused_by_name(tmp_path, damage, message):
    GraphStore.write(path := tmp_path / "graphs.npz", GRAPHS)
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(ValueError, match=rf"graphs\.npz is .*{message}"):
        GraphStore.open(path)


def test_paths_that_cannot_be_written_are_refused_at_once(tmp_path):
    for path, error in ((tmp_path, IsADirectoryError), (tmp_path / "no" / "s", FileNotFoundError)):
        with pytest.raises(error, match=str(path)):
            GraphStore.write(path, failing())


def test_numpy_reads_the_file_and_arrays_are_aligned(tmp_path):
    store = GraphStore.write(tmp_path / "store", [with_nodes(2, x=torch.eye(2))] * 3)
    with np.load(tmp_path / "store", allow_pickle=False) as arrays:
        assert arrays["1"].tolist() == [[1, 0], [0, 1]] * 3
    assert store._packed.nodes["n"].features["x"].data_ptr() % 64 == 0


def test_pickles_of_slices(make):
    view = make(GRAPHS)[7:2:-2]
    torch.save(view, file := io.BytesIO())
    assert_holds(torch.load(io.BytesIO(file.getvalue())), GRAPHS[7:2:-2])


@pytest.mark.parametrize("context", ["fork", "spawn"])
def test_an_opened_store_reaches_workers_as_its_path(here, monkeypatch, context):
    store = GraphStore.write("store", GRAPHS * 9)[:9]
    monkeypatch.chdir(here.parent)
    assert len(pickle.dumps(store)) < 400
    batches = DataLoader(store, 5, num_workers=1, multiprocessing_context=context)
    assert [*map(contents, batches)] == [
        contents(collate.batch(part)) for part in (GRAPHS[:5], GRAPHS[5:])
    ]


def test_a_collate_fn_gets_the_graphs(make):
    store = make(GRAPHS)
    for join in (collate.batch, default_collate):
        chosen = Subset(store, range(9)).__getitems__([1, 4])
        assert contents(join(chosen)) == contents(store.take([1, 4]))
        assert (len(chosen), "data" in vars(chosen)) == (2, False)

    def edited(graphs):
        assert [contents(one) for one in graphs[::-1]] == [contents(GRAPHS[n]) for n in (1, 0)]
        graphs[1].edges["reads"].features["hours"].add_(1)
        return graphs[1], collate.batch(graphs)

    second, joined = next(iter(DataLoader(store, 2, collate_fn=edited)))
    assert contents(joined) == contents(collate.batch([GRAPHS[0], second]))
    assert contents(store[1]) == contents(GRAPHS[1]) != contents(second)
    (graph, number), _ = next(
        iter(DataLoader(StackDataset(store, range(len(store))), 2, collate_fn=list))
    )
    assert (contents(graph), number) == (contents(GRAPHS[0]), 0)


def test_default_collate_finds_graphs_in_containers():
    batch = default_collate([{"pair": (graph, [graph, 1])} for graph in GRAPHS])
    one, (other, numbers) = batch["pair"]
    assert contents(one) == contents(other) == contents(collate.batch(GRAPHS))
    assert numbers.tolist() == [1] * 9


def test_batch_vectors_and_offsets():
    def read(graph):
        return [(items.batch, items.offsets) for items in (graph.nodes["n"], graph.edges["e"])]

    edges = EdgeSet([1, 0, 2], torch.tensor([[0, 2, 2]]), ["n"])
    graph = Graph({"n": NodeSet([2, 0, 1], {"x": torch.ones(3)})}, {"e": edges})
    expected = [[[0, 0, 2], [0, 2, 2, 3]], [[0, 2, 2], [0, 1, 1, 3]]]
    for function in (read, torch.compile(read, fullgraph=True, backend="aot_eager")):
        assert [[one.tolist() for one in both] for both in function(graph)] == expected
    assert (NodeSet([0, 2]).batch.tolist(), NodeSet([]).offsets.tolist()) == ([1, 1], [0])


def test_a_batch_vector_of_edited_sizes_is_an_error():
    nodes = NodeSet([10**8, 4 - 10**8], {"x": torch.ones(4)})
    with pytest.raises(RuntimeError, match="size"):
        _ = nodes.batch


def test_a_rewritten_store_keeps_its_permissions(tmp_path):
    GraphStore.write(path := tmp_path / "store", GRAPHS)
    path.chmod(0o600)
    GraphStore.write(path, GRAPHS[:2])
    assert path.stat().st_mode & 0o777 == 0o600


def test_complex_entries_are_stored(make):
    (graph,) = make([with_nodes(1, z=[1 + 2j])])
    assert graph.nodes["n"].features["z"] == [1 + 2j]


def test_a_store_in_memory_passes_on_every_kind_of_derivative():
    def total(x):
        return GraphStore([with_nodes(2, x=x)] * 3).take([0, 2]).nodes["n"].features["x"].sum()

    x = torch.tensor([1.0, 2.0])
    assert torch.func.grad(total)(x).tolist() == [2, 2]
    assert torch.func.vmap(total)(torch.stack([x, -x])).tolist() == [6, -6]
    with forward_ad.dual_level():
        assert forward_ad.unpack_dual(total(forward_ad.make_dual(x, x))).tangent == 6


def test_a_store_can_be_read_inside_a_gradient(make):
    store = make([with_nodes(2, x=torch.ones(2), names=["a", "b"])] * 3)
    slope = torch.func.grad(lambda w: (w * store.take([0, 2]).nodes["n"].features["x"]).sum())
    assert slope(torch.tensor(1.0)) == 4


def test_a_list_entry_may_answer_to_any_attribute():
    class Record(dict):
        __getattr__ = dict.get

    assert GraphStore([Graph(context={"m": [Record(a=1)]})])[0].context == {"m": [{"a": 1}]}


@pytest.mark.parametrize("others", range(5))
def test_a_feature_without_rows_passes_on_its_gradient(small_chunks, others):
    weight = torch.ones(2, requires_grad=True)
    graphs = [with_nodes(0, x=x) for x in [torch.ones(0, 2) * weight, *[torch.ones(0, 2)] * others]]
    total = GraphStore(graphs).take([0]).nodes["n"].features["x"].sum()
    assert torch.autograd.grad(total, weight)[0].tolist() == [0, 0]


def test_a_sampler_may_reuse_its_list():
    store, indices = GraphStore([with_nodes(2)] * 3), [0, 1]
    graphs = store.__getitems__(indices)
    indices.clear()
    assert len(graphs) == 2
