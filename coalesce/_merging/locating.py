"""Each group's extreme together with its row, which alone then gets the gradient."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from coalesce._backends import Grouping, numba_backend
from coalesce._common.checks import MAX_ROWS
from coalesce._common.reductions import MIN, Reduction
from coalesce._kernels.folds.locating import locate_extremes
from coalesce._kernels.runtime import cold_start
from coalesce._kernels.tuning import DEFAULT_TUNING
from coalesce._merging import fused
from coalesce._merging.autograd import expand, reduce
from coalesce._torch.arrays import (
    fill_rows,
    from_ordered,
    in_32_bits_or_more,
    needs_derivative,
    per_row,
    to_ordered,
)
from coalesce._torch.private import is_eager, is_legacy_batched


def locate(
    given: Tensor, grouping: Grouping, reduction: Reduction, missing: int
) -> tuple[Tensor, Tensor]:
    """Return `min` or `max`, and the first row that has it; 0 and `missing` for an empty group.

    If `given` needs a derivative, `missing` must be its number of rows.
    """
    is_float = given.is_floating_point()
    values = in_32_bits_or_more(given) if is_float else to_ordered(given)
    if fused.suits(grouping, values) and not cold_start.suits(values.numel(), DEFAULT_TUNING):
        run = _Located.apply if needs_derivative(values) else _locate_by_kernel
        extremes, rows = run(values, grouping, reduction, missing)
    else:
        extremes, rows = _locate_by_folds(values, grouping, reduction, missing)
    if is_float:
        return extremes.to(given.dtype), rows
    extremes = from_ordered(extremes, given.dtype)
    # As int64, the zero of uint64 is another number.
    is_shifted = given.dtype == torch.uint64 and grouping.may_have_empty
    return fill_rows(extremes, grouping.counts == 0, 0) if is_shifted else extremes, rows


def _locate_by_folds(
    values: Tensor, grouping: Grouping, reduction: Reduction, missing: int
) -> tuple[Tensor, Tensor]:
    fixed, size = values.detach(), values.shape[0]
    is_tie = (fixed == expand(reduce(fixed, grouping, reduction), grouping)) | fixed.isnan()
    numbers = per_row(torch.arange(size, device=values.device), values)
    rows = reduce(torch.where(is_tie, numbers, MAX_ROWS), grouping, MIN)
    padded = torch.cat([values, values.new_zeros(1, *values.shape[1:])])
    is_empty = grouping.counts == 0
    return padded.gather(0, fill_rows(rows, is_empty, size)), fill_rows(rows, is_empty, missing)


def _locate_by_kernel(
    values: Tensor, grouping: numba_backend.Grouping, reduction: Reduction, missing: int
) -> tuple[Tensor, Tensor]:
    extremes, rows = locate_extremes(grouping.runs(), fused.as_matrix(values), reduction)
    shape = (len(extremes), *values.shape[1:])
    return (
        torch.from_numpy(grouping.by_group(extremes.reshape(shape))),
        torch.from_numpy(grouping.by_group(rows.reshape(shape), missing)),
    )


class _Located(torch.autograd.Function):
    """Reverse mode on the CPU. An empty group's gradient goes to a spare row."""

    @staticmethod
    def forward(ctx: Any, values: Tensor, *rest: Any) -> tuple[Tensor, Tensor]:
        extremes, rows = _locate_by_kernel(values, *rest)
        ctx.shape = (len(values) + 1, *values.shape[1:])
        ctx.save_for_backward(rows)
        ctx.set_materialize_grads(False)
        return extremes, rows

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None, _: None) -> tuple[Tensor | None, None, None, None]:
        if grad is None:
            return None, None, None, None
        (rows,) = ctx.saved_tensors
        if is_legacy_batched(grad) or not is_eager():
            return grad.new_zeros(ctx.shape).scatter(0, rows, grad)[:-1], None, None, None
        # NumPy gets large zeros from the system, in huge pages, and torch would write each one.
        zeros = np.zeros(ctx.shape, f"f{grad.element_size()}")
        return torch.from_numpy(zeros).scatter_(0, rows, grad)[:-1], None, None, None
