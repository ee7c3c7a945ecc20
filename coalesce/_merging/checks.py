"""Checks on the arguments of a merge that may be tensors."""

import warnings
from typing import Any

from torch import Tensor

from coalesce._common import checks
from coalesce._common.reductions import Reduce
from coalesce._common.types import Array
from coalesce._common.values import Leaf, flatten
from coalesce._torch.arrays import check_array, device_of
from coalesce._torch.private import is_traced

_SUSPICIOUS_COLUMNS = 64


def check_coords(coords: Any, name: str, *, transposed: bool = False) -> None:
    """Check `(N, D)` coordinates or `(K, E)` edges, and warn of edges passed as rows."""
    check_array(coords, name)
    checks.check_coords(coords, name, transposed=transposed)
    if is_traced():
        return
    size, width = coords.shape[::-1] if transposed else coords.shape
    checks.check_row_count(size, name)
    if size == 2 and width > _SUSPICIOUS_COLUMNS:
        advice = "(N, D) rows, use coalesce" if transposed else "(2, E) edges, use coalesce_edges"
        warnings.warn(f"{name} has shape {tuple(coords.shape)}; for {advice}", stacklevel=3)


def checked_leaves(
    values: Any, reduce: Reduce, owners: Tensor | Array, per: str, name: str = "values"
) -> list[Leaf]:
    """Return the arrays in `values`, each with a row per row of `owners` and on its device."""
    leaves, device = flatten(values, reduce, name), device_of(owners)
    for leaf in leaves:
        check_array(leaf.array, leaf.name, device)
        checks.check_leaf(leaf, owners.shape[0], per)
    return leaves
