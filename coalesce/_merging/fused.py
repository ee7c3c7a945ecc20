"""Reverse mode on the CPU, with one loop for each pass.

A backward pass that is itself differentiated or batched goes back to torch's own operations.
Neither the values nor the result are saved, so users may edit both in place.
"""

from collections.abc import Callable
from typing import Any, TypeGuard

import torch
from torch import Tensor

from coalesce._backends import Grouping, numba_backend
from coalesce._common.reductions import PROD, SUM, Reduction
from coalesce._common.types import Array
from coalesce._kernels import rows
from coalesce._kernels.folds import gradients
from coalesce._kernels.tuning import DEFAULT_TUNING
from coalesce._merging.autograd import expand, reduce, save_with_indices
from coalesce._torch.arrays import to_numpy
from coalesce._torch.private import is_eager, is_forward_mode, is_legacy_batched


def suits(grouping: Grouping, values: Tensor) -> TypeGuard[numba_backend.Grouping]:
    """Return whether the kernels can read `values`, and only reverse mode follows them."""
    return (
        isinstance(grouping, numba_backend.Grouping)
        and is_eager()
        and not (is_forward_mode() or is_legacy_batched(values))
        and values.numel() > 0
    )


def as_matrix(tensor: Tensor) -> Array:
    """Return `tensor` as the kernels take it."""
    return rows.as_matrix(to_numpy(tensor), DEFAULT_TUNING)


class Extreme(torch.autograd.Function):
    """`min` or `max`. It remembers which values were the extremes."""

    @staticmethod
    def forward(
        ctx: Any, values: Tensor, grouping: numba_backend.Grouping, reduction: Reduction
    ) -> Tensor:
        """Reduce float32 or float64 `values`."""
        out = reduce(values, grouping, reduction)
        marks = gradients.mark_ties(
            grouping.runs(), as_matrix(values), grouping.by_run(as_matrix(out))
        )
        save_with_indices(ctx, grouping, torch.from_numpy(marks.reshape(values.shape)))
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        """Share `grad` evenly among each group's extremes."""
        marks, grouping = ctx.saved_tensors[0], ctx.grouping
        if torch.is_grad_enabled() or not suits(grouping, grad):
            shares = expand(grad / reduce(marks, grouping, SUM).clamp(min=1), grouping)
            return torch.where(marks, shares, 0), None, None
        out = gradients.share_among_ties(
            grouping.runs(), as_matrix(marks), grouping.by_run(as_matrix(grad))
        )
        return torch.from_numpy(out.reshape(marks.shape)), None, None


class Product(torch.autograd.Function):
    """`prod`, given a copy of the values to keep, and a form that torch can differentiate."""

    @staticmethod
    def forward(
        ctx: Any, values: Tensor, grouping: Grouping, composed: Callable[..., Tensor]
    ) -> Tensor:
        """Reduce float32 or float64 `values`."""
        ctx.composed = composed
        save_with_indices(ctx, grouping, values)
        return reduce(values, grouping, PROD)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        """Multiply `grad` by the product of each value's fellows."""
        values, grouping, is_recorded = ctx.saved_tensors[0], ctx.grouping, torch.is_grad_enabled()
        if not is_recorded and suits(grouping, grad):
            by_run = grouping.by_run(as_matrix(grad))
            out = gradients.multiply_others(grouping.runs(), as_matrix(values), by_run)
            if out is not None:
                return torch.from_numpy(out.reshape(values.shape)), None, None
        with torch.enable_grad():
            product = ctx.composed(values, grouping)
        return torch.autograd.grad(product, values, grad, create_graph=is_recorded)[0], None, None
