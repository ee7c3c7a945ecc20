"""A call of every public tensor function. Each takes a function that moves a tensor."""

from dataclasses import is_dataclass
from functools import partial

import pytest
import torch
from graphs import library
from support import DIFFERENTIABLE, REFERENCE
from torch.utils._pytree import tree_leaves, tree_map_only
from torch_geometric.data import Batch, Data, HeteroData

import coalesce
import collate
from coalesce import EdgeSet, Graph, NodeSet, pyg, torch_scatter
from collate import minkowski

COORDS = torch.tensor([[2, 0], [0, 1], [2, 0], [1, 1], [0, 1], [2, 0]])
VALUES = torch.arange(12.0).view(6, 2) - 3
SIZES = collate.SizeConstraints(4, {"person": 9, "book": 9}, {"reads": 15, "lends": 15})


def graphs(to):
    return [tree_map_only(torch.Tensor, to, library(seed)) for seed in (1, 4)]


def padded(to):
    return collate.pad_to_total_sizes(collate.batch(graphs(to)), SIZES)


def built_by_hand(to, **options):
    nodes = {"a": NodeSet([3], {"x": to(VALUES[:3])}), "b": NodeSet([2])}
    return Graph(nodes, {"e": EdgeSet([6], to(COORDS.T), ("a", "b"))}, **options)


def data(to):
    parts = {"x": VALUES[:3], "edge_index": COORDS.T, "edge_attr": VALUES, "y": VALUES[0, :1]}
    return Data(**{name: to(part) for name, part in parts.items()}, number=1.5, root=2)


def hetero_data(to):
    store = HeteroData(a={"x": to(VALUES[:3])}, b={"num_nodes": 2})
    store["a", "to", "b"].edge_index = to(COORDS.T)
    return store


def items(to):
    return [{"coords": to(COORDS), "features": to(VALUES), "target": to(VALUES[:, 0])}] * 2


def triples(to):
    return [(to(VALUES), to(VALUES), to(COORDS[:, 0]))] * 2


def labeled(to):
    return coalesce.Labeled(to(VALUES), "v", [("row", list("abcabc")), ("col", None)])


def merged_with_gradient(reduce, to):
    values = to(VALUES).detach().requires_grad_()
    out = coalesce.coalesce(to(COORDS), values, reduce=reduce)
    return out, torch.autograd.grad(out[1].square().sum(), values)


def by_id(to):
    return coalesce.group(to(COORDS[:, 0] * 2), size=6)


def scattered(name, to):
    values = to(VALUES).detach().requires_grad_()
    index = torch.tensor([0, 1, 1, 3, 4, 4, 6]) if "csr" in name else COORDS * 2
    out = getattr(torch_scatter, name)(values, to(index[:, 0] if "coo" in name else index))
    return out, torch.autograd.grad(tree_leaves(out)[0].square().sum(), values)


def along_edges(function, to):
    values, weights = (to(one).detach().requires_grad_() for one in (VALUES, VALUES[:, 0] + 4))
    out = function(values, weights, by_id(to), coalesce.group(to(COORDS[:, 1]), size=6))
    return out, torch.autograd.grad(out.square().sum(), [values, weights])


def joined_with_gradient(to, **options):
    values = to(VALUES).detach().requires_grad_()
    out = coalesce.concat([values, values], **options)
    return out, torch.autograd.grad(out.square().sum(), values)


