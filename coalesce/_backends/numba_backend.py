"""The threaded CPU kernels. They take NumPy arrays too, in dtypes that torch lacks."""

from typing import Any

import torch
from torch import Tensor

from coalesce import _kernels
from coalesce._common.reductions import Reduction
from coalesce._common.types import Array, Order
from coalesce._common.values import Leaf
from coalesce._kernels import grouping, rows
from coalesce._kernels.folds.reduce import reduce_groups
from coalesce._torch.arrays import in_native_order, same_kind, to_numpy


class Grouping:
    """Reductions follow the kernels' own indices, which no user can edit."""

    def __init__(self, found: grouping.Grouping) -> None:
        self._found = found
        self.inverse, self.counts, self.first = map(torch.from_numpy, found.indices())

    def reduce(self, values: Tensor | Array, reduction: Reduction) -> Any:
        """Return one row per group."""
        return same_kind(reduce_groups(self._found, to_numpy(values), reduction), values)

    def expand(self, values: Tensor | Array) -> Any:
        """Return `values[inverse]`."""
        return same_kind(rows.take(to_numpy(values), self.inverse.numpy()), values)


def group(coords: Tensor) -> tuple[Tensor, Grouping]:
    """Return the distinct rows, ascending, and their grouping."""
    # Edge lists arrive column by column, and leave so without a transposing copy.
    order: Order = "C" if coords.stride(1) <= coords.stride(0) else "F"
    merged = _kernels.merge(to_numpy(coords), (), order, wants_grouping=True)
    return torch.from_numpy(merged.coords), Grouping(merged.grouping)  # type: ignore[arg-type]


def merge(index: Tensor | Array, leaves: list[Leaf], transposed: bool) -> tuple[Any, list[Any]]:
    """Return the distinct rows, or columns, and the reduced values. It needs no grouping."""
    coords, values = in_native_order(to_numpy(index)), []
    for _, array, reduction in leaves:
        values.append((to_numpy(array), reduction))
    if transposed:
        distinct, reduced, _ = _kernels.merge(coords.T, values, "F")
        distinct = distinct.T
    else:
        distinct, reduced, _ = _kernels.merge(coords, values)
    for number, leaf in enumerate(leaves):
        reduced[number] = same_kind(reduced[number], leaf.array)
    return same_kind(distinct, index), reduced
