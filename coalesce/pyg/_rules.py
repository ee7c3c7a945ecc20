"""Asks PyG what it does with each attribute when it batches, for `from_pyg` and for the loader."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from coalesce._common.extras import require
from coalesce._common.types import Array

StoreKey = str | tuple[str, str, str] | None
"""A node type, an edge type, or `None` for the attributes of the whole graph."""
Sources = tuple[StoreKey, ...]

# No other number of a probe is as large, so that an answer shows which count it is.
_MANY_NODES = 1 << 40

_LEVELS = ("node", "edge", "context")
_CONVENTIONAL = ("x", "y", "z", "pos", "feat", "batch", "n_id", "e_id", "normal", "norm")

ORIGINS = "_coalesce_origins"
"""Where `to_pyg` records each feature's level and node set, by store and name."""


class Rule(NamedTuple):
    """A value's `__cat_dim__` and `__inc__`. The latter is `None` where PyG cannot tell."""

    cat_dim: Any
    increment: Array | None

    def shifts_by(self, counts: Sequence[int]) -> bool:
        """Return whether matrices are joined by column, with each row shifted by its count."""
        step = self.increment
        if step is None or self.cat_dim not in (-1, 1) or step.size not in (1, len(counts)):
            return False
        return step.ravel().tolist() * (len(counts) // step.size) == list(counts)

    def row_counts(self, rows: int) -> list[int] | None:
        """Return each row's own shift, if it has one, as the two ends of bipartite edges do."""
        step = self.increment
        if step is None or self.cat_dim not in (-1, 1) or step.shape != (rows, 1):
            return None
        return [int(count) for count in step[:, 0].tolist()]


def rule_of(data: Any, store: Any, name: str, value: Any) -> Rule:
    """Ask `data`, whose class may have rules of its own."""
    return Rule(data.__cat_dim__(name, value, store), increment_of(data, store, name, value))


def increment_of(data: Any, store: Any, name: str, value: Any) -> Array | None:
    """Return what `data` would add to the next graph's value, or `None` if it cannot tell."""
    try:
        step = data.__inc__(name, value, store)
        return np.array(step if isinstance(step, int) else torch.as_tensor(step).tolist())
    except (RuntimeError, TypeError, ValueError, AttributeError):
        # PyG could not batch this either, as when it cannot count the nodes.
        return None


def shifting_counts(model: Any, key: StoreKey, name: str, value: Any) -> Sources | None:
    """Return whose node counts shift an attribute: none, one, or one for each of its rows.

    `None` says that each graph must be asked. `model` is of one of PyG's own classes.
    """
    form = (value.dtype, value.dim()) if isinstance(value, Tensor) else None
    return _probe(type(model).__inc__, type(model).__name__ == "Data", key, name, form)


@cache
def _probe(
    rule: Callable[..., Any], is_plain: bool, key: StoreKey, name: str, form: Any
) -> Sources | None:
    pyg = require("torch_geometric", "pyg")
    # A rule that has been patched in may depend on anything.
    file = getattr(getattr(rule, "__code__", None), "co_filename", "")
    if not file.startswith(os.path.dirname(pyg.__file__)):
        return None
    graph = pyg.data.Data() if is_plain else pyg.data.HeteroData()
    store = graph.stores[0] if key is None else graph[key]
    counted: dict[int, StoreKey] = {}
    for number, one in enumerate(dict.fromkeys(key[::2]) if isinstance(key, tuple) else [key]):
        (store if one is None else graph[one]).num_nodes = count = _MANY_NODES << number
        counted[count] = one
    if is_plain or isinstance(key, tuple):
        store.edge_index = torch.zeros(2, 3, dtype=torch.int64)
    value = 1 if form is None else torch.ones([2] * form[1], dtype=form[0])
    try:
        step = rule(graph, name, value, store)
    except (AttributeError, KeyError, TypeError):
        return None
    if type(step) is int:
        return (counted[step],) if step in counted else None if step else ()
    is_by_row = isinstance(step, Tensor) and step.shape == (2, 1)
    counts = step[:, 0].tolist() if is_by_row else [0]
    return tuple(counted[count] for count in counts) if counted.keys() >= set(counts) else None


def numbers_in(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    """Yield what PyG would shift within an attribute, each with the name that it goes by."""
    if isinstance(value, (Tensor, int, float)):
        yield name, value
    elif isinstance(value, Mapping):
        for key, item in value.items():
            yield from numbers_in(str(key), item)
    elif isinstance(value, (list, tuple)) and value and isinstance(value[0], Tensor):
        for item in value:
            yield from numbers_in(name, item)


def is_connectivity(name: Any) -> bool:
    """Return whether PyG by default takes a matrix of this name for ids, with a column per item."""
    return name == "face" or (isinstance(name, str) and "index" in name)


def is_conventional(name: str) -> bool:
    """Return whether PyG's users give this name to nodes, if its length suits them."""
    return name in _CONVENTIONAL or "node" in name or name.endswith("_mask")


def check_levels(levels: Mapping[str, str]) -> None:
    """Check what a user says that attributes belong to."""
    if unknown := {name: level for name, level in levels.items() if level not in _LEVELS}:
        raise ValueError(f"levels must be among {', '.join(_LEVELS)}; got {unknown}")


def is_id_matrix(value: Any) -> bool:
    """Return whether `value` could be an edge index."""
    if not isinstance(value, Tensor) or value.layout != torch.strided or value.dim() != 2:
        return False
    return len(value) > 0 and not (value.is_floating_point() or value.dtype == torch.bool)


def end_name(attribute: str, row: int) -> str:
    """Return the name of the node set that one row of a bipartite index points into."""
    return f"{attribute}:{row}"
