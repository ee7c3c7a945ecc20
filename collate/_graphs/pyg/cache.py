"""Tells whether the graphs in an `InMemoryDataset`'s cache are still views of its tensors.

PyG prefers a graph that it has taken out before, and users edit, filter and reorder those. To look
at each graph for each batch would take half as long as the batch. So a graph is looked at once, and
its attributes then go into a dict that reports any edit.
"""

from collections.abc import Callable, Sequence
from copy import copy
from operator import is_, itemgetter
from typing import Any
from weakref import finalize, ref

import numpy as np
from torch import Tensor
from torch_geometric.data import Data

from coalesce._common.types import Array
from coalesce._torch.private import count_views, edit_counts


class _Verified:
    """The graphs that were found to be views of `sources`, each in its place."""

    def __init__(self, sources: list[Any], versions: list[int], size: int) -> None:
        self.sources, self.versions = sources, versions
        self.graphs = np.full(size, None)
        self.is_outdated = [False]


_verified: dict[int, _Verified] = {}
"""By the `id` of the packed graph, which a data set shares with its subsets."""


def _reporting(edit: Any) -> Callable[..., Any]:
    def report_and_edit(self: "_Watched", *arguments: Any, **options: Any) -> Any:
        self.is_outdated[0] = True
        return edit(self, *arguments, **options)

    return report_and_edit


class _Watched(dict[Any, Any]):
    """A dict that raises a flag when it is edited. Its copies are plain dicts."""

    __slots__ = ("is_outdated",)
    is_outdated: list[bool]
    __setitem__, __delitem__, pop, popitem, clear, update, setdefault = map(
        _reporting,
        (
            dict.__setitem__,
            dict.__delitem__,
            dict.pop,
            dict.popitem,
            dict.clear,
            dict.update,
            dict.setdefault,
        ),
    )
    __copy__ = dict.copy

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (self.copy(),)


def is_unedited(dataset: Any, numbers: Sequence[int]) -> bool:
    """Return whether the graphs of these `numbers` are as the packed tensors have them."""
    if not (cache := getattr(dataset, "_data_list", None)):
        return True
    known, graphs = _known_of(dataset), [*map(cache.__getitem__, numbers)]
    before = known.graphs[numbers].tolist()
    if all(map(is_, graphs, before)):
        return True
    new = {
        number: graph
        for number, graph, old in zip(numbers, graphs, before, strict=True)
        if graph is not None and graph is not old
    }
    if new and not _are_views(dataset, new):
        return False
    for number, graph in new.items():
        known.graphs[number] = graph
        _watch(graph, known.is_outdated)
    return True


def cached_graphs(dataset: Any, numbers: Sequence[int]) -> list[Any]:
    """Return the graphs that `get` gives copies of. Nothing may edit them."""
    cache = getattr(dataset, "_data_list", None) or [None] * dataset.len()
    return [dataset.get(n) if (graph := cache[n]) is None else graph for n in numbers]


def take_out(dataset: Any, indices: Sequence[Any]) -> list[Any]:
    """Return `dataset[index]` for each index, in a third of the time that PyG's copying takes."""
    cache, numbers, transform = (
        getattr(dataset, "_data_list", None),
        dataset.indices(),
        dataset.transform,
    )
    if not cache or dataset.len() == 1 or set(map(type, indices)) != {int}:
        return [dataset[index] for index in indices]
    graphs = []
    for index in indices:
        graph = cache[number := numbers[index]]
        graph = dataset.get(number) if graph is None else shallow_copy(graph)
        graphs.append(graph if transform is None else transform(graph))
    return graphs


def shallow_copy(graph: Any) -> Any:
    """Return what `copy` would, in less time."""
    if getattr(kind := type(graph), "__copy__", None) is not Data.__copy__:
        return copy(graph)
    store = graph._store
    new, new_store = object.__new__(kind), object.__new__(type(store))
    vars(new).update(vars(graph), _store=new_store)
    (state := vars(new_store)).update(vars(store), _mapping=store._mapping.copy(), _parent=ref(new))
    state.pop("_cached_attr", None)
    return new


def verify_cache(dataset: Any) -> None:
    """Look at all cached graphs before workers start, which would do so in every epoch."""
    if cache := getattr(dataset, "_data_list", None):
        is_known = np.fromiter(map(is_, cache, _known_of(dataset).graphs), bool)
        is_unedited(dataset, np.flatnonzero(~is_known).tolist())


def _known_of(dataset: Any) -> _Verified:
    """Start afresh after any edit, also of the packed tensors or through a view of them."""
    model = dataset._data
    values = [value for store in model.stores for value in store._mapping.values()]
    sources = [dataset.slices, *values]
    tensors = [value for value in values if isinstance(value, Tensor)]
    # Assigning to a view's `data` does not count as an edit, but leaves one view fewer.
    versions = edit_counts(tensors) + count_views(tensors)
    if (known := _verified.get(id(model))) is None:
        finalize(model, _verified.pop, id(model), None)
    elif (
        not known.is_outdated[0]
        and (known.versions, len(known.sources)) == (versions, len(sources))
        and all(map(is_, known.sources, sources))
    ):
        return known
    known = _verified[id(model)] = _Verified(sources, versions, dataset.len())
    return known


def _watch(graph: Any, is_outdated: list[bool]) -> None:
    places = [(vars(store), "_mapping") for store in graph.stores]
    if not isinstance(graph, Data):
        places += [(vars(graph), "_node_store_dict"), (vars(graph), "_edge_store_dict")]
    for owner, name in places:
        owner[name] = _Watched(owner[name])
        owner[name].is_outdated = is_outdated


def _are_views(dataset: Any, graphs: dict[int, Any]) -> bool:
    model, chosen = dataset._data, np.array([*graphs], np.int64)
    if set(map(type, graphs.values())) != {type(model)}:
        return False
    stores = [graph.stores for graph in graphs.values()]
    for store, *own in zip(model.stores, *stores, strict=True):
        key, mappings = store._key, [one._mapping for one in own]
        if {one._key for one in own} != {key} or set(map(frozenset, mappings)) != {
            frozenset(store._mapping)
        }:
            return False
        slices = dataset.slices if key is None else dataset.slices.get(key, {})
        for name, packed in store._mapping.items():
            values = [*map(itemgetter(name), mappings)]
            if isinstance(packed, Tensor):
                dim, bounds = model.__cat_dim__(name, packed, store), slices[name].numpy()
                is_same = _view(packed, dim, bounds[chosen], bounds[chosen + 1], values)
            else:
                listed = store._num_nodes if name == "num_nodes" else packed
                is_same = all(map(is_, values, map(listed.__getitem__, graphs)))
            if not is_same:
                return False
    return True


def _view(packed: Tensor, dim: int, starts: Array, stops: Array, views: list[Any]) -> bool:
    """Return whether `views` are these ranges of `packed`."""
    if {(type(view), view.dtype, view.stride()) for view in views} != {
        (Tensor, packed.dtype, packed.stride())
    }:
        return False
    shapes = np.tile(packed.shape, (len(views), 1))
    shapes[:, dim] = stops - starts
    addresses = packed.data_ptr() + starts * (packed.stride(dim) * packed.element_size())
    found = np.array([view.data_ptr() for view in views], np.int64)
    return [view.shape for view in views] == [*map(tuple, shapes.tolist())] and bool(
        ((found == addresses) | ~shapes.all(axis=1)).all()
    )
