"""A batch's graphs as a list of `Data` or `HeteroData`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import get_worker_info
from torch_geometric.data import Batch

from coalesce.pyg._rules import StoreKey
from collate._graphs.pyg.source import (
    STOCK_CLASSES,
    Counts,
    Graphs,
    Joined,
    NoQuickWayError,
    as_counts,
    is_dense_on_cpu,
    join_objects,
)


class ListedGraphs(Graphs):
    """Graphs that have the same stores and attributes, in the same order."""

    def __init__(self, graphs: Sequence[Any]) -> None:
        super().__init__()
        self._graphs, self.model, self.count = graphs, graphs[0], len(graphs)
        self.has_stock_rules = (
            type(self.model) in STOCK_CLASSES and len(set(map(type, graphs))) == 1
        )
        self._stores, self._mappings, self.names = {}, {}, {}
        self._sizes: dict[tuple[StoreKey, str], Counts] = {}
        for stores in zip(*[graph.stores for graph in graphs], strict=True):
            key, mappings = stores[0]._key, [store._mapping for store in stores]
            is_alike = len({store._key for store in stores}) == len(set(map(tuple, mappings))) == 1
            if not is_alike or isinstance(self.model, Batch):
                raise NoQuickWayError("the graphs have different attributes, or are batches")
            self._stores[key], self._mappings[key], self.names[key] = (
                stores,
                mappings,
                [*mappings[0]],
            )

    def _values(self, key: StoreKey, name: str) -> list[Any]:
        return [mapping[name] for mapping in self._mappings[key]]

    def _dim(self, key: StoreKey, name: str) -> int | None:
        """Return the axis that tensors are joined along, or `None` for a new first one."""
        first = self._mappings[key][0][name]
        dim: int | None = self.model.__cat_dim__(name, first, self._stores[key][0])
        if not first.dim() and dim not in (None, 0, -1):
            raise NoQuickWayError(f"the scalar {name!r} is joined along dim {dim}")
        return dim if first.dim() else None

    def join(self, key: StoreKey, name: str) -> Joined:
        """Return an attribute in memory of its own."""
        values = self._values(key, name)
        if not is_dense_on_cpu(values[0]):
            return join_objects(values)
        if len(set(map(type, values))) > 1:
            raise NoQuickWayError(f"{name!r} differs in type")
        if (dim := self._dim(key, name)) is None:
            joined = Joined(torch.stack(values), np.ones(self.count, np.int64))
        else:
            joined = Joined(torch.cat(values, dim), self._measure(key, name, dim), dim)
        # In a worker, PyG gives all the dtype of the first.
        if get_worker_info() and joined.value.dtype != values[0].dtype:  # type: ignore[union-attr]
            raise NoQuickWayError(f"{name!r} differs in dtype")
        return joined

    def _measure(self, key: StoreKey, name: str, dim: int) -> Counts:
        if (key, name) not in self._sizes:
            self._sizes[key, name] = np.array(
                [one[name].shape[dim] for one in self._mappings[key]], np.int64
            )
        return self._sizes[key, name]

    def sizes(self, key: StoreKey, name: str) -> Counts | None:
        """Return each graph's length of an attribute, if it is a tensor."""
        dim = self._dim(key, name) if is_dense_on_cpu(self._mappings[key][0][name]) else None
        return None if dim is None else self._measure(key, name, dim)

    def declared_nodes(self, key: StoreKey) -> list[Any]:
        """Return each graph's `num_nodes` attribute."""
        return self._values(key, "num_nodes")

    def ask_node_counts(self, key: StoreKey) -> Counts:
        """Ask each graph for its number of nodes."""
        return as_counts([store.num_nodes for store in self._stores[key]])

    def ask_increments(self, key: StoreKey, name: str) -> Counts:
        """Ask each graph how far it shifts an attribute of the next."""
        values = self._values(key, name)
        if isinstance(values[0], Tensor) and self._dim(key, name) is None:
            values = [value[None] for value in values]
        asked = zip(self._graphs, values, self._stores[key], strict=True)
        return as_counts([graph.__inc__(name, value, store) for graph, value, store in asked])
