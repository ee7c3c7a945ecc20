"""Measures a data set that is to be padded, in the quickest way that it allows."""

from collections.abc import Collection
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils.data import IterableDataset

from collate._graphs.measuring import SizeTable
from collate._graphs.pyg.levels import Levels, levels_of
from collate._graphs.pyg.packed import PackedGraphs
from collate._graphs.store import GraphStore, stored_levels
from collate.pyg._collater import FOR_PYG
from collate.pyg._picking import beneath_subsets, can_pick

_GRAPHS_READ_TWICE = 1024  # Enough to notice a transform that changes one graph in a hundred.


class Survey(NamedTuple):
    """What the attributes belong to, and each graph's sizes."""

    levels: Levels
    table: SizeTable
    sizes_vary: bool = False
    """Whether a graph may have other sizes each time, as under a random transform."""


def survey(dataset: Any, excluded: Collection[str]) -> Survey:
    """Refuse what cannot be padded."""
    if isinstance(dataset, IterableDataset) or not len(dataset):
        raise ValueError(
            "pad needs a data set with a length, and a graph in it, such as a GraphStore"
        )
    found = _survey(dataset, excluded)
    if found.levels.problems:
        raise ValueError(f"cannot pad: {found.levels.problems[0]}")
    return found


def _survey(dataset: Any, excluded: Collection[str]) -> Survey:
    inner, indices = beneath_subsets(dataset, range(len(dataset)))
    if isinstance(inner, GraphStore):
        if not inner._pyg:
            raise ValueError(
                "pad needs a store of PyG's own graphs; GraphStore(map(to_pyg, store)) makes one"
            )
        return Survey(*stored_levels(inner[np.asarray(indices)], excluded))
    if can_pick(inner) and inner.transform is None:
        with suppress(*FOR_PYG):
            levels = Levels([(PackedGraphs(inner, indices), slice(None))], {}, excluded)
            return Survey(levels, levels.table)
    with torch.random.fork_rng(devices=()):
        levels, again = (
            levels_of(map(dataset.__getitem__, range(len(dataset))[:count]), excluded)
            for count in (None, _GRAPHS_READ_TWICE)
        )
    # A few graphs may not show every set, but the nodes and the edges come first.
    second = again.table.totals
    first = levels.table.totals[: len(second), : second.shape[1]]
    return Survey(levels, levels.table, not np.array_equal(first, second))
