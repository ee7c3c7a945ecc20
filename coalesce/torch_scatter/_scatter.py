"""Reductions by an index along any axis."""

from collections.abc import Callable
from functools import partial
from typing import Any

from torch import Tensor

from coalesce._common.reductions import MAX, MIN, Reduction
from coalesce.torch_scatter._checks import check_reduce
from coalesce.torch_scatter._docstrings import LOCATED, REDUCED, documented
from coalesce.torch_scatter._index import by_index
from coalesce.torch_scatter._native import add_natively
from coalesce.torch_scatter._reducing import add, average, extreme, extreme_alone, multiply


@documented(REDUCED)
def scatter_sum(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
) -> Tensor:
    """Add up each group.

    Example:
        >>> scatter_sum(torch.tensor([1, 2, 4]), torch.tensor([2, 0, 2]))
        tensor([2, 0, 5])
    """
    if out is None and (sums := add_natively(src, index, dim, dim_size, False)) is not None:
        return sums
    return add(src, by_index(src, index, dim, out, dim_size), out)


@documented(REDUCED)
def scatter_add(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
) -> Tensor:
    """Do the same as `scatter_sum`.

    Example:
        >>> scatter_add(torch.tensor([1, 2, 4]), torch.tensor([2, 0, 2]))
        tensor([2, 0, 5])
    """
    return scatter_sum(src, index, dim, out, dim_size)


@documented(REDUCED)
def scatter_mul(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
) -> Tensor:
    """Multiply each group. An empty one gives 1.

    Example:
        >>> scatter_mul(torch.tensor([1, 2, 4]), torch.tensor([2, 0, 2]))
        tensor([2, 1, 4])
    """
    return multiply(src, by_index(src, index, dim, out, dim_size), out)


@documented(REDUCED)
def scatter_mean(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
) -> Tensor:
    """Average each group. Integers are rounded down.

    Example:
        >>> scatter_mean(torch.tensor([1, 2, 4]), torch.tensor([2, 0, 2]))
        tensor([2, 0, 2])
    """
    if out is None and (means := add_natively(src, index, dim, dim_size, True)) is not None:
        return means
    return average(src, by_index(src, index, dim, out, dim_size), out, "floor")


@documented(LOCATED)
def scatter_min(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
) -> tuple[Tensor, Tensor]:
    """Find each group's minimum.

    Example:
        >>> scatter_min(torch.tensor([1, 2, 4]), torch.tensor([2, 0, 2]))
        (tensor([2, 0, 1]), tensor([1, 3, 0]))
    """
    return extreme(src, by_index(src, index, dim, out, dim_size), out, MIN)


@documented(LOCATED)
def scatter_max(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
) -> tuple[Tensor, Tensor]:
    """Find each group's maximum.

    Example:
        >>> scatter_max(torch.tensor([1, 2, 4]), torch.tensor([2, 0, 2]))
        (tensor([2, 0, 4]), tensor([1, 3, 2]))
    """
    return extreme(src, by_index(src, index, dim, out, dim_size), out, MAX)


def _extreme(
    reduction: Reduction, src: Tensor, index: Tensor, dim: int, out: Any, dim_size: Any
) -> Tensor:
    return extreme_alone(src, by_index(src, index, dim, out, dim_size), out, reduction)


_BY_NAME: dict[str, Callable[..., Tensor]] = {
    "sum": scatter_sum,
    "add": scatter_add,
    "mul": scatter_mul,
    "mean": scatter_mean,
    "min": partial(_extreme, MIN),
    "max": partial(_extreme, MAX),
}


@documented(REDUCED)
def scatter(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
    reduce: str = "sum",
) -> Tensor:
    """Reduce each group by the function that `reduce` names.

    Example:
        >>> scatter(torch.tensor([1, 2, 4]), torch.tensor([2, 0, 2]), reduce="max")
        tensor([2, 0, 4])
    """
    return _BY_NAME[check_reduce(reduce, _BY_NAME)](src, index, dim, out, dim_size)
