"""The threaded CPU kernels. They take NumPy arrays too, in dtypes that torch lacks."""

from functools import cache
from typing import Any, TypeGuard
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor

from coalesce import _kernels
from coalesce._backends import Finder, Grouping, torch_backend
from coalesce._common.reductions import FIRST, Reduction
from coalesce._common.types import Array, Order
from coalesce._common.values import Leaf
from coalesce._kernels import flooring, rows
from coalesce._kernels.folds import gradients, messages, softmax
from coalesce._kernels.folds.reduce import add_halves, expand_runs, reduce_groups
from coalesce._kernels.labels import Labels, RowGroups, label_ids, label_offsets
from coalesce._kernels.numbering import write_numbered as write_numbered
from coalesce._kernels.runs import Runs
from coalesce._kernels.runtime import cold_start, threads
from coalesce._kernels.search import RowTable
from coalesce._kernels.sorting.sort import as_runs
from coalesce._kernels.tuning import DEFAULT_TUNING
from coalesce._torch.arrays import in_native_dtype, same_kind, to_numpy
from coalesce._torch.private import is_reverse_at_most

_HALVES, _SUMS = {torch.float16: "float16", torch.bfloat16: "bfloat16"}, ("sum", "mean")
_FLOORED_DTYPES = (np.dtype(np.float32), np.dtype(np.float64))


class _LazyIndex:
    """An index that is made when it is first asked for. Most backward passes need none."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, instance: "KernelGrouping | None", _owner: type) -> Any:
        if instance is None:
            return self
        instance.make_index(self._name)
        return getattr(instance, self._name)


class KernelGrouping:
    """Reductions follow the kernels' own indices, which no user can edit.

    The methods after `expand` each do in one loop what would take several folds. They need values
    that `can_fuse` accepts.
    """

    inverse: Any = _LazyIndex("inverse")
    counts: Any = _LazyIndex("counts")
    first: Any = _LazyIndex("first")

    def __init__(self, found: RowGroups) -> None:
        self._found, self.size = found, found.size
        self._edges: WeakKeyDictionary[KernelGrouping, messages.Edges] | None = None

    @property
    def may_have_empty(self) -> bool:
        """Whether a group has no rows."""
        found = self._found
        return isinstance(found, Labels) and found.first is None and not found.counts().all()

    def make_index(self, name: str) -> None:
        """One pass finds all three. A mean's gradient needs only the counts, which are at hand."""
        if name == "counts" and isinstance(self._found, Labels):
            self.counts = torch.from_numpy(self._found.counts().copy())
        else:
            self.inverse, self.counts, self.first = map(torch.from_numpy, self._found.indices())

    def reduce(self, values: Tensor | Array, reduction: Reduction) -> Any:
        """Return one row per group, with zeros for an empty one."""
        if _is_half(values) and reduction.name in _SUMS and _is_worth_kernels(values.numel()):
            totals = add_halves(
                self._found, _bits(values).numpy(), _HALVES[values.dtype], reduction
            )
            return torch.from_numpy(totals).to(values.dtype)
        return same_kind(reduce_groups(self._found, to_numpy(values), reduction), values)

    def expand(self, values: Tensor | Array) -> Any:
        """Return `values[inverse]`."""
        if _is_half(values):
            return self.expand(_bits(values)).view(values.dtype)
        array, found = to_numpy(values), self._found
        if isinstance(found, Labels):
            if found.are_only_runs and self._runs().words.size and _is_worth_kernels(array.size):
                return same_kind(expand_runs(self._runs(), array), values)
            return same_kind(rows.take(array, found.labels, found.tuning), values)
        # For a little work, making `inverse` would take longer than it saves.
        if (
            "inverse" not in vars(self)
            and threads.task_count(len(found.words), found.tuning, array[:1].nbytes) == 1
            and array.size
        ):
            return same_kind(expand_runs(found, array), values)
        return same_kind(rows.take(array, self.inverse.numpy(), found.tuning), values)

    def locate(self, values: Tensor, reduction: Reduction, missing: int) -> tuple[Tensor, Tensor]:
        """Return `min` or `max`, and the first row that has it, or else `missing`."""
        found = gradients.locate_extremes(self._runs(), _as_matrix(values), reduction, missing)
        return _shaped_like(found[0], values), _shaped_like(found[1], values)

    def mark_ties(self, values: Tensor, extremes: Tensor) -> Tensor:
        """Return which values are their group's extreme."""
        marks = gradients.mark_ties(self._runs(), _as_matrix(values), _as_matrix(extremes))
        return _shaped_like(marks, values)

    def share_among_ties(self, marks: Tensor, grad: Tensor) -> Tensor:
        """Spread each group's gradient evenly over its marked values."""
        shares = gradients.share_among_ties(self._runs(), _as_matrix(marks), _as_matrix(grad))
        return _shaped_like(shares, grad)

    def product_gradient(self, values: Tensor, grad: Tensor) -> Tensor | None:
        """Return the gradient of `prod`; `None` if a product is not finite."""
        out = gradients.multiply_others(self._runs(), _as_matrix(values), _as_matrix(grad))
        return None if out is None else _shaped_like(out, values)

    def softmax(self, values: Tensor) -> Tensor:
        """Return each value's share of its group."""
        powers = softmax.subtract_peaks(self._runs(), _as_matrix(values))
        torch.from_numpy(powers).exp_()  # Numba's own `exp` takes one number at a time.
        return _shaped_like(softmax.normalize(self._runs(), powers), values)

    def softmax_gradient(self, weights: Tensor, grad: Tensor) -> Tensor:
        """Return the gradient of the values, given the softmax and the gradient of that."""
        out = softmax.gradient(self._runs(), _as_matrix(weights), _as_matrix(grad))
        return _shaped_like(out, grad)

    def edges_from(self, sources: "KernelGrouping") -> messages.Edges:
        """Return the edges that lead to these groups. They are sorted once for each pair."""
        self._edges = edges = WeakKeyDictionary() if self._edges is None else self._edges
        if (found := edges.get(sources)) is None:
            found = edges[sources] = messages.Edges(sources._labels(), self._labels())
        return found

    def _labels(self) -> Labels:
        if isinstance(found := self._found, Labels):
            return found
        return Labels(found.indices()[0].astype(np.uint32), found.size, found.tuning)

    def _runs(self) -> Runs:
        return as_runs(self._found)


