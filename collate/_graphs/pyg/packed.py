"""A batch's graphs as indices into the tensors of an `InMemoryDataset`, read afresh each time."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from coalesce.pyg._rules import StoreKey
from collate._graphs.features import as_array
from collate._graphs.pyg.cache import cached_graphs, is_unedited
from collate._graphs.pyg.listed import ListedGraphs
from collate._graphs.pyg.source import (
    STOCK_CLASSES,
    Attribute,
    Counts,
    Graphs,
    Joined,
    Spans,
    is_dense_on_cpu,
    join_objects,
)


class PackedGraphs(Graphs):
    """Graphs that need not be taken out, unless their class has rules of its own to ask."""

    def __init__(self, dataset: Any, indices: Sequence[Any]) -> None:
        super().__init__(dataset._data, len(indices))
        size = dataset.len()
        numbers = range(size) if dataset._indices is None else dataset._indices
        self._chosen = (
            np.asarray(indices)
            if numbers == range(size)
            else np.array([numbers[index] for index in indices])
        )
        self._listed = self._chosen.tolist()
        if (
            not isinstance(self.model, STOCK_CLASSES)
            or size == 1
            or self._chosen.ndim != 1
            or self._chosen.dtype.kind != "i"
            or self._chosen.min() < 0
        ):
            raise ValueError("the data set or the indices are of an unusual kind")
        self._slices = {
            key: dataset.slices if key is None else dataset.slices.get(key, {})
            for key in self.stores
        }
        self.names = {key: self._names(key) for key in self.stores}
        self._spans, self._next = Spans(), self._chosen + 1
        if not is_unedited(dataset, self._listed):
            raise ValueError("graphs were edited after they were taken out")
        self._asked: ListedGraphs | None = None
        if not self.has_stock_rules:
            self._asked = ListedGraphs(cached_graphs(dataset, self._listed))

    def _names(self, key: StoreKey) -> list[str]:
        store = self.stores[key]
        sliced = [name for name in self._slices[key] if name in store._mapping]
        names = [*sliced, "num_nodes"] if "_num_nodes" in vars(store) else sliced
        if "num_nodes" in sliced or store._mapping.keys() != set(names):
            raise ValueError("an attribute is not packed")
        if not set(map(type, map(self._slices[key].get, sliced))) <= {Tensor}:
            raise ValueError("an attribute is nested")
        return names

    def _span(self, attribute: Attribute) -> tuple[Counts, Counts]:
        bounds = self._slices[attribute.key][attribute.name].numpy()
        return bounds.take(self._chosen), bounds.take(self._next)

    def sample(self, attribute: Attribute) -> Any:
        """Return the packed tensor, or the first graph's object."""
        value = self.stores[attribute.key]._mapping[attribute.name]
        return value[self._listed[0]] if type(value) is list else value

    def join(self, attribute: Attribute) -> Joined:
        """Return an attribute in memory of its own."""
        if type(value := self.stores[attribute.key]._mapping[attribute.name]) is list:
            values = [value[number] for number in self._listed]
            # PyG gives such a graph no attribute.
            if any([one is None for one in values]):
                raise ValueError(f"{attribute} is missing from a graph")
            return join_objects(values, attribute)
        if not is_dense_on_cpu(value):
            raise ValueError(f"{attribute} is not a dense tensor on the CPU")
        dim = self.model.__cat_dim__(attribute.name, value, self.stores[attribute.key]) or 0
        rows, sizes = self._spans.rows(*self._span(attribute))
        if (array := as_array(value)) is None:
            return Joined(value.index_select(dim, torch.from_numpy(rows)), sizes, dim)
        return Joined(torch.from_numpy(array.take(rows, dim)), sizes, dim)

    def sizes(self, attribute: Attribute) -> Counts | None:
        """Return each graph's length of an attribute, if it is a tensor that is not stacked."""
        is_joined = is_dense_on_cpu(self.sample(attribute)) and self.dim(attribute) is not None
        return Spans.sizes(*self._span(attribute)) if is_joined else None

    def ask_increments(self, attribute: Attribute) -> Counts | None:
        """Ask each graph how far it shifts an attribute of the next."""
        return (
            self._asked.ask_increments(attribute)
            if self._asked
            else super().ask_increments(attribute)
        )

    def declared_nodes(self, key: StoreKey) -> list[Any]:
        """Return each graph's `num_nodes` attribute."""
        counts = self.stores[key]._num_nodes
        return [counts[number] for number in self._listed]
