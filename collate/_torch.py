"""The uses that `collate` makes of torch's private names."""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.autograd import forward_ad
from torch.utils.data._utils.collate import collate, default_collate_fn_map


def register_collation(kind: type, join: Callable[[Any], Any]) -> None:
    """Have torch's `default_collate` give lists of `kind` to `join`."""
    default_collate_fn_map[kind] = lambda items, **_: join(items)


def is_called_by_default_collate() -> bool:
    """Return whether the function that asks this was called by torch's `default_collate`."""
    return sys._getframe(2).f_code is collate.__code__


def is_recorded() -> bool:
    """Return whether a compiler or a tracer may be recording, so that data must choose no path."""
    return (
        torch.compiler.is_compiling()
        or torch._C._is_tracing()
        or torch._C._len_torch_dispatch_stack() > 0
    )


def is_wrapped(tensor: Tensor) -> bool:
    """Return whether `torch.func` wraps a tensor. Its `numpy()` may then point at no memory."""
    return torch._C._functorch.is_functorch_wrapped_tensor(tensor)


def is_tracked(tensor: Tensor) -> bool:
    """Return whether a copy of the bytes alone would lose a derivative, or `vmap`'s batch."""
    return (
        tensor.requires_grad
        or is_wrapped(tensor)
        or (forward_ad._current_level >= 0 and forward_ad.unpack_dual(tensor).tangent is not None)
    )


def index_array(indices: Tensor) -> NDArray[np.int64]:
    """Return a view on the CPU, also inside `torch.func.grad`, where `numpy()` refuses."""
    while is_wrapped(indices):
        indices = torch._C._functorch.get_unwrapped(indices)
    with torch._C._DisableFuncTorch():
        return (indices if indices.is_cpu else indices.cpu()).numpy()
