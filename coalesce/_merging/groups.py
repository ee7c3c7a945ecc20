"""`group` and `Groups`: the integer work of a merge, done once and reused."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.utils import _pytree

from coalesce import _backends
from coalesce._common import checks as _checks
from coalesce._common import reductions as _reductions
from coalesce._common import values as _values
from coalesce._common.reductions import Reduce
from coalesce._common.types import Array
from coalesce._kernels import rows
from coalesce._kernels.folds.reduce import reduce_groups
from coalesce._merging import derivatives as _derivatives
from coalesce._merging import segments as _segments
from coalesce._merging.segments import PlanCache, Segments
from coalesce._torch import arrays as _arrays

_FIELDS = ("coords", "inverse", "counts", "first")
_SUSPICIOUS_COLUMNS = 64


@dataclass(frozen=True, eq=False)
class Groups:
    """The distinct rows of `N` coordinates, and which of the `G` each input row is.

    Attributes:
        coords: `(G, D)` distinct rows, ascending.
        inverse: `(N,)` int64; `coords[inverse]` is the input.
        counts: `(G,)` int64 rows per group.
        first: `(G,)` int64 position of each group's first row.
    """

    coords: Any
    inverse: Any
    counts: Any
    first: Any
    # Not an argument, so that `dataclasses.replace` cannot pair it with other indices.
    _cache: PlanCache | None = field(default=None, init=False, repr=False)

    def reduce(self, values: Any, reduce: Reduce = "sum") -> Any:
        """Reduce `N` rows to one row per group, with the options and gradients of `coalesce`.

        Example:
            >>> group(torch.tensor([[7], [3], [7]])).reduce(torch.tensor([1.0, 2.0, 4.0]), "mean")
            tensor([2.0000, 2.5000])
        """
        segments = self._segments()
        leaves = checked_leaves(values, reduce, segments.inverse, "grouped row")
        return _values.rebuild(values, iter([reduce_leaf(leaf, segments) for leaf in leaves]))

    def expand(self, values: Any) -> Any:
        """Give each of the `N` rows its group's values. Gradients add up per group.

        Example:
            >>> group(torch.tensor([[7], [3], [7]])).expand(torch.tensor([10, 20]))
            tensor([20, 10, 20])
        """
        segments = self._segments()
        leaves = checked_leaves(values, "first", segments.counts, "group")
        return _values.rebuild(values, iter([_expand(leaf.array, segments) for leaf in leaves]))

    def to(self, device: torch.device | str | int, *, non_blocking: bool = False) -> "Groups":
        """Return these groups as tensors on `device`."""
        target = torch.device(device)
        return self._moved(lambda tensor: tensor.to(target, non_blocking=non_blocking))

    def pin_memory(self) -> "Groups":
        """Return these groups in page-locked memory, as a DataLoader asks."""
        return self._moved(lambda tensor: tensor.pin_memory())

    def _moved(self, move: Callable[[Tensor], Tensor]) -> "Groups":
        moved = Groups(*(move(_arrays.to_tensor(getattr(self, name))) for name in _FIELDS))
        if self._cache is not None and self._cache.backend == "torch_scatter":
            object.__setattr__(moved, "_cache", PlanCache("torch_scatter"))
        return moved

    def _segments(self) -> Segments:
        for name in _FIELDS:
            _arrays.check_array(getattr(self, name), f"Groups.{name}")
        device = _arrays.device_of(self.coords)
        indices = [_arrays.to_tensor(getattr(self, name)) for name in _FIELDS[1:]]
        for name, index in zip(_FIELDS[1:], indices, strict=True):
            if index.dtype != torch.int64 or index.dim() != 1 or index.device != device:
                raise ValueError(
                    f"Groups.{name} must be one-dimensional int64 on {device}; "
                    f"got shape {tuple(index.shape)}, {index.dtype} on {index.device}"
                )
        inverse, counts, first = indices
        if _arrays.is_traced():
            return Segments(inverse, counts, first, None)
        _reductions.check_row_count(len(inverse), "Groups.inverse")
        if self.coords.shape[:1] != counts.shape:
            raise ValueError(
                f"Groups.coords has shape {tuple(self.coords.shape)}; "
                f"it must have {len(counts)} rows, as Groups.counts has"
            )
        if self._cache is None:
            object.__setattr__(self, "_cache", PlanCache(_backends.resolve("auto", device)))
        return Segments(inverse, counts, first, self._cache)


_pytree.register_pytree_node(
    Groups,
    lambda groups: ([getattr(groups, name) for name in _FIELDS], None),
    lambda parts, _: Groups(*parts),
    serialized_type_name="coalesce.Groups",
    flatten_with_keys_fn=lambda groups: (
        [(_pytree.GetAttrKey(name), getattr(groups, name)) for name in _FIELDS],
        None,
    ),
)


def group(coords: Tensor | Array, *, backend: str = "auto") -> Groups:
    """Find the distinct rows of `coords`, to reduce or expand any number of values over them.

    Args:
        coords: `(N, D)` integers.
        backend: `"auto"`, `"numba"`, `"torch"` or `"torch_scatter"`.

    Returns:
        Groups of tensors, or of NumPy arrays if `coords` is one.

    Example:
        >>> groups = group(torch.tensor([[7], [3], [7], [1]]))
        >>> groups.inverse, groups.counts, groups.first
        (tensor([2, 1, 2, 0]), tensor([1, 1, 2]), tensor([3, 1, 0]))
    """
    check_coords(coords, "coords")
    backend = _backends.resolve(backend, _arrays.device_of(coords))
    distinct, segments = _segments.group(_arrays.to_tensor(coords), backend)
    parts = (distinct.contiguous(), segments.inverse, segments.counts, segments.first)
    groups = Groups(*(_arrays.like(part, coords) for part in parts))
    if segments.cache is not None:
        object.__setattr__(groups, "_cache", segments.cache)
    return groups


def check_coords(coords: Any, name: str, *, transposed: bool = False) -> None:
    """Check `(N, D)` coordinates or `(K, E)` edges, and warn of edges passed as rows."""
    _arrays.check_array(coords, name)
    _checks.check_coords(coords, name, transposed=transposed)
    if _arrays.is_traced():
        return
    size, width = coords.shape[::-1] if transposed else coords.shape
    _reductions.check_row_count(size, name)
    if size == 2 and width > _SUSPICIOUS_COLUMNS:
        advice = "(N, D) rows, use coalesce" if transposed else "(2, E) edges, use coalesce_edges"
        warnings.warn(f"{name} has shape {tuple(coords.shape)}; for {advice}", stacklevel=3)


def checked_leaves(
    values: Any, reduce: Reduce, owners: Tensor | Array, per: str, name: str = "values"
) -> list[_values.Leaf]:
    """Return the arrays in `values`, each with a row per row of `owners` and on its device."""
    leaves = _values.flatten(values, reduce, name)
    device = _arrays.device_of(owners)
    for leaf in leaves:
        _arrays.check_array(leaf.array, leaf.name, device)
        _checks.check_leaf(leaf, owners.shape[0], per)
    return leaves


def _suits_kernels(array: Tensor | Array, segments: Segments) -> bool:
    """NumPy arrays go to the kernels as they are, so they may have dtypes that torch lacks."""
    if isinstance(array, Tensor) or segments.cache is None:
        return False
    return segments.cache.backend == "numba" and _arrays.is_eager()


def reduce_leaf(leaf: _values.Leaf, segments: Segments) -> Any:
    """Reduce one checked array."""
    if _suits_kernels(leaf.array, segments):
        return reduce_groups(segments.plan()[1], leaf.array, leaf.reduce)
    reduced = _derivatives.reduce(_arrays.to_tensor(leaf.array), segments, leaf.reduce)
    return _arrays.like(reduced, leaf.array)


def _expand(array: Any, segments: Segments) -> Any:
    if _suits_kernels(array, segments):
        segments.plan()
        return rows.take(array, segments.inverse.numpy())
    return _arrays.like(_segments.expand(_arrays.to_tensor(array), segments), array)
