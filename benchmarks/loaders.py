"""Whole epochs through our loader and PyG's, and what a store costs to write, open and read."""

import tempfile
from pathlib import Path

import numpy as np
import torch
from accelerate import Accelerator
from harness import close, ms, race, row, script_numbers, table, times, versus, versus_table
from torch import nn
from torch_geometric import loader
from torch_geometric.data import Data, InMemoryDataset
from torch_geometric.nn import GINConv, global_add_pool

import coalesce
import collate
from collate.pyg import DataLoader

GRAPHS = 8192


def molecule():
    """About 20 atoms, with seven attributes."""
    atoms = int(torch.randint(12, 29, ()))
    bonds = int(2.2 * atoms)
    return Data(
        x=torch.rand(atoms, 9),
        edge_index=torch.randint(atoms, (2, bonds)),
        edge_attr=torch.rand(bonds, 4),
        y=torch.rand(1, 1),
        pos=torch.rand(atoms, 3),
        z=torch.randint(9, (atoms,)),
        idx=torch.randint(GRAPHS, (1,)),
    )


class Network(nn.Module):
    def __init__(self, width=64):
        super().__init__()
        self.layers = nn.ModuleList(
            GINConv(nn.Sequential(nn.Linear(given, width), nn.ReLU(), nn.Linear(width, width)))
            for given in (9, width, width)
        )
        self.head = nn.Linear(width, 1)

    def forward(self, state, edge_index, batch, count):
        for layer in self.layers:
            state = layer(state, edge_index).relu()
        return self.head(global_add_pool(state, batch, count))


def _load(batches):
    for batch in batches:
        last = batch
    return last.to_dict()


def _train(batches):
    model, losses = Network(), []
    optimizer = torch.optim.Adam(model.parameters(), foreach=True)
    for batch in batches:
        optimizer.zero_grad()
        loss = nn.functional.mse_loss(
            model(batch.x, batch.edge_index, batch.batch, len(batch)), batch.y
        )
        loss.backward()
        optimizer.step()
        losses.append(loss.detach())
    return torch.stack(losses)


def _packed(graphs, transform=None):
    dataset = InMemoryDataset(transform=transform)
    dataset.data, dataset.slices = dataset.collate(graphs)
    return dataset


def _epoch(work, batches):
    def run():
        torch.manual_seed(0)
        return work(batches)

    return run


def _same(ours, theirs):
    for one in (ours, theirs):
        if isinstance(one, dict):
            one.pop("array", None)
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0)


def _race_epoch(case, work, ours, theirs, check=_same):
    peers = {"PyG": _epoch(work, theirs)}
    versus(case, race(_epoch(work, ours), peers, check), peers)


class Rooted(Data):
    def __inc__(self, key, value, *arguments, **options):
        return (
            self.num_nodes if key == "idx" else super().__inc__(key, value, *arguments, **options)
        )


def epochs(_device):
    versus_table(f"An epoch of {GRAPHS:,} graphs")
    listed = [molecule() for _ in range(GRAPHS)]
    packed, rooted = _packed(listed), [Rooted(**one.to_dict()) for one in listed]
    further = {"more": {"weight": torch.ones(1), "kind": 3}, "array": np.ones(3)}
    for case, work, dataset, sizes in (
        ("`InMemoryDataset`", _load, packed, (32, 256)),
        ("with a transform that does nothing", _load, _packed(listed, lambda one: one), (256,)),
        ("of a subclass with its own `__inc__`", _load, _packed(rooted), (256,)),
        (
            "with a dict and an array",
            _load,
            _packed([Data(**one.to_dict(), **further) for one in listed]),
            (256,),
        ),
        ("a list", _load, listed, (32, 256)),
        ("a list of that subclass", _load, rooted, (256,)),
        ("training a GIN", _train, packed, (32, 256)),
    ):
        for size in sizes:
            sides = (kind(dataset, size, shuffle=True) for kind in (DataLoader, loader.DataLoader))
            _race_epoch(f"{case}, {size} a batch", work, *sides)

    ours, theirs = (kind(packed, 256, shuffle=True) for kind in (DataLoader, loader.DataLoader))
    _race_epoch("after `accelerate.prepare`", _load, *Accelerator(cpu=True).prepare(ours, theirs))
    with tempfile.TemporaryDirectory() as folder:
        store = collate.GraphStore.write(Path(folder, "graphs.npz"), listed)
        _race_epoch("from a store on disk", _load, DataLoader(store, 256, shuffle=True), theirs)
        padded = DataLoader(store, 256, shuffle=True, pad=True)
        _race_epoch("the same with `pad`", _load, padded, theirs, lambda *_: None)


