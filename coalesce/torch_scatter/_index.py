"""Turns an index along any axis into a grouping of rows.

Where an index differs along other axes, it is a *batch* of indices, each with groups of its own.
Axes along which it is broadcast become columns.
"""

from math import prod
from typing import Any

import torch
from torch import Tensor

from coalesce._backends import Grouping, choose_backend, load_backend
from coalesce._backends.torch_backend import are_below
from coalesce._common.checks import check_row_count
from coalesce._merging.ids import check_size, checked_ids, group_ids
from coalesce._torch.arrays import as_dtype
from coalesce._torch.operators import define_operator
from coalesce._torch.private import is_eager, is_traced
from coalesce.torch_scatter._checks import check_dim, check_tensors, last_dim, length_of_out


class GroupedIndex:
    """A grouping, and how tensors that are indexed along `dim` become its rows or groups."""

    grouping: Grouping
    margin = 0
    """So many more groups at each end get the rows that none wants."""

    def __init__(self, index: Tensor, dim: int, length: int, size: int) -> None:
        """Take ids or offsets from `aligned`."""
        self.length, self.size, batch = length, size, _batch_axes(index, dim)
        # The axes keep their order, so that an index of full shape needs no transposing copy.
        self._axes = sorted([*batch, dim])
        self._before = [index.shape[axis] for axis in batch if axis < dim]
        self._after = [index.shape[axis] for axis in batch if axis > dim]
        self._is_plain = not batch and dim == 0

    def of_ids(self, ids: Tensor) -> "GroupedIndex":
        """Group the positions by their ids."""
        total = self.size + 2 * self.margin
        if not is_traced():
            check_row_count(ids.numel(), "index")
        if len(self._axes) > 1:
            # An id out of range would become one of the next index's ids.
            ids = checked_ids(ids, total, "index")
            outer, inner = prod(self._before), prod(self._after)
            starts = torch.arange(outer, device=ids.device)[:, None, None] * (total * inner)
            starts = starts + torch.arange(inner, device=ids.device)
            ids = starts.add(ids.reshape(outer, self.length, inner), alpha=inner)
            total = check_size(outer * total * inner, "the number of groups in all")
        backend = choose_backend("auto", ids.device)
        self.grouping = group_ids(ids if ids.dim() == 1 else ids.flatten(), total, backend, "index")
        return self

    def of_offsets(self, offsets: Tensor) -> "GroupedIndex":
        """Group the positions between each offset and the next, as the runs that they are."""
        length, rows, self.margin = self.length, prod(self._before) * self.length, 1
        if not (is_eager() and offsets.shape[-1]):
            return self.of_ids(torch.ops.coalesce.ids_from_offsets(offsets, length))
        check_row_count(rows, "src")
        bounds = as_dtype(offsets, torch.int64)
        vector = bounds.numpy() if bounds.is_cpu and bounds.dim() == 1 else None
        if vector is not None and vector[0] == 0 and vector[-1] == length:
            self.margin = 0
        else:
            bounds = _joined(_with_margins(bounds, length), length)
        grouping = load_backend(choose_backend("auto", bounds.device)).group_offsets(bounds, rows)
        if grouping is None:
            raise _bad_offset(offsets, length)
        self.grouping = grouping
        return self

    def to_rows(self, tensor: Tensor) -> Tensor:
        """Return a tensor with a row for each position in the index."""
        if self._is_plain:
            return tensor
        count = len(self._axes)
        return tensor.movedim(self._axes, list(range(count))).flatten(0, count - 1)

    def to_groups(self, tensor: Tensor) -> Tensor:
        """Return a tensor with a row for each group, and zeros for the margins."""
        later_axes = tensor.dim() - 1 - self._axes[-1]
        padding = (0, 0) * later_axes + (self.margin, self.margin)
        return self.to_rows(torch.nn.functional.pad(tensor, padding) if self.margin else tensor)

    def from_rows(self, rows: Tensor) -> Tensor:
        """Undo `to_rows`."""
        return self._restore(rows, self.length, 0)

    def from_groups(self, rows: Tensor) -> Tensor:
        """Undo `to_groups`."""
        return self._restore(rows, self.size, self.margin)

    def _restore(self, rows: Tensor, length: int, margin: int) -> Tensor:
        if self._is_plain and not margin:
            return rows
        split = rows.reshape(*self._before, length + 2 * margin, *self._after, *rows.shape[1:])
        kept = split.narrow(len(self._before), margin, length) if margin else split
        return kept.movedim(list(range(len(self._axes))), self._axes).contiguous()

    def counts(self, like: Tensor) -> Tensor:
        """Return each group's number of rows, shaped to broadcast against the result `like`."""
        columns = [None] * (like.dim() - len(self._axes))
        return self.from_groups(self.grouping.counts[(slice(None), *columns)])

    def positions(self, rows: Tensor) -> Tensor:
        """Turn the numbers of rows into positions along `dim`, and one past the last likewise."""
        if len(self._axes) == 1:
            return rows
        inner = prod(self._after)
        is_missing = rows == prod(self._before) * self.length * inner
        steps = rows // max(inner, 1) if self._after else rows
        return (steps % max(self.length, 1)).masked_fill(is_missing, self.length)


