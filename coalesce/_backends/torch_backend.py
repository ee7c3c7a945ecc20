"""Pure torch, for any device: one stable sort of a packed key, then a segment reduction.

Grouping waits for the device twice: for the columns' ranges, and for the output's size. Ids below
a known size need only one wait.
"""

from collections.abc import Callable
from math import prod
from typing import NamedTuple

import torch
from torch import Tensor

from coalesce._backends import Finder
from coalesce._common.checks import MAX_ROWS
from coalesce._common.pieces import split_halves
from coalesce._common.reductions import MAX, MIN, SUM, Reduction
from coalesce._torch.arrays import (
    as_dtype,
    fill_rows,
    from_ordered,
    take_rows,
    take_rows_or_any,
    to_ordered,
    widest_float,
)
from coalesce._torch.private import is_traced

# A GPU gives each segment one thread per column, so longer ones are reduced in two steps.
MAX_SEGMENT_ROWS = 1024
# A chunk's copies take five times its float32 values, so this many add a third of the input.
_CHUNKS = 16
# Smaller chunks would spend their time in launching kernels.
_MIN_CHUNK_ELEMENTS = 1 << 18
_KEY_BITS = 63
_SCATTER_NAMES = {"sum": "sum", "prod": "prod", "min": "amin", "max": "amax"}


class SortedRows(NamedTuple):
    """The rows in order of group, and what the host knows of them."""

    order: Tensor
    offsets: Tensor
    """Where each group starts in `order`, and then the number of rows."""
    has_long_groups: bool
    chunks: list[tuple[int, int, int, int]]
    """Even stretches of `order`, as `(start, stop, first group, last group)`."""


