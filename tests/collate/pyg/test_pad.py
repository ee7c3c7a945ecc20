"""Batches of fixed sizes from the loader."""

import pytest
import torch
from pyg_cases import LISTED, QUICK, SLOW, Packed, assert_same, edges, graphs, plain
from torch._dynamo.testing import CompileCounterWithBackend
from torch.utils._pytree import tree_map
from torch.utils.data import DistributedSampler, RandomSampler, Subset, WeightedRandomSampler
from torch_geometric import nn
from torch_geometric.data import Batch, Data
from torch_geometric.loader import DynamicBatchSampler

from collate import (
    BudgetBatchSampler,
    GraphStore,
    SizeConstraints,
    find_tight_size_constraints,
    learn_size_constraints,
)
from collate.pyg import DataLoader

pytestmark = pytest.mark.filterwarnings("ignore:Unable to accurately infer", "ignore:Sparse")
FORMS = [list, Packed, GraphStore]
CASES = {
    **{
        name: QUICK[name]
        for name in (
            "plain",
            "hetero",
            "text and numbers",
            "lists",
            "scalars",
            "dtypes",
            "named nodes",
        )
    },
    **{name: LISTED[name] for name in ("nested", "guessed nodes")},
    "levels": lambda n: plain(
        n,
        cell=torch.rand(3, 3),
        charge=torch.rand(n),
        edge_attr=torch.rand(n * 2 // 3, 2),
        edge_label_index=edges(n + 3) % max(n, 1),
        edge_label=torch.rand((n + 3) * 2 // 3),
    ),
}


def molecule(number):
    atoms = 300 if number == 17 else 2 + number * 7 % 23
    ends = torch.arange(atoms - 1)
    index = torch.stack([torch.cat([ends, ends + 1]), torch.cat([ends + 1, ends])])
    return Data(x=torch.rand(atoms, 4), edge_index=index, number=number)


MOLECULES = [*map(molecule, range(200))]


def shapes(batch):
    return tree_map(
        lambda one: getattr(one, "shape", None),
        {
            str(store._key): {
                name: len(x) if isinstance(x, list) and not torch.is_tensor(x[0]) else x
                for name, x in store.items()
                if name != "more"
            }
            for store in batch.stores
        },
    )


def numbers(batches):
    """Check that all have one shape, and return the real graphs of each."""
    batches = [*batches]
    assert all(shapes(one) == shapes(batches[0]) for one in batches)
    assert all(one.batch[-1] == len(one.graph_mask) - 1 for one in batches)
    return [one.number[one.graph_mask].tolist() for one in batches]


def flat(lists):
    return [number for one in lists for number in one]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("case", CASES)
def test_real_graphs_come_first_unchanged(form, case):
    listed = graphs(CASES[case])
    batches = [*DataLoader(form(listed), 4, pad=True, follow_batch=["x"])]
    for start, batch in zip(range(0, 11, 4), batches, strict=True):
        real = Batch.from_data_list(listed[start : start + 4])
        assert shapes(batch) == shapes(batches[0])
        assert batch.graph_mask.tolist() == [n < len(real) for n in range(5)]
        assert_same(batch.to_data_list()[: len(real)], real.to_data_list())
        for store, own in zip(batch.stores, real.stores, strict=True):
            if "batch" in own:
                assert torch.equal(store.batch[store.node_mask], own.batch)
            if "edge_index" in own:
                assert torch.equal(store.edge_index[:, store.edge_mask], own.edge_index)
                ends = [batch[end] for end in store._key[::2]] if store._key else [batch] * 2
                for ids, end in zip(store.edge_index[:, ~store.edge_mask], ends, strict=True):
                    assert not end.node_mask[ids.long()].any()


@pytest.mark.parametrize("form", FORMS)
def test_every_graph_once_in_full_batches(form):
    loader = DataLoader(Subset(form(MOLECULES), range(199)), 8, shuffle=True, pad=True)
    for _ in range(5):
        found = numbers(loader)
        assert [*map(len, found)] == [8] * 24 + [7]
        assert sorted(flat(found)) == [*range(199)]


def test_batches_that_are_too_large_swap_graphs():
    dataset = [
        MOLECULES[17].clone().update({"number": n}) if n < 4 else MOLECULES[n + 20]
        for n in range(120)
    ]
    loader = DataLoader(dataset, 4, shuffle=True, pad=True)
    assert next(iter(loader)).num_nodes < 600
    for _ in range(20):
        found = numbers(loader)
        assert (len(found), len(set(flat(found)))) == (30, 120)


def test_an_order_is_kept():
    ordered = sorted(MOLECULES, key=lambda one: one.num_nodes)
    assert flat(numbers(DataLoader(ordered, 16, pad=True))) == [one.number for one in ordered]


SIZES = {
    "found": lambda: True,
    "roomy": lambda: find_tight_size_constraints(MOLECULES, batch_size=8),
    "learned": lambda: learn_size_constraints(
        GraphStore(MOLECULES), 30, success_ratio=0.5, sample_size=999
    ),
    "small": lambda: SizeConstraints(33, {"nodes": 340}, {"edges": 600}, {"nodes": 1}),
}


@pytest.mark.parametrize("sizes", SIZES)
def test_ranks_get_equally_many_batches(sizes):
    store, pad = GraphStore(MOLECULES[:198]), SIZES[sizes]()
    size = 30 if sizes == "learned" else 8
    loaders = [
        DataLoader(store, size, sampler=DistributedSampler(store, 3, rank), pad=pad)
        for rank in range(3)
    ]
    seen = []
    for epoch in range(3):
        for loader in loaders:
            loader.sampler.set_epoch(epoch)
        seen.append([*map(numbers, loaders)])
        assert len({*map(len, seen[-1]), *map(len, loaders)}) == 1
        assert sorted(flat(flat(seen[-1]))) == [*range(198)]
    assert seen[0] != seen[1]


def test_other_samplers_workers_and_random_transforms():
    store, sizes = GraphStore(MOLECULES), SIZES["small"]()
    sampler = BudgetBatchSampler(store, sizes, shuffle=True)
    assert sorted(
        flat(numbers(DataLoader(store, batch_sampler=sampler, pad=sizes, num_workers=2)))
    ) == [*range(200)]
    weighted = WeightedRandomSampler([one.num_nodes for one in MOLECULES], 64)
    assert len(flat(numbers(DataLoader(store, 8, sampler=weighted, pad=True)))) == 64

    def thinned(graph):
        return graph.update({"edge_index": graph.edge_index[:, torch.rand(graph.num_edges) < 0.5]})

    loader = DataLoader(Packed(MOLECULES, thinned), 8, shuffle=True, pad=True)
    assert len(flat(numbers([*loader, *loader]))) == 400


SKEWED = [
    Data(x=torch.ones(atoms, 1), number=number) for number, atoms in enumerate([100, 5, 5, 5] * 100)
]


@pytest.mark.parametrize("count", [32, 64])
def test_a_short_epoch_keeps_its_length(count):
    loader = DataLoader(SKEWED, 32, sampler=RandomSampler(SKEWED, num_samples=count), pad=True)
    assert {len([*loader.batch_sampler]) for _ in range(1000)} == {len(loader)}


def test_a_sampler_whose_batches_vary_in_length():
    sampler = DynamicBatchSampler(MOLECULES[20:], 100, shuffle=True)
    loader = DataLoader(MOLECULES[20:], batch_sampler=sampler, pad=True)
    assert max(len(one) for _ in range(100) for one in sampler) < len(next(iter(loader)))


def test_a_samplers_own_generator_is_left_as_it_was():
    def first_batch(pad):
        sampler = RandomSampler(MOLECULES, True, 8, torch.Generator().manual_seed(0))
        return next(iter(DataLoader(MOLECULES, 8, sampler=sampler, pad=pad))).number[:8].tolist()

    assert first_batch(True) == first_batch(False)


def test_a_transform_that_seldom_changes_a_size():
    def seldom_doubled(graph):
        times = 2 if torch.rand(()) < 0.01 else 1
        return graph.update({"x": graph.x.repeat(times, 1)})

    dataset = Packed([Data(x=torch.ones(9, 1), number=n) for n in range(600)], seldom_doubled)
    for _ in range(3):
        assert len(numbers(DataLoader(dataset, 8, pad=True))) == 75


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("lone", [(0, 1, 4), (2, 3, 5)])
def test_lone_atoms_and_whole_numbers_take_the_form_of_the_others(lone, workers):
    def graph(n):
        if n in lone:
            nothing = torch.tensor([])
            return Data(torch.ones(1, 4), nothing, nothing, y=1, number=n)
        return Data(torch.ones(3, 4), torch.tensor([[0], [2]]), torch.ones(1, 5), y=0.5, number=n)

    batches = [*DataLoader([*map(graph, range(6))], 2, pad=True, num_workers=workers)]
    assert flat(numbers(batches)) == [*range(6)]
    assert {(one.edge_index.dtype, one.y.dtype) for one in batches} == {(torch.long, torch.float)}
    assert sum(int(one.edge_attr[one.edge_mask].sum()) for one in batches) == 15
    assert batches[2].edge_index[:, batches[2].edge_mask].tolist() == (
        [[1], [3]] if 4 in lone else [[0], [2]]
    )


def test_what_only_some_graphs_have_can_be_excluded():
    dataset = [one.clone().update({"note": "x"} if one.number % 3 else {}) for one in MOLECULES]
    with pytest.raises(ValueError, match="lacks 'note'"):
        DataLoader(dataset, 2, pad=True)
    batches = [*DataLoader(dataset, 2, pad=True, exclude_keys=["note"])]
    assert flat(numbers(batches)) == [*range(200)]
    assert not any("note" in one for one in batches)


class Model(torch.nn.Module):
    def __init__(self, kind):
        super().__init__()
        self.layers = kind(4, 8, 2)

    def forward(self, batch):
        x = self.layers(batch.x, batch.edge_index)
        pools = nn.global_add_pool, nn.global_mean_pool, nn.global_max_pool
        return torch.cat([pool(x, batch.batch) for pool in pools], 1)


@pytest.mark.parametrize("kind", [nn.GCN, nn.GIN, nn.GAT, nn.GraphSAGE])
def test_stock_models_are_unchanged_and_compile_once(kind):
    torch.compiler.reset()
    model, compiler, counts = Model(kind), CompileCounterWithBackend("eager"), set()
    compiled, dataset = torch.compile(model, backend=compiler, dynamic=False), MOLECULES[20:50]
    for padded, batch in zip(DataLoader(dataset, 8, pad=True), DataLoader(dataset, 8), strict=True):
        outs = compiled(padded)[padded.graph_mask], model(batch)
        grads = (torch.autograd.grad(out.sin().sum(), [*model.parameters()]) for out in outs)
        torch.testing.assert_close(*zip(outs, grads, strict=True), rtol=1e-4, atol=1e-4)
        counts.add(compiler.frame_count)
    assert len(counts) == 1


def ring(n):
    return Data(
        edge_index=torch.stack([torch.arange(n + 2)] * 2), num_nodes=n + 2, w=torch.ones(n + 2)
    )


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda n: plain(n, ragged=torch.rand(n % 3)), "'ragged' has 0 to 2 rows"),
        (lambda n: plain(n, node_mask=torch.rand(n)), "'node_mask' has the name of a mask"),
        (LISTED["subclass"], "shifts 'edge_index' by something other"),
        (ring, r"'w' has a row for each node and for each edge.*levels="),
    ],
)
def test_refusals(form, make, message):
    with pytest.raises(ValueError, match=message):
        DataLoader(form(graphs(make)), 4, pad=True)


def test_more_refusals_and_their_ways_out():
    with pytest.raises(ValueError, match="'adj' is not a plain, dense tensor"):
        DataLoader(graphs(SLOW["sparse"]), 4, pad=True)
    with pytest.raises(ValueError, match=r"graphs\[17\] cannot be padded even alone"):
        DataLoader(MOLECULES, 4, pad=SizeConstraints(5, {"nodes": 99}, {"edges": 999}))
    batch = next(iter(DataLoader(GraphStore(graphs(ring), levels={"w": "edge"}), 4, pad=True)))
    assert len(batch.w) == batch.num_edges != batch.num_nodes
    assert "adj" not in next(
        iter(DataLoader(graphs(SLOW["sparse"]), 4, pad=True, exclude_keys=["adj"]))
    )
