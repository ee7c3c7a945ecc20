"""Every use of torch's private APIs, so that a new release of torch can break only this file."""

import sys
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import Tensor
from torch._compile import _disable_dynamo
from torch.autograd import forward_ad
from torch.compiler import is_compiling
from torch.fx._pytree import register_pytree_flatten_spec
from torch.utils import _pytree


def is_traced() -> bool:
    """Return whether a compiler or an exporter is recording, so that data cannot be read."""
    return (
        is_compiling()
        or torch._C._is_tracing()
        or (torch._C._len_torch_dispatch_stack() > 0 and _is_making_fx())
    )


def _is_making_fx() -> bool:
    return torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.PROXY) is not None


def is_eager() -> bool:
    """Return whether tensors are plain memory: not traced, nor wrapped by `torch.func`."""
    return not (is_traced() or torch._C._are_functorch_transforms_active())


def is_forward_mode() -> bool:
    """Return whether forward-mode differentiation is under way."""
    return forward_ad._current_level >= 0


def uncompiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """Hide `function` from `torch.compile`, which after a graph break enters all that is called."""
    hidden = _disable_dynamo(function)
    # Calling that would import the compiler, which takes seconds.
    return lambda *arguments: (hidden if "torch._dynamo" in sys.modules else function)(*arguments)


def is_legacy_batched(tensor: Tensor) -> bool:
    """Return whether `tensor` is in torch's older vmap, as in `jacobian(vectorize=True)`."""
    return torch._C._functorch.is_legacy_batchedtensor(tensor)


def unwrapped(tensor: Tensor) -> Tensor:
    """Return what lies beneath the wrappers of `torch.func`; under `vmap`, the whole batch."""
    while torch._C._functorch.is_functorch_wrapped_tensor(tensor):
        tensor = torch._C._functorch.get_unwrapped(tensor)
    return tensor


def outside_transforms() -> AbstractContextManager[Any]:
    """Keep `torch.func` from wrapping tensors within a `with` block."""
    return torch._C._DisableFuncTorch()


def edit_counts(tensors: list[Tensor]) -> list[int]:
    """Return how often each was edited in place, as far as torch keeps count."""
    return [0 if tensor.is_inference() else tensor._version for tensor in tensors]


def count_views(tensors: list[Tensor]) -> list[int]:
    """Return how many tensors share the memory of each, give or take a constant."""
    return [torch._C._storage_Use_Count(tensor.untyped_storage()._cdata) for tensor in tensors]


def is_view(tensor: Tensor) -> bool:
    """Return whether `tensor` is a view of another."""
    return tensor._is_view()


def assert_when_run(condition: Tensor, message: str) -> None:
    """Make traced code check a one-element tensor each time that it runs."""
    torch._assert_async(condition, message)


def assert_of_shapes(condition: bool) -> None:
    """Check a fact about sizes that the compiler may not know yet."""
    torch._check(condition)


def sparse_entries(tensor: Tensor) -> tuple[Tensor, Tensor]:
    """Return the indices and values of a sparse COO tensor, coalesced or not."""
    return tensor._indices(), tensor._values()


def shared_storage(size: int) -> torch.UntypedStorage:
    """Allocate bytes in shared memory, which `share_memory_` would only copy to."""
    storage: torch.UntypedStorage = torch.UntypedStorage._new_shared(size)
    return storage


def register_record(
    record: type,
    children: tuple[str, ...],
    flatten: Callable[[Any], tuple[list[Any], Any]],
    unflatten: Callable[[Iterable[Any], Any], Any],
) -> None:
    """Let torch's tools see into a record. `children` names what `flatten` returns first."""

    def flatten_with_keys(value: Any) -> tuple[list[Any], Any]:
        parts, structure = flatten(value)
        return list(zip(map(_pytree.GetAttrKey, children), parts, strict=True)), structure

    _pytree.register_pytree_node(
        record,
        flatten,
        unflatten,
        serialized_type_name=f"coalesce.{record.__name__}",
        flatten_with_keys_fn=flatten_with_keys,
    )
    # Exported programs of torch 2.6 look their arguments up in this second registry.
    register_pytree_flatten_spec(record, lambda value, _spec: flatten(value)[0])


def tree_leaves(tree: Any) -> list[Any]:
    """Return what nested lists, dicts and registered records hold."""
    return _pytree.tree_leaves(tree)


def map_tensors(function: Callable[[Tensor], Tensor], tree: Any) -> Any:
    """Return `tree` with `function` applied to each tensor in it."""
    return _pytree.tree_map_only(Tensor, function, tree)
