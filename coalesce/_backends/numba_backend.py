"""The threaded CPU kernels."""

import torch
from torch import Tensor

from coalesce import _kernels
from coalesce._kernels import rows
from coalesce._kernels.folds.reduce import Grouping, describe, reduce_groups
from coalesce._torch.arrays import like, to_numpy


def group(coords: Tensor) -> tuple[tuple[Tensor, Tensor, Tensor, Tensor], Grouping]:
    """Return `(coords, inverse, counts, first)` and the kernels' grouping."""
    # Edge lists arrive column by column, and leave so without a transposing copy.
    order: rows.Order = "C" if coords.stride(1) <= coords.stride(0) else "F"
    distinct, grouping = _kernels.group_rows(to_numpy(coords), order)
    inverse, counts, first = map(torch.from_numpy, describe(grouping))
    return (torch.from_numpy(distinct), inverse, counts, first), grouping


def reduce(values: Tensor, plan: Grouping, reduce: str) -> Tensor:
    """Return one row per group."""
    result: Tensor = like(reduce_groups(plan, to_numpy(values), reduce), values)
    return result


def expand(values: Tensor, inverse: Tensor) -> Tensor:
    """Return `values[inverse]`."""
    result: Tensor = like(rows.take(to_numpy(values), to_numpy(inverse)), values)
    return result
