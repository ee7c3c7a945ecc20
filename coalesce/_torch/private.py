"""Every use of torch's private names. Where one is missing, only what needs it fails."""

import sys
from collections.abc import Callable, Iterable
from contextlib import nullcontext, suppress
from pkgutil import resolve_name
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.compiler import is_compiling, is_dynamo_compiling
from torch.utils.data import Subset


def _find(name: str, otherwise: Any = None) -> Any:
    def refuse(*_arguments: Any, **_options: Any) -> Any:
        raise NotImplementedError(f"this needs torch.{name}, which torch {torch.__version__} lacks")

    try:
        return resolve_name(f"torch.{name}")
    except (ImportError, AttributeError):
        return refuse if otherwise is None else otherwise


def _never(*_arguments: Any) -> bool:
    return False


_is_tracing = _find("_C._is_tracing", _find("jit.is_tracing"))
_count_dispatch_modes = _find("_C._len_torch_dispatch_stack", _never)
_is_transforming = _find("_C._are_functorch_transforms_active", _never)
_transforms = _find("_C._functorch.get_interpreter_stack", _never)
_is_exporting = _find("compiler.is_exporting", _never)
_disable_dynamo = _find("_compile._disable_dynamo", lambda function: function)
_fetch = _find("utils.data._utils.fetch._MapDatasetFetcher.fetch")
_default_collate = _find("utils.data._utils.collate:collate")

is_wrapped: Callable[[Tensor], bool] = _find("_C._functorch.is_functorch_wrapped_tensor", _never)
"""Whether `torch.func` wraps a tensor. Its `numpy()` may then point at no memory."""
is_legacy_batched: Callable[[Tensor], bool] = _find("_C._functorch.is_legacy_batchedtensor", _never)
"""Whether a tensor is in torch's older vmap, as in `jacobian(vectorize=True)`."""
outside_transforms = _find("_C._DisableFuncTorch", nullcontext)
"""Keeps `torch.func` from wrapping tensors within a `with` block."""
script_as_operator = _find("jit._builtins._register_builtin", _never)
"""Has TorchScript call an operator wherever it meets a function."""
tree_leaves: Callable[[Any], list[Any]] = _find("utils._pytree.tree_leaves")
"""Returns what nested lists, dicts and registered records hold."""
_tree_map_only = _find("utils._pytree.tree_map_only")


def is_traced() -> bool:
    """Return whether a compiler or an exporter is recording, so that data cannot be read."""
    if is_compiling() or _is_tracing():
        return True
    return bool(_count_dispatch_modes()) and (
        torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.PROXY) is not None
    )


def is_watched() -> bool:
    """Return whether anything may be recording torch's operations, fake tensors too."""
    return is_traced() or bool(_count_dispatch_modes())


def is_eager() -> bool:
    """Return whether tensors are plain memory: not traced, nor wrapped by `torch.func`."""
    return not (is_traced() or _is_transforming())


def is_forward_mode() -> bool:
    """Return whether forward-mode differentiation may be under way."""
    return getattr(forward_ad, "_current_level", 0) >= 0


def is_forward_over_forward() -> bool:
    """Return whether forward modes are nested. The outer cannot see into a Function's `jvp`."""
    return _is_transforming() and sum(one.key().name == "Jvp" for one in _transforms() or ()) > 1


def is_reverse_at_most(tensor: Tensor) -> bool:
    """Return whether `tensor` is plain memory, which only reverse mode may differentiate."""
    return is_eager() and not (is_forward_mode() or is_legacy_batched(tensor))


def is_plainly_compiled() -> bool:
    """Return whether `torch.compile` is tracing, for reverse mode at most, and not to export."""
    return is_dynamo_compiling() and not (
        _is_exporting() or _is_transforming() or is_forward_mode()
    )


def uncompiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """Hide `function` from `torch.compile`, which after a graph break enters all that is called."""
    hidden = _disable_dynamo(function)
    # Calling that would import the compiler, which takes seconds.
    return lambda *arguments: (hidden if "torch._dynamo" in sys.modules else function)(*arguments)


def unwrapped(tensor: Tensor) -> Tensor:
    """Return what lies beneath the wrappers of `torch.func`; under `vmap`, the whole batch."""
    while is_wrapped(tensor):
        tensor = torch._C._functorch.get_unwrapped(tensor)
    return tensor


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
    key = _find("utils._pytree.GetAttrKey")

    def flatten_with_keys(value: Any) -> tuple[list[Any], Any]:
        parts, structure = flatten(value)
        return list(zip(map(key, children), parts, strict=True)), structure

    with suppress(NotImplementedError):
        _find("utils._pytree.register_pytree_node")(
            record,
            flatten,
            unflatten,
            serialized_type_name=f"coalesce.{record.__name__}",
            flatten_with_keys_fn=flatten_with_keys,
        )
        # Exported programs of torch 2.6 look their arguments up in this second registry.
        register = _find("fx._pytree.register_pytree_flatten_spec")
        register(record, lambda value, _spec: flatten(value)[0])


def map_tensors(function: Callable[[Tensor], Tensor], tree: Any) -> Any:
    """Return `tree` with `function` applied to each tensor in it."""
    return _tree_map_only(Tensor, function, tree)


def register_collation(kind: type, join: Callable[[Any], Any]) -> None:
    """Have torch's `default_collate` give lists of `kind` to `join`."""
    joiners = _find("utils.data._utils.collate:default_collate_fn_map", {})
    joiners[kind] = lambda items, **_: join(items)


def calling_fetcher() -> Any:
    """Return the DataLoader's fetcher that called the asking function, also through a `Subset`."""
    frame = sys._getframe(1).f_back
    if frame and frame.f_code is Subset.__getitems__.__code__:
        frame = frame.f_back
    return frame.f_locals["self"] if frame and frame.f_code is _fetch.__code__ else None


def is_called_by_default_collate() -> bool:
    """Return whether the function that asks this was called by torch's `default_collate`."""
    return sys._getframe(2).f_code is _default_collate.__code__
