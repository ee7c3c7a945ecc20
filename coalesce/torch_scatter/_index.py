"""Turns an index along any axis into a grouping of rows.

Where an index differs along other axes, it is a *batch* of indices, each with groups of its own.
Axes along which it is broadcast become columns.
"""

from math import prod
from typing import Any

import torch
from torch import Tensor

from coalesce._backends import choose_backend
from coalesce._common.checks import check_row_count
from coalesce._merging.ids import check_size, checked_ids, group_ids
from coalesce._torch.operators import define_operator
from coalesce._torch.private import is_traced
from coalesce.torch_scatter._checks import check_dim, check_tensors, last_dim, length_of_out


class GroupedIndex:
    """A grouping, and how tensors that are indexed along `dim` become its rows or groups."""

    def __init__(self, ids: Tensor, dim: int, size: int, margin: int = 0) -> None:
        """Take `ids` from `_aligned`. `margin` more groups at each end get rows that none wants."""
        self.length, self.size, self._margin = ids.shape[dim], size, margin
        batch = _batch_axes(ids, dim)
        self._axes, self._batch_shape = [*batch, dim], [ids.shape[axis] for axis in batch]
        self._is_plain = not batch and dim == 0
        total = size + 2 * margin
        if batch:
            starts = torch.arange(prod(self._batch_shape), device=ids.device)[:, None] * total
            ids = self._rows_first(ids).reshape(starts.shape[0], self.length) + starts
            total = check_size(starts.shape[0] * total, "the number of groups in all")
        if not is_traced():
            check_row_count(ids.numel(), "index")
        backend = choose_backend("auto", ids.device)
        self.grouping = group_ids(ids if ids.dim() == 1 else ids.flatten(), total, backend, "index")

    def _rows_first(self, tensor: Tensor) -> Tensor:
        return tensor.movedim(self._axes, list(range(len(self._axes))))

    def to_rows(self, tensor: Tensor) -> Tensor:
        """Return a tensor with a row for each position in the index."""
        return (
            tensor if self._is_plain else self._rows_first(tensor).flatten(0, len(self._axes) - 1)
        )

    def to_groups(self, tensor: Tensor) -> Tensor:
        """Return a tensor with a row for each group, and zeros for the margins."""
        later_axes = tensor.dim() - 1 - self._axes[-1]
        padding = (0, 0) * later_axes + (self._margin, self._margin)
        return self.to_rows(torch.nn.functional.pad(tensor, padding) if self._margin else tensor)

    def from_rows(self, rows: Tensor) -> Tensor:
        """Undo `to_rows`."""
        return self._restore(rows, self.length, 0)

    def from_groups(self, rows: Tensor) -> Tensor:
        """Undo `to_groups`."""
        return self._restore(rows, self.size, self._margin)

    def _restore(self, rows: Tensor, length: int, margin: int) -> Tensor:
        if self._is_plain and not margin:
            return rows
        split = rows.reshape(*self._batch_shape, length + 2 * margin, *rows.shape[1:])
        kept = split.narrow(len(self._batch_shape), margin, length) if margin else split
        return kept.movedim(list(range(len(self._axes))), self._axes).contiguous()

    def counts(self, like: Tensor) -> Tensor:
        """Return each group's number of rows, shaped to broadcast against the result `like`."""
        columns = [None] * (like.dim() - len(self._axes))
        return self.from_groups(self.grouping.counts[(slice(None), *columns)])

    def positions(self, rows: Tensor) -> Tensor:
        """Turn the numbers of rows into positions along `dim`, and one past the last likewise."""
        if not self._batch_shape:
            return rows
        is_missing = rows == self.grouping.inverse.shape[0]
        return (rows % max(self.length, 1)).masked_fill(is_missing, self.length)


def by_index(src: Tensor, index: Tensor, dim: int, out: Any, dim_size: Any) -> GroupedIndex:
    """Check the arguments of a scatter, and group `src` by `index`."""
    check_tensors(src, index, "index", out)
    dim = check_dim(dim, src)
    ids = _aligned(index, src.shape, dim, "index")
    if out is not None:
        size = length_of_out(out, src, dim)
    elif dim_size is not None:
        size = check_size(dim_size, "dim_size")
    else:
        size = _size_from(ids, 1, "the largest index + 1")
    return _grouped(ids, dim, size)


def by_last_dim(src: Tensor, index: Tensor, out: Any, dim_size: Any) -> GroupedIndex:
    """Do the same along the last axis of `index`, as the `coo` functions do."""
    check_tensors(src, index, "index", out)
    return by_index(src, index, last_dim(index, "index"), out, dim_size)


