"""What PyG does with each attribute when it batches, and where a `Graph` would differ."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from coalesce._common.types import Array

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


def is_id_matrix(value: Any) -> bool:
    """Return whether `value` could be an edge index."""
    if not isinstance(value, Tensor) or value.layout != torch.strided or value.dim() != 2:
        return False
    return len(value) > 0 and not (value.is_floating_point() or value.dtype == torch.bool)


def end_name(attribute: str, row: int) -> str:
    """Return the name of the node set that one row of a bipartite index points into."""
    return f"{attribute}:{row}"
