"""Tells whether the graphs in an `InMemoryDataset`'s cache are still views of its tensors.

PyG prefers a graph that it has taken out before, and users edit, filter and reorder those.
"""

from collections.abc import Sequence
from operator import is_, itemgetter
from types import NoneType
from typing import Any
from weakref import finalize

import numpy as np
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch_geometric.data import Data

from coalesce._torch.private import edit_counts


class _Verified:
    """Copies of the attributes of each graph that was found to be a view, by its number."""

    def __init__(self, sources: list[Any], versions: list[int]) -> None:
        self.sources, self.versions = sources, versions
        self.copies: dict[int, Any] = {}


_verified: dict[int, _Verified] = {}
"""By the `id` of the packed graph, which a data set shares with its subsets."""


class _ByIdentity(TorchFunctionMode):
    """Dicts compare values only if they are different objects, which then ends the comparison."""

    def __torch_function__(self, *_: Any, **__: Any) -> Any:
        raise ValueError


def is_unedited(dataset: Any, numbers: Sequence[int]) -> bool:
    """Return whether the graphs of these `numbers` are as the packed tensors have them."""
    if not (cache := getattr(dataset, "_data_list", None)):
        return True
    model = dataset._data
    graphs = [cache[number] for number in numbers]
    if NoneType in (kinds := set(map(type, graphs))):
        numbers = [number for number in numbers if cache[number] is not None]
        graphs = [cache[number] for number in numbers]
    if not kinds <= {type(model), NoneType}:
        return False
    if type(model) is Data:
        now = [graph._store._mapping for graph in graphs]
    else:
        now = [{store._key: store._mapping for store in graph.stores} for graph in graphs]

    values = [value for store in model.stores for value in store._mapping.values()]
    sources = [dataset.slices, *values]
    versions = edit_counts([value for value in values if isinstance(value, Tensor)])
    if (known := _verified.get(id(model))) is None:
        finalize(model, _verified.pop, id(model), None)
    if known is None or known.versions != versions or not _are_same(known.sources, sources):
        known = _verified[id(model)] = _Verified(sources, versions)
    if _are_as_before(now, [*map(known.copies.get, numbers)]):
        return _have_their_objects(dataset, numbers, now)
    if not (_are_views(dataset, numbers, now) and _have_their_objects(dataset, numbers, now)):
        return False
    copy = dict if type(model) is Data else lambda one: {key: {**one[key]} for key in one}
    known.copies.update(zip(numbers, map(copy, now), strict=True))
    return True


def verify_new_graphs(dataset: Any) -> None:
    """Do the slow part of `is_unedited` for the graphs that it has not met."""
    known = getattr(_verified.get(id(dataset._data)), "copies", {})
    cache = getattr(dataset, "_data_list", None) or ()
    is_unedited(
        dataset, [n for n, graph in enumerate(cache) if graph is not None and n not in known]
    )


def _are_same(one: list[Any], other: list[Any]) -> bool:
    return len(one) == len(other) and all(map(is_, one, other))


def _are_as_before(now: list[Any], before: list[Any]) -> bool:
    """This takes a tenth of the time of looking at each tensor."""
    try:
        with _ByIdentity():
            return now == before
    except ValueError:
        return False


def _mappings(model: Any, store: Any, graphs: list[Any]) -> list[dict[str, Any]]:
    return graphs if type(model) is Data else [graph[store._key] for graph in graphs]


def _have_their_objects(dataset: Any, numbers: Sequence[int], graphs: list[Any]) -> bool:
    """Check the attributes that are not tensors."""
    for store in (model := dataset._data).stores:
        lists = {name: value for name, value in store._mapping.items() if type(value) is list}
        if "_num_nodes" in vars(store):
            lists["num_nodes"] = store._num_nodes
        for name, packed in lists.items():
            ours = map(itemgetter(name), _mappings(model, store, graphs))
            if not all(map(is_, ours, map(packed.__getitem__, numbers))):
                return False
    return True


def _are_views(dataset: Any, numbers: Sequence[int], graphs: list[Any]) -> bool:
    model, chosen = dataset._data, np.array(numbers)
    if type(model) is not Data and set(map(len, graphs)) != {len(model.stores)}:
        return False
    for store in model.stores:
        mappings = _mappings(model, store, graphs)
        if set(map(frozenset, mappings)) != {frozenset(store._mapping)}:
            return False
        slices = dataset.slices if store._key is None else dataset.slices.get(store._key, {})
        for name, packed in store._mapping.items():
            if isinstance(packed, Tensor):
                dim, bounds = model.__cat_dim__(name, packed, store), slices[name].numpy()
                views = [*map(itemgetter(name), mappings)]
                if not _view(packed, dim, bounds[chosen], bounds[chosen + 1], views):
                    return False
    return True


def _view(packed: Tensor, dim: int, starts: Any, stops: Any, views: list[Any]) -> bool:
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