def can_fuse(grouping: Grouping, values: Tensor) -> TypeGuard[KernelGrouping]:
    """Return whether kernels should read `values`: only reverse mode follows them, and it pays."""
    return (
        isinstance(grouping, KernelGrouping)
        and is_reverse_at_most(values)
        and _is_worth_kernels(values.numel())
    )


def _is_worth_kernels(elements: int) -> bool:
    return elements > 0 and not cold_start.should_use_numpy(elements)


def _is_half(values: Tensor | Array) -> TypeGuard[Tensor]:
    return values.dtype in _HALVES


def _bits(halves: Tensor) -> Tensor:
    return halves.detach().resolve_neg().view(torch.int16)


def _as_matrix(tensor: Tensor) -> Array:
    return rows.as_matrix(to_numpy(tensor), DEFAULT_TUNING)


def _shaped_like(matrix: Array, model: Tensor) -> Tensor:
    return torch.from_numpy(matrix.reshape(len(matrix), *model.shape[1:]))


def pass_messages(
    name: str, sources: KernelGrouping, targets: KernelGrouping, is_back: bool, *given: Any
) -> Tensor:
    """Run `dot`, or the `sum`, `min` or `max` of `messages.propagate`, on two tensors and ties."""
    one, other, *ties = [x if x is None else np.ascontiguousarray(to_numpy(x)) for x in given]
    edges, tied = targets.edges_from(sources), None if ties[0] is None else (*ties,)
    if name == "dot":
        return torch.from_numpy(messages.dot(edges, one, other, tied))  # type: ignore[arg-type]
    return torch.from_numpy(messages.propagate(edges, name, one, other, tied, is_back))  # type: ignore[arg-type]


def spread_to_rows(grad: Tensor, rows: Tensor, length: int) -> Tensor:
    """Put each value in the row that `rows` names for it, of `length`, or nowhere if beyond."""
    # NumPy gets large zeros from the system, in huge pages, and torch would write each one.
    zeros = np.zeros((length + 1, *grad.shape[1:]), f"f{grad.element_size()}")
    return torch.from_numpy(zeros).scatter_(0, rows, grad)[:-1]


def group(coords: Tensor) -> tuple[Tensor, KernelGrouping]:
    """Return the distinct rows, ascending, and their grouping."""
    array = to_numpy(coords)
    # Edge lists arrive column by column, and leave so without a transposing copy.
    return group_array(array, "C" if array.strides[1] <= array.strides[0] else "F")


def group_array(
    coords: Array, order: Order = "C", rows_dtype: np.dtype[Any] | None = None
) -> tuple[Tensor, KernelGrouping]:
    """Do the work of `group`, and give the rows in an order and a dtype."""
    distinct, _, found = _kernels.merge(coords, (), order, True, DEFAULT_TUNING, rows_dtype)
    return torch.from_numpy(distinct), KernelGrouping(found)  # type: ignore[arg-type]


def group_voxels(
    points: Array, edges: list[float], batch: Array | None
) -> tuple[Tensor, KernelGrouping] | None:
    """Group `floor(points / edges)` behind `batch`; `None` unless all are floats that fit int64."""
    if points.dtype not in _FLOORED_DTYPES:
        return None
    voxels = flooring.floor_divide(points, edges, batch)
    return None if voxels is None else group_array(voxels, "C", np.dtype(np.int64))


def first_points(points: Array, edges: list[float]) -> tuple[Array, Array] | None:
    """Return the voxels as they first appear, and where; `None` unless floats give int32."""
    voxels = flooring.floor_divide(points, edges, None) if points.dtype in _FLOORED_DTYPES else None
    if voxels is None or voxels.itemsize != 4:
        return None
    (first,) = _kernels.merge(voxels, [(np.arange(len(voxels), dtype=np.int64), FIRST)]).values
    first.sort()
    return voxels.take(first, axis=0), first


def group_ids(ids: Tensor, size: int) -> KernelGrouping | None:
    """Make a group of every id below `size`; `None` if one of the int64 `ids` is no such id."""
    labels = label_ids(to_numpy(ids), size, DEFAULT_TUNING)
    return KernelGrouping(labels) if labels else None


def group_offsets(offsets: Tensor, length: int) -> KernelGrouping | None:
    """Group the rows between int64 offsets from 0 to `length`; `None` if they descend."""
    labels = label_offsets(to_numpy(offsets), length, DEFAULT_TUNING)
    return KernelGrouping(labels) if labels else None


def finder(distinct: Tensor) -> Finder | None:
    """Prepare to search non-empty int64 rows; `None` unless they ascend without repeats."""
    table = cache(lambda: RowTable(to_numpy(distinct), DEFAULT_TUNING))
    by_torch = None if _is_worth_kernels(distinct.numel()) else torch_backend.finder(distinct)

    @cold_start.at_first(lambda queries: by_torch and by_torch(torch.from_numpy(queries)))
    def find(queries: Array) -> Tensor:
        return torch.from_numpy(table().find(queries))

    return (lambda queries: find(to_numpy(queries))) if by_torch or table().is_ascending else None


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
