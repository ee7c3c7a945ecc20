"""Each group's extreme together with its row, which alone then gets the gradient."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from coalesce._backends import Grouping
from coalesce._backends.numba_backend import KernelGrouping, can_fuse
from coalesce._common.checks import MAX_ROWS
from coalesce._common.reductions import MIN, Reduction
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
    if can_fuse(grouping, values):
        run = _Located.apply if needs_derivative(values) else KernelGrouping.locate
        extremes, rows = run(grouping, values, reduction, missing)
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


class _Located(torch.autograd.Function):
    """Reverse mode on the CPU. An empty group's gradient goes to a spare row."""

    @staticmethod
    def forward(
        ctx: Any, grouping: KernelGrouping, values: Tensor, *rest: Any
    ) -> tuple[Tensor, Tensor]:
        extremes, rows = grouping.locate(values, *rest)
        ctx.shape = (len(values) + 1, *values.shape[1:])
        ctx.save_for_backward(rows)
        ctx.set_materialize_grads(False)
        return extremes, rows

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None, _: None) -> tuple[None, Tensor | None, None, None]:
        if grad is None:
            return None, None, None, None
        (rows,) = ctx.saved_tensors
        if is_legacy_batched(grad) or not is_eager():
            return None, grad.new_zeros(ctx.shape).scatter(0, rows, grad)[:-1], None, None
        # NumPy gets large zeros from the system, in huge pages, and torch would write each one.
        zeros = np.zeros(ctx.shape, f"f{grad.element_size()}")
        return None, torch.from_numpy(zeros).scatter_(0, rows, grad)[:-1], None, None
