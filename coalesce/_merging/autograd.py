"""Runs a grouping's `reduce` and `expand` in whichever mode torch is in.

Summing and expanding are each other's adjoints, which gives every derivative of both.
"""

from typing import Any

import torch
from torch import Tensor

from coalesce._backends import INDICES, Grouping
from coalesce._backends.torch_folds import TorchGrouping
from coalesce._common.reductions import SUM, Reduction
from coalesce._merging import compiled
from coalesce._torch.arrays import (
    as_dtype,
    in_32_bits_or_more,
    per_row,
    take_rows,
)
from coalesce._torch.private import (
    is_eager,
    is_forward_mode,
    is_legacy_batched,
    is_plainly_compiled,
    is_traced,
    is_view,
)

LINEAR = {"sum": False, "mean": True}
"""The reductions that are differentiated here, and whether each divides by the count."""


def reduce(values: Tensor, grouping: Grouping, reduction: Reduction) -> Tensor:
    """Return one row per group. Only the `LINEAR` reductions may be differentiated."""
    return _run(values, grouping, reduction)


def expand(values: Tensor, grouping: Grouping) -> Tensor:
    """Return each row's group's values."""
    return _run(values, grouping, None)


def shared_evenly(grad: Tensor, counts: Tensor) -> Tensor:
    """Return each row's share of the gradient of its group's mean."""
    return as_dtype(in_32_bits_or_more(grad) / per_row(counts.clamp(min=1), grad), grad.dtype)


def _run(values: Tensor, grouping: Grouping, reduction: Reduction | None) -> Tensor:
    is_plain = is_eager()
    # Torch's older vmap skips a Function's rule.
    if (not is_plain and is_traced()) or is_legacy_batched(values):
        return _run_natively(values, grouping, reduction)
    if is_plain and not (is_forward_mode() or (values.requires_grad and torch.is_grad_enabled())):
        return _Transformable.forward(values, grouping, reduction)
    result: Tensor = (_Linear if is_plain else _Transformable).apply(values, grouping, reduction)
    return result


def _run_natively(values: Tensor, grouping: Grouping, reduction: Reduction | None) -> Tensor:
    is_linear = values.is_floating_point() and (reduction is None or reduction.name in LINEAR)
    if is_linear and is_plainly_compiled() and (values.is_cpu or not grouping.may_have_empty):
        return compiled.run("expand" if reduction is None else reduction.name, values, grouping)[0]
    # On the CPU, long sums must not stall in any mode.
    wide = values.double() if is_linear and values.is_cpu else values
    if reduction is not None:
        ids, may_have_empty = grouping.inverse, grouping.may_have_empty
        native = TorchGrouping(grouping.size, may_have_empty=may_have_empty, inverse=ids)
        out = native.reduce(wide, reduction)
        return out.to(values.dtype) if is_linear else out
    if not is_linear:
        return take_rows(values, grouping.inverse)
    # The gradient of `gather` is a repeatable sum.
    index = per_row(grouping.inverse, values).expand(-1, *values.shape[1:])
    return in_32_bits_or_more(wide).gather(0, index).to(values.dtype)


def save_with_indices(ctx: Any, grouping: Grouping, *tensors: Tensor) -> None:
    """Keep `grouping` and `tensors` for a backward pass."""
    ctx.grouping = grouping
    # Users may hold those that are made. Saved, they make autograd refuse a pass after an edit.
    made = vars(grouping)
    held = [made[name] for name in INDICES if name in made and not made[name].is_inference()]
    ctx.save_for_backward(*tensors, *held)


class _Linear(torch.autograd.Function):
    """A reduction, or without one, an expansion."""

    @staticmethod
    def forward(ctx: Any, values: Tensor, grouping: Grouping, reduction: Reduction | None) -> Any:
        ctx.reduction = reduction
        save_with_indices(ctx, grouping)
        return _Transformable.forward(values, grouping, reduction)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        _ = ctx.saved_tensors
        if ctx.reduction is None:
            return reduce(grad, ctx.grouping, SUM), None, None
        if LINEAR[ctx.reduction.name]:
            grad = shared_evenly(grad, ctx.grouping.counts)
        return expand(grad, ctx.grouping), None, None

    @staticmethod
    def jvp(ctx: Any, tangent: Tensor, *_: None) -> Tensor:
        return _run(tangent, ctx.grouping, ctx.reduction)


class _Transformable(_Linear):
    """The same in the form that `torch.func` needs, which takes several times as long to call."""

    @staticmethod
    def forward(values: Tensor, grouping: Grouping, reduction: Reduction | None) -> Tensor:  # type: ignore[override]
        if reduction is None:
            return grouping.expand(values)
        out = grouping.reduce(values, reduction)
        # Autograd forbids in-place edits of a view that a Function returns.
        return out.detach() if is_view(out) else out

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        _, grouping, ctx.reduction = inputs
        save_with_indices(ctx, grouping)

    @staticmethod
    def vmap(_info: Any, dims: tuple[Any, ...], values: Tensor, *rest: Any) -> tuple[Tensor, int]:
        # Every operation treats trailing dimensions alike, so the batch becomes one.
        return _Transformable.apply(values.movedim(dims[0], 1), *rest), 1
