"""Functions that take several reductions."""

import torch
from torch import Tensor

from coalesce._common.reductions import MEAN, SUM
from coalesce._merging.autograd import expand, reduce
from coalesce._merging.softmax import log_softmax, logsumexp, softmax
from coalesce._torch.arrays import in_32_bits_or_more, is_inexact
from coalesce.torch_scatter._checks import check_floats
from coalesce.torch_scatter._docstrings import REDUCED, SAME_SHAPE, documented
from coalesce.torch_scatter._index import by_index

# torch_scatter adds this to every divisor, which shows in the sixth digit.
_STD_EPS = 1e-6


@documented(SAME_SHAPE)
def scatter_softmax(
    src: Tensor, index: Tensor, dim: int = -1, dim_size: int | None = None
) -> Tensor:
    """Turn the floats of each group into weights that add up to 1.

    Example:
        >>> scatter_softmax(torch.tensor([1.0, 5.0, 1.0]), torch.tensor([2, 0, 2]))
        tensor([0.5000, 1.0000, 0.5000])
    """
    grouped = by_index(src, index, dim, None, dim_size)
    check_floats(src, "scatter_softmax")
    return grouped.from_rows(softmax(grouped.to_rows(src), grouped.grouping))


@documented(SAME_SHAPE)
def scatter_log_softmax(
    src: Tensor, index: Tensor, dim: int = -1, eps: float = 1e-12, dim_size: int | None = None
) -> Tensor:
    """Compute the logarithm of `scatter_softmax`, also where that underflows.

    Example:
        >>> scatter_log_softmax(torch.tensor([1.0, 5.0, 1.0]), torch.tensor([2, 0, 2]))
        tensor([-0.6931,  0.0000, -0.6931])
    """
    grouped = by_index(src, index, dim, None, dim_size)
    check_floats(src, "scatter_log_softmax")
    return grouped.from_rows(log_softmax(grouped.to_rows(src), grouped.grouping, eps))


@documented(REDUCED)
def scatter_logsumexp(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
    eps: float = 1e-12,
) -> Tensor:
    """Compute the logarithm of each group's sum of powers, without overflow.

    Example:
        >>> scatter_logsumexp(torch.tensor([1.0, 5.0, 1.0]), torch.tensor([2, 0, 2]))
        tensor([5.0000, 0.0000, 1.6931])
    """
    grouped = by_index(src, index, dim, out, dim_size)
    check_floats(src, "scatter_logsumexp")
    totals = grouped.from_groups(logsumexp(grouped.to_rows(src), grouped.grouping, eps))
    if out is None:
        return totals
    before = out.clone()
    return out.copy_(torch.where(grouped.counts(out) == 0, before, before.logaddexp(totals)))


@documented("A new float tensor with one entry for each group. `out` gains the sums of squares.")
def scatter_std(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
    unbiased: bool = True,
) -> Tensor:
    """Compute each group's standard deviation.

    Example:
        >>> scatter_std(torch.tensor([1.0, 5.0, 3.0]), torch.tensor([2, 0, 2]))
        tensor([0.0000, 0.0000, 1.4142])
    """
    grouped = by_index(src, index, dim, out, dim_size)
    floats, grouping = src if is_inexact(src) else src * 1.0, grouped.grouping
    rows = in_32_bits_or_more(grouped.to_rows(floats))
    deviations = rows - expand(reduce(rows, grouping, MEAN), grouping)
    squares = grouped.from_groups(reduce(deviations * deviations, grouping, SUM))
    squares = squares if out is None else out.add_(squares)
    divisors = (grouped.counts(squares) - int(unbiased)).clamp(min=1)
    variances = squares / (divisors.to(rows.dtype) + _STD_EPS)
    # The square root's slope at 0 is infinite, and would make a NaN of every gradient there.
    is_constant = variances == 0
    return variances.masked_fill(is_constant, 1).sqrt().masked_fill(is_constant, 0).to(floats.dtype)
