"""Calls of a training step's size. Each contender goes through several inputs in turn.

With one input, the processor would learn its branches by heart.
"""

from functools import partial

import merge_peers
import numpy as np
import torch
import workloads
from harness import close, race, row, table, times
from merging import same_merge

import coalesce

ROWS = (100, 1_000, 10_000, 100_000, 1_000_000, 10_000_000)
PEERS = ("NumPy", "SciPy", "torch.sparse", "torch.unique", "PyG")
_SCATTER_NAMES = {"max": "amax", "min": "amin"}


def _seeds(rows):
    return range(max(1, min(32, 100_000 // rows)))


def _contacts(rows, bins, device, width=None, dtype=torch.float32):
    shape = (rows,) if width is None else (rows, width)
    return [
        (
            torch.from_numpy(workloads.contacts(rows, bins, seed)).to(device),
            (9 * torch.rand(shape, dtype=torch.float64)).to(device, dtype),
        )
        for seed in _seeds(rows)
    ]


def _race(ours, peers, check):
    """Return the seconds for a call, given a list of calls for each contender."""

    def in_turn(calls):
        def run():
            for call in calls:
                result = call()
            return result

        return run

    theirs = {name: in_turn(calls) for name, calls in peers.items()}
    best = race(in_turn(ours), theirs, check, always_twice=True)
    return {name: elapsed / len(ours) for name, elapsed in best.items()}


def _lead(best):
    fastest = min(best.keys() - {"ours"}, key=best.get)
    return best[fastest] / best["ours"], fastest


def _calls(function, inputs):
    return [lambda given=given: function(*given) for given in inputs]


def _merging_peers(inputs):
    found = [merge_peers.peers(*given, frames=False) for given in inputs]
    return {name: [peers[name] for peers in found] for name in PEERS if name in found[0]}


def _microseconds(elapsed):
    return f"{elapsed * 1e6:,.0f}"


def forward(device):
    """Print the lead at each size, and return it by the bins' name and the number of rows."""
    table("Merging by size", "Rows", "Bins", "Ours, µs", "Fastest peer", "Its µs", "Speed-up")
    leads = {"300,000 bins": {}, "rows^0.75 bins": {}}
    for rows in ROWS:
        for name, bins in zip(leads, (300_000, round(rows**0.75)), strict=True):
            inputs = _contacts(rows, bins, device)
            ours, peers = _calls(coalesce.coalesce, inputs), _merging_peers(inputs)
            best = _race(ours, peers, same_merge)
            leads[name][rows], peer = _lead(best)
            ours, theirs = _microseconds(best["ours"]), _microseconds(best[peer])
            row(f"{rows:,}", f"{bins:,}", ours, peer, theirs, times(leads[name][rows]))
    return leads


def _by_hand(coords, values, reduce):
    """`torch.unique` on a packed key, and then `index_add` or `scatter_reduce`."""
    keys, inverse = torch.unique(coords[:, 0] << 20 | coords[:, 1], return_inverse=True)
    out = values.new_zeros(len(keys), *values.shape[1:])
    if reduce == "sum":
        out = out.index_add_(0, inverse, values)
    else:
        index = inverse.view(-1, *[1] * (values.dim() - 1)).expand_as(values)
        name = _SCATTER_NAMES.get(reduce, reduce)
        out = out.scatter_reduce_(0, index, values, name, include_self=False)
    return torch.stack([keys >> 20, keys & (1 << 20) - 1]).T, out


def _sums(rows, device, **options):
    inputs = _contacts(rows, 300_000, device, **options)
    return _race(_calls(coalesce.coalesce, inputs), _merging_peers(inputs), same_merge)


def _edges(rows, device):
    inputs = _contacts(rows, 300_000, device)
    edges = [(coords.T.contiguous(), values) for coords, values in inputs]
    return _race(
        _calls(coalesce.coalesce_edges, edges),
        _merging_peers(inputs),
        lambda ours, theirs: same_merge((ours[0].T, ours[1]), theirs),
    )


def _reduction(rows, device, reduce):
    inputs = _contacts(rows, round(rows**0.75), device)
    peers = {"torch.unique": _calls(lambda *given: _by_hand(*given, reduce), inputs)}
    if device == "cpu":
        found = [merge_peers.sorting_words(*given, (1 << 20, 1 << 20), reduce) for given in inputs]
        peers["NumPy"] = [peers["NumPy"] for peers in found]
    ours = _calls(lambda *given: coalesce.coalesce(*given, reduce=reduce), inputs)
    return _race(ours, peers, same_merge)


def _same_groups(groups, theirs):
    ours = groups.coords, groups.inverse, groups.counts, groups.first
    torch.testing.assert_close(ours[: len(theirs)], theirs)


def _unique_groups(columns, widths, low=0):
    """`torch.unique` on a packed key, which gives all of `Groups` but the first rows."""
    key = merge_peers.pack(columns - low if low else columns, [1 << width for width in widths])
    keys, inverse, counts = torch.unique(key, return_inverse=True, return_counts=True)
    unpacked = []
    for width in widths[:0:-1]:
        unpacked.append(keys & (1 << width) - 1)
        keys = keys >> width
    rows = torch.stack([keys, *unpacked[::-1]]).T
    return rows + low if low else rows, inverse, counts


def _grouping(rows, device):
    inputs, widths = [(coords,) for coords, _ in _contacts(rows, 300_000, device)], (19, 19)
    columns = [(coords.T.contiguous(),) for (coords,) in inputs]
    peers = {"torch.unique": _calls(lambda given: _unique_groups(given, widths), columns)}
    if device == "cpu":
        peers["NumPy"] = _calls(lambda x: merge_peers.grouping_words(x.numpy(), widths), columns)
    return _race(_calls(coalesce.group, inputs), peers, _same_groups)


def _voxels(rows, device):
    widths, low = (11, 11, 11), -1024

    def by_torch(axes):
        return _unique_groups((axes / 0.1).floor().long(), widths, low)

    def by_numpy(axes):
        voxels = np.floor(axes.numpy() / 0.1).astype(np.int64)
        return merge_peers.grouping_words(voxels, widths, low)

    inputs = [(torch.randn(rows, 3).to(device) * 5,) for _ in _seeds(rows)]
    axes = [(points.T.contiguous(),) for (points,) in inputs]
    peers = {"torch.unique": _calls(by_torch, axes)}
    if device == "cpu":
        peers["NumPy"] = _calls(by_numpy, axes)
    return _race(_calls(lambda points: coalesce.voxelize(points, 0.1), inputs), peers, _same_groups)


OTHER_CALLS = {
    "`coalesce_edges`": _edges,
    "`group`": _grouping,
    "`voxelize`": _voxels,
    "16 values a row": partial(_sums, width=16),
    "float64": partial(_sums, dtype=torch.float64),
    "int64": partial(_sums, dtype=torch.int64),
    **{f"`{reduce}`": partial(_reduction, reduce=reduce) for reduce in ("mean", "max", "prod")},
}


def other_calls(device):
    sizes = ROWS[:-1]
    table("Other calls by size: the speed-up", "Call", *(f"{rows:,} rows" for rows in sizes))
    for name, measure in OTHER_CALLS.items():
        row(name, *(times(_lead(measure(rows, device))[0]) for rows in sizes))


def _forward_and_backward(rows, device, reduce):
    coords = torch.from_numpy(workloads.rmat(rows * len(_seeds(rows)), rows.bit_length() - 4))
    parts = coords.to(device).split(rows)
    # Never 0, where torch's gradient of a maximum counts one tie too many.
    inputs = [(part, (1 - torch.rand(rows, 16)).to(device).requires_grad_()) for part in parts]
    inputs = [(*given, torch.rand_like(coalesce.coalesce(*given)[1])) for given in inputs]

    def through(merge):
        def step(coords, values, upstream):
            return torch.autograd.grad(merge(coords, values, reduce=reduce)[1], values, upstream)

        return _calls(step, inputs)

    return _race(through(coalesce.coalesce), {"torch.unique": through(_by_hand)}, close)


def backward(device):
    sizes = (2_000, 50_000, 1_000_000)
    table("Forward and backward: µs, and the speed-up", "`reduce`", *(f"{n:,} rows" for n in sizes))
    for reduce in ("sum", "mean", "max", "prod"):
        found = [_forward_and_backward(rows, device, reduce) for rows in sizes]
        cells = (f"{_microseconds(best['ours'])}; {times(_lead(best)[0])}" for best in found)
        row(f"`{reduce}`", *cells)