def by_index(src: Tensor, index: Tensor, dim: int, out: Any, dim_size: Any) -> GroupedIndex:
    """Check the arguments of a scatter, and group `src` by `index`."""
    check_tensors(src, index, "index", out)
    dim = check_dim(dim, src)
    ids = aligned(index, src.shape, dim, "index")
    if out is not None:
        size = length_of_out(out, src, dim)
    elif dim_size is not None:
        size = check_size(dim_size, "dim_size")
    else:
        size = size_from(ids, 1, "the largest index + 1")
    return GroupedIndex(ids, dim, ids.shape[dim], size).of_ids(ids)


def by_last_dim(src: Tensor, index: Tensor, out: Any, dim_size: Any) -> GroupedIndex:
    """Do the same along the last axis of `index`, as the `coo` functions do."""
    check_tensors(src, index, "index", out)
    return by_index(src, index, last_dim(index, "index"), out, dim_size)


def for_gathering(src: Tensor, index: Tensor, out: Any) -> GroupedIndex:
    """Check the arguments of `gather_coo`, where `src` has a row for each group."""
    check_tensors(src, index, "index", out)
    dim = last_dim(index, "index")
    length = index.shape[dim] if out is None else length_of_out(out, src, dim)
    ids = aligned(index, _resized(src, dim, length), dim, "index")
    return GroupedIndex(ids, dim, length, src.shape[dim]).of_ids(ids)


def by_offsets(src: Tensor, indptr: Tensor, out: Any, *, gathers: bool = False) -> GroupedIndex:
    """Check the arguments of a `csr` function, and group the rows between each two offsets."""
    check_tensors(src, indptr, "indptr", out)
    dim = last_dim(indptr, "indptr")
    size = max(indptr.shape[dim] - 1, 0)
    offsets = aligned(indptr, _resized(src, dim, indptr.shape[dim]), dim, "indptr")
    out_length = None if out is None else length_of_out(out, src, dim)
    name, groups = ("src", src.shape[dim]) if gathers else ("out", out_length)
    if groups is not None and groups != size:
        raise ValueError(
            f"{name} has length {groups} along dim {dim}; it must have {size}, "
            "one fewer than indptr"
        )
    length = out_length if gathers else src.shape[dim]
    if length is None:
        length = size_from(indptr, 0, "the last of indptr")
    return GroupedIndex(offsets, dim, length, size).of_offsets(offsets)


def size_from(integers: Tensor, extra: int, name: str) -> int:
    """Return the largest number plus `extra`. Negative ones are left for their own error."""
    if not integers.numel():
        return 0
    largest = as_dtype(integers, torch.int64).max()
    size = (largest + extra).clamp(min=0) if is_traced() else max(int(largest) + extra, 0)
    return check_size(size, name)


def _batch_axes(ids: Tensor, dim: int) -> list[int]:
    if ids.dim() == 1:
        return []
    return [axis for axis in range(ids.dim()) if axis != dim and ids.shape[axis] != 1]


def _resized(src: Tensor, dim: int, length: int) -> tuple[int, ...]:
    return (*src.shape[:dim], length, *src.shape[dim + 1 :])


def aligned(index: Tensor, shape: tuple[int, ...], dim: int, name: str) -> Tensor:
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


def _with_margins(offsets: Tensor, length: int) -> Tensor:
    padded = torch.nn.functional.pad(offsets, (1, 1))
    padded[..., -1].fill_(length)
    return padded


def _joined(padded: Tensor, length: int) -> Tensor:
    """Return the offsets of a batch as one vector, for the rows of all."""
    if (count := padded.numel() // padded.shape[-1]) == 1:
        return padded.flatten()
    starts = torch.arange(count, device=padded.device)[:, None]
    stops = padded.reshape(count, padded.shape[-1])[:, 1:].add(starts, alpha=length)
    return torch.nn.functional.pad(stops.flatten(), (1, 0))


def _bad_offset(indptr: Tensor, length: int) -> ValueError:
    offsets = indptr.long()
    is_outside = (offsets < 0) | (offsets > length)
    descends = offsets < offsets.roll(1, -1)
    descends[..., :1] = False
    position = (is_outside | descends).nonzero()[0].tolist()
    rule = f"lie in [0, {length}]" if is_outside[tuple(position)] else "not descend"
    return ValueError(f"indptr{position} is {indptr[tuple(position)].item()}; offsets must {rule}")


def _ids_from_offsets(indptr: Tensor, length: int) -> Tensor:
    """Count the offsets at or before each of `length` positions."""
    offsets = indptr.long().contiguous()
    if not are_below(_with_margins(offsets, length).diff(), length + 1):
        raise _bad_offset(indptr, length)
    positions = torch.arange(length, device=offsets.device).repeat(*offsets.shape[:-1], 1)
    return torch.searchsorted(offsets, positions, right=True)


define_operator(
    "ids_from_offsets(Tensor indptr, SymInt length) -> Tensor",
    _ids_from_offsets,
    lambda indptr, length: indptr.new_empty(*indptr.shape[:-1], length, dtype=torch.int64),
)
