"""Whole epochs through our loader and PyG's, and what a store costs to write, open and read."""

import tempfile
from pathlib import Path

import torch
from harness import close, race, row, script_numbers, table, times, versus, versus_table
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

    def forward(self, batch):
        state = batch.x
        for layer in self.layers:
            state = layer(state, batch.edge_index).relu()
        return self.head(global_add_pool(state, batch.batch, batch.num_graphs))


def _load(batches):
    for batch in batches:
        last = batch
    return last.to_dict()


def _train(batches):
    model, losses = Network(), []
    optimizer = torch.optim.Adam(model.parameters(), foreach=True)
    for batch in batches:
        optimizer.zero_grad()
        loss = nn.functional.mse_loss(model(batch), batch.y)
        loss.backward()
        optimizer.step()
        losses.append(loss.detach())
    return torch.stack(losses)


def _race_epoch(case, work, dataset, batch_size):
    def epoch(kind):
        def run():
            torch.manual_seed(0)
            return work(kind(dataset, batch_size, shuffle=True))

        return run

    def same(ours, theirs):
        torch.testing.assert_close(ours, theirs, rtol=0, atol=0)

    peers = {"PyG": epoch(loader.DataLoader)}
    versus(f"{case}, {batch_size} a batch", race(epoch(DataLoader), peers, same), peers)


def epochs(_device):
    versus_table(f"An epoch of {GRAPHS:,} graphs")
    listed, packed = [molecule() for _ in range(GRAPHS)], InMemoryDataset()
    packed.data, packed.slices = packed.collate(listed)
    for case, work, dataset in (
        ("`InMemoryDataset`", _load, packed),
        ("a list", _load, listed),
        ("training a GIN", _train, packed),
    ):
        for batch_size in (32, 256):
            _race_epoch(case, work, dataset, batch_size)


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
