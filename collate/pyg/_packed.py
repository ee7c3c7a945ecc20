"""A batch's graphs as indices into the tensors of an `InMemoryDataset`, read afresh each time."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from collate._graphs.features import as_array, ranges
from collate.pyg._graphs import (
    STOCK_CLASSES,
    Counts,
    Graphs,
    Joined,
    NoQuickWayError,
    StoreKey,
    is_dense_on_cpu,
    join_objects,
)


class PackedGraphs(Graphs):
    """Graphs of PyG's own classes, whose rules can be followed without taking each one out."""

    has_stock_rules = True

    def __init__(self, dataset: Any, indices: Sequence[Any]) -> None:
        super().__init__()
        self.model, self.count, size = dataset._data, len(indices), dataset.len()
        numbers = range(size) if dataset._indices is None else dataset._indices
        self._listed = [numbers[index] for index in indices]
        self._chosen = np.array(self._listed)
        if (
            type(self.model) not in STOCK_CLASSES
            or size == 1
            or self._chosen.ndim != 1
            or self._chosen.min() < 0
        ):
            raise NoQuickWayError
        self._stores = {store._key: store for store in self.model.stores}
        self._slices = {
            key: dataset.slices if key is None else dataset.slices.get(key, {})
            for key in self._stores
        }
        self.names = {key: self._names(key) for key in self._stores}
        self._rows: dict[bytes, Counts] = {}
        self._check_cache(getattr(dataset, "_data_list", None))

    def _names(self, key: StoreKey) -> list[str]:
        store = self._stores[key]
        sliced = [name for name in self._slices[key] if name in store._mapping]
        names = [*sliced, "num_nodes"] if "_num_nodes" in vars(store) else sliced
        if "num_nodes" in sliced or store._mapping.keys() != set(names):
            raise NoQuickWayError
        return names

    def _check_cache(self, cache: list[Any] | None) -> None:
        """PyG prefers graphs that it has taken out before, so they must still view the tensors."""
        if not cache:
            return
        graph = next((cache[number] for number in self._listed if cache[number] is not None), None)
        for store in graph.stores if graph is not None else ():
            packed = self._stores.get(store._key)
            if packed is None or list(store._mapping) != self.names[store._key]:
                raise NoQuickWayError
            for name, value in store._mapping.items():
                if isinstance(value, Tensor) and not _share_memory(value, packed._mapping[name]):
                    raise NoQuickWayError

    def _span(self, key: StoreKey, name: str) -> tuple[Counts, Counts]:
        bounds = self._slices[key][name].numpy()
        starts = bounds[self._chosen]
        return starts, (bounds[1:][self._chosen] - starts).astype(np.int64, copy=False)

    def join(self, key: StoreKey, name: str) -> Joined:
        """Return an attribute in memory of its own."""
        store = self._stores[key]
        value = store._mapping[name]
        if type(value) is list and isinstance(self._slices[key][name], Tensor):
            values = [value[number] for number in self._listed]
            # PyG gives such a graph no attribute.
            if any([one is None for one in values]):
                raise NoQuickWayError
            return join_objects(values)
        if not is_dense_on_cpu(value):
            raise NoQuickWayError
        dim, (starts, sizes) = self.model.__cat_dim__(name, value, store), self._span(key, name)
        # Most attributes share their rows with another.
        if (rows := self._rows.get(span := starts.tobytes() + sizes.tobytes())) is None:
            rows = self._rows[span] = ranges(starts, sizes)
        if (array := as_array(value)) is None:
            return Joined(value.index_select(dim, torch.from_numpy(rows)), sizes, dim)
        return Joined(torch.from_numpy(array.take(rows, dim)), sizes, dim)

    def sizes(self, key: StoreKey, name: str) -> Counts | None:
        """Return each graph's length of an attribute, if it is a tensor."""
        return (
            self._span(key, name)[1] if is_dense_on_cpu(self._stores[key]._mapping[name]) else None
        )

    def declared_nodes(self, key: StoreKey) -> list[Any]:
        """Return each graph's `num_nodes` attribute."""
        counts = self._stores[key]._num_nodes
        return [counts[number] for number in self._listed]


def _share_memory(one: Tensor, other: Tensor) -> bool:
    return one.untyped_storage().data_ptr() == other.untyped_storage().data_ptr()
