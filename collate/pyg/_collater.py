"""Chooses the quickest way to a batch: from packed tensors, from a list, or by PyG."""

import logging
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from torch.utils.data import Subset
from torch_geometric.data import Data, HeteroData, InMemoryDataset
from torch_geometric.data.data import BaseData
from torch_geometric.loader import dataloader

from collate._graphs.pyg.assembling import assemble
from collate._graphs.pyg.cache import verify_cache
from collate._graphs.pyg.listed import ListedGraphs
from collate._graphs.pyg.packed import PackedGraphs
from collate._graphs.pyg.source import NoQuickWayError

# Graphs that do not fit together go to PyG too, so that the error is the one that users know.
_FOR_PYG = (
    NoQuickWayError,
    RuntimeError,
    IndexError,
    TypeError,
    ValueError,
    AttributeError,
    KeyError,
)
_READING_METHODS = ("__getitem__", "get", "indices")
_WAYS = {PackedGraphs: "packed tensors", ListedGraphs: "a list"}
_log = logging.getLogger("collate")


class Picked(NamedTuple):
    """A batch's indices into a data set, whose graphs have not been taken out yet."""

    dataset: Any
    indices: Sequence[Any]


class Picking:
    """Stands for a data set in torch's fetcher, and puts off reading it."""

    def __init__(self, dataset: Any) -> None:
        vars(self)["_dataset"] = dataset

    def __getitems__(self, indices: Sequence[Any]) -> Picked:
        return Picked(self._dataset, indices)

    # A `worker_init_fn` meets this object in place of the data set.
    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self).get("_dataset"), name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._dataset, name, value)

    def __len__(self) -> int:
        return len(self._dataset)

    def __getitem__(self, index: Any) -> Any:
        return self._dataset[index]

    def __reduce__(self) -> tuple[Any, ...]:
        return Picking, (self._dataset,)


def _beneath_subsets(dataset: Any, indices: Sequence[Any]) -> tuple[Any, Sequence[Any]]:
    if type(dataset) is not Subset:
        return dataset, indices
    return _beneath_subsets(dataset.dataset, [dataset.indices[index] for index in indices])


def may_be_packed(dataset: Any) -> bool:
    """Return whether the data set beneath any subsets gives its graphs as it holds them."""
    dataset, _ = _beneath_subsets(dataset, [])
    if not isinstance(dataset, InMemoryDataset):
        reason = "is not an InMemoryDataset"
    elif dataset.transform is not None:
        reason = "has a transform"
    elif hasattr(type(dataset), "__getitems__") or any(
        name in vars(dataset) or getattr(type(dataset), name) is not getattr(InMemoryDataset, name)
        for name in _READING_METHODS
    ):
        reason = "reads its graphs in its own way"
    else:
        return True
    _log.debug("not from packed tensors: the data set %s", reason)
    return False


def prepare_for_workers(dataset: Any) -> None:
    """Do once what each worker would do in every epoch."""
    with suppress(*_FOR_PYG):
        verify_cache(_beneath_subsets(dataset, [])[0])


class Collater(dataloader.Collater):  # type: ignore[misc]
    """PyG's own goes through tuples and dicts of graphs, and calls this on each list of them."""

    def __call__(self, batch: Any) -> Any:
        """Join a list of items, or the graphs that were `Picked`."""
        if isinstance(batch, Picked):
            dataset, indices = _beneath_subsets(*batch)
            if (
                may_be_packed(dataset)
                and (joined := self._try(PackedGraphs, dataset, indices)) is not None
            ):
                return joined
            batch = [dataset[index] for index in indices]
        are_graphs = isinstance(batch[0], (Data, HeteroData))
        if are_graphs and (joined := self._try(ListedGraphs, batch)) is not None:
            return joined
        _log.debug("joining %d of %s by PyG's collater", len(batch), type(batch[0]).__name__)
        _check_nothing_vanishes(batch, self.exclude_keys or ())
        return super().__call__(batch)

    def _try(self, source: type[PackedGraphs | ListedGraphs], *given: Any) -> Any:
        try:
            joined = assemble(source(*given), self.follow_batch, self.exclude_keys)
        except _FOR_PYG as reason:
            _log.debug("not from %s: %s", _WAYS[source], reason)
            return None
        _log.debug("joined %d graphs from %s", len(given[-1]), _WAYS[source])
        return joined


def _check_nothing_vanishes(items: Sequence[Any], excluded: Collection[Any]) -> None:
    """PyG takes the names from the first item, and drops what only later ones have."""
    first = set(_names_in(items[0], excluded))
    for number, item in enumerate(items if first or isinstance(items[0], BaseData) else ()):
        for path in _names_in(item, excluded):
            # PyG counts each graph's nodes, whether or not the first states their number.
            if path not in first and not (path[-1] == "num_nodes" and path[:-1] in first):
                raise ValueError(
                    f"item {number} of the batch has {''.join(f'[{key!r}]' for key in path)}, "
                    "which the first lacks, so it would be lost; give all the same attributes, "
                    "empty where need be, or name it in exclude_keys"
                )


def _names_in(
    item: Any, excluded: Collection[Any], path: tuple[Any, ...] = ()
) -> Iterator[tuple[Any, ...]]:
    """Yield the keys that lead to each attribute, and to each dict and store that has any."""
    if isinstance(item, BaseData) and not path:
        yield path
        for store in item.stores:
            own = () if store._key is None else (store._key,)
            if store._key not in excluded and (names := [*_names_in(store, excluded, own)]):
                yield from (*names, own)
    elif isinstance(item, Mapping):
        for key in item:
            if key not in excluded:
                yield (*path, key)
                yield from _names_in(item[key], excluded, (*path, key))
