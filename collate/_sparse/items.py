"""Checks and joins the arrays of a batch's items, naming the item in every error."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import get_worker_info

import coalesce
from coalesce._torch.arrays import to_tensor


def in_worker() -> bool:
    """Return whether this is a DataLoader worker, whose batches travel in shared memory."""
    return get_worker_info() is not None


def as_tensor(array: Any, name: str) -> Tensor:
    """Return a tensor or a NumPy array of numbers as a tensor."""
    if isinstance(array, Tensor):
        return array
    if not isinstance(array, np.ndarray) or array.dtype.kind not in "biufc":
        found = f"dtype {array.dtype}" if isinstance(array, np.ndarray) else type(array).__name__
        raise TypeError(f"{name} must be a tensor or a NumPy array of numbers; got {found}")
    return to_tensor(array)


def check_rows(tensor: Tensor, rows: int, name: str) -> Tensor:
    """Require one row per coordinate."""
    if not (shape := tensor.shape) or shape[0] != rows:
        raise ValueError(
            f"{name} has shape {tuple(shape)}; it must have {rows} rows, one per coordinate"
        )
    return tensor


def join(parts: Sequence[Tensor], name: str, **options: Any) -> Tensor:
    """Concatenate one tensor per item. `name` has a `{}` for the item's number.

    An item without rows has no say in the dtype or the shape.
    """
    model = next((part for part in parts if part.shape[0]), parts[0])
    tensors = [part if part.shape[0] or part is model else model[:0] for part in parts]
    try:
        return coalesce.concat(tensors, **options)
    except (ValueError, RuntimeError):
        for number, part in enumerate(tensors):
            where = name.replace("{}", str(number), 1)
            if not _can_promote(part.dtype, model.dtype):
                raise TypeError(
                    f"{where} has dtype {part.dtype}, which cannot join {model.dtype}"
                ) from None
            if (part.shape[1:], part.device) != (model.shape[1:], model.device):
                raise ValueError(
                    f"{where} has shape {tuple(part.shape)} on {part.device}; it "
                    f"must match {tuple(model.shape)} on {model.device} except in its rows"
                ) from None
        raise


def _can_promote(one: torch.dtype, other: torch.dtype) -> bool:
    try:
        torch.promote_types(one, other)
    except RuntimeError:
        return False
    return True


def stack(values: list[Any], key: str) -> Tensor | list[Any]:
    """Return one value for each item as a tensor, if they are numbers or arrays of numbers."""
    if not values or not all(map(_is_numeric, values)):
        return values
    for number, value in enumerate(values):
        if (shape := tuple(np.shape(value))) != tuple(np.shape(values[0])):
            raise ValueError(
                f"item {number}: {key} has shape {shape}; it must be {tuple(np.shape(values[0]))}, "
                "as in item 0. A value with a row for each coordinate belongs in row_keys"
            )
    return torch.stack(
        [as_tensor(one if isinstance(one, Tensor) else np.asarray(one), key) for one in values]
    )


def _is_numeric(value: Any) -> bool:
    if isinstance(value, (np.ndarray, np.generic)):
        return value.dtype.kind in "biufc"
    return isinstance(value, (Tensor, int, float))
