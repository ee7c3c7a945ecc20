import subprocess
import sys
from collections import Counter

import pytest
from graphs import sized
from hypothesis import given
from hypothesis import strategies as st

from collate import BudgetBatchSampler, GraphStore, SizeConstraints, satisfies_size_constraints

SIZES = SizeConstraints(4, {"nodes": 8}, {"edges": 10})


def test_budgets_are_joint():
    sampler = BudgetBatchSampler([sized(2, 8), sized(2, 8), sized(5, 1)], SIZES)
    assert (list(sampler), len(sampler)) == ([[0], [1, 2]], 2)


@given(
    st.lists(st.tuples(st.integers(1, 7), st.integers(0, 10)), min_size=1, max_size=40),
    st.integers(1, 5),
    st.integers(0, 3),
)
def test_every_rank_gets_equally_many_batches_that_fit(shapes, world_size, epoch):
    store = GraphStore(sized(*shape) for shape in shapes)
    ranks = []
    for rank in range(world_size):
        sampler = BudgetBatchSampler(store, SIZES, shuffle=True, rank=rank, world_size=world_size)
        sampler.set_epoch(epoch)
        ranks.append(list(sampler))
        assert len(sampler) == len(ranks[-1]) == len(ranks[0])
    batches = [indices for rank in ranks for indices in rank]
    assert all(satisfies_size_constraints(store.take(indices), SIZES) for indices in batches)
    seen = Counter(index for indices in batches for index in indices)
    assert sorted(seen) == list(range(len(shapes)))
    assert seen.total() == max(len(shapes), len(batches))


def test_order_depends_on_seed_and_epoch():
    def order(seed, epoch):
        sampler = BudgetBatchSampler([sized(1, 1)] * 30, SIZES, shuffle=True, seed=seed)
        sampler.set_epoch(epoch)
        return str(list(sampler))

    assert len({order(0, 0), order(0, 0), order(0, 1), order(1, 0)}) == 3


def test_an_oversized_graph_is_named_or_skipped():
    graphs = [sized(1, 1), sized(9, 1), sized(1, 1)]
    with pytest.raises(ValueError, match=r"graphs\[1\].*9 nodes; the limit is 8"):
        BudgetBatchSampler(graphs, SIZES)
    sampler = BudgetBatchSampler(graphs, SIZES, skip_oversized=True)
    assert (list(sampler), sampler.skipped) == ([[0, 2]], [1])


RANK = """
import sys, datetime, torch, collate, coalesce
from torch import distributed

rank = int(sys.argv[1])
timeout = datetime.timedelta(seconds=100)
distributed.init_process_group("gloo", f"file://{sys.argv[2]}", timeout, world_size=2, rank=rank)
store = collate.GraphStore(
    coalesce.Graph.from_edges(torch.tensor([[0], [i % 5]]), context={"id": torch.tensor([i])})
    for i in range(23)
)
sizes = collate.SizeConstraints(4, {"nodes": 8}, {"edges": 10})
sampler = collate.BudgetBatchSampler(store, sizes, shuffle=True, rank=rank, world_size=2)
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1))
seen = torch.zeros(23)
for batch in torch.utils.data.DataLoader(store, batch_sampler=sampler, collate_fn=collate.batch):
    padded, mask = collate.pad_to_total_sizes(batch, sizes)
    model(padded.context["id"][:, None].float())[mask].sum().backward()
    seen[batch.context["id"]] += 1
distributed.all_reduce(seen)
distributed.destroy_process_group()
print(seen.int().tolist())
"""


@pytest.mark.slow
def test_two_processes_finish_an_epoch(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    commands = [[sys.executable, "-c", RANK, rank, tmp_path / "meet"] for rank in "01"]
    ranks = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for command in commands]
    assert [rank.communicate(timeout=200)[0] for rank in ranks] == [f"{[1] * 23}\n"] * 2


@pytest.mark.parametrize("world_size", [1, 3])
def test_each_pass_has_a_new_order_until_the_epoch_is_set(world_size):
    store = GraphStore(sized(1 + number % 7, number % 10) for number in range(60))
    options = {"shuffle": True, "world_size": world_size}
    ranks = [BudgetBatchSampler(store, SIZES, rank=rank, **options) for rank in range(world_size)]
    length, orders = len(ranks[0]), set()
    for _ in range(10):
        next(iter(ranks[0]))
        batches = [batch for sampler in ranks for batch in sampler]
        assert (len(batches), len(ranks[0])) == (length * world_size, length)
        assert all(satisfies_size_constraints(store.take(batch), SIZES) for batch in batches)
        order = tuple(index for batch in batches for index in batch)
        assert sorted(order) == list(range(60))
        orders.add(order)
    assert len(orders) == 10
    ranks[0].set_epoch(3)
    assert list(ranks[0]) == list(ranks[0])
