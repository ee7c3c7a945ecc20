"""Runs a grouping's `reduce` and `expand` in whichever mode torch is in.

Summing and expanding are each other's adjoints, which gives every derivative of both.
"""

from typing import Any

import torch
from torch import Tensor

from coalesce._backends import Grouping, torch_backend
from coalesce._common.reductions import SUM, Reduction
from coalesce._torch.arrays import (
    in_32_bits_or_more,
    needs_derivative,
    per_row,
    take_rows,
    widest_float,
)
from coalesce._torch.private import is_eager, is_legacy_batched, is_traced, is_view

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
    counts = counts.clone() if counts.is_inference() else counts
    return (in_32_bits_or_more(grad) / per_row(counts, grad)).to(grad.dtype)


def _run(values: Tensor, grouping: Grouping, reduction: Reduction | None) -> Tensor:
    # Torch's older vmap skips a Function's rule.
    if is_traced() or is_legacy_batched(values):
        return _run_natively(values, grouping, reduction)
    if is_eager() and not needs_derivative(values):
        return _ReduceOrExpand.forward(values, grouping, reduction)
    result: Tensor = _ReduceOrExpand.apply(values, grouping, reduction)
    return result


def _run_natively(values: Tensor, grouping: Grouping, reduction: Reduction | None) -> Tensor:
    if reduction is not None:
        indices = grouping.inverse, grouping.counts, grouping.first
        return torch_backend.Grouping(*indices).reduce(values, reduction)
    if not values.is_floating_point():
        return take_rows(values, grouping.inverse)
    # The gradient of `gather` is a repeatable sum, and in 64 bits it does not stall.
    index = per_row(grouping.inverse, values).expand(-1, *values.shape[1:])
    return values.to(widest_float(values)).gather(0, index).to(values.dtype)


class _ReduceOrExpand(torch.autograd.Function):
    """A reduction, or without one, an expansion."""

    @staticmethod
    def forward(values: Tensor, grouping: Grouping, reduction: Reduction | None) -> Tensor:
        if reduction is None:
            return grouping.expand(values)
        out = grouping.reduce(values, reduction)
        # Autograd forbids in-place edits of a view that a Function returns.
        return out.detach() if is_view(out) else out

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        _, ctx.grouping, ctx.reduction = inputs
        # Users hold these too. Saved, they make autograd refuse a backward pass after an edit.
        indices = ctx.grouping.inverse, ctx.grouping.counts, ctx.grouping.first
        ctx.save_for_backward(*[index for index in indices if not index.is_inference()])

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

    @staticmethod
    def vmap(_info: Any, dims: tuple[Any, ...], values: Tensor, *rest: Any) -> tuple[Tensor, int]:
        # Every operation treats trailing dimensions alike, so the batch becomes one.
        return _ReduceOrExpand.apply(values.movedim(dims[0], 1), *rest), 1
