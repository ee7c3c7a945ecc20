"""Each group's extreme together with its row, which alone then gets the gradient."""

from typing import Any

import torch
from torch import Tensor

from coalesce._backends import Grouping
from coalesce._backends.numba_backend import can_fuse, spread_to_rows
from coalesce._common.reductions import MAX, Reduction
from coalesce._merging import compiled
from coalesce._merging.autograd import reduce, save_with_indices
from coalesce._merging.fused import find_ties
from coalesce._torch.arrays import (
    as_dtype,
    fill_rows,
    from_ordered,
    in_32_bits_or_more,
    needs_derivative,
    per_row,
    to_ordered,
)
from coalesce._torch.private import is_reverse_at_most


def locate(given: Tensor, grouping: Grouping, reduction: Reduction) -> tuple[Tensor, Tensor]:
    """Return `min` or `max`, and the first row that has it; 0 and `N` for an empty group."""
    if not given.is_floating_point():
        extremes, rows = _locate(to_ordered(given), grouping, reduction)
        extremes = from_ordered(extremes, given.dtype)
        # As int64, the zero of uint64 is another number.
        is_shifted = given.dtype == torch.uint64 and grouping.may_have_empty
        return fill_rows(extremes, grouping.counts == 0, 0) if is_shifted else extremes, rows

    values = in_32_bits_or_more(given)
    if compiled.can_run(values):
        extremes, rows = compiled.run(f"locate {reduction.name}", values, grouping)
    elif not needs_derivative(values):
        extremes, rows = _locate(values, grouping, reduction)
    elif is_reverse_at_most(values):
        extremes, rows = _Located.apply(values, grouping, reduction)
    else:
        rows = _locate(values.detach(), grouping, reduction)[1]
        extremes = torch.cat([values, values.new_zeros(1, *values.shape[1:])]).gather(0, rows)
    return as_dtype(extremes, given.dtype), rows


def first_extreme(given: Tensor, grouping: Grouping, reduction: Reduction) -> Tensor:
    """Return the extremes of `locate`. Their rows are found only when a derivative needs them."""
    if not needs_derivative(given):
        return reduce(given, grouping, reduction)
    if can_fuse(grouping, given) or not is_reverse_at_most(given):
        return locate(given, grouping, reduction)[0]
    extremes: Tensor = _LocatedLater.apply(given, grouping, reduction)
    return extremes


def _locate(values: Tensor, grouping: Grouping, reduction: Reduction) -> tuple[Tensor, Tensor]:
    if can_fuse(grouping, values):
        return grouping.locate(values, reduction, len(values))
    extremes, size = reduce(values, grouping, reduction), values.shape[0]
    # Counted from the end, the first row is the highest, and the 0 of an empty group is `size`.
    from_end = torch.arange(size, 0, -1, dtype=torch.int32, device=values.device)
    candidates = find_ties(values, extremes, grouping) * per_row(from_end, values)
    return extremes, size - reduce(candidates, grouping, MAX).long()


def _to_rows(grad: Tensor, rows: Tensor, length: int) -> Tensor:
    """An empty group's gradient goes to a spare row."""
    if grad.is_cpu and grad.element_size() >= 4 and is_reverse_at_most(grad):
        return spread_to_rows(grad, rows, length)
    return grad.new_zeros(length + 1, *grad.shape[1:]).scatter(0, rows, grad)[:-1]


class _Located(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor, grouping: Grouping, reduction: Reduction) -> Any:
        (extremes, rows), ctx.length = _locate(values, grouping, reduction), len(values)
        ctx.save_for_backward(rows)
        ctx.set_materialize_grads(False)
        return extremes, rows

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None, _: None) -> tuple[Tensor | None, None, None]:
        (rows,) = ctx.saved_tensors
        return None if grad is None else _to_rows(grad, rows, ctx.length), None, None


class _LocatedLater(torch.autograd.Function):
    """It keeps a copy of the values, so that users may edit both them and the result in place."""

    @staticmethod
    def forward(ctx: Any, values: Tensor, grouping: Grouping, reduction: Reduction) -> Tensor:
        ctx.reduction = reduction
        save_with_indices(ctx, grouping, values.clone())
        return reduce(values, grouping, reduction)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        values = ctx.saved_tensors[0]
        rows = _locate(in_32_bits_or_more(values), ctx.grouping, ctx.reduction)[1]
        return _to_rows(grad, rows, len(values)), None, None
