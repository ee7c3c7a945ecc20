"""`propagate` and `edge_dot`, forward and backward, alone and in whole training steps."""

import sys
import warnings
from functools import partial
from pathlib import Path

import torch
import workloads
from harness import close, ms, race, row, script_numbers, table, times
from torch.nn.functional import embedding_bag
from torch_geometric import nn, typing, utils

import coalesce

sys.path.append(str(Path(__file__).parents[1] / "examples"))
import gnn_layers

NODES, EDGES, LAYERS = 20_000, 300_000, 3
warnings.filterwarnings("ignore", "Sparse")


def _molecules(count):
    """Chains of 20 atoms, with bonds both ways."""
    atoms = torch.arange(20 * count).view(count, 20)
    bonds = torch.stack([atoms[:, :-1].flatten(), atoms[:, 1:].flatten()])
    return utils.to_undirected(bonds), 20 * count


def _random():
    return torch.randint(NODES, (2, EDGES)), NODES


GRAPHS = {
    "random, 64 values": (_random, 64),
    "random, 100 values": (_random, 100),
    "hubs, 128 values": (lambda: (torch.from_numpy(workloads.rmat(EDGES, 14)).T, 1 << 14), 128),
    "256 molecules, 64 values": (partial(_molecules, 256), 64),
    "32 molecules, 64 values": (partial(_molecules, 32), 64),
}


def _contenders(kind, edge_index, nodes, weights):
    """Return functions that prepare a graph and give its layer. Peers get theirs prepared."""
    sources, targets = edge_index

    def ours():
        ends = [coalesce.group(ids, size=nodes) for ids in edge_index]
        if kind == "dot":
            return lambda x: coalesce.edge_dot(x, ends[0], x, ends[1])
        if kind == "max":
            return lambda x: coalesce.propagate(x, *ends, reduce="max")
        return lambda x: coalesce.propagate(x, *ends, weights=weights)

    def pyg(x):
        rows = x.index_select(0, sources)
        if kind == "dot":
            return (rows * x.index_select(0, targets)).sum(-1)
        if kind == "max":
            return utils.scatter(rows, targets, 0, nodes, "max")
        return utils.scatter(rows * weights[:, None], targets, 0, nodes)

    peers = {"PyG": pyg}
    if kind == "fixed":
        matrix = torch.sparse_coo_tensor(edge_index.flip(0), weights, (nodes, nodes))
        peers["`torch.sparse.mm`"] = partial(torch.sparse.mm, matrix.coalesce().to_sparse_csr())
    if kind in ("fixed", "learned"):
        order, counts = targets.argsort(stable=True), targets.bincount(minlength=nodes)
        bags = partial(embedding_bag, sources[order], offsets=counts.cumsum(0) - counts, mode="sum")
        peers["`embedding_bag`"] = lambda x: bags(x, per_sample_weights=weights[order])
    return ours, peers


def _race_passes(kind, edge_index, nodes, width):
    device = edge_index.device
    weights = torch.rand(edge_index.shape[1], device=device).requires_grad_(kind == "learned")
    inputs = [(1 + torch.rand(nodes, width, device=device)).requires_grad_() for _ in range(LAYERS)]
    prepare, peers = _contenders(kind, edge_index, nodes, weights)
    upstream = torch.rand_like(peers["PyG"](inputs[0]))

    def run(layer):
        tracked = [*inputs, weights] if weights.requires_grad else inputs
        return torch.autograd.grad([*map(layer, inputs)], tracked, [upstream] * LAYERS)

    best = race(
        lambda: run(prepare()), {key: partial(run, one) for key, one in peers.items()}, close
    )
    fastest = min(peers, key=best.get)
    lead = f"{times(best['PyG'] / best['ours'])}"
    return lead if len(peers) == 1 else f"{lead}; {times(best[fastest] / best['ours'])} {fastest}"


def passes(device):
    kinds = {
        "fixed": "Fixed weights",
        "learned": "Learned weights",
        "max": "`max`",
        "dot": "`edge_dot`",
    }
    table("Three passes: the speed-up over PyG; over the fastest peer", "Graph", *kinds.values())
    for name, (make, width) in GRAPHS.items():
        edge_index, nodes = make()
        edge_index = edge_index.contiguous().to(device)
        row(name, *(_race_passes(kind, edge_index, nodes, width) for kind in kinds))


def make_step(kind, side):
    """Return a step of Adam on three layers of width 64. Each side normalises in every step."""
    typing.WITH_TORCH_SCATTER = False
    torch.manual_seed(0)
    edge_index = coalesce.coalesce_edges(_random()[0])[0]
    edge_index = edge_index[:, edge_index[0] != edge_index[1]][:, torch.randperm(EDGES - 999)]
    x, y = torch.randn(NODES, 64), torch.randint(64, (NODES,))
    sizes = (64, 64) if kind == "GCN" else (64, 16, 4)
    layers = [getattr(nn, f"{kind}Conv")(*sizes) for _ in range(LAYERS)]
    if side == "ours":
        theirs, layers = layers, [getattr(gnn_layers, kind)(*sizes) for _ in layers]
        for layer, other in zip(layers, theirs, strict=True):
            layer.load_state_dict(other.state_dict())
    given = edge_index
    if side == "sparse":
        given = utils.to_torch_csr_tensor(edge_index.flip(0), size=NODES)
    optimizer = torch.optim.Adam(torch.nn.ModuleList(layers).parameters())

    def step():
        out, edges = x, gnn_layers.Edges(given, NODES) if side == "ours" else given
        for layer in layers:
            out = layer(out, edges).relu()
        optimizer.zero_grad()
        (loss := torch.nn.functional.cross_entropy(out, y)).backward()
        optimizer.step()
        return loss.detach()

    return step


_PEAK = """
import ctypes, gc, sys, message_passing
def megabytes(key):
    return next(int(line.split()[1]) for line in open("/proc/self/status") if key in line) / 1000
(step := message_passing.make_step(*sys.argv[1:]))()
gc.collect(), ctypes.CDLL(None).malloc_trim(0)
open("/proc/self/clear_refs", "w").write("5")
before = megabytes("VmRSS")
step()
print(megabytes("VmHWM") - before)
"""


def steps(_device):
    sides = {"ours": "Ours", "pyg": "PyG", "sparse": "PyG with a sparse adjacency"}
    table("A training step: ms; MB; our speed-up", "Model", *sides.values())
    for kind in ("GCN", "GAT"):
        ours, *others = (make_step(kind, side) for side in sides)
        best = race(ours, dict(zip(("pyg", "sparse"), others, strict=True)), close)
        cells = [
            f"{ms(best[side])}; {script_numbers(_PEAK, kind, side)[0]:.0f}"
            + (f"; {times(best[side] / best['ours'])}" if side != "ours" else "")
            for side in sides
        ]
        row(kind, *cells)
