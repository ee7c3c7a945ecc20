"""The reductions in torch_scatter's dtypes. Each takes the values of any `out` into account."""

import torch
from torch import Tensor

from coalesce._common.reductions import MAX, MEAN, PROD, SUM, Reduction
from coalesce._merging.derivatives import reduce_differentiably
from coalesce._merging.grouping import fill_empty
from coalesce._merging.locating import first_extreme, locate
from coalesce._torch.arrays import as_dtype, in_32_bits_or_more, is_inexact
from coalesce.torch_scatter._checks import check_dtype
from coalesce.torch_scatter._index import GroupedIndex


def _reduce(src: Tensor, index: GroupedIndex, reduction: Reduction) -> Tensor:
    check_dtype(src, reduction)
    reduced = reduce_differentiably(index.to_rows(src), index.grouping, reduction)
    return index.from_groups(fill_empty(reduced, index.grouping, reduction.default_fill))


def add(src: Tensor, index: GroupedIndex, out: Tensor | None) -> Tensor:
    """Return each group's sum."""
    totals = as_dtype(_reduce(src, index, SUM), src.dtype)
    return totals if out is None else out.add_(totals)


def multiply(src: Tensor, index: GroupedIndex, out: Tensor | None) -> Tensor:
    """Return each group's product."""
    products = as_dtype(_reduce(src, index, PROD), src.dtype)
    return products if out is None else out.mul_(products)


def average(src: Tensor, index: GroupedIndex, out: Tensor | None, rounding: str) -> Tensor:
    """Return each group's mean. `out` adds to the sum, and not to the count."""
    if is_inexact(src):
        means = _reduce(src, index, MEAN)
        if out is None:
            return means
        return out.copy_(in_32_bits_or_more(out) / index.counts(out).clamp(min=1) + means)
    totals = _reduce(src, index, SUM)
    totals = totals if out is None else totals + out
    means = totals.div(index.counts(totals).clamp(min=1), rounding_mode=rounding)
    return overwrite(out, means.to(src.dtype))


def extreme(
    src: Tensor, index: GroupedIndex, out: Tensor | None, reduction: Reduction
) -> tuple[Tensor, Tensor]:
    """Return each group's `MIN` or `MAX`, and its position. `out` wins a tie."""
    check_dtype(src, reduction)
    found, numbers = locate(index.to_rows(src), index.grouping, reduction)
    found, positions = index.from_groups(found), index.from_groups(index.positions(numbers))
    if out is None:
        return found, positions
    loses = found <= out if reduction is MAX else found >= out
    is_kept = loses | out.isnan() | (positions == index.length)
    return out.copy_(torch.where(is_kept, out, found)), positions.masked_fill(is_kept, index.length)


def extreme_alone(
    src: Tensor, index: GroupedIndex, out: Tensor | None, reduction: Reduction
) -> Tensor:
    """Do the work of `extreme`, without the positions."""
    if out is not None:
        return extreme(src, index, out, reduction)[0]
    check_dtype(src, reduction)
    return index.from_groups(first_extreme(index.to_rows(src), index.grouping, reduction))


def overwrite(out: Tensor | None, result: Tensor) -> Tensor:
    """Return `result`, in `out` if there is one."""
    return result if out is None else out.copy_(result)