class TorchGrouping:
    """The public indices and the sorted rows. Traced code lacks those, and so scatters."""

    def __init__(
        self,
        inverse: Tensor,
        counts: Tensor,
        first: Tensor,
        rows: SortedRows | None = None,
        *,
        may_have_empty: bool = False,
    ) -> None:
        self.inverse, self.counts, self.first, self.rows = inverse, counts, first, rows
        self.may_have_empty = may_have_empty

    def reduce(self, values: Tensor, reduction: Reduction) -> Tensor:
        """Return one row per group, with zeros for an empty one."""
        if values.is_complex() and reduction.takes is not None:
            return torch.complex(*(self.reduce(x, reduction) for x in (values.real, values.imag)))
        matrix = values.reshape(values.shape[0], prod(values.shape[1:]))
        out = REDUCERS[reduction.name](self, matrix, reduction)
        out = as_dtype(out, values.dtype) if values.is_floating_point() else out
        out = fill_rows(out, self.counts == 0, 0) if self.may_have_empty else out
        return out.reshape(self.counts.shape[0], *values.shape[1:])

    def expand(self, values: Tensor) -> Tensor:
        """Return `values[inverse]`."""
        return take_rows(values, self.inverse)

    def fold(self, matrix: Tensor, reduction: Reduction, *, divides: bool = False) -> Tensor:
        """Fold `(N, W)` int64 or floats by `SUM`, `PROD`, `MIN` or `MAX`, keeping their dtype.

        Floats are folded, and if asked divided by the count, in the widest precision.
        """
        is_float = matrix.is_floating_point()
        if is_float and self.rows is not None and matrix.device.type != "mps":
            return self._fold_sorted(matrix, self.rows, reduction, divides)
        wide = matrix.to(widest_float(matrix)) if is_float else matrix
        out = self._scatter(wide, _SCATTER_NAMES[reduction.name])
        return (out / self.counts[:, None].clamp(min=1) if divides else out).to(matrix.dtype)

    def _scatter(self, matrix: Tensor, name: str) -> Tensor:
        # CUDA refuses to scatter a product in deterministic mode.
        if name == "prod" and (not is_traced() or torch.are_deterministic_algorithms_enabled()):
            return self._multiply_by_doubling(matrix)
        index = self.inverse[:, None].expand_as(matrix)
        out = matrix.new_zeros((self.counts.shape[0], matrix.shape[1]))
        if name == "sum":
            # Under Inductor, only this form gives the same sums on every run.
            return out.scatter_add(0, index, matrix)
        return out.scatter_reduce(0, index, matrix, name, include_self=False)

    def _multiply_by_doubling(self, matrix: Tensor) -> Tensor:
        """Each pass doubles how many of its group's rows a sorted row is the product of."""
        rows = self.rows
        order = rows.order if rows else self.inverse.argsort(stable=True)
        longest = MAX_ROWS if not rows else len(order) if rows.has_long_groups else MAX_SEGMENT_ROWS
        ends, positions = self.counts.cumsum(0), torch.arange(order.shape[0], device=order.device)
        starts, products = (ends - self.counts)[self.inverse[order]], matrix[order]
        for bit in range((longest - 1).bit_length()):
            partners = positions - (1 << bit)
            joined = products * products[partners.clamp(min=0)]
            products = torch.where((partners >= starts)[:, None], joined, products)
        return take_rows_or_any(products, ends - 1)

    def _fold_sorted(
        self, matrix: Tensor, rows: SortedRows, reduction: Reduction, divides: bool
    ) -> Tensor:
        """Unlike scattering with atomics, this adds in one order on every run.

        It goes chunk by chunk, so that the sorted and widened copies stay small.
        """
        passes = matrix.numel() // _MIN_CHUNK_ELEMENTS
        if passes < 2:
            totals = self._fold_stretch(matrix, rows.order, rows.offsets, reduction)
            return (totals.div_(self.counts[:, None]) if divides else totals).to(matrix.dtype)
        out = matrix.new_empty(self.counts.shape[0], matrix.shape[1])
        step = -(-len(rows.chunks) // passes)
        unfinished: tuple[int, Tensor] | None = None
        for number in range(0, len(rows.chunks), step):
            start, _, first, _ = rows.chunks[number]
            _, stop, _, last = rows.chunks[number : number + step][-1]
            offsets = rows.offsets[first : last + 2].clamp(start, stop) - start
            totals = self._fold_stretch(matrix, rows.order[start:stop], offsets, reduction)
            if unfinished is not None and unfinished[0] == first:
                both = torch.cat([unfinished[1], totals[:1]])
                whole = torch.arange(0, 3, 2, device=both.device)
                totals[:1] = self.reduce_segments(both, whole, reduction)
            unfinished = last, totals[-1:].clone()
            groups = slice(first, last + 1)
            out[groups] = totals.div_(self.counts[groups, None]) if divides else totals
        return out

    def _fold_stretch(
        self, matrix: Tensor, order: Tensor, offsets: Tensor, reduction: Reduction
    ) -> Tensor:
        """Fold the rows that `order` names, between its `offsets`, in the widest precision."""
        totals = matrix.index_select(0, order).to(widest_float(matrix))
        if self.rows and self.rows.has_long_groups:
            cuts = torch.arange(0, len(order), MAX_SEGMENT_ROWS, device=offsets.device)
            pieces = torch.cat([offsets, cuts]).sort().values
            totals = self.reduce_segments(totals, pieces, reduction)
            offsets = torch.searchsorted(pieces, offsets)
        return self.reduce_segments(totals, offsets, reduction)

    def reduce_segments(self, matrix: Tensor, offsets: Tensor, reduction: Reduction) -> Tensor:
        """Fold the floats between each offset and the next."""
        return torch.segment_reduce(
            matrix, reduction.name, offsets=offsets, unsafe=True, initial=reduction.identity
        )


def group(
    coords: Tensor, kind: type[TorchGrouping] = TorchGrouping
) -> tuple[Tensor, TorchGrouping]:
    """Return the distinct rows, ascending, and their grouping."""
    if not len(coords):
        inverse, counts, first = (coords.new_empty(0, dtype=torch.int64) for _ in range(3))
        return coords.clone(), kind(inverse, counts, first)

    least, *others = reversed(_pack(to_ordered(coords)))
    key, order = least.sort(stable=True)
    for more_significant in others:
        key, step = more_significant[order].sort(stable=True)
        order = order[step]
    differs = key[1:] != key[:-1]
    for lesser in [least, *others][:-1]:
        differs |= lesser[order].diff() != 0
    ids = torch.cat([differs.new_zeros(1), differs]).cumsum(0)

    rows = _sorted_rows(ids, order)
    inverse = torch.empty_like(order).scatter_(0, order, ids)
    counts, first = rows.offsets.diff(), order.index_select(0, rows.offsets[:-1])
    return take_rows(coords, first), kind(inverse, counts, first, rows)


def group_ids(
    ids: Tensor, size: int, kind: type[TorchGrouping] = TorchGrouping
) -> TorchGrouping | None:
    """Make a group of every id below `size`; `None` if one of the int64 `ids` is no such id."""
    if not len(ids):
        return kind(
            ids.clone(), ids.new_zeros(size), ids.new_full((size,), -1), may_have_empty=True
        )
    key, order = _narrowed(ids.clamp(-1, size) + 1, size + 2).sort(stable=True)
    rows = _sorted_rows(key.long() - 1, order, size)
    if rows.chunks[0][2] < 0 or rows.chunks[-1][3] == size:
        return None
    counts = rows.offsets.diff()
    first = order[rows.offsets[:-1].clamp(max=len(ids) - 1)].masked_fill_(counts == 0, -1)
    return kind(ids.clone(), counts, first, rows, may_have_empty=True)


def finder(distinct: Tensor) -> Finder | None:
    """Prepare to search non-empty int64 rows; `None` unless they ascend without repeats."""
    ascending = _ordered_key(distinct)
    if not (ascending[1:] > ascending[:-1]).all():
        return None

    def find(queries: Tensor) -> Tensor:
        key = _ordered_key(torch.cat([distinct, queries]))
        known, wanted = key[: len(distinct)], key[len(distinct) :]
        found = torch.searchsorted(known, wanted).clamp_(max=len(known) - 1)
        return found.masked_fill_(known[found] != wanted, -1)

    return find


def _ordered_key(rows: Tensor) -> Tensor:
    """Return an int64 for each row, which compares as the row does."""
    key, *others = _pack(rows)
    return group(rows)[1].inverse if others else key.long()


def _sorted_rows(ids: Tensor, order: Tensor, size: int = 0) -> SortedRows:
    """Tell the host, in one wait, what it needs to know of the sorted rows' group numbers."""
    rows = ids.shape[0]
    step = -(-rows // _CHUNKS)
    starts = range(0, rows, step)
    has_long = (ids[MAX_SEGMENT_ROWS:] == ids[:-MAX_SEGMENT_ROWS]).any(0, keepdim=True)
    # Each chunk's first group, and then each one's last. The last chunk may be shorter.
    facts = torch.cat([ids[::step], ids[step - 1 : -1 : step], ids[-1:], has_long]).tolist()
    firsts, lasts = facts[: len(starts)], facts[len(starts) : -1]
    chunks = list(zip(starts, [*starts[1:], rows], firsts, lasts, strict=True))
    numbers = torch.arange(max(size, lasts[-1] + 1) + 1, device=ids.device)
    return SortedRows(order, torch.searchsorted(ids, numbers), bool(facts[-1]), chunks)


def _pack(columns: Tensor) -> list[Tensor]:
    """Pack rows into the fewest and narrowest keys, the most significant first."""
    lows, highs = torch.stack(columns.aminmax(dim=0)).tolist()
    keys: list[Tensor] = []
    extents: list[int] = []
    for column, low, high in zip(columns.unbind(1), lows, highs, strict=True):
        extent = high - low + 1
        if keys and extent == 1:
            continue
        if keys and extents[-1] * extent < 1 << _KEY_BITS:
            keys[-1] = torch.add(column - low, keys[-1], alpha=extent)
            extents[-1] *= extent
        else:
            keys.append(column - low if extent < 1 << _KEY_BITS else column)
            extents.append(extent)
    return [_narrowed(key, extent) for key, extent in zip(keys, extents, strict=True)]


def _narrowed(key: Tensor, extent: int) -> Tensor:
    """Return keys below `extent` in the narrowest dtype: a radix sort's time goes with that."""
    narrow = (torch.uint8, torch.int16, torch.int32)
    return key.to(next((d for d in narrow if extent - 1 <= torch.iinfo(d).max), torch.int64))


def _arithmetic(grouping: TorchGrouping, matrix: Tensor, reduction: Reduction) -> Tensor:
    return grouping.fold(matrix if matrix.is_floating_point() else matrix.long(), reduction)


def _mean(grouping: TorchGrouping, matrix: Tensor, _reduction: Reduction) -> Tensor:
    if matrix.is_floating_point():
        return grouping.fold(matrix, SUM, divides=True)
    halves = split_halves(matrix.long(), unsigned=matrix.dtype == torch.uint64)
    high, low = (grouping.fold(half, SUM) for half in halves)
    # With a signed low half, a small negative total does not cancel, which float32 cannot afford.
    carry = (low + (1 << 31)) >> 32
    high, low = high + carry, low - (carry << 32)
    mean: Tensor = (high.to(widest_float(matrix)) * 2.0**32 + low) / grouping.counts[:, None]
    return mean


def _extreme(grouping: TorchGrouping, matrix: Tensor, reduction: Reduction) -> Tensor:
    if matrix.is_floating_point():
        return grouping.fold(matrix, reduction)
    return from_ordered(grouping.fold(to_ordered(matrix), reduction), matrix.dtype)


def _first(grouping: TorchGrouping, matrix: Tensor, _reduction: Reduction) -> Tensor:
    return take_rows_or_any(matrix, grouping.first)


def _last(grouping: TorchGrouping, matrix: Tensor, _reduction: Reduction) -> Tensor:
    rows = torch.arange(matrix.shape[0], device=matrix.device)
    return take_rows_or_any(matrix, grouping.fold(rows[:, None], MAX)[:, 0])


def _mode(grouping: TorchGrouping, matrix: Tensor, _reduction: Reduction) -> Tensor:
    """Sort each column by group and label; a group's longest, earliest streak is its mode."""
    labels, by_label = to_ordered(matrix).sort(dim=0)
    ids, by_group = grouping.inverse[by_label].sort(dim=0, stable=True)
    labels, counts = labels.gather(0, by_group), grouping.counts
    positions = torch.arange(labels.shape[0], device=labels.device)[:, None]
    starts = (labels != labels.roll(1, 0)) | (ids != ids.roll(1, 0))
    streaks = positions - torch.where(starts, positions, 0).cummax(0).values
    in_order = TorchGrouping(grouping.inverse.sort().values, counts, counts.cumsum(0) - counts)
    longest = in_order.fold(streaks, MAX).gather(0, ids)
    modes = in_order.fold(torch.where(streaks == longest, labels, (1 << 63) - 1), MIN)
    return from_ordered(modes, matrix.dtype)


REDUCERS: dict[str, Callable[[TorchGrouping, Tensor, Reduction], Tensor]] = {
    "sum": _arithmetic,
    "mean": _mean,
    "first": _first,
    "last": _last,
    "min": _extreme,
    "max": _extreme,
    "prod": _arithmetic,
    "mode": _mode,
}
"""Each maps an `(N, W)` matrix to a `(G, W)` one. Floats are rounded to their dtype afterwards."""
