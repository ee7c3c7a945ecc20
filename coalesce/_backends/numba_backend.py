"""The threaded CPU kernels. They take NumPy arrays too, in dtypes that torch lacks."""

from typing import Any

import torch
from torch import Tensor

from coalesce import _kernels
from coalesce._backends import INDICES
from coalesce._common.reductions import Reduction
from coalesce._common.types import Array, Order
from coalesce._common.values import Leaf
from coalesce._kernels import grouping, rows
from coalesce._kernels.folds.reduce import reduce_groups
from coalesce._kernels.runtime import cold_start, threads
from coalesce._kernels.sorting.sort import as_runs
from coalesce._torch.arrays import in_native_order, same_kind, to_numpy


class Grouping:
    """Reductions follow the kernels' own indices, which no user can edit."""

    inverse: Tensor
    counts: Tensor
    first: Tensor

    def __init__(self, found: grouping.Grouping) -> None:
        self._found = found
        self._runs = found if isinstance(found, grouping.Runs) else None

    def __getattr__(self, name: str) -> Tensor:
        """Make the indices when one is first asked for. Most backward passes need none."""
        if name not in INDICES:
            raise AttributeError(name)
        self.inverse, self.counts, self.first = map(torch.from_numpy, self._found.indices())
        return getattr(self, name)  # type: ignore[no-any-return]

    def runs(self) -> grouping.Runs:
        """Return the rows in order of group."""
        self._runs = self._runs or as_runs(self._found)
        return self._runs

    def reduce(self, values: Tensor | Array, reduction: Reduction) -> Any:
        """Return one row per group."""
        return same_kind(reduce_groups(self._found, to_numpy(values), reduction), values)

    def expand(self, values: Tensor | Array) -> Any:
        """Return `values[inverse]`."""
        array, runs = to_numpy(values), self._runs
        # For a little work, making `inverse` would take longer than it saves.
        if (
            runs
            and "inverse" not in vars(self)
            and threads.task_count(len(runs.words), runs.tuning, array[:1].nbytes) == 1
            and not cold_start.suits(0, runs.tuning)
            and array.size
        ):
            return same_kind(runs.expand(array), values)
        return same_kind(rows.take(array, self.inverse.numpy()), values)


def group(coords: Tensor) -> tuple[Tensor, Grouping]:
    """Return the distinct rows, ascending, and their grouping."""
    array = to_numpy(coords)
    # Edge lists arrive column by column, and leave so without a transposing copy.
    order: Order = "C" if array.strides[1] <= array.strides[0] else "F"
    distinct, _, found = _kernels.merge(array, (), order, wants_grouping=True)
    return torch.from_numpy(distinct), Grouping(found)  # type: ignore[arg-type]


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
