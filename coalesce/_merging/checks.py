"""Checks on the arguments of a merge that may be tensors."""

import warnings
from typing import Any

import numpy as np
import torch
from torch.compiler import is_dynamo_compiling

from coalesce._common import checks
from coalesce._common.reductions import Reduce
from coalesce._common.values import Leaf, flatten
from coalesce._torch.arrays import can_hold, check_array
from coalesce._torch.private import is_eager, is_forward_mode, is_traced

_SUSPICIOUS_COLUMNS = 64


def check_coords(coords: Any, name: str, transposed: bool = False) -> int:
    """Check and count `(N, D)` coordinates or `(K, E)` edges. Warn of edges passed as rows."""
    check_array(coords, name)
    size, width = checks.check_coords(coords, name, transposed)
    # Comparing a traced size would fix it in the graph.
    if is_dynamo_compiling() or type(size) is not int:
        return size
    if size > checks.MAX_ROWS:  # Spares a small merge the call.
        checks.check_row_count(size, name)
    if size == 2 and not is_traced() and width > _SUSPICIOUS_COLUMNS:
        advice = "(N, D) rows, use coalesce" if transposed else "(2, E) edges, use coalesce_edges"
        warnings.warn(f"{name} has shape {tuple(coords.shape)}; for {advice}", stacklevel=3)
    return size


def checked_rows(coords: Any, columns: int, reason: str) -> Any:
    """Return integer `coords` as `(N, columns)`. One column may come as a vector."""
    check_array(coords, "coords")
    rows = coords[:, None] if coords.ndim == 1 and columns == 1 else coords
    if rows.shape[1:] != (columns,):
        expected = "(N,) or (N, 1)" if columns == 1 else f"(N, {columns})"
        raise ValueError(f"coords must have shape {expected} {reason}; got {tuple(coords.shape)}")
    size, _ = checks.check_coords(rows)
    if not is_traced():
        checks.check_row_count(size, "coords")
    return rows


def checked_leaves(
    values: Any, reduce: Reduce, rows: int, device: torch.device, per: str, name: str = "values"
) -> list[Leaf]:
    """Return the arrays in `values`, each with `rows` rows and on `device`."""
    leaves = flatten(values, reduce, name)
    for leaf in leaves:
        check_array(leaf.array, leaf.name, device)
        checks.check_leaf(leaf, rows, per)
    return leaves


def check_kind(leaf: Leaf, letters: str, need: str) -> None:
    """Require a dtype of one of NumPy's kinds, for work that is no reduction."""
    if checks.kind_of(leaf.array) not in letters:
        raise TypeError(f"{leaf.name} has dtype {leaf.array.dtype}; {need}")


def checked_fill(fill: Any, reduced: Any, name: str) -> Any:
    """Return `fill` as a value that the array `reduced` can hold."""
    if (kind := checks.kind_of(reduced)) not in "biufc":
        if kind in "SU" and _is_cut_short(fill, reduced.dtype):
            raise ValueError(f"fill={fill!r} is longer than the {reduced.dtype} of {name}")
        return fill
    fill = fill.item() if isinstance(fill, np.generic) else fill
    if not isinstance(fill, (int, float, complex) if kind == "c" else (int, float)):
        raise TypeError(f"fill must be a number like those of {name}; got {fill!r}")
    dtype = getattr(torch, reduced.dtype.name) if isinstance(reduced, np.ndarray) else reduced.dtype
    if not can_hold(dtype, fill):
        raise ValueError(f"fill={fill!r} does not fit {reduced.dtype}, which {name} is reduced to")
    return fill * 1.0 if kind in "fc" else int(fill.real)


def _is_cut_short(text: Any, dtype: np.dtype[Any]) -> bool:
    return len(np.array(text, dtype).item()) < len(np.array(text, dtype.kind).item())


def are_constants(leaves: list[Leaf]) -> bool:
    """Return whether the arrays are plain memory, which nothing will differentiate through."""
    for leaf in leaves:
        if getattr(leaf.array, "requires_grad", False) and torch.is_grad_enabled():
            return False
    return is_eager() and not is_forward_mode()
