"""Checks on the arguments of a merge that may be tensors."""

import warnings
from typing import Any

import torch

from coalesce._common import checks
from coalesce._common.reductions import Reduce
from coalesce._common.values import Leaf, flatten
from coalesce._torch.arrays import check_array
from coalesce._torch.private import is_eager, is_forward_mode, is_traced

_SUSPICIOUS_COLUMNS = 64


def check_coords(coords: Any, name: str, *, transposed: bool = False) -> None:
    """Check `(N, D)` coordinates or `(K, E)` edges, and warn of edges passed as rows."""
    check_array(coords, name)
    size, width = checks.check_coords(coords, name, transposed=transposed)
    if is_traced() or 2 != size <= checks.MAX_ROWS:
        return
    checks.check_row_count(size, name)
    if width > _SUSPICIOUS_COLUMNS:
        advice = "(N, D) rows, use coalesce" if transposed else "(2, E) edges, use coalesce_edges"
        warnings.warn(f"{name} has shape {tuple(coords.shape)}; for {advice}", stacklevel=3)


def checked_leaves(
    values: Any, reduce: Reduce, rows: int, device: torch.device, per: str, name: str = "values"
) -> list[Leaf]:
    """Return the arrays in `values`, each with `rows` rows and on `device`."""
    leaves = flatten(values, reduce, name)
    for leaf in leaves:
        check_array(leaf.array, leaf.name, device)
        checks.check_leaf(leaf, rows, per)
    return leaves


def are_constants(leaves: list[Leaf]) -> bool:
    """Return whether the arrays are plain memory, which nothing will differentiate through."""
    for leaf in leaves:
        if getattr(leaf.array, "requires_grad", False) and torch.is_grad_enabled():
            return False
    return is_eager() and not is_forward_mode()
