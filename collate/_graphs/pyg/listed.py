"""A batch's graphs as a list of `Data` or `HeteroData`."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from operator import itemgetter
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import get_worker_info
from torch_geometric.data import Batch, Data, HeteroData

from coalesce.pyg._rules import StoreKey
from collate._graphs.packing import estimate_bytes, in_chunks
from collate._graphs.pyg.cache import shallow_copy
from collate._graphs.pyg.source import (
    Attribute,
    Counts,
    Graphs,
    Joined,
    as_counts,
    is_dense_on_cpu,
    is_nested,
    join_objects,
)


class ListedGraphs(Graphs):
    """Graphs that have the same stores and attributes."""

    def __init__(
        self, graphs: Sequence[Any], excluded: Collection[str] = (), before: int = 0
    ) -> None:
        """For messages, `before` graphs lie between the first and the second."""
        super().__init__(graphs[0], len(graphs))
        self._graphs, self._before = graphs, before
        is_one_class = len(set(map(type, graphs))) == 1
        self.has_stock_rules &= is_one_class
        if isinstance(self.model, Batch):
            raise ValueError("the graphs are batches")
        self._stores: dict[StoreKey, list[Any]] = {}
        if is_one_class and isinstance(self.model, Data):
            self._stores[None] = [graph._store for graph in graphs]
        else:
            by_key = [{store._key: store for store in graph.stores} for graph in graphs]
            self._stores = self._by_name(by_key, lambda key: f"the type {key!r}")
        self._values: dict[tuple[StoreKey, tuple[Any, ...]], list[Any]] = {}
        self._sizes: dict[Attribute, Counts] = {}
        self.names = {}
        for key, stores in self._stores.items():
            dicts = [store._mapping for store in stores]
            if rare := {name for name in excluded if any(name not in one for one in dicts)}:
                dicts = [{name: one[name] for name in one if name not in rare} for one in dicts]
            self.names[key] = self._spread(key, (), dicts)

    def number(self, place: int) -> str:
        """Return what messages call a graph."""
        return f"graphs[{place and place + self._before}]"

    def _by_name(self, dicts: list[Any], label: Callable[[Any], object]) -> dict[Any, list[Any]]:
        """Turn dicts with equal keys into a dict of lists."""
        try:
            if len(set(map(len, dicts))) == 1:
                return {name: [*map(itemgetter(name), dicts)] for name in dicts[0]}
        except KeyError:
            pass
        place, odd = next((n, odd) for n, one in enumerate(dicts) if (odd := {*one} ^ {*dicts[0]}))
        has, lacks = (0, place) if (name := min(odd, key=str)) in dicts[0] else (place, 0)
        raise ValueError(f"{self.number(lacks)} lacks {label(name)}, which {self.number(has)} has")

    def _spread(self, key: StoreKey, path: tuple[Any, ...], dicts: list[Any]) -> list[Any]:
        found = self._by_name(dicts, lambda name: Attribute(key, (*path, name), ""))
        self._values |= {(key, (*path, name)): values for name, values in found.items()}
        return [*found]

    def tree(self, key: StoreKey, name: str) -> Any:
        """Return an `Attribute`, or the dicts and lists of them that PyG would go through."""
        return self._tree(Attribute(key, (name,), name))

    def _tree(self, attribute: Attribute) -> Any:
        (key, path, name), values = attribute, self.values(attribute)
        if type(values[0]) is Tensor or not is_nested(values[0]):
            return attribute
        if not isinstance(values[0], Mapping):
            self.check_alike(attribute, lambda one: isinstance(one, Sequence) and len(one))
            places = self._spread(key, path, [dict(enumerate(one)) for one in values])
            return [self._tree(Attribute(key, (*path, place), name)) for place in places]
        if len(set(map(type, values))) > 1:
            self.check_alike(attribute, lambda one: isinstance(one, Mapping))
        inner = self._spread(key, path, values)
        return {one: self._tree(Attribute(key, (*path, one), str(one))) for one in inner}

    def check_alike(self, attribute: Attribute, trait: Callable[[Any], object]) -> None:
        """Refuse values that differ in a trait."""
        first, *others = map(trait, self.values(attribute))
        if odd := [place for place, one in enumerate(others, 1) if one != first]:
            raise ValueError(
                f"{attribute} of {self.number(odd[0])} differs in kind or length from the first"
            )

    def values(self, attribute: Attribute) -> list[Any]:
        """Return each graph's own."""
        if attribute[:2] not in self._values:
            self.tree(attribute.key, attribute.path[0])
        return self._values[attribute[:2]]

    def sample(self, attribute: Attribute) -> Any:
        """Return the first graph's."""
        return self.values(attribute)[0]

    def samples(self, attribute: Attribute) -> dict[object, Any]:
        """Return a value for each dtype and rank that the graphs have."""
        values = self.values(attribute)
        if set(map(type, values)) == {Tensor}:
            return {(one.dtype, one.dim(), not one.numel()): one for one in values}
        return {type(one): one for one in values}

    def conform(self, models: Mapping[Attribute, Any]) -> "ListedGraphs":
        """Give values the dtype of their model. An empty tensor takes its shape too."""
        for attribute, model in models.items():
            values = self.values(attribute)
            if isinstance(model, Tensor):
                values[:] = [one.to(model.dtype) if one.numel() else model for one in values]
            else:
                values[:] = map(type(model), values)
        return self

    def join(self, attribute: Attribute) -> Joined:
        """Return an attribute in memory of its own."""
        values = self.values(attribute)
        if not is_dense_on_cpu(values[0]):
            return join_objects(values, attribute)
        if len(set(map(type, values))) > 1:
            raise ValueError(f"{attribute} differs in type")
        dim = self.dim(attribute)
        value = torch.stack(values) if dim is None else torch.cat(values, dim)
        # In a worker, PyG gives all the dtype of the first.
        if get_worker_info() and value.dtype != values[0].dtype:
            raise ValueError(f"{attribute} differs in dtype")
        if dim is None:
            return Joined(value, np.ones(self.count, np.int64))
        if attribute not in self._sizes and value.numel():
            # A third of the time that asking for the shapes takes.
            entries = np.fromiter(map(Tensor.numel, values), np.int64, self.count)
            self._sizes[attribute] = entries // (value.numel() // value.shape[dim])
        return Joined(value, self._measure(attribute, dim), dim)

    def _measure(self, attribute: Attribute, dim: int) -> Counts:
        if attribute not in self._sizes:
            lengths = [one.shape[dim] for one in self.values(attribute)]
            self._sizes[attribute] = np.array(lengths, np.int64)
        return self._sizes[attribute]

    def sizes(self, attribute: Attribute) -> Counts | None:
        """Return each graph's length of an attribute, if it is a tensor that is not stacked."""
        dim = self.dim(attribute) if type(self.sample(attribute)) is Tensor else None
        return self._measure(attribute, dim) if isinstance(dim, int) else None

    def declared_nodes(self, key: StoreKey) -> list[Any]:
        """Return each graph's `num_nodes` attribute."""
        return self._values[key, ("num_nodes",)]

    def ask_node_counts(self, key: StoreKey) -> Counts:
        """Ask each graph for its number of nodes."""
        return as_counts([store.num_nodes or 0 for store in self._stores[key]], "num_nodes")

    def ask_increments(self, attribute: Attribute) -> Counts | None:
        """Ask each graph how far it shifts an attribute of the next."""
        (key, _, name), values = attribute, self.values(attribute)
        if isinstance(values[0], Tensor) and self.dim(attribute) is None:
            values = [value[None] for value in values]
        asked = zip(self._graphs, values, self._stores[key], strict=True)
        return as_counts(
            [graph.__inc__(name, value, store) for graph, value, store in asked], attribute
        )


def listed_in_chunks(
    graphs: Iterable[Any], excluded: Collection[str] = ()
) -> Iterator[ListedGraphs]:
    """Yield a few graphs at a time. The very first leads each chunk, to be compared with it."""
    first, done = None, 0
    # A generator may refill one graph again and again.
    for chunk, _ in in_chunks(map(shallow_copy, graphs), _bytes_of):
        first = chunk[0] if first is None else first
        for number, graph in enumerate(chunk, done):
            if type(graph) is not type(first) or not isinstance(graph, (Data, HeteroData)):
                raise TypeError(
                    "the graphs must all be Data or all HeteroData, of one class; "
                    f"graphs[{number}] is a {type(graph).__name__}"
                )
        yield ListedGraphs([first, *chunk], excluded, done - 1)
        done += len(chunk)
    if first is None:
        raise ValueError("graphs is empty; it must hold at least one graph")


def _bytes_of(graph: Any) -> int:
    stores = graph.stores if isinstance(graph, (Data, HeteroData)) else ()
    return sum([estimate_bytes(value) for store in stores for value in store._mapping.values()])
