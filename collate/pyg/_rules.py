"""Asks PyG how it shifts an attribute, once for each kind of attribute."""

import os
from collections.abc import Callable
from functools import cache
from typing import Any

import torch
import torch_geometric
from torch import Tensor
from torch_geometric.data import Data, HeteroData

StoreKey = str | tuple[str, str, str] | None
"""A node type, an edge type, or `None` for the attributes of the whole graph."""
Sources = tuple[StoreKey, ...]

_FOLDER_OF_PYG = os.path.dirname(torch_geometric.__file__)
# No other number of a probe is as large, so that an answer shows which count it is.
_MANY_NODES = 1 << 40


def shifting_counts(model: Any, key: StoreKey, name: str, value: Any) -> Sources | None:
    """Return whose node counts shift an attribute: none, one, or one for each of its rows.

    `None` says that each graph must be asked. `model` is of one of PyG's own classes.
    """
    form = (value.dtype, value.dim()) if isinstance(value, Tensor) else None
    return _probe(type(model).__inc__, type(model) is Data, key, name, form)


@cache
def _probe(
    rule: Callable[..., Any], is_plain: bool, key: StoreKey, name: str, form: Any
) -> Sources | None:
    # A rule that has been patched in may depend on anything.
    if not getattr(getattr(rule, "__code__", None), "co_filename", "").startswith(_FOLDER_OF_PYG):
        return None
    graph = Data() if is_plain else HeteroData()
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