CALLS = {
    "coalesce": [
        *(partial(merged_with_gradient, reduce) for reduce in DIFFERENTIABLE),
        *(
            lambda to, reduce=reduce: coalesce.coalesce(to(COORDS), to(COORDS), reduce=reduce)
            for reduce in REFERENCE
        ),
        lambda to: coalesce.coalesce(to(COORDS[:0]), to(VALUES[:0]), reduce="prod"),
    ],
    "coalesce_edges": [lambda to: coalesce.coalesce_edges(to(COORDS.T), {"w": to(VALUES)})],
    "to_undirected": [lambda to: coalesce.to_undirected(to(COORDS.T), to(VALUES), reduce="max")],
    "group": [
        lambda to: coalesce.group(to(COORDS)).expand(to(VALUES[:3])),
        lambda to: coalesce.group(to(COORDS)).find(to(COORDS.flip(1))),
        lambda to: coalesce.group(to(COORDS << 61)).find(to(COORDS.flip(1) << 61)),
        by_id,
        lambda to: by_id(to).softmax(to(VALUES)),
        lambda to: by_id(to).argmax([to(VALUES), to(COORDS)]),
        *(
            lambda to, reduce=reduce: by_id(to).reduce(to(COORDS), reduce, fill=7)
            for reduce in REFERENCE
        ),
    ],
    "propagate": [
        partial(
            along_edges,
            lambda x, w, *ends, reduce=reduce: coalesce.propagate(
                x, *ends, weights=w, reduce=reduce
            ),
        )
        for reduce in ("sum", "mean", "max")
    ],
    "edge_dot": [
        partial(along_edges, lambda x, w, one, other: coalesce.edge_dot(x, one, x * w[0], other))
    ],
    "torch_scatter": [partial(scattered, name) for name in torch_scatter.__all__],
    "Groups": [lambda to: coalesce.group(COORDS).to(to(VALUES).device).reduce(to(VALUES))],
    "voxelize": [
        lambda to: coalesce.voxelize(to(VALUES), [2, 3.5], batch=to(COORDS[:, 0])),
        lambda to: coalesce.voxelize(to(COORDS), to(torch.tensor(1.5))),
        lambda to: coalesce.voxelize(to(COORDS), 2),
    ],
    "concat": [
        joined_with_gradient,
        partial(joined_with_gradient, pad_to=15, numbered=True),
        partial(joined_with_gradient, increments=[0, 0.5]),
        lambda to: joined_with_gradient(to, increments=[0.5, to(VALUES[0])]),
        lambda to: coalesce.concat([to(COORDS)] * 2, increments=[0, to(torch.tensor(3))]),
        lambda to: coalesce.concat([to(COORDS)] * 2, increments=torch.tensor([0, 3]), shared=True),
    ],
    "split_at": [lambda to: coalesce.split_at(to(VALUES), to(torch.tensor([0, 2, 5])))],
    "Labeled": [lambda to: labeled(to).select("row", "b")],
    "concat_labeled": [lambda to: coalesce.concat_labeled([labeled(to), to(VALUES)])],
    "NodeSet": [
        lambda to: NodeSet([6], {"x": to(VALUES)}),
        lambda to: NodeSet([4, 2], {"x": to(VALUES)}).batch,
    ],
    "EdgeSet": [
        lambda to: EdgeSet([6], to(COORDS.T), ("a", "a")),
        lambda to: EdgeSet([4, 2], to(COORDS.T), ("a", "a")).offsets,
    ],
    "Graph": [built_by_hand, lambda to: Graph.from_edges(to(COORDS.T))],
    "to_simple": [
        lambda to: coalesce.to_simple(built_by_hand(to)),
        lambda to: coalesce.to_simple(collate.batch(graphs(to)), reduce={"hours": "mean"}),
    ],
    "to_bidirected": [lambda to: coalesce.to_bidirected(pyg.from_pyg(data(to)), reduce="sum")],
    "from_pyg": [
        lambda to: pyg.from_pyg(data(to)),
        lambda to: pyg.from_pyg(data(to), node_ids={"root": "nodes"}),
        lambda to: pyg.from_pyg(hetero_data(to)),
        lambda to: pyg.from_pyg(Batch.from_data_list([data(torch.clone)] * 2).apply(to)),
    ],
    "to_pyg": [
        lambda to: pyg.to_pyg(collate.batch([pyg.from_pyg(data(to))] * 2)).to_dict(),
        lambda to: pyg.to_pyg(built_by_hand(to), as_batch=True).to_dict(),
    ],
    "pyg": [
        lambda to: pyg.coalesce(to(COORDS.T), to(VALUES), sort_by_row=False),
        lambda to: pyg.to_undirected(to(COORDS.T), to(VALUES)),
    ],
    "batch": [
        lambda to: collate.batch(graphs(to)),
        lambda to: collate.batch([built_by_hand(to), built_by_hand(to, validate=False)]),
    ],
    "unbatch": [lambda to: collate.unbatch(collate.batch(graphs(to)))],
    "GraphStore": [lambda to: collate.GraphStore(graphs(to)).take(to(torch.tensor([1, 0, 1])))],
    "pad_to_total_sizes": [
        padded,
        lambda to: collate.pad_to_total_sizes(
            pyg.from_pyg(data(to)), collate.SizeConstraints(2, {"nodes": 5}, {"edges": 8})
        ),
    ],
    "padding_masks": [lambda to: collate.padding_masks(*padded(to))],
    "unpad": [lambda to: collate.unpad(*padded(to))],
    "dynamic_batch": [lambda to: list(collate.dynamic_batch(graphs(to), SIZES))],
    "satisfies_size_constraints": [
        lambda to: collate.satisfies_size_constraints(graphs(to)[0], SIZES)
    ],
    "find_tight_size_constraints": [lambda to: collate.find_tight_size_constraints(graphs(to))],
    "learn_size_constraints": [
        lambda to: collate.learn_size_constraints(graphs(to), 2, sample_size=9)
    ],
    "BudgetBatchSampler": [lambda to: list(collate.BudgetBatchSampler(graphs(to), SIZES))],
    "sparse_collate_fn": [
        lambda to: collate.sparse_collate_fn(items(to), pad_to=15),
        lambda to: collate.sparse_collate_fn(items(to), reduce="mean", pad_to=15),
        lambda to: collate.sparse_collate_fn(
            items(to), inverse=True, row_keys=["target"], item_keys=["features"]
        ),
        lambda to: collate.sparse_collate_fn(items(to), reduce="sum", inverse=True),
    ],
    "sparse_uncollate": [
        lambda to: collate.sparse_uncollate(collate.sparse_collate_fn(items(to)[:1]), to(VALUES))
    ],
    "batched_coordinates": [lambda to: collate.batched_coordinates([to(VALUES), to(COORDS)])],
    "minkowski": [
        lambda to: minkowski.SparseCollation()(triples(to)),
        lambda to: minkowski.sparse_quantize(
            *triples(to)[0], -1, True, True, False, [2, 4], to(VALUES).device
        ),
    ],
}


def leaves(result):
    for leaf in tree_leaves(result):
        yield from leaves(vars(leaf)) if is_dataclass(leaf) else [leaf]


EVERY_CALL = [
    pytest.param(call, id=f"{name}-{n}") for name in CALLS for n, call in enumerate(CALLS[name])
]


def check_call(call, device, *, check_dtype=True):
    """Results must be on the device, and equal those of the CPU."""
    ours, expected = call(lambda tensor: tensor.to(device, copy=True)), call(torch.clone)
    for found, wanted in zip(leaves(ours), leaves(expected), strict=True):
        if isinstance(wanted, torch.Tensor):
            assert found.device.type == device.type
            torch.testing.assert_close(found.cpu(), wanted, check_dtype=check_dtype)
        else:
            assert found == wanted