def for_gathering(src: Tensor, index: Tensor, out: Any) -> GroupedIndex:
    """Check the arguments of `gather_coo`, where `src` has a row for each group."""
    check_tensors(src, index, "index", out)
    dim = last_dim(index, "index")
    length = index.shape[dim] if out is None else length_of_out(out, src, dim)
    return _grouped(_aligned(index, _resized(src, dim, length), dim, "index"), dim, src.shape[dim])


def by_offsets(src: Tensor, indptr: Tensor, out: Any, *, gathers: bool = False) -> GroupedIndex:
    """Check the arguments of a `csr` function, and group the rows between each two offsets."""
    check_tensors(src, indptr, "indptr", out)
    dim = last_dim(indptr, "indptr")
    size = max(indptr.shape[dim] - 1, 0)
    offsets = _aligned(indptr, _resized(src, dim, indptr.shape[dim]), dim, "indptr")
    out_length = None if out is None else length_of_out(out, src, dim)
    name, groups = ("src", src.shape[dim]) if gathers else ("out", out_length)
    if groups is not None and groups != size:
        raise ValueError(
            f"{name} has length {groups} along dim {dim}; it must have {size}, "
            "one fewer than indptr"
        )
    length = out_length if gathers else src.shape[dim]
    if length is None:
        length = _size_from(indptr, 0, "the last of indptr")
    ids = torch.ops.coalesce.ids_from_offsets(offsets, length)
    return GroupedIndex(ids, dim, size, margin=1)


def _size_from(integers: Tensor, extra: int, name: str) -> int:
    """Return the largest number plus `extra`. Negative ones are left for their own error."""
    return check_size((integers.long().max() + extra).clamp(min=0), name) if integers.numel() else 0


def _grouped(ids: Tensor, dim: int, size: int) -> GroupedIndex:
    # In a batch, an id out of range would become one of the next index's ids.
    checked = checked_ids(ids, size, "index") if _batch_axes(ids, dim) else ids
    return GroupedIndex(checked, dim, size)


def _batch_axes(ids: Tensor, dim: int) -> list[int]:
    if ids.dim() == 1:
        return []
    return [axis for axis in range(ids.dim()) if axis != dim and ids.shape[axis] != 1]


def _resized(src: Tensor, dim: int, length: int) -> tuple[int, ...]:
    return (*src.shape[:dim], length, *src.shape[dim + 1 :])


def _aligned(index: Tensor, shape: tuple[int, ...], dim: int, name: str) -> Tensor:
    """Line the axes of `index` up with `shape`, as torch_scatter does, and fill out `dim`."""
    if index.dim() == 1 and dim == 0 and index.shape[0] == shape[0]:
        return index
    before = dim if index.dim() == 1 else 0
    after = max(dim + 1 - before - index.dim(), 0)
    ids = index[(*[None] * before, ..., *[None] * after)]
    if any([ids.shape[axis] != shape[axis] and ids.shape[axis] != 1 for axis in range(ids.dim())]):
        raise ValueError(
            f"{name} has shape {tuple(index.shape)}, which does not broadcast to "
            f"{tuple(shape)} for dim {dim}"
        )
    ids = _without_repeats(ids, dim)
    return ids.expand(_resized(ids, dim, shape[dim]))


def _without_repeats(index: Tensor, dim: int) -> Tensor:
    """Undo any `expand`, so that one grouping serves all the copies."""
    for axis in range(index.dim()):
        if axis != dim and index.stride(axis) == 0 and index.shape[axis] > 1:
            index = index.narrow(axis, 0, 1)
    return index


def _ids_from_offsets(indptr: Tensor, length: int) -> Tensor:
    """Count the offsets at or before each of `length` positions."""
    offsets = indptr.long()
    is_outside = (offsets < 0) | (offsets > length)
    descends = offsets < offsets.roll(1, -1)
    descends[..., :1] = False
    if (is_wrong := is_outside | descends).any():
        position = is_wrong.nonzero()[0].tolist()
        rule = f"lie in [0, {length}]" if is_outside[tuple(position)] else "not descend"
        raise ValueError(
            f"indptr{position} is {indptr[tuple(position)].item()}; offsets must {rule}"
        )
    steps = offsets.new_zeros(*offsets.shape[:-1], length + 1)
    return steps.scatter_add_(-1, offsets, torch.ones_like(offsets))[..., :length].cumsum(-1)


define_operator(
    "ids_from_offsets(Tensor indptr, SymInt length) -> Tensor",
    _ids_from_offsets,
    lambda indptr, length: indptr.new_empty(*indptr.shape[:-1], length, dtype=torch.int64),
)
