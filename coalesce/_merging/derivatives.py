"""The derivative of every reduction, defined once for all back ends and modes.

Each non-linear reduction is computed on detached values, then combined with a term that leaves
its value alone and carries the derivative. Those terms use only sums and torch's own operations,
so forward mode, double backward and compilation need no formulas of their own.
"""

import torch
from torch import Tensor

from coalesce._backends.torch_backend import accumulator
from coalesce._common.reductions import SELECTIONS
from coalesce._merging import segments as _segments
from coalesce._merging.segments import Segments
from coalesce._torch import arrays as _arrays


def reduce(values: Tensor, segments: Segments, reduce: str) -> Tensor:
    """Return one row per group, differentiably where anything may ask."""
    if reduce in ("sum", "mean") or not _arrays.needs_derivative(values):
        return _segments.reduce(values, segments, reduce)
    if reduce in SELECTIONS:
        rows = torch.arange(values.shape[0], device=values.device)
        return values.index_select(0, _segments.reduce(rows, segments, reduce))
    if reduce == "prod":
        return _product(values.to(accumulator(values)), segments).to(values.dtype)
    return _extreme(_segments.widened(values), segments, reduce).to(values.dtype)


def _extreme(values: Tensor, segments: Segments, reduce: str) -> Tensor:
    """The extreme, less the mean distance of its ties from it."""
    fixed = values.detach()
    extreme = _segments.reduce(fixed, segments, reduce)
    is_tie = (fixed == _segments.expand(extreme, segments)) | fixed.isnan()
    # An infinite or NaN extreme comes through the distance, as `inf - inf` would spoil it.
    distance = torch.where(is_tie, fixed.nan_to_num(0, 0, 0) - values, 0)
    ties = _segments.reduce(is_tie, segments, "sum")
    return extreme.nan_to_num(0, 0, 0) - _segments.reduce(distance, segments, "sum") / ties


def _product(values: Tensor, segments: Segments) -> Tensor:
    """The product of the non-zero factors, times a polynomial in the zeros."""
    fixed = values.detach()
    is_zero = fixed == 0
    product = _segments.reduce(torch.where(is_zero, 1, fixed), segments, "prod")

    is_regular = fixed.isfinite() & ~is_zero
    ratios = torch.where(is_regular, values, 1) / torch.where(is_regular, fixed, 1)
    growth = _segments.reduce(ratios.log(), segments, "sum").exp()

    zeros = torch.where(is_zero, values, 0)
    count = _segments.reduce(is_zero, segments, "sum")
    total = _segments.reduce(zeros, segments, "sum")
    # Two zeros multiply to this; with more, the first two derivatives vanish.
    of_two = (total * total - _segments.reduce(zeros * zeros, segments, "sum")) / 2
    of_zeros = torch.where(count == 1, total, torch.where(count == 2, of_two, count == 0))
    return product * growth * of_zeros
