"""PyG's graphs in a store. Each attribute keeps its own lengths, so it needs no level.

An attribute is up to three arrays: its `rows`, with the axis that PyG joins along first; the `ends`
of each graph's rows; and the `increments` that `__inc__` gave, unless all were 0.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data, HeteroData

from coalesce.pyg._rules import StoreKey, check_levels
from collate._graphs.features import as_array, gather, is_sparse
from collate._graphs.packing import Column, Place, copy_head
from collate._graphs.pyg.listed import ListedGraphs, listed_in_chunks
from collate._graphs.pyg.source import (
    Attribute,
    Counts,
    Graphs,
    Joined,
    Spans,
    is_tensor_like,
    join_objects,
    map_tree,
)

Layout = dict[str, Any]
"""The graphs' `class`, the user's `levels`, the `stores`, those with `nodes`, and `attributes`."""


def pack_graphs(
    graphs: Iterable[Any], levels: Mapping[str, str], column_at: Callable[[Place], Column]
) -> tuple[Layout, dict[Place, Any]]:
    """Append all rows to their columns. Return the layout, and a model of each array."""
    check_levels(levels)
    layout: Layout = {}
    models: dict[Place, Any] = {}
    packers: dict[Attribute, _AttributePacker] = {}

    def append(place: Place, rows: Any) -> None:
        if len(rows) or place not in models:
            models[place] = copy_head(rows, 0)
        if len(rows):
            column_at(place).append(rows)

    for chunk in listed_in_chunks(graphs):
        for attribute in chunk.attributes():
            packers.setdefault(attribute, _AttributePacker(attribute, len(packers), append)).add(
                chunk
            )
        layout = layout or _layout_of(chunk, packers, levels)
        for number, key in enumerate(layout["nodes"]):
            append(Place("pyg", number, "nodes"), torch.from_numpy(chunk.node_counts(key)[1:]))
        append(Place("pyg", None, "graphs"), torch.empty(chunk.count - 1, 0))
    layout["attributes"] = [(*one.attribute, one.dim) for one in packers.values()]
    return layout, models


def _layout_of(
    chunk: ListedGraphs, attributes: Iterable[Attribute], levels: Mapping[str, str]
) -> Layout:
    numbers, kind = {one: number for number, one in enumerate(attributes)}, type(chunk.model)
    if absent := levels.keys() - {one.path[0] for one in numbers}:
        raise ValueError(f"levels names {min(absent)!r}, which the graphs lack")
    stores = {
        key: {
            name: None if name == "num_nodes" else map_tree(numbers.get, chunk.tree(key, name))
            for name in names
            if name != "ptr"
        }
        for key, names in chunk.names.items()
    }
    declared = [key for key, names in stores.items() if "num_nodes" in names]
    nodes = [*dict.fromkeys([*chunk.node_stores(), *declared])]
    return {
        "class": (kind.__module__, kind.__qualname__),
        "levels": dict(levels),
        "stores": stores,
        "nodes": nodes,
    }


class _AttributePacker:
    """Checks one attribute of each chunk, whose leading graph it passes over."""

    def __init__(
        self, attribute: Attribute, number: int, append: Callable[[Place, Any], None]
    ) -> None:
        self.attribute, self._number, self._append = attribute, number, append
        self.dim: int | None = None
        self._form: tuple[str, str] | None = None
        self._graphs = self._rows = 0
        self._is_shifted = False

    def _put(self, part: str, rows: Any) -> None:
        self._append(Place("pyg", self._number, part, str(self.attribute)), rows)

    def add(self, chunk: ListedGraphs) -> None:
        chunk.check_alike(
            self.attribute, lambda one: (is_tensor_like(one), isinstance(one, (int, float)))
        )
        values = chunk.values(self.attribute)[1:]
        if is_tensor_like(values[0]):
            self._add_tensors(chunk, values)
        else:
            self._put("rows", values)
        increments = chunk.increments(self.attribute)
        if increments is not None and (self._is_shifted or increments.ndim > 1 or increments.any()):
            earlier = np.zeros(
                (0 if self._is_shifted else self._graphs, *increments.shape[1:]), np.int64
            )
            self._put("increments", torch.from_numpy(np.concatenate([earlier, increments[1:]])))
            self._is_shifted = True
        self._graphs += len(values)

    def _add_tensors(self, chunk: ListedGraphs, values: list[Any]) -> None:
        for value in values:
            if type(value) is not Tensor or is_sparse(value) or value.is_nested:
                kind = "sparse tensor" if is_sparse(value) else type(value).__name__
                raise TypeError(f"{self.attribute} is a {kind}; a store takes plain, dense tensors")
        self.dim = dim = chunk.dim(self.attribute)
        # PyG joins a scalar with vectors of one entry only if the scalar comes first.
        parts = [
            one[None] if dim is None or not one.dim() else one.movedim(dim, 0) if dim else one
            for one in values
        ]
        lengths = np.array([one.shape[0] for one in parts], np.int64)
        filled = np.flatnonzero(lengths).tolist()
        # An empty tensor, such as the edges of a lone atom, may be of any dtype and shape.
        for (dtype, shape), place in {
            (parts[n].dtype, parts[n].shape[1:]): n for n in filled[::-1]
        }.items():
            form = f"{dtype} with rows of shape {tuple(shape)}", chunk.number(place + 1)
            self._form = self._form or form
            if form[0] != self._form[0]:
                raise ValueError(
                    f"{self.attribute} is {' in '.join(form)}, but {' in '.join(self._form)}"
                )
        self._put("rows", torch.cat([parts[n] for n in filled] or parts[:1]).detach().cpu())
        self._put("ends", torch.from_numpy(self._rows + lengths.cumsum()))
        self._rows += int(lengths.sum())


class StoredColumns:
    """What `pack_graphs` made."""

    def __init__(
        self, layout: Layout, arrays: Mapping[Place, Any], kind: type | None = None
    ) -> None:
        self.layout, self.arrays, self._kind = layout, arrays, kind
        self.count = len(arrays[Place("pyg", None, "graphs")])
        self.nodes = {
            key: arrays[Place("pyg", n, "nodes")].numpy() for n, key in enumerate(layout["nodes"])
        }
        attributes = [Attribute(*one[:3]) for one in layout["attributes"]]
        self.dims = {
            one: listed[3] for one, listed in zip(attributes, layout["attributes"], strict=True)
        }
        self.trees = {
            key: {
                name: None if tree is None else map_tree(attributes.__getitem__, tree)
                for name, tree in trees.items()
            }
            for key, trees in layout["stores"].items()
        }
        self.parts: dict[str, dict[Attribute, Any]] = {"rows": {}, "ends": {}, "increments": {}}
        for (_, number, part, _), array in arrays.items():
            if part in self.parts:
                self.parts[part][attributes[number]] = array if part == "rows" else array.numpy()

    @cached_property
    def kind(self) -> Any:
        """The graphs' class. A file runs no code, so only classes that are imported are found."""
        module, name = self.layout["class"]
        named = [one for one in _classes(Data, HeteroData) if one.__qualname__ == name]
        found = [one for one in named if one.__module__ == module] or named
        if not (self._kind or found):
            raise ValueError(
                f"this store holds graphs of the class {name}; import it from {module} first"
            )
        return self._kind or found[-1]

    @cached_property
    def model(self) -> Any:
        """The first graph."""
        return self.graph(0)

    def graph(self, number: int) -> Any:
        """Take one graph out."""
        # A subclass may need arguments, which were its attributes.
        graph = self.kind.__new__(self.kind)
        (Data if isinstance(graph, Data) else HeteroData).__init__(graph)
        one = StoredGraphs(self, np.array([number]), graph)
        for key, trees in self.trees.items():
            store = graph.stores[0] if key is None else graph[key]
            for name, tree in trees.items():
                store._mapping[name] = (
                    one.declared_nodes(key)[0] if tree is None else map_tree(one.only, tree)
                )
        return graph


