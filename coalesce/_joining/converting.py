"""Brings integers to the `dtype` that `concat` was asked for, and checks that none overflows."""

from collections.abc import Sequence

import torch
from torch import Tensor

from coalesce._torch.private import assert_when_run, is_traced, unwrapped

SIGNED = (torch.int64, torch.int32, torch.int16, torch.int8)
_INTEGERS = (*SIGNED, torch.uint8, torch.uint16, torch.uint32, torch.uint64)


def check_dtypes(dtypes: list[torch.dtype], wanted: torch.dtype) -> None:
    """Require integers, of the inputs and of the result."""
    if wanted not in _INTEGERS:
        raise TypeError(f"dtype must be one of torch's integer dtypes; got {wanted!r}")
    for dtype in dict.fromkeys(dtypes):
        if dtype not in _INTEGERS:
            raise TypeError(
                f"tensors[{dtypes.index(dtype)}] has dtype {dtype}; dtype= converts only integers"
            )


def convert(tensors: Sequence[Tensor], dtype: torch.dtype) -> list[Tensor]:
    """Return the inputs in `dtype`, or in a narrower one that copying them will widen."""
    return [
        tensor if _is_within(tensor.dtype, dtype) else _checked(tensor, number, dtype)
        for number, tensor in enumerate(tensors)
    ]


def _is_within(source: torch.dtype, target: torch.dtype) -> bool:
    return source == target or (
        source in SIGNED and target in SIGNED and source.itemsize < target.itemsize
    )


def _checked(tensor: Tensor, number: int, dtype: torch.dtype) -> Tensor:
    out, wide = tensor.to(dtype), tensor.long()
    overflows = out.long() != wide
    if torch.uint64 in (tensor.dtype, dtype):
        overflows = overflows | (wide < 0)
    if is_traced():
        assert_when_run(~overflows.any(), "an input overflows dtype")
    # Under `vmap`, only the whole batch can be branched on.
    elif unwrapped(overflows).any():
        raise overflow(number, dtype)
    return out


def overflow(number: int, dtype: torch.dtype) -> ValueError:
    """Return the error for an input that `dtype` cannot hold."""
    return ValueError(f"tensors[{number}] overflows {dtype}; use a wider dtype")
