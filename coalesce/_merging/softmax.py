"""Softmax and its kin, composed of reductions, from which they get every derivative."""

import torch
from torch import Tensor

from coalesce._backends import Grouping
from coalesce._common.reductions import MAX, SUM
from coalesce._merging.autograd import expand, reduce
from coalesce._torch.arrays import in_32_bits_or_more


def softmax(values: Tensor, grouping: Grouping) -> Tensor:
    """Return each float's share of its group. A group of only `-inf` gives zeros."""
    powers = _shifted(values, grouping)[0].exp()
    totals = _at_least_one(reduce(powers, grouping, SUM))
    return (powers * expand(totals.reciprocal(), grouping)).to(values.dtype)


def log_softmax(values: Tensor, grouping: Grouping, eps: float) -> Tensor:
    """Return the logarithm of `softmax`, also where that underflows. Sums gain `eps`."""
    shifted = _shifted(values, grouping)[0]
    totals = _at_least_one(reduce(shifted.exp(), grouping, SUM)) + eps
    return (shifted - expand(totals.log(), grouping)).to(values.dtype)


def logsumexp(values: Tensor, grouping: Grouping, eps: float) -> Tensor:
    """Return the logarithm of each group's sum of powers and `eps`, and 0 for an empty group."""
    shifted, peaks = _shifted(values, grouping)
    # Beside `inf`, the shifted values are `-inf` and NaN, and the peak is the whole answer.
    powers = reduce(shifted.nan_to_num(0).exp(), grouping, SUM)
    return (peaks + torch.where(powers == 0, 1, powers + eps).log()).to(values.dtype)


def _shifted(given: Tensor, grouping: Grouping) -> tuple[Tensor, Tensor]:
    """Return the values less their group's maximum, which keeps `exp` finite, and the maxima."""
    values = in_32_bits_or_more(given)
    peaks = reduce(values.detach(), grouping, MAX)
    return values - expand(peaks.masked_fill(peaks.isneginf(), 0), grouping), peaks


def _at_least_one(totals: Tensor) -> Tensor:
    """A maximum's own power is 1, so only a group with nothing above `-inf` falls short."""
    return totals + (totals == 0)
