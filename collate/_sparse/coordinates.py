"""Coordinates with their item's number in column 0."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor

from coalesce._common.pickling import public
from coalesce._torch.private import is_watched
from collate._sparse.items import as_tensor, in_worker, join

SIGNED = (torch.int64, torch.int32, torch.int16, torch.int8)
_DTYPES = (torch.int32, torch.int64, torch.float32, torch.float64)


@public("collate")
def batched_coordinates(
    coords: Sequence[Any] | Tensor,
    dtype: torch.dtype = torch.int32,
    device: torch.device | str | None = None,
) -> Tensor:
    """Join the coordinates of several items, each row led by its item's number.

    Args:
        coords: `(N_i, D)` tensors or NumPy arrays, or one `(B, N, D)` stack of them.
        dtype: int32 or int64, which floor, or float32 or float64. A coordinate that the dtype
            cannot hold is an error.
        device: Where the result goes; by default, where the coordinates are.

    Returns:
        `(sum of N_i, D + 1)` coordinates. Duplicates stay, and an empty item uses up its number.

    Raises:
        TypeError: An item is not an array of real numbers.
        ValueError: There is no item, shapes do not match, or a coordinate does not fit `dtype`.

    Example:
        >>> batched_coordinates([torch.tensor([[-0.5, 2.0]]), torch.tensor([[3, 4]])])
        tensor([[ 0, -1,  2],
                [ 1,  3,  4]], dtype=torch.int32)
    """
    if dtype not in _DTYPES:
        raise ValueError(f"dtype must be int32, int64, float32 or float64; got {dtype}")
    if not len(coords):
        raise ValueError("coords is empty; it must hold at least one item")
    parts = [_as_matrix(item, f"coords[{number}]") for number, item in enumerate(coords)]
    if _concat_can_convert(parts, dtype, device):
        # Only `convert` says which value overflowed.
        with suppress(ValueError):
            return join(parts, "coords[{}]", numbered=True, shared=in_worker(), dtype=dtype)
    parts = [
        convert(part, dtype, f"coords[{number}]").to(device) for number, part in enumerate(parts)
    ]
    return join(parts, "coords[{}]", numbered=True, shared=in_worker())


def _as_matrix(item: Any, name: str) -> Tensor:
    matrix = as_tensor(item, name)
    if matrix.dim() != 2:
        raise ValueError(f"{name} has shape {tuple(matrix.shape)}; it must be (N, D)")
    return matrix


def _concat_can_convert(
    parts: list[Tensor], dtype: torch.dtype, device: torch.device | str | None
) -> bool:
    """On the CPU it checks signed integers as it writes them, which is several times quicker."""
    if dtype.is_floating_point or is_watched() or (device is not None and str(device) != "cpu"):
        return False
    return all(part.is_cpu and part.dtype in SIGNED for part in parts)


def convert(numbers: Tensor, dtype: torch.dtype, name: str) -> Tensor:
    """Convert to `dtype`, flooring for integers and refusing what it cannot hold."""
    if numbers.dtype == dtype or not numbers.numel():
        return numbers.to(dtype)
    if numbers.is_complex():
        raise TypeError(f"{name} must hold real numbers; got dtype {numbers.dtype}")
    if not numbers.is_floating_point():
        wide = numbers.long()
        converted = wide.to(dtype)
        fits = converted.long() == wide
        if numbers.dtype == torch.uint64:
            fits &= wide >= 0
    elif dtype.is_floating_point:
        converted = numbers.to(dtype)
        fits = converted.isfinite() | ~numbers.isfinite()
    else:
        floors = numbers.to(torch.promote_types(numbers.dtype, torch.float32)).floor()
        bound = -float(torch.iinfo(dtype).min)
        converted, fits = floors.to(dtype), (floors >= -bound) & (floors < bound)
    if not fits.all():
        culprit = numbers.flatten()[int(fits.byte().argmin())].item()
        raise ValueError(f"{name} holds {culprit}, which overflows or is not a value of {dtype}")
    return converted
