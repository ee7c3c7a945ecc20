"""Checks on the arguments that torch_scatter's functions share."""

from collections.abc import Collection
from typing import Any

import torch
from torch import Tensor

from coalesce._common.checks import check_leaf, kind_of
from coalesce._common.reductions import Reduction
from coalesce._common.values import Leaf
from coalesce._torch.arrays import check_array


def check_tensors(src: Any, index: Any, name: str, out: Any = None) -> None:
    """Require tensors on one device: `src`, an integer `index`, and an `out` like `src`."""
    given = {"src": src, name: index} if out is None else {"src": src, name: index, "out": out}
    for argument, tensor in given.items():
        if not isinstance(tensor, Tensor):
            raise TypeError(f"{argument} must be a tensor; got {type(tensor).__name__}")
        check_array(tensor, argument)
        if tensor is not src and tensor.device != src.device:
            raise ValueError(
                f"{argument} is on {tensor.device}; it must be on {src.device}, as src is"
            )
    if index.dtype != torch.int64 and kind_of(index) not in "iu":
        raise TypeError(f"{name} must have an integer dtype; got {index.dtype}")
    if out is not None and out.dtype != src.dtype:
        raise TypeError(f"out has dtype {out.dtype}; it must have that of src, {src.dtype}")
    if index.dim() > src.dim():
        raise ValueError(
            f"{name} has shape {tuple(index.shape)}; "
            f"it must have no more dimensions than src, of shape {tuple(src.shape)}"
        )


def check_dim(dim: int, src: Tensor) -> int:
    """Return `dim` counted from the front."""
    if not -src.dim() <= dim < src.dim():
        raise IndexError(f"dim is {dim}, but src has shape {tuple(src.shape)}")
    return dim % src.dim()


def last_dim(index: Tensor, name: str) -> int:
    """Return the axis that the segment and gather functions work along."""
    if not isinstance(index, Tensor):
        raise TypeError(f"{name} must be a tensor; got {type(index).__name__}")
    if not index.dim():
        raise ValueError(f"{name} must have at least one dimension")
    return index.dim() - 1


def length_of_out(out: Tensor, src: Tensor, dim: int) -> int:
    """Return how long `out` is along `dim`; elsewhere it must have the shape of `src`."""
    if out.dim() != src.dim() or any(
        [out.shape[axis] != src.shape[axis] for axis in range(src.dim()) if axis != dim]
    ):
        raise ValueError(
            f"out has shape {tuple(out.shape)}; it must match src, {tuple(src.shape)}, "
            f"except along dim {dim}"
        )
    return out.shape[dim]


def check_dtype(src: Tensor, reduction: Reduction) -> None:
    """Require a dtype that `reduction` takes."""
    check_leaf(Leaf("src", src, reduction), src.shape[0], "id")


def check_floats(src: Tensor, function: str) -> None:
    """Require real floats, with the exception that torch_scatter raises."""
    if not src.is_floating_point():
        raise ValueError(f"src has dtype {src.dtype}; {function} needs real floats")


def check_reduce(reduce: str, names: Collection[str]) -> str:
    """Require one of a dispatching function's names."""
    if not isinstance(reduce, str) or reduce not in names:
        raise ValueError(f"reduce must be one of {', '.join(names)}; got {reduce!r}")
    return reduce
