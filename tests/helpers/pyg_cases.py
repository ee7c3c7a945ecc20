"""Graphs of PyG in many forms, and a strict comparison of batches."""

from collections import namedtuple
from collections.abc import Mapping

import numpy as np
import torch
from support import assert_equal
from torch_geometric import EdgeIndex
from torch_geometric.data import Batch, Data, HeteroData, InMemoryDataset, TemporalData
from torch_geometric.data.data import BaseData

Pair = namedtuple("Pair", ["graph", "weight"])


class Packed(InMemoryDataset):
    def __init__(self, graphs, transform=None):
        super().__init__(transform=transform)
        self.data, self.slices = self.collate(graphs)


class TwoSided(Data):
    def __inc__(self, key, value, *args, **kwargs):
        if key == "edge_index":
            return torch.tensor([[len(self.x)], [len(self.x) + 2]])
        return value.shape[1] if key == "stacked" else super().__inc__(key, value, *args, **kwargs)

    def __cat_dim__(self, key, value, *args, **kwargs):
        own = {"stacked": None, "columns": 1}
        return own[key] if key in own else super().__cat_dim__(key, value, *args, **kwargs)


class Shifted(Data):
    def __inc__(self, key, *_):
        return 50 * (key == "edge_index")


class Counted(Data):
    def __init__(self, x=None, **attributes):
        super().__init__(kind="counted", **attributes)
        self.x = x

    @property
    def num_nodes(self):
        return 100


def edges(nodes, dtype=torch.int64):
    return torch.randint(max(nodes, 1), (2, nodes * 2 // 3), dtype=dtype)


def plain(n, kind=Data, **more):
    return kind(x=torch.rand(n, 3), edge_index=edges(n), y=torch.rand(1, 2), **more)


def hetero(n):
    graph = HeteroData(a={"x": torch.rand(n, 2)}, b={"y": torch.rand(n + 1), "num_nodes": n + 1})
    graph["a", "to", "b"].update(
        {"edge_index": edges(n, torch.int32), "edge_label_index": edges(3)}
    )
    graph["b", "to", "b"].edge_index = edges(n)
    graph.label, graph.name, graph.root_index = torch.rand(1), f"g{n}", torch.tensor([n])
    return graph


# What is quick from any data set, from a list alone, and not at all.
QUICK = {
    "plain": plain,
    "hetero": hetero,
    "text and numbers": lambda n: plain(
        n, name=f"g{n}", size_=n, mass=n / 3, flag=n > 2, root_index=n // 2
    ),
    "lists": lambda n: plain(n, words=["w"] * n, pairs=[(n, 1)], array=np.arange(n)),
    "scalars": lambda n: plain(n, z=torch.tensor(n), one_index=torch.tensor(n // 2)),
    "dtypes": lambda n: Data(
        pos=torch.rand(n, 3).bfloat16(), edge_index=edges(n, torch.int16), m=torch.rand(n) > 0.5
    ),
    "declared nodes": lambda n: Data(num_nodes=n + 2, edge_index=edges(n), x=torch.rand(n)),
    "named nodes": lambda n: Data(node_kind=torch.rand(n), face=torch.randint(9, (3, n))),
    "no nodes": lambda n: Data(y=torch.rand(n, 0, 2), ptr=torch.arange(2)),
    "strided": lambda n: Data(x=torch.rand(3, n).T, edge_index=edges(n).T.contiguous().T),
}
LISTED = {
    "subclass": lambda n: plain(n, TwoSided, stacked=torch.arange(3), columns=torch.rand(2, n)),
    "own count": lambda n: plain(n, Counted),
    "batch vectors": lambda n: plain(n + 1, batch=torch.arange(n + 1), sub_batch=torch.arange(2)),
    "guessed nodes": lambda n: Data(edge_index=edges(n)),
    "nested": lambda n: plain(
        n, more={"a_index": edges(n), "b": {"c": n, 4: np.ones(n)}}, layers=[torch.rand(n)] * 2
    ),
    "float ids": lambda n: plain(n, refractive_index=torch.rand(1)),
    "own shifts": lambda n: plain(n, Shifted, cell=torch.rand(3, 3), ragged=torch.rand(n % 3)),
}
SLOW = {
    "sparse": lambda n: plain(n, adj=torch.eye(n + 1).to_sparse()),
    "EdgeIndex": lambda n: Data(
        x=torch.rand(n), edge_index=EdgeIndex(edges(n), sparse_size=(n, n))
    ),
}
ONLY_LISTS = {
    "mixed dtypes": lambda n: Data(
        x=torch.ones(n).to([torch.int32, torch.float64][n % 2]),
        edge_index=edges(n, [torch.int8, torch.int64][n % 2]),
    ),
    "mixed classes": lambda n: plain(n, [Data, Shifted][n % 2]),
    "other orders": lambda n: Data(**dict([*plain(n).items()][:: 1 if n % 2 else -1])),
    "gradients": lambda n: plain(n, w=torch.rand(n, requires_grad=True)),
    "batches": lambda n: Batch.from_data_list([plain(n + 1), plain(2)]),
    "temporal": lambda n: TemporalData(*torch.randint(5, (3, n + 1))),
    "containers": lambda n: {
        "pair": Pair(plain(n), 0.5),
        "more": [hetero(n), n, "text", torch.ones(2)],
    },
}


def graphs(make, count=11):
    torch.manual_seed(0)
    return [make(number * 5 % 7) for number in range(count)]


def assert_same(ours, theirs):
    assert type(ours) is type(theirs)
    if isinstance(ours, BaseData):
        for one, other in zip(ours.stores, theirs.stores, strict=True):
            assert_same(
                *(
                    {key: value for key, value in sorted(vars(store).items()) if key != "_parent"}
                    for store in (one, other)
                )
            )
    elif isinstance(ours, Mapping):
        assert list(ours) == list(theirs)
        assert_same(list(ours.values()), list(theirs.values()))
    elif isinstance(ours, (list, tuple)):
        for one, other in zip(ours, theirs, strict=True):
            assert_same(one, other)
    elif isinstance(ours, torch.Tensor):
        assert ours.requires_grad == theirs.requires_grad
        assert_equal(
            *(
                one.to_dense().as_subclass(torch.Tensor)
                if type(one) is torch.Tensor
                else one.as_tensor()
                for one in (ours, theirs)
            )
        )
    else:
        np.testing.assert_equal(ours, theirs)


def epoch(kind, dataset, **options):
    torch.manual_seed(1)
    return [*kind(dataset, **{"batch_size": 5, "shuffle": True, **options})], torch.rand(1)
