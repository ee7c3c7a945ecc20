"""The derivative of every reduction, defined once for all back ends and modes.

Each non-linear reduction is computed on detached values, then combined with a term that leaves
its value alone and carries the derivative. Those terms use only sums and torch's own operations,
so forward mode, double backward and compilation need no formulas of their own. Plain reverse mode
takes the quicker forms of `fused.py`.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from coalesce._backends import Grouping
from coalesce._common.reductions import PROD, SUM, Reduction
from coalesce._merging import compiled, fused
from coalesce._merging.autograd import LINEAR, reduce
from coalesce._torch.arrays import (
    fill_rows,
    in_32_bits_or_more,
    needs_derivative,
    take_rows_or_any,
    widest_float,
)
from coalesce._torch.private import is_reverse_at_most


def reduce_differentiably(values: Tensor, grouping: Grouping, reduction: Reduction) -> Tensor:
    """Return one row per group, with a derivative where anything may ask for one."""
    if reduction.name in LINEAR or not needs_derivative(values):
        return reduce(values, grouping, reduction)
    return DERIVATIVES[reduction.name](values, grouping, reduction)


def _selection(values: Tensor, grouping: Grouping, reduction: Reduction) -> Tensor:
    """The selected rows' numbers, and then torch's own gather."""
    rows = torch.arange(values.shape[0], device=values.device)
    if not grouping.may_have_empty:
        return values.index_select(0, reduce(rows, grouping, reduction))
    selected = take_rows_or_any(values, reduce(rows, grouping, reduction))
    return fill_rows(selected, grouping.counts == 0, 0)


def _extreme(given: Tensor, grouping: Grouping, reduction: Reduction) -> Tensor:
    """The extreme, less the mean distance of its ties from it."""
    values = in_32_bits_or_more(given)
    if is_reverse_at_most(values):
        out: Tensor = fused.Extreme.apply(values, grouping, reduction)
        return out.to(given.dtype)
    if compiled.can_run(values):
        return compiled.run(reduction.name, values, grouping)[0].to(given.dtype)
    # Torch 2.6 traces `nan_to_num` with wrong strides, unless they are contiguous.
    fixed = values.detach().contiguous()
    extreme = reduce(fixed, grouping, reduction)
    is_tie = fused.find_ties(fixed, extreme, grouping)
    # An infinite or NaN extreme comes through the distance, as `inf - inf` would spoil it.
    finite = fixed.nan_to_num(0, 0, 0)
    distance = finite - torch.where(is_tie, values, finite)
    ties = reduce(is_tie, grouping, SUM).clamp(min=1)
    return (extreme.nan_to_num(0, 0, 0) - reduce(distance, grouping, SUM) / ties).to(given.dtype)


def _product(given: Tensor, grouping: Grouping, _reduction: Reduction) -> Tensor:
    if not is_reverse_at_most(given):
        return _composed_product(given, grouping)
    out: Tensor = fused.Product.apply(
        in_32_bits_or_more(given).clone(), grouping, _composed_product
    )
    return out.to(given.dtype)


def _composed_product(given: Tensor, grouping: Grouping) -> Tensor:
    """The derivative is that of the non-zero factors' product, times a polynomial in the zeros."""
    values = given.to(widest_float(given))
    fixed = values.detach()
    is_zero = fixed == 0
    product = reduce(torch.where(is_zero, 1, fixed), grouping, PROD)

    is_regular = fixed.isfinite() & ~is_zero
    ratios = torch.where(is_regular, values, 1) / torch.where(is_regular, fixed, 1)
    growth = reduce(ratios.log(), grouping, SUM).exp()

    zeros = torch.where(is_zero, values, 0)
    count = reduce(is_zero, grouping, SUM)
    total = reduce(zeros, grouping, SUM)
    # Two zeros multiply to this; with more, the first two derivatives vanish.
    of_two = (total * total - reduce(zeros * zeros, grouping, SUM)) / 2
    of_zeros = torch.where(count == 1, total, torch.where(count == 2, of_two, count == 0))

    # An infinite product goes in as two finite factors, so that it never meets a zero.
    largest, fixed_zeros = torch.finfo(values.dtype).max, of_zeros.detach()
    excess = torch.where(product.isinf(), largest, torch.ones_like(product))
    change = growth * ((of_zeros - fixed_zeros) * excess) + fixed_zeros * excess * (growth - 1)
    change = (product.clamp(-largest, largest) * change).to(given.dtype)
    # The change is zero, and subtracting it this way keeps even a zero's sign.
    return reduce(given.detach(), grouping, PROD) - (change.detach() - change)


DERIVATIVES: dict[str, Callable[[Tensor, Grouping, Reduction], Tensor]] = {
    "sum": reduce,
    "mean": reduce,
    "first": _selection,
    "last": _selection,
    "min": _extreme,
    "max": _extreme,
    "prod": _product,
}
"""For each reduction that takes floats, a form of it that torch can differentiate."""