def _classes(*bases: type) -> Iterator[type]:
    for base in bases:
        yield from (base, *_classes(*base.__subclasses__()))


class StoredGraphs(Graphs):
    """Some graphs of a store."""

    def __init__(self, columns: StoredColumns, chosen: Counts, model: Any = None) -> None:
        super().__init__(columns.model if model is None else model, len(chosen))
        self._columns, self._chosen = columns, chosen
        self.names = {key: [*trees] for key, trees in columns.trees.items()}
        self._earlier, self._has_earlier = chosen - 1, chosen > 0
        self._spans = Spans()

    def tree(self, key: StoreKey, name: str) -> Any:
        """Return an `Attribute`, or the dicts and lists of them that PyG would go through."""
        return self._columns.trees[key][name]

    def _span(self, attribute: Attribute) -> tuple[Counts, Counts]:
        ends = self._columns.parts["ends"][attribute]
        return ends.take(self._earlier) * self._has_earlier, ends.take(self._chosen)

    def join(self, attribute: Attribute) -> Joined:
        """Return an attribute in memory of its own."""
        column, dim = self._columns.parts["rows"][attribute], self.dim(attribute) or 0
        if not isinstance(column, Tensor):
            return join_objects(gather(column, self._chosen), attribute)
        rows, sizes = self._spans.rows(*self._span(attribute))
        value = gather(column, rows)
        if dim and (array := as_array(value)) is not None:
            value = torch.from_numpy(np.ascontiguousarray(np.moveaxis(array, 0, dim)))
        elif dim:
            value = value.movedim(0, dim).contiguous()
        return Joined(value, sizes, dim)

    def only(self, attribute: Attribute) -> Any:
        """Return the value of a lone graph, as it was stored."""
        if not isinstance(column := self._columns.parts["rows"][attribute], Tensor):
            return gather(column, self._chosen)[0]
        value = self.join(attribute).value
        return value[0] if self.dim(attribute) is None else value

    def sample(self, attribute: Attribute) -> Any:
        """Return the first graph's."""
        return StoredGraphs(self._columns, self._chosen[:1]).only(attribute)

    def dim(self, attribute: Attribute) -> int | None:
        """Return the axis that tensors are joined along, or `None` for a new first one."""
        dim: int | None = self._columns.dims[attribute]
        return dim

    def sizes(self, attribute: Attribute) -> Counts | None:
        """Return each graph's length of an attribute, if it is a tensor that is not stacked."""
        return None if self.dim(attribute) is None else Spans.sizes(*self._span(attribute))

    def declared_nodes(self, key: StoreKey) -> list[Any]:
        """Return each graph's `num_nodes` attribute."""
        return self.node_counts(key).tolist()  # type: ignore[no-any-return]

    def node_counts(self, key: StoreKey) -> Counts:
        """Return each graph's number of nodes."""
        return self._columns.nodes[key][self._chosen]  # type: ignore[no-any-return]

    def increments(self, attribute: Attribute) -> Counts | None:
        """Return what `__inc__` gave for each graph, or `None` for zeros."""
        stored = self._columns.parts["increments"].get(attribute)
        return None if stored is None else stored[self._chosen]