def padding(_device):
    """Each side keeps its model, and so compiles only before it is timed."""
    table(
        "Training a GIN for an epoch, in ms",
        "Batch",
        "Padding",
        "`pad`, compiled",
        "PyG, eager",
        "PyG, dynamic",
        "Speed-up",
    )
    packed = _packed([molecule() for _ in range(GRAPHS)])

    def trainer(batches, **options):
        model = Network()
        optimizer = torch.optim.Adam(model.parameters(), foreach=True)

        def loss_of(x, edge_index, batch, y, mask):
            errors = (model(x, edge_index, batch, len(y)) - y).square()[:, 0]
            return errors.mean() if mask is None else (errors * mask).sum() / mask.sum()

        loss_of = torch.compile(loss_of, **options) if options else loss_of

        def run():
            for one in batches:
                optimizer.zero_grad()
                loss_of(one.x, one.edge_index, one.batch, one.y, one.get("graph_mask")).backward()
                optimizer.step()

        return run

    for size in (32, 256):
        torch.compiler.reset()
        ours, theirs = (
            DataLoader(packed, size, True, pad=True),
            loader.DataLoader(packed, size, True),
        )
        share = 1 - torch.cat([one.node_mask for one in ours]).float().mean()
        peers = {"eager": trainer(theirs), "dynamic": trainer(theirs, dynamic=True)}
        best = race(trainer(ours, dynamic=False), peers, lambda *_: None)
        row(
            size,
            f"{share:.1%}",
            *map(ms, best.values()),
            times(min(map(best.get, peers)) / best["ours"]),
        )


def generate(count, nodes):
    """Graphs of 192 bytes a node."""
    for _ in range(count):
        yield coalesce.Graph.from_edges(
            torch.randint(nodes, (2, 4 * nodes)),
            node_features={"x": torch.rand(nodes, 16)},
            edge_features={"w": torch.rand(4 * nodes, 4)},
            context={"name": ["a graph"]},
        )


_PEAK = """
import sys, time, collate, loaders

def status(field):
    return 1024 * int(next(line for line in open("/proc/self/status") if field in line).split()[1])

job, path, count, nodes = sys.argv[1:]
collate.GraphStore(loaders.generate(2, 9))
graphs = loaders.generate(int(count), int(nodes))
before, start = status("VmRSS"), time.perf_counter()
open("/proc/self/clear_refs", "w").write("5")
jobs = {"write": (path, graphs), "open": (path,)}
store = getattr(collate.GraphStore, job)(*jobs[job]) if job in jobs else collate.GraphStore(graphs)
print(time.perf_counter() - start, status("VmHWM") - before)
"""


def stores(_device):
    """Needs Linux."""
    table("Stores", "Graphs", "File", "`write`", "`open`", "Building in memory")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "graphs.npz")
        for count, nodes in ((50_000, 20), (5_300, 1000), (53, 100_000)):
            given = [str(path), str(count), str(nodes)]
            found = [script_numbers(_PEAK, job, *given) for job in ("write", "open", "build")]
            size = path.stat().st_size
            cells = [f"{elapsed:.3g} s, {peak / 1e6:.0f} MB" for elapsed, peak in found]
            cells[2] += f", {times(found[2][1] / size)} the file"
            row(f"{count:,} of {nodes:,} nodes", f"{size / 1e6:,.0f} MB", *cells)

        versus_table("`take` of 256 graphs of 20 nodes, from a warm file")
        in_memory = collate.GraphStore(generate(20_000, 20))
        on_disk, indices = collate.GraphStore.write(path, in_memory), torch.randperm(20_000)[:256]
        peers = {"from memory": lambda: in_memory.take(indices).edges["edges"].features}
        best = race(lambda: on_disk.take(indices).edges["edges"].features, peers, close)
        versus("from the file", best, peers)
