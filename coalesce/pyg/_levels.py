"""Guesses whether an attribute belongs to the nodes, the edges or the graph."""

import warnings
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from coalesce.pyg._rules import is_conventional
from coalesce.pyg._store import Store

_END_OF_SUFFIX = {
    **dict.fromkeys(("s", "src", "source"), "source"),
    **dict.fromkeys(("t", "dst", "target"), "target"),
}


def guess_level(store: Store, name: str, sizes: Mapping[str, Tensor]) -> str:
    """Return the level whose sizes are the attribute's lengths. Names break ties."""
    lengths = store.lengths(name)
    counts = {level: each.tolist() for level, each in sizes.items()}
    fitting = [level for level, each in counts.items() if lengths in (each, [sum(each)])]
    is_one_each = lengths is not None and set(lengths) == {1}
    if not fitting or (name == "y" and is_one_each):
        return "context"
    if (end := _END_OF_SUFFIX.get(name.rpartition("_")[2], "")) in fitting:
        return end
    if "edge" in name and "edge" in sizes:
        return "edge" if "edge" in fitting else "context"
    # In `HeteroData`, the store that an attribute is in says what it describes.
    if is_conventional(name) or store.key is not None:
        return fitting[0]
    # A square matrix, such as a crystal's cell, is as likely to describe the whole graph.
    shape = list(getattr(store[name], "shape", ()))
    is_square = len(shape) == 2 and set(lengths or ()) == {shape[1]} and not store.is_sparse(name)
    advice = f"say which with levels={{{name!r}: ...}}"
    if len(fitting) > 1 and max(lengths or [0]) > 1:
        raise ValueError(f"{name!r} has a row for each {' and for each '.join(fitting)}; {advice}")
    if any(lengths or ()) and (len(fitting) > 1 or is_one_each or is_square):
        # Either way, its batches are those of PyG.
        warnings.warn(
            f"from_pyg: {name!r} is taken for a feature of each {fitting[0]}, but its length suits "
            f"another level too; {advice}",
            stacklevel=1,
        )
    return fitting[0]


def per_component(store: Store, name: str, value: Any) -> Any:
    """Return a graph-level attribute with a row or an entry for each graph."""
    lengths, count = store.lengths(name), store.count
    if isinstance(value, (int, float)):
        return torch.tensor([value], device=store.device)
    if not isinstance(value, Tensor):
        return value if store.is_batch and isinstance(value, list) else [value]
    if lengths is None:
        return value[None]
    if lengths in ([1] * count, [count]):
        return value
    if len(lengths) != count:
        raise ValueError(
            f"{name!r} has {len(value)} rows: not one per node, edge or graph; "
            "say what it is with levels= or node_ids="
        )
    if value.layout != torch.strided and count == 1:
        return [value]
    parts = value.split(lengths)
    return torch.stack(parts) if len(set(lengths)) == 1 else list(parts)
