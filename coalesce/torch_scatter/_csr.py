"""Reductions between offsets, and their inverse. What lies outside the offsets is left out."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from coalesce._common.reductions import MAX, MIN, Reduction
from coalesce._merging.autograd import expand
from coalesce.torch_scatter._checks import check_reduce
from coalesce.torch_scatter._docstrings import GATHERED, LOCATED, REDUCED, documented
from coalesce.torch_scatter._index import by_offsets
from coalesce.torch_scatter._native import repeat_natively
from coalesce.torch_scatter._reducing import add, average, extreme, extreme_alone, overwrite


@documented(REDUCED)
def segment_sum_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> Tensor:
    """Add up the values between each offset and the next.

    Example:
        >>> segment_sum_csr(torch.tensor([1, 2, 4]), torch.tensor([0, 1, 1, 3]))
        tensor([1, 0, 6])
    """
    return overwrite(out, add(src, by_offsets(src, indptr, out), None))


@documented(REDUCED)
def segment_add_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> Tensor:
    """Do the same as `segment_sum_csr`.

    Example:
        >>> segment_add_csr(torch.tensor([1, 2, 4]), torch.tensor([0, 1, 1, 3]))
        tensor([1, 0, 6])
    """
    return segment_sum_csr(src, indptr, out)


@documented(REDUCED)
def segment_mean_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> Tensor:
    """Average the values between each offset and the next. Integers are rounded toward 0.

    Example:
        >>> segment_mean_csr(torch.tensor([1, 2, 4]), torch.tensor([0, 1, 1, 3]))
        tensor([1, 0, 3])
    """
    return overwrite(out, average(src, by_offsets(src, indptr, out), None, "trunc"))


@documented(LOCATED)
def segment_min_csr(
    src: Tensor, indptr: Tensor, out: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Find the minimum between each offset and the next.

    Example:
        >>> segment_min_csr(torch.tensor([1, 2, 4]), torch.tensor([0, 1, 1, 3]))
        (tensor([1, 0, 2]), tensor([0, 3, 1]))
    """
    extremes, positions = extreme(src, by_offsets(src, indptr, out), None, MIN)
    return overwrite(out, extremes), positions


@documented(LOCATED)
def segment_max_csr(
    src: Tensor, indptr: Tensor, out: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Find the maximum between each offset and the next.

    Example:
        >>> segment_max_csr(torch.tensor([1, 2, 4]), torch.tensor([0, 1, 1, 3]))
        (tensor([1, 0, 4]), tensor([0, 3, 2]))
    """
    extremes, positions = extreme(src, by_offsets(src, indptr, out), None, MAX)
    return overwrite(out, extremes), positions


def _extreme(reduction: Reduction, src: Tensor, indptr: Tensor, out: Tensor | None) -> Tensor:
    return overwrite(out, extreme_alone(src, by_offsets(src, indptr, out), None, reduction))


_BY_NAME: dict[str, Callable[..., Tensor]] = {
    "sum": segment_sum_csr,
    "add": segment_add_csr,
    "mean": segment_mean_csr,
    "min": partial(_extreme, MIN),
    "max": partial(_extreme, MAX),
}


@documented(REDUCED)
def segment_csr(
    src: Tensor, indptr: Tensor, out: Tensor | None = None, reduce: str = "sum"
) -> Tensor:
    """Reduce between each offset and the next, by the function that `reduce` names.

    Example:
        >>> segment_csr(torch.tensor([1, 2, 4]), torch.tensor([0, 1, 1, 3]), reduce="max")
        tensor([1, 0, 4])
    """
    return _BY_NAME[check_reduce(reduce, _BY_NAME)](src, indptr, out)


@documented(GATHERED)
def gather_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> Tensor:
    """Repeat each group's value from its offset to the next. Other positions keep `out`, or are 0.

    Example:
        >>> gather_csr(torch.tensor([1, 2, 4]), torch.tensor([0, 1, 1, 3]))
        tensor([1, 4, 4])
    """
    if out is None and (gathered := repeat_natively(src, indptr)) is not None:
        return gathered
    grouped = by_offsets(src, indptr, out, gathers=True)
    gathered = grouped.from_rows(expand(grouped.to_groups(src), grouped.grouping))
    if out is None:
        return gathered
    is_inside = expand(grouped.to_groups(torch.ones_like(src, dtype=torch.bool)), grouped.grouping)
    return out.copy_(torch.where(grouped.from_rows(is_inside), gathered, out))
