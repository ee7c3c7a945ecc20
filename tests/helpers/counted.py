"""Calls to count on the stand-in device, each beside the lines that a careful user would write."""

from functools import cache
from types import SimpleNamespace
from typing import NamedTuple

import torch
from standin import DEVICE, Factories, counting
from torch.nn.functional import pad
from torch.utils._pytree import tree_leaves
from torch_geometric import utils
from torch_geometric.data import Batch, Data

import coalesce
import collate
from coalesce import torch_scatter as ours
from collate import minkowski

WIDTH, ITEMS = 64, 8


class Case(NamedTuple):
    ours: object
    by_hand: object
    operations: int
    waits: int


@cache
def inputs(rows):
    torch.manual_seed(0)
    size = rows // 10
    ids, few = torch.randint(size, (rows,)), torch.randint(50, (2, rows // ITEMS))
    tensors = {
        "values": torch.rand(rows, WIDTH),
        "nodes": torch.rand(size, WIDTH),
        "weights": torch.rand(rows),
        "ids": ids,
        "other_ids": ids.flip(0),
        "offsets": pad(ids.bincount(minlength=size).cumsum(0), (1, 0)),
        "coords": torch.stack([ids // 100, ids % 100], 1),
        "points": torch.rand(rows, 3),
        "few_edges": few,
    }
    x = SimpleNamespace(size=size, **{name: one.to(DEVICE) for name, one in tensors.items()})
    x.values.requires_grad_(), x.nodes.requires_grad_(), x.weights.requires_grad_()
    x.edges, x.by_id = x.coords.T.contiguous(), coalesce.group(x.ids, size=size)
    x.by_other_id, x.by_row = coalesce.group(x.other_ids, size=size), coalesce.group(x.coords)

    parts = x.values.detach().chunk(ITEMS)
    x.items = [{"coords": x.few_edges.T, "features": one, "target": one[:, 0]} for one in parts]
    x.data = [Data(x=one[:50], edge_index=x.few_edges, edge_attr=one) for one in parts]
    x.graphs = [coalesce.pyg.from_pyg(one) for one in x.data]
    x.graph, x.batch = collate.batch(x.graphs), Batch.from_data_list(x.data)
    x.sizes = collate.SizeConstraints(ITEMS + 1, {"nodes": 60 * ITEMS}, {"edges": rows + 9})
    return x


def count(call, rows):
    """Return the count of a second call, and that of its backward pass if it has one."""
    with Factories():
        call(x := inputs(rows))
        with counting() as forward:
            result = call(x)
        tracked = [one for one in tree_leaves(result) if getattr(one, "requires_grad", False)]
        if not tracked:
            return forward, None
        upstream = torch.ones_like(tracked[0])
        with counting() as backward:
            leaves = [x.values, x.nodes, x.weights]
            torch.autograd.grad(tracked[0], leaves, upstream, allow_unused=True)
    return forward, backward


def _unique(columns, values=None):
    """Pack a key within the columns' ranges, find the distinct ones, and add up the values."""
    lows, highs = torch.stack(columns.aminmax(dim=1)).tolist()
    key = columns[0] - lows[0]
    for column, low, high in zip(columns[1:], lows[1:], highs[1:], strict=True):
        key = torch.add(column - low, key, alpha=high - low + 1)
    keys, inverse, counts = torch.unique(key, return_inverse=True, return_counts=True)
    numbers = torch.arange(len(key), device=DEVICE)
    first = keys.new_empty(len(keys)).scatter_(0, inverse, numbers)
    sums = None if values is None else utils.scatter(values, inverse, 0, len(keys))
    return columns[:, first], sums, counts


def _scattered(reduce):
    return lambda x: utils.scatter(x.values, x.ids, 0, x.size, reduce)


def _located(x):
    best = utils.scatter(x.values, x.ids, 0, x.size, "max")
    numbers = torch.arange(len(x.ids), dtype=torch.int32, device=DEVICE)[:, None]
    rows = torch.where(x.values == best[x.ids], numbers, len(x.ids))
    return best, utils.scatter(rows, x.ids, 0, x.size, "min")


def _counts_and_first(x):
    numbers = torch.arange(len(x.ids), dtype=torch.int32, device=DEVICE)
    return utils.degree(x.ids, x.size), utils.scatter(numbers, x.ids, 0, x.size, "min")


def _voxels(x):
    voxels = (x.points / 0.1).floor()
    assert voxels.isfinite().all()
    return _unique(voxels.long().T)


def _collated(x):
    coords = [pad(item["coords"], (1, 0), value=number) for number, item in enumerate(x.items)]
    return torch.cat(coords), *(
        torch.cat([one[key] for one in x.items]) for key in ("features", "target")
    )


def _padded(x):
    batch, nodes, edges = x.batch, 10 * ITEMS, 9
    return (
        pad(batch.x, (0, 0, 0, nodes)),
        pad(batch.batch, (0, nodes), value=ITEMS),
        pad(batch.edge_attr, (0, 0, 0, edges)),
        pad(batch.edge_index, (0, edges), value=len(batch.x)),
        torch.arange(ITEMS + 1, device=DEVICE) < ITEMS,
    )


def _passed(reduce):
    def call(x):
        messages = x.nodes.index_select(0, x.other_ids) * x.weights[:, None]
        return utils.scatter(messages, x.ids, 0, x.size, reduce)

    return call


def _propagated(reduce):
    return lambda x: coalesce.propagate(
        x.nodes, x.by_other_id, x.by_id, weights=x.weights, reduce=reduce
    )


def _by_offsets(reduce):
    return lambda x: torch.segment_reduce(x.values, reduce, offsets=x.offsets, initial=0)


# fmt: off
CASES = {
    "`scatter_sum`": Case(
        lambda x: ours.scatter_sum(x.values, x.ids, 0, None, x.size), _scattered("sum"), 4, 0),
    "`scatter_mean`": Case(
        lambda x: ours.scatter_mean(x.values, x.ids, 0, None, x.size), _scattered("mean"), 9, 0),
    '`scatter(reduce="max")`': Case(
        lambda x: ours.scatter(x.values, x.ids, 0, None, x.size, "max"), _scattered("max"), 4, 0),
    "`scatter_max`": Case(
        lambda x: ours.scatter_max(x.values, x.ids, 0, None, x.size), _located, 14, 0),
    "`scatter_softmax`": Case(
        lambda x: ours.scatter_softmax(x.values, x.ids, 0, x.size),
        lambda x: utils.softmax(x.values, x.ids, num_nodes=x.size), 14, 0),
    "`segment_csr`": Case(
        lambda x: ours.segment_csr(x.values, x.offsets), _by_offsets("sum"), 6, 0),
    "`segment_mean_csr`": Case(
        lambda x: ours.segment_mean_csr(x.values, x.offsets), _by_offsets("mean"), 6, 0),
    "`gather_coo`": Case(
        lambda x: ours.gather_coo(x.nodes, x.ids), lambda x: x.nodes.index_select(0, x.ids), 2, 0),
    "`group(size=)`": Case(
        lambda x: coalesce.group(x.ids, size=x.size),
        _counts_and_first, 10, 0),
    "`Groups.reduce`, by id": Case(lambda x: x.by_id.reduce(x.values), _scattered("sum"), 4, 0),
    "`Groups.reduce`, merged": Case(lambda x: x.by_row.reduce(x.values), _scattered("sum"), 4, 0),
    "`Groups.reduce`, `max`": Case(
        lambda x: x.by_id.reduce(x.values, "max"), _scattered("max"), 4, 0),
    "`propagate`": Case(_propagated("sum"), _passed("sum"), 8, 0),
    "`propagate`, `mean`": Case(_propagated("mean"), _passed("mean"), 13, 0),
    "`propagate`, `max`": Case(_propagated("max"), _passed("max"), 9, 0),
    "`edge_dot`": Case(
        lambda x: coalesce.edge_dot(x.nodes, x.by_other_id, x.nodes, x.by_id),
        lambda x: (x.nodes.index_select(0, x.other_ids) * x.nodes.index_select(0, x.ids)).sum(-1),
        8, 0),
    "`coalesce`": Case(
        lambda x: coalesce.coalesce(x.coords, x.values),
        lambda x: _unique(x.edges, x.values), 25, 2),
    "`group`": Case(lambda x: coalesce.group(x.coords), lambda x: _unique(x.edges), 25, 2),
    "`voxelize`": Case(lambda x: coalesce.voxelize(x.points, 0.1), _voxels, 32, 3),
    "`to_undirected`": Case(
        lambda x: coalesce.to_undirected(x.edges, x.values, reduce="sum"),
        lambda x: _unique(torch.cat([x.edges, x.edges.flip(0)], 1), x.values.repeat(2, 1)), 37, 3),
    "`to_simple`": Case(
        lambda x: coalesce.to_simple(x.graph, reduce="sum"),
        lambda x: _unique(x.batch.edge_index, x.batch.edge_attr), 34, 4),
    "`sparse_collate_fn`": Case(lambda x: collate.sparse_collate_fn(x.items), _collated, 15, 0),
    "`batched_coordinates`": Case(
        lambda x: collate.batched_coordinates([one["coords"] for one in x.items], torch.int64),
        lambda x: _collated(x)[0], 15, 0),
    "`sparse_quantize`": Case(
        lambda x: minkowski.sparse_quantize(x.points, quantization_size=0.1, device=DEVICE),
        _voxels, 40, 4),
    "`batch`": Case(
        lambda x: collate.batch(x.graphs), lambda x: Batch.from_data_list(x.data), 22, 3),
    "`pad_to_total_sizes`": Case(
        lambda x: collate.pad_to_total_sizes(x.graph, x.sizes), _padded, 18, 2),
}
# fmt: on
