"""Gets a back end's grouping in whichever mode torch is in, and applies it to arrays."""

from typing import Any

import torch
from torch import Tensor

from coalesce._backends import Grouping, load_backend, numba_backend, torch_backend
from coalesce._backends.torch_folds import TorchGrouping
from coalesce._common.values import Leaf
from coalesce._merging import autograd
from coalesce._merging.derivatives import reduce_differentiably
from coalesce._merging.ids import group_ids, unbatched
from coalesce._torch.arrays import fill_rows, same_kind, to_tensor
from coalesce._torch.operators import define_operator
from coalesce._torch.private import is_eager, is_traced, outside_transforms

_RULES = (
    "counts must hold how often each group occurs in inverse",
    "first must hold each group's first position in inverse, or -1 if it has none",
)


def _run_group(coords: Tensor, backend: str) -> tuple[Tensor, ...]:
    distinct, found = load_backend(backend).group(coords)
    return tuple(part.contiguous() for part in (distinct, found.inverse, found.counts, found.first))


def _group_shapes(coords: Tensor, backend: str) -> tuple[Tensor, ...]:
    size = torch.library.get_ctx().new_dynamic_size()
    indices = (coords.new_empty(n, dtype=torch.int64) for n in (coords.shape[0], size, size))
    return (coords.new_empty(size, coords.shape[1]), *indices)


define_operator(
    "group(Tensor coords, str backend) -> (Tensor, Tensor, Tensor, Tensor)",
    _run_group,
    _group_shapes,
)


def group_rows(coords: Tensor, backend: str) -> tuple[Tensor, Grouping]:
    """Return the distinct rows of checked `coords`, and their grouping."""
    if is_eager():
        return load_backend(backend).group(coords)
    distinct, *indices = torch.ops.coalesce.group(coords, backend)
    return distinct, traced_grouping(indices) if is_traced() else regroup(indices, backend)


def traced_grouping(indices: list[Tensor], may_have_empty: bool = False) -> Grouping:
    """Take `inverse`, `counts` and `first` on trust."""
    known = {"inverse": indices[0], "counts": indices[1], "first": indices[2]}
    return TorchGrouping(indices[1].shape[0], may_have_empty=may_have_empty, **known)


def regroup(indices: list[Tensor], backend: str) -> Grouping:
    """Make a grouping from `inverse`, `counts` and `first`, which must agree with each other."""
    if is_traced():
        return traced_grouping(indices, may_have_empty=True)
    plain = [unbatched(index) for index in indices]
    with outside_transforms():
        found = group_ids(plain[0], len(plain[1]), backend, "Groups.inverse")
        if isinstance(found, TorchGrouping):
            found = torch_backend.in_order(found)  # They may be a merge's, which is repeatable.
        for ours, given, rule in zip((found.counts, found.first), plain[1:], _RULES, strict=True):
            if not torch.equal(ours, given):
                raise ValueError(f"Groups.{rule}")
    # Autograd must see the tensors that users hold. Ours may also have been made for inference.
    found.inverse, found.counts, found.first = plain
    return found


def _goes_straight_to_kernels(array: Any, grouping: Grouping) -> bool:
    """NumPy arrays go to the kernels as they are, so they may have dtypes that torch lacks."""
    is_numpy = not isinstance(array, Tensor)
    return is_numpy and isinstance(grouping, numba_backend.KernelGrouping) and is_eager()


def reduce_leaf(leaf: Leaf, grouping: Grouping) -> Any:
    """Reduce one checked array."""
    if _goes_straight_to_kernels(leaf.array, grouping):
        return grouping.reduce(leaf.array, leaf.reduction)
    reduced = reduce_differentiably(to_tensor(leaf.array), grouping, leaf.reduction)
    return same_kind(reduced, leaf.array)


def fill_empty(reduced: Any, grouping: Grouping, fill: Any) -> Any:
    """Put a checked `fill` where `reduce_leaf` has left zeros for the empty groups."""
    if fill == 0 or not grouping.may_have_empty:
        return reduced
    if isinstance(reduced, Tensor):
        return fill_rows(reduced, grouping.counts == 0, fill)
    reduced[same_kind(grouping.counts == 0, reduced)] = fill
    return reduced


def expand_leaf(leaf: Leaf, grouping: Grouping) -> Any:
    """Give each row its group's row of one checked array."""
    if _goes_straight_to_kernels(leaf.array, grouping):
        return grouping.expand(leaf.array)
    return same_kind(autograd.expand(to_tensor(leaf.array), grouping), leaf.array)
