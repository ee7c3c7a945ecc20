"""Reductions by an index along its own last axis, and their inverse. It need not be sorted."""

from collections.abc import Callable
from functools import partial
from typing import Any

from torch import Tensor

from coalesce._common.reductions import MAX, MIN, Reduction
from coalesce._merging.autograd import expand
from coalesce.torch_scatter._checks import check_reduce, last_dim
from coalesce.torch_scatter._docstrings import GATHERED, LOCATED, REDUCED, documented
from coalesce.torch_scatter._index import by_last_dim, for_gathering
from coalesce.torch_scatter._native import add_natively, select_natively
from coalesce.torch_scatter._reducing import average, extreme, extreme_alone, overwrite
from coalesce.torch_scatter._scatter import scatter_sum


@documented(REDUCED)
def segment_sum_coo(
    src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None
) -> Tensor:
    """Add up each group along the last axis of `index`.

    Example:
        >>> segment_sum_coo(torch.tensor([1, 2, 4]), torch.tensor([0, 2, 2]))
        tensor([1, 0, 6])
    """
    return scatter_sum(src, index, last_dim(index, "index"), out, dim_size)


@documented(REDUCED)
def segment_add_coo(
    src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None
) -> Tensor:
    """Do the same as `segment_sum_coo`.

    Example:
        >>> segment_add_coo(torch.tensor([1, 2, 4]), torch.tensor([0, 2, 2]))
        tensor([1, 0, 6])
    """
    return segment_sum_coo(src, index, out, dim_size)


@documented(REDUCED)
def segment_mean_coo(
    src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None
) -> Tensor:
    """Average each group along the last axis of `index`. Integers are rounded toward 0.

    Example:
        >>> segment_mean_coo(torch.tensor([1, 2, 4]), torch.tensor([0, 2, 2]))
        tensor([1, 0, 3])
    """
    dim = last_dim(index, "index")
    if out is None and (means := add_natively(src, index, dim, dim_size, True)) is not None:
        return means
    return average(src, by_last_dim(src, index, out, dim_size), out, "trunc")


@documented(LOCATED)
def segment_min_coo(
    src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None
) -> tuple[Tensor, Tensor]:
    """Find each group's minimum along the last axis of `index`.

    Example:
        >>> segment_min_coo(torch.tensor([1, 2, 4]), torch.tensor([0, 2, 2]))
        (tensor([1, 0, 2]), tensor([0, 3, 1]))
    """
    return extreme(src, by_last_dim(src, index, out, dim_size), out, MIN)


@documented(LOCATED)
def segment_max_coo(
    src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None
) -> tuple[Tensor, Tensor]:
    """Find each group's maximum along the last axis of `index`.

    Example:
        >>> segment_max_coo(torch.tensor([1, 2, 4]), torch.tensor([0, 2, 2]))
        (tensor([1, 0, 4]), tensor([0, 3, 2]))
    """
    return extreme(src, by_last_dim(src, index, out, dim_size), out, MAX)


def _extreme(reduction: Reduction, src: Tensor, index: Tensor, out: Any, dim_size: Any) -> Tensor:
    return extreme_alone(src, by_last_dim(src, index, out, dim_size), out, reduction)


_BY_NAME: dict[str, Callable[..., Tensor]] = {
    "sum": segment_sum_coo,
    "add": segment_add_coo,
    "mean": segment_mean_coo,
    "min": partial(_extreme, MIN),
    "max": partial(_extreme, MAX),
}


@documented(REDUCED)
def segment_coo(
    src: Tensor,
    index: Tensor,
    out: Tensor | None = None,
    dim_size: int | None = None,
    reduce: str = "sum",
) -> Tensor:
    """Reduce each group along the last axis of `index`, by the function that `reduce` names.

    Example:
        >>> segment_coo(torch.tensor([1, 2, 4]), torch.tensor([0, 2, 2]), reduce="max")
        tensor([1, 0, 4])
    """
    return _BY_NAME[check_reduce(reduce, _BY_NAME)](src, index, out, dim_size)


@documented(GATHERED)
def gather_coo(src: Tensor, index: Tensor, out: Tensor | None = None) -> Tensor:
    """Give each position along the last axis of `index` its group's value.

    Example:
        >>> gather_coo(torch.tensor([1, 2, 4]), torch.tensor([0, 2, 2]))
        tensor([1, 4, 4])
    """
    if out is None and (gathered := select_natively(src, index)) is not None:
        return gathered
    grouped = for_gathering(src, index, out)
    return overwrite(out, grouped.from_rows(expand(grouped.to_groups(src), grouped.grouping)))
