"""Softmax and its kin, composed of reductions, from which they get every derivative.

On the CPU, softmax also has a quicker form, which gives the same bits.
"""

from typing import Any

import torch
from torch import Tensor

from coalesce._backends import Grouping
from coalesce._backends.numba_backend import KernelGrouping, can_fuse
from coalesce._common.reductions import MAX, SUM
from coalesce._merging import compiled
from coalesce._merging.autograd import expand, reduce, save_with_indices
from coalesce._torch.arrays import in_32_bits_or_more, needs_derivative


def softmax(given: Tensor, grouping: Grouping) -> Tensor:
    """Return each float's share of its group. A group of only `-inf` gives zeros."""
    values = in_32_bits_or_more(given)
    if compiled.can_run(values):
        return compiled.run("softmax", values, grouping)[0].to(given.dtype)
    if not can_fuse(grouping, values):
        return _compose(values, grouping).to(given.dtype)
    if not needs_derivative(values):
        return grouping.softmax(values).to(given.dtype)
    weights: Tensor = _Softmax.apply(values, grouping)
    # The backward pass reads the weights, and users may edit theirs, as dropout in place does.
    return weights.to(given.dtype, copy=True)


def _compose(values: Tensor, grouping: Grouping) -> Tensor:
    powers = _shifted(values, grouping)[0].exp_()
    return powers / expand(_at_least_one(reduce(powers, grouping, SUM)), grouping)


class _Softmax(torch.autograd.Function):
    """Reverse mode on the CPU."""

    @staticmethod
    def forward(ctx: Any, values: Tensor, grouping: KernelGrouping) -> Tensor:
        weights = grouping.softmax(values)
        save_with_indices(ctx, grouping, weights)
        return weights

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        weights, grouping = ctx.saved_tensors[0], ctx.grouping
        if not torch.is_grad_enabled() and can_fuse(grouping, grad):
            return grouping.softmax_gradient(weights, grad), None
        weighted = weights * grad
        return weighted - weights * expand(reduce(weighted, grouping, SUM), grouping), None


def log_softmax(values: Tensor, grouping: Grouping, eps: float) -> Tensor:
    """Return the logarithm of `softmax`, also where that underflows. Sums gain `eps`."""
    shifted = _shifted(values, grouping)[0]
    totals = _at_least_one(reduce(shifted.exp(), grouping, SUM)) + eps
    return (shifted - expand(totals.log(), grouping)).to(values.dtype)


def logsumexp(values: Tensor, grouping: Grouping, eps: float) -> Tensor:
    """Return the logarithm of each group's sum of powers and `eps`, and 0 for an empty group."""
    shifted, peaks = _shifted(values, grouping)
    # Beside `inf`, the shifted values are `-inf` and NaN, and the peak is the whole answer.
    # Torch 2.6 traces `nan_to_num` with wrong strides, unless they are contiguous.
    powers = reduce(shifted.contiguous().nan_to_num(0).exp(), grouping, SUM)
    return (peaks + torch.where(powers == 0, 1, powers + eps).log()).to(values.dtype)


def _shifted(given: Tensor, grouping: Grouping) -> tuple[Tensor, Tensor]:
    """Return the values less their group's maximum, which keeps `exp` finite, and the maxima."""
    values = in_32_bits_or_more(given)
    peaks = reduce(values.detach(), grouping, MAX)
    return values - expand(peaks.clamp(min=torch.finfo(peaks.dtype).min), grouping), peaks


def _at_least_one(totals: Tensor) -> Tensor:
    """A maximum's own power is 1, so only a group with nothing above `-inf` falls short."""
    return totals.clamp(min=1)
