"""The threaded CPU kernels. They take NumPy arrays too, in dtypes that torch lacks."""

from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from coalesce import _kernels
from coalesce._backends import Finder, torch_backend
from coalesce._common.reductions import Reduction
from coalesce._common.types import Array, Order
from coalesce._common.values import Leaf
from coalesce._kernels import grouping, rows
from coalesce._kernels.folds import unsorted
from coalesce._kernels.folds.reduce import reduce_groups
from coalesce._kernels.labels import Labels, label_ids
from coalesce._kernels.runtime import cold_start, threads
from coalesce._kernels.search import RowTable
from coalesce._kernels.sorting import counting
from coalesce._kernels.sorting.sort import as_runs
from coalesce._kernels.tuning import DEFAULT_TUNING
from coalesce._torch.arrays import in_native_dtype, same_kind, to_numpy


class _LazyIndex:
    """An index that is made when it is first asked for. Most backward passes need none."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, instance: "Grouping | None", _owner: type) -> Any:
        if instance is None:
            return self
        instance.make_index(self._name)
        return getattr(instance, self._name)


class Grouping:
    """Reductions follow the kernels' own indices, which no user can edit."""

    inverse: Any = _LazyIndex("inverse")
    counts: Any = _LazyIndex("counts")
    first: Any = _LazyIndex("first")

    def __init__(self, found: grouping.Grouping) -> None:
        self._found = found
        self._runs = found if isinstance(found, grouping.Runs) else None

    @property
    def may_have_empty(self) -> bool:
        """Whether a group may have no rows."""
        return False

    def make_index(self, _name: str) -> None:
        """One pass finds all three."""
        self.inverse, self.counts, self.first = map(torch.from_numpy, self._found.indices())

    def runs(self) -> grouping.Runs:
        """Return the rows in order of group."""
        self._runs = self._runs or as_runs(self._found)
        return self._runs

    def by_run(self, by_group: Array) -> Array:
        """Leave out the rows of empty groups, which runs do not have."""
        return by_group

    def by_group(self, by_run: Array, fill: int = 0) -> Array:
        """Undo `by_run`."""
        return by_run

    def reduce(self, values: Tensor | Array, reduction: Reduction) -> Any:
        """Return one row per group, with zeros for an empty one."""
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


class IdGrouping(Grouping):
    """A group for every id below a size. Ids are sorted only for work that needs it."""

    def __init__(self, labels: Labels) -> None:
        super().__init__(labels)
        self._labels = labels
        self._merged: tuple[Array, grouping.Grouping] | None = None

    @property
    def may_have_empty(self) -> bool:
        """Whether an id does not occur."""
        return not self._labels.counts().all()

    def make_index(self, name: str) -> None:
        """A mean's gradient needs only the counts, which its forward pass has found."""
        if name == "counts":
            self.counts = torch.from_numpy(self._labels.counts().copy())
        else:
            super().make_index(name)

    def _merge(self) -> tuple[Array, grouping.Grouping]:
        """Return the ids that occur, and their grouping."""
        if self._merged is None and counting.suits(self._labels):
            self._merged = counting.sort_labels(self._labels)
        elif self._merged is None:
            ids, tuning = self._labels.labels[:, None], self._labels.tuning
            used, _, found = _kernels.merge(ids, wants_grouping=True, tuning=tuning)
            self._merged = used.ravel(), found  # type: ignore[assignment]
        return self._merged  # type: ignore[return-value]

    def runs(self) -> grouping.Runs:
        """Return the rows in order of group."""
        self._runs = self._runs or as_runs(self._merge()[1])
        return self._runs

    def by_run(self, by_group: Array) -> Array:
        """Leave out the rows of empty groups, which runs do not have."""
        used = self._merge()[0]
        return rows.take(by_group, used) if len(used) < len(by_group) else by_group

    def by_group(self, by_run: Array, fill: int = 0) -> Array:
        """Undo `by_run`."""
        if len(by_run) == self._labels.size:
            return by_run
        shape = (self._labels.size, *by_run.shape[1:])
        out = np.full(shape, fill, by_run.dtype) if fill else np.zeros(shape, by_run.dtype)
        out[self._merge()[0]] = by_run
        return out

    def reduce(self, values: Tensor | Array, reduction: Reduction) -> Any:
        """Return one row per group, with zeros for an empty one."""
        array = to_numpy(values)
        if unsorted.suits(self._labels, array, reduction):
            return same_kind(reduce_groups(self._labels, array, reduction), values)
        return same_kind(self.by_group(reduce_groups(self._merge()[1], array, reduction)), values)

    def expand(self, values: Tensor | Array) -> Any:
        """Return `values[inverse]`."""
        return same_kind(rows.take(to_numpy(values), self._labels.labels), values)


def group(coords: Tensor) -> tuple[Tensor, Grouping]:
    """Return the distinct rows, ascending, and their grouping."""
    array = to_numpy(coords)
    # Edge lists arrive column by column, and leave so without a transposing copy.
    order: Order = "C" if array.strides[1] <= array.strides[0] else "F"
    distinct, _, found = _kernels.merge(array, (), order, wants_grouping=True)
    return torch.from_numpy(distinct), Grouping(found)  # type: ignore[arg-type]


def group_with_indices(
    coords: Tensor | Array, rows_dtype: np.dtype[Any] | None = None
) -> tuple[Tensor, Grouping]:
    """Do the work of `group`, for a caller that needs every index. Rows come in C order."""
    array = coords.numpy() if isinstance(coords, Tensor) else in_native_dtype(coords)
    merged = _kernels.merge(array, wants_grouping=True, wants_indices=True, rows_dtype=rows_dtype)
    return torch.from_numpy(merged.coords), Grouping(merged.grouping)  # type: ignore[arg-type]


def group_ids(ids: Tensor, size: int) -> Grouping | None:
    """Make a group of every id below `size`; `None` if one of the int64 `ids` is no such id."""
    labels = label_ids(to_numpy(ids), size, DEFAULT_TUNING)
    return IdGrouping(labels) if labels else None


def finder(distinct: Tensor) -> Finder | None:
    """Prepare to search non-empty int64 rows; `None` unless they ascend without repeats."""
    table = cache(lambda: RowTable(to_numpy(distinct), DEFAULT_TUNING))
    is_cold = cold_start.suits(distinct.numel(), DEFAULT_TUNING)
    by_torch = torch_backend.finder(distinct) if is_cold else None

    def find(queries: Tensor) -> Tensor:
        if by_torch and cold_start.suits(queries.numel(), DEFAULT_TUNING):
            with cold_start.working():
                return by_torch(queries)
        return torch.from_numpy(table().find(to_numpy(queries)))

    return find if by_torch or table().is_ascending else None


def merge(index: Tensor | Array, leaves: list[Leaf], transposed: bool) -> tuple[Any, list[Any]]:
    """Return the distinct rows, or columns, and the reduced values. It needs no grouping."""
    # Coordinates are integers, so they are spared the care for gradients and for widened floats.
    coords = index.numpy() if isinstance(index, Tensor) else in_native_dtype(index)
    values, results = [], []
    for leaf in leaves:
        values.append((to_numpy(leaf.array), leaf.reduction))
    if transposed:
        distinct, reduced, _ = _kernels.merge(coords.T, values, "F")
        distinct = distinct.T
    else:
        distinct, reduced, _ = _kernels.merge(coords, values)
    for leaf in leaves:
        results.append(same_kind(reduced.pop(0), leaf.array))
    return torch.from_numpy(distinct) if isinstance(index, Tensor) else distinct, results
