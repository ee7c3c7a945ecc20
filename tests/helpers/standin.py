"""A device that computes on the CPU but keeps an accelerator's rules.

Setting it up changes torch for good, so it is imported only in processes of their own.
"""

from contextlib import contextmanager
from dataclasses import dataclass, field
from types import SimpleNamespace

import torch
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

_setup_privateuseone_for_python_backend("standin")
DEVICE = torch.device("standin", 0)
STATE = SimpleNamespace(is_like_mps=False, counts=[])
"""Like MPS before torch 2.13, it can do without float64, and scatter integers in int32."""

_COPIES = ("_to_copy", "copy_")
# These take their indices from the CPU too.
_INDEXING = ("index", "index_put_", "index_put", "_index_put_impl_")
# The host must see the data to know the result, or its shape.
_WAITING = ("_local_scalar_dense", "equal", "nonzero", "masked_select", "bincount", "_unique2")
_SCANS = ("cummax", "cummin", "cumsum", "cumprod")


class OnDevice(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, inner):
        if inner.dtype in (torch.float64, torch.complex128) and STATE.is_like_mps:
            raise TypeError("this device has no float64")
        wrapper = torch.Tensor._make_wrapper_subclass(
            cls,
            inner.shape,
            inner.stride(),
            inner.storage_offset(),
            dtype=inner.dtype,
            device=DEVICE,
        )
        wrapper.inner = inner
        return wrapper

    def __repr__(self):
        return f"OnDevice({self.inner})"

    def tolist(self):
        return self.cpu().tolist()

    @classmethod
    def __torch_dispatch__(cls, operator, types, args=(), kwargs=None):
        return _run(operator, args, kwargs or {})


def _run(operator, args, kwargs):
    name, target = operator.overloadpacket.__name__, kwargs.get("device")
    tensors = [one for one in tree_leaves((args, kwargs)) if isinstance(one, torch.Tensor)]
    is_here = any(isinstance(one, OnDevice) for one in tensors)
    if not is_here and getattr(target, "type", None) != DEVICE.type:
        return operator(*args, **kwargs)

    strays = [one for one in tensors if not isinstance(one, OnDevice) and one.dim()]
    if name in _INDEXING and isinstance(args[0], OnDevice):
        strays = [one for one in strays if not any(one is index for index in args[1])]
    if is_here and strays and name not in _COPIES:
        raise RuntimeError(f"{operator} was given tensors on two devices")
    _keep_the_rules(name, args)
    leaves = is_here and (
        (name == "copy_" and not isinstance(args[0], OnDevice)) or (target and target.type == "cpu")
    )
    waits = bool(
        (leaves and name in _COPIES)
        or name in _WAITING
        or (name == "repeat_interleave" and kwargs.get("output_size") is None)
        or (name == "index" and any(one.dtype == torch.bool for one in tensors[1:]))
    )

    plain, options = tree_map_only(OnDevice, lambda one: one.inner, (args, kwargs))
    result = operator(*plain, **{**options, **({"device": torch.device("cpu")} if target else {})})
    if STATE.is_like_mps and name.startswith("scatter_add") and result.dtype == torch.int64:
        result.copy_(result.int())
    for count in STATE.counts:
        count.add(operator, result, waits)
    if leaves:
        return result
    wrapped = tree_map_only(torch.Tensor, OnDevice, result)
    return return_and_correct_aliasing(operator, args, kwargs, wrapped) if is_here else wrapped


def _keep_the_rules(name, args):
    how = args[4] if name.startswith("scatter_reduce") else None
    if how == "prod" and torch.are_deterministic_algorithms_enabled():
        raise RuntimeError("scatter_reduce has no deterministic product")
    if how and STATE.is_like_mps and args[0].dtype == torch.int64:
        raise RuntimeError(f"this device cannot scatter int64 by {how}")
    if name in _SCANS and args[0].dim() > 1 and args[1] % args[0].dim() < args[0].dim() - 1:
        raise RuntimeError(f"CUDA would run {name} with one thread for each column")


class Factories(TorchDispatchMode):
    """Sees the calls that name the device but take no tensor on it."""

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        return _run(operator, args, kwargs or {})


# `torch.tensor(..., device=...)` switches modes off, and needs only these two.
_library = torch.library.Library("aten", "IMPL", "PrivateUse1")
_library.impl(
    "empty_strided",
    lambda size, stride, dtype=None, **_: OnDevice(torch.empty_strided(size, stride, dtype=dtype)),
)
_library.impl("_copy_from", lambda source, target, *_: (target.inner.copy_(source), target)[1])


@dataclass
class Count:
    """An operation reaches the dispatcher, and is neither a view nor an `empty`."""

    operations: list[str] = field(default_factory=list)
    waits: int = 0
    made: list[tuple[torch.dtype, int]] = field(default_factory=list)
    """The dtype and size of each new tensor."""

    def add(self, operator, result, waits):
        name = operator.overloadpacket.__name__
        if not (operator.is_view or "empty" in name or name == "_unsafe_view"):
            self.operations.append(name)
            self.waits += waits
            results = [one for one in tree_leaves(result) if isinstance(one, torch.Tensor)]
            self.made += [(one.dtype, one.numel()) for one in results if not name.endswith("_")]


@contextmanager
def counting():
    STATE.counts.append(count := Count())
    try:
        yield count
    finally:
        STATE.counts.pop()
