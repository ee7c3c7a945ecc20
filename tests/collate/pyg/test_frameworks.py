"""Loaders that frameworks rebuild keep the packed way, and their padding."""

import json
import subprocess
import sys

import pytest
import torch
from pyg_cases import Packed, assert_same, graphs, plain
from torch.utils.data import Subset
from torch_geometric import loader

from collate.pyg import DataLoader


def rebuilt(ours, **options):
    parts = {"batch_sampler": ours.batch_sampler, "collate_fn": ours.collate_fn}
    return torch.utils.data.DataLoader(ours.dataset, **parts | options)


def by_accelerate(ours):
    return pytest.importorskip("accelerate").Accelerator(cpu=True).prepare(ours)


def by_lightning(ours):
    lightning = pytest.importorskip("lightning")

    class Module(lightning.LightningModule):
        def predict_step(self, batch):
            return batch

    return lightning.Trainer(logger=False, enable_progress_bar=False, accelerator="cpu").predict(
        Module(), ours
    )


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("pad", [None, True])
@pytest.mark.parametrize("rebuild", [rebuilt, by_accelerate, by_lightning])
def test_no_graph_is_taken_out(rebuild, pad):
    dataset = Packed(graphs(plain))
    ours = DataLoader(Subset(dataset, range(1, 11)), 4, pad=pad)
    for one, other in zip(rebuild(ours), ours, strict=True):
        assert {*one.keys()} == {*other.keys()}
        assert_same(*(batch.to_data_list()[:2] for batch in (one, other)))
    assert dataset._data_list is None


def test_workers_and_another_collate_fn():
    ours = DataLoader(Packed(graphs(plain)), 4)
    assert_same([*rebuilt(ours, num_workers=1)], [*loader.DataLoader(ours.dataset, 4)])
    assert [*rebuilt(ours, collate_fn=len)] == [4, 4, 3]
    assert [*map(list, ours.batch_sampler)][-1] == [8, 9, 10]


ON_TWO_RANKS = """
import json, os, sys, torch
from collate.pyg import DataLoader
from torch_geometric.data import Data, InMemoryDataset

dataset, graphs = InMemoryDataset(), [Data(x=torch.ones(1 + n % 9, 1), n=n) for n in range(64)]
dataset.data, dataset.slices = dataset.collate(graphs)
loader, seen = DataLoader(dataset, 4, shuffle=True, pad=True), []
def see(batch):
    seen.append([len(batch.x), *batch.n[batch.graph_mask].tolist()])

if sys.argv[1] == "accelerate":
    import accelerate
    for batch in accelerate.Accelerator(cpu=True).prepare(loader):
        see(batch)
else:
    import lightning
    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(1, 1)
        def training_step(self, batch):
            see(batch)
            return self.layer(batch.x).sum()
        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0)
    trainer = lightning.Trainer(accelerator="cpu", devices=2, max_epochs=1, barebones=True)
    trainer.fit(Module(), loader)
assert dataset._data_list is None
json.dump(seen, open(os.environ["RANK"], "w"))
"""


@pytest.mark.slow
@pytest.mark.parametrize("framework", ["accelerate", "lightning"])
def test_on_two_ranks(here, framework):
    pytest.importorskip(framework)
    (here / "train.py").write_text(ON_TWO_RANKS)
    launch = (
        "-m torch.distributed.run --nproc-per-node 2 --standalone --local-addr 127.0.0.1 train.py"
    )
    done = subprocess.run(
        [sys.executable, *launch.split(), framework], capture_output=True, text=True, timeout=200
    )
    assert done.returncode == 0, done.stderr
    one, other = (json.loads((here / rank).read_text()) for rank in "01")
    assert len(one) == len(other) == 8
    assert len({batch[0] for batch in one + other}) == 1
    assert sorted(number for batch in one + other for number in batch[1:]) == [*range(64)]
