"""Plain reverse mode: one loop for each pass on the CPU, and elsewhere the fewest operations.

A backward pass that is itself differentiated or batched always uses torch's own operations.
Neither the values nor the result are saved, so users may edit both in place.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from coalesce._backends import Grouping
from coalesce._backends.numba_backend import can_fuse
from coalesce._common.reductions import PROD, SUM, Reduction
from coalesce._merging.autograd import expand, reduce, save_with_indices


def find_ties(values: Tensor, extremes: Tensor, grouping: Grouping) -> Tensor:
    """Return which values are their group's extreme. A NaN is."""
    return (values == expand(extremes, grouping)) | values.isnan()


class Extreme(torch.autograd.Function):
    """`min` or `max`. It keeps which values were the extremes, or else a copy to tell that from."""

    @staticmethod
    def forward(ctx: Any, values: Tensor, grouping: Grouping, reduction: Reduction) -> Tensor:
        """Reduce float32 or float64 `values`."""
        ctx.reduction, out = reduction, reduce(values, grouping, reduction)
        kept = grouping.mark_ties(values, out) if can_fuse(grouping, values) else values.clone()
        save_with_indices(ctx, grouping, kept)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        """Share `grad` evenly among each group's extremes."""
        marks, grouping = ctx.saved_tensors[0], ctx.grouping
        if marks.is_floating_point():
            marks = find_ties(marks, reduce(marks, grouping, ctx.reduction), grouping)
        if not torch.is_grad_enabled() and can_fuse(grouping, grad):
            return grouping.share_among_ties(marks, grad), None, None
        shares = expand(grad / reduce(marks, grouping, SUM).clamp(min=1), grouping)
        return torch.where(marks, shares, 0), None, None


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
        """Multiply `grad` by the product of the other values of each one's group."""
        values, grouping, is_recorded = ctx.saved_tensors[0], ctx.grouping, torch.is_grad_enabled()
        is_fused = not is_recorded and can_fuse(grouping, grad)
        if is_fused and (out := grouping.product_gradient(values, grad)) is not None:
            return out, None, None
        with torch.enable_grad():
            product = ctx.composed(values, grouping)
        return torch.autograd.grad(product, values, grad, create_graph=is_recorded)[0], None, None
