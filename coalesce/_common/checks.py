"""Checks on the arguments of a merge, which need no torch."""

from typing import Any

import numpy as np

from coalesce._common.values import Leaf

MAX_ROWS = (1 << 31) - 1
"""The most rows in one call: bucket counts and the halves of an exact mean are sized for it."""


def kind_of(array: Any) -> str:
    """Return NumPy's letter for the kind of an array's or a tensor's dtype."""
    dtype = array.dtype
    if isinstance(array, np.ndarray):
        # No kernel has extended precision, so it can only be selected.
        return "V" if dtype.char in "gG" else str(dtype.kind)
    if dtype.is_floating_point:
        return "f"
    if dtype.is_complex:
        return "c"
    if dtype.is_signed:
        return "i"
    return "b" if str(dtype) == "torch.bool" else "u"


def check_coords(coords: Any, name: str = "coords", transposed: bool = False) -> tuple[int, int]:
    """Require integers of shape `(N, D)`, or `(D, N)` if `transposed`; return `N` and `D`."""
    if (kind := kind_of(coords)) not in "iu":
        hint = "; voxelize turns points into integer coordinates" if kind == "f" else ""
        raise TypeError(f"{name} must have an integer dtype; got {coords.dtype}{hint}")
    shape = coords.shape
    if len(shape) != 2 or shape[0 if transposed else 1] == 0:
        expected = "(K, E) with K >= 1" if transposed else "(N, D) with D >= 1"
        hint = (
            f"; for one column pass {name}[:, None]" if len(shape) == 1 and not transposed else ""
        )
        raise ValueError(f"{name} must have shape {expected}; got {tuple(shape)}{hint}")
    return (shape[1], shape[0]) if transposed else (shape[0], shape[1])


def check_leaf(leaf: Leaf, rows: int, per: str) -> None:
    """Require `rows` rows, of a dtype that the leaf's reduction accepts."""
    shape = leaf.array.shape
    if not shape or shape[0] != rows:
        raise ValueError(
            f"{leaf.name} has shape {tuple(shape)}; it must have {rows} rows, one per {per}"
        )
    takes = leaf.reduction.takes
    if takes is not None and kind_of(leaf.array) not in takes.letters:
        raise TypeError(
            f"{leaf.name} has dtype {leaf.array.dtype}; "
            f"reduce={leaf.reduction.name!r} needs {takes.words}"
        )


def check_row_count(size: int, argument: str) -> None:
    """Refuse more rows than one call supports."""
    if size > MAX_ROWS:
        raise ValueError(
            f"{argument} has {size:,} rows; one call supports at most {MAX_ROWS:,}. "
            "Use coalesce.stream.coalesce_chunks for more"
        )
