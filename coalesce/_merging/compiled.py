"""Lets compiled code call a back end's loops, as one operator for each pass.

On the CPU they beat what the compiler makes of a scatter. Elsewhere they keep a merge repeatable.
"""

from typing import Any

import torch
from torch import Tensor

from coalesce._backends import Grouping, numba_backend, torch_backend
from coalesce._backends.torch_folds import TorchGrouping
from coalesce._common.reductions import SUM, find_reduction
from coalesce._torch.arrays import as_dtype, in_32_bits_or_more, per_row
from coalesce._torch.operators import define_operator
from coalesce._torch.private import is_plainly_compiled


def can_run(values: Tensor) -> bool:
    """Return whether every pass is on offer for `values`. On other devices, only the sums are."""
    return is_plainly_compiled() and values.is_cpu and values.is_floating_point()


def run(name: str, values: Tensor, grouping: Grouping) -> tuple[Tensor, Tensor]:
    """Return the result of a pass, and what its gradient needs.

    The passes are `expand`, `softmax`, `locate min`, `locate max`, and the reductions.
    """
    found: Any = torch.ops.coalesce.forward_pass(name, values, grouping.inverse, grouping.size)
    return found[0], found[1]


def _grouping(name: str, ids: Tensor, size: int) -> Any:
    if not ids.is_cpu:
        unsorted = TorchGrouping(size, inverse=ids)
        return unsorted if name == "expand" else torch_backend.in_order(unsorted)
    return checked_grouping(ids, size)


def checked_grouping(ids: Tensor, size: int) -> numba_backend.KernelGrouping:
    """Compiled code takes the indices of `Groups` on trust, which kernels must not."""
    if (grouping := numba_backend.group_ids(ids, size)) is None:
        raise ValueError(f"with {size} groups, every id must lie in [0, {size})")
    return grouping


def _forward(name: str, values: Tensor, ids: Tensor, size: int) -> tuple[Tensor, Tensor]:
    grouping, kept = _grouping(name, ids, size), ids.new_empty(0)
    if name == "expand":
        out = grouping.expand(values)
    elif not values.numel():
        out, kept = _forward_shapes(name, values, ids, size)
        return out.zero_(), kept.zero_()
    elif name == "softmax":
        kept = (out := grouping.softmax(values)).clone()  # Users may edit theirs.
    elif name.startswith("locate"):
        out, kept = grouping.locate(values, find_reduction(name[-3:]), len(values))
    else:
        out = grouping.reduce(values, find_reduction(name))
        kept = grouping.mark_ties(values, out) if name in ("min", "max") else kept
        kept = grouping.counts.clamp(min=1) if name == "mean" else kept
    return out.contiguous(), kept


def _forward_shapes(name: str, values: Tensor, ids: Tensor, size: int) -> tuple[Tensor, Tensor]:
    rows = ids.shape[0] if name in ("expand", "softmax") else size
    out = values.new_empty(rows, *values.shape[1:])
    if name in ("min", "max"):
        return out, values.new_empty(values.shape, dtype=torch.bool)
    if name == "softmax" or name.startswith("locate"):
        return out, torch.empty_like(out, dtype=out.dtype if name == "softmax" else torch.int64)
    return out, ids.new_empty(size if name == "mean" else 0)


def _backward(name: str, grad: Tensor, kept: Tensor, ids: Tensor, size: int) -> Tensor:
    grouping = _grouping(name, ids, size)
    if not (len(ids) and grad.numel()):
        return grad.new_zeros(len(ids), *grad.shape[1:])
    if name == "softmax":
        return grouping.softmax_gradient(kept, grad)  # type: ignore[no-any-return]
    if name in ("min", "max"):
        return grouping.share_among_ties(kept, grad)  # type: ignore[no-any-return]
    return numba_backend.spread_to_rows(grad, kept, len(ids))


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.name, _, ids, ctx.size = inputs
    ctx.save_for_backward(output[1], ids)


def _gradient(ctx: Any, grad: Tensor, _: Tensor) -> tuple[None, Tensor, None, None]:
    (kept, ids), operators = ctx.saved_tensors, torch.ops.coalesce
    if ctx.name == "mean":
        grad = as_dtype(in_32_bits_or_more(grad) / per_row(kept, grad), grad.dtype)
    if ctx.name in ("expand", "sum", "mean"):
        adjoint = SUM.name if ctx.name == "expand" else "expand"
        return None, operators.forward_pass(adjoint, grad, ids, ctx.size)[0], None, None
    return None, operators.backward_pass(ctx.name, grad, kept, ids, ctx.size), None, None


define_operator(
    "forward_pass(str name, Tensor values, Tensor ids, SymInt size) -> (Tensor, Tensor)",
    _forward,
    _forward_shapes,
    (_save, _gradient),
)
define_operator(
    "backward_pass(str name, Tensor grad, Tensor kept, Tensor ids, SymInt size) -> Tensor",
    _backward,
    lambda _name, grad, _kept, ids, _size: grad.new_empty(ids.shape[0], *grad.shape[1:]),
)
