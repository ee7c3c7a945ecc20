"""Chooses the quickest way to a batch: from a store, packed tensors or a list, or by PyG."""

import logging
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from torch_geometric.data import Data, HeteroData
from torch_geometric.data.data import BaseData
from torch_geometric.loader import dataloader

from coalesce.pyg import to_pyg
from collate._graphs.batching import Chosen
from collate._graphs.constraints import Budget
from collate._graphs.pyg.assembling import assemble
from collate._graphs.pyg.cache import take_out, verify_cache
from collate._graphs.pyg.levels import Levels
from collate._graphs.pyg.listed import ListedGraphs
from collate._graphs.pyg.packed import PackedGraphs
from collate._graphs.pyg.padded import PaddedGraphs
from collate._graphs.pyg.source import Graphs, is_nested
from collate._graphs.store import stored_graphs
from collate.pyg._picking import Picked, beneath_subsets, can_pick, handed_over

# Graphs that do not fit together go to PyG too, so that the error is the one that users know.
FOR_PYG = (RuntimeError, IndexError, TypeError, ValueError, AttributeError, KeyError)
_log = logging.getLogger("collate")


def prepare_for_workers(dataset: Any) -> None:
    """Do once what each worker would do in every epoch."""
    with suppress(*FOR_PYG):
        if (inner := beneath_subsets(dataset, [])[0]).transform is None:
            verify_cache(inner)


class Collater(dataloader.Collater):  # type: ignore[misc]
    """PyG's own goes through tuples and dicts of graphs, and calls this on each list of them."""

    takes_picked = True
    padding: tuple[Levels, Budget] | None = None

    def __call__(self, batch: Any) -> Any:
        """Join a list of items, or the graphs that were `Picked` or `Chosen`."""
        if isinstance(batch, Chosen) and batch.is_untouched:
            return self._from_store(batch.store, batch.indices)
        if not batch and (picked := handed_over.get()):
            batch = picked
            handed_over.set(None)
        if isinstance(batch, Picked):
            dataset, indices = beneath_subsets(*batch)
            if not can_pick(dataset):
                batch = [dataset[index] for index in indices]
            elif dataset.transform is not None:
                _log.debug("not from packed tensors: the data set has a transform")
                batch = take_out(dataset, indices)
            elif (
                joined := self._try("packed tensors", PackedGraphs, dataset, indices)
            ) is not None:
                return joined
            else:
                batch = take_out(dataset, indices)
        if self.padding:
            listed = ListedGraphs(batch, self.exclude_keys or ())
            return self._assemble(listed.conform(self.padding[0].models), "a list")
        are_graphs = isinstance(batch[0], (Data, HeteroData))
        if are_graphs and (joined := self._try("a list", ListedGraphs, batch)) is not None:
            return joined
        _log.debug("joining %d of %s by PyG's collater", len(batch), type(batch[0]).__name__)
        _check_nothing_vanishes(batch, self.exclude_keys or ())
        return super().__call__(batch)

    def _from_store(self, store: Any, indices: Sequence[int]) -> Any:
        if store._pyg:
            return self._assemble(stored_graphs(store, indices), "a store")
        if self.follow_batch or self.exclude_keys:
            raise ValueError("follow_batch and exclude_keys need a store of PyG's own graphs")
        return to_pyg(store.take(indices), as_batch=True)

    def _try(self, way: str, source: Callable[..., Graphs], *given: Any) -> Any:
        try:
            return self._assemble(source(*given), way)
        except FOR_PYG as reason:
            _log.debug("not from %s: %s", way, reason)
            return None

    def _assemble(self, graphs: Graphs, way: str) -> Any:
        padded = PaddedGraphs(graphs, *self.padding) if self.padding else None
        batch = assemble(padded or graphs, self.follow_batch, self.exclude_keys)
        if padded:
            padded.add_masks(batch)
        _log.debug("joined %d graphs from %s", graphs.count, way)
        return batch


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
    elif is_nested(item):
        for key in item if isinstance(item, Mapping) else range(len(item)):
            if key not in excluded:
                yield (*path, key)
                yield from _names_in(item[key], excluded, (*path, key))
