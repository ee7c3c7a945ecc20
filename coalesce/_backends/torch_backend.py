"""Pure torch, for any device: one stable sort of a packed key, then a segment reduction.

Grouping waits for the device twice: for the columns' ranges, and for the output's size.
"""

from collections.abc import Callable
from math import prod

import torch
from torch import Tensor

from coalesce._common.pieces import carry_halves, split_halves
from coalesce._common.reductions import MAX, MIN, SUM, Reduction
from coalesce._torch.arrays import from_ordered, take_rows, to_ordered, widest_float

# A GPU gives each segment one thread per column, so longer ones are reduced in two steps.
MAX_SEGMENT_ROWS = 1024
_KEY_BITS = 63
_SCATTER_NAMES = {"sum": "sum", "prod": "prod", "min": "amin", "max": "amax"}


class Grouping:
    """The public indices and the sorted order. Traced code lacks the order, and so scatters."""

    def __init__(
        self,
        inverse: Tensor,
        counts: Tensor,
        first: Tensor,
        order: Tensor | None = None,
        levels: tuple[Tensor, ...] = (),
    ) -> None:
        """`levels` are segment offsets to reduce by, one after the other, in the rows' `order`."""
        self.inverse, self.counts, self.first = inverse, counts, first
        self.order, self.levels = order, levels

    def reduce(self, values: Tensor, reduction: Reduction) -> Tensor:
        """Return one row per group."""
        if values.is_complex() and reduction.takes is not None:
            return torch.complex(*(self.reduce(x, reduction) for x in (values.real, values.imag)))
        matrix = values.reshape(values.shape[0], prod(values.shape[1:]))
        out = REDUCERS[reduction.name](self, matrix, reduction)
        out = out.to(values.dtype) if values.is_floating_point() else out
        return out.reshape(self.counts.shape[0], *values.shape[1:])

    def expand(self, values: Tensor) -> Tensor:
        """Return `values[inverse]`."""
        return take_rows(values, self.inverse)

    def fold(self, matrix: Tensor, reduction: Reduction) -> Tensor:
        """Fold `(N, W)` int64 or float values by `SUM`, `PROD`, `MIN` or `MAX`, in 64 bits."""
        if matrix.is_floating_point():
            wide = widest_float(matrix)
            if self.order is not None and matrix.device.type in ("cpu", "cuda"):
                # Unlike scattering with atomics, this adds in one order on every run.
                matrix = matrix.index_select(0, self.order).to(wide)
                for offsets in self.levels:
                    matrix = torch.segment_reduce(
                        matrix,
                        reduction.name,
                        offsets=offsets,
                        unsafe=True,
                        initial=reduction.identity,
                    )
                return matrix
            matrix = matrix.to(wide)
        index, name = self.inverse[:, None].expand_as(matrix), _SCATTER_NAMES[reduction.name]
        out = matrix.new_zeros((self.counts.shape[0], matrix.shape[1]))
        if name == "sum":
            # Under Inductor, only this form gives the same sums on every run.
            return out.scatter_add(0, index, matrix)
        return out.scatter_reduce(0, index, matrix, name, include_self=False)


def group(coords: Tensor, kind: type[Grouping] = Grouping) -> tuple[Tensor, Grouping]:
    """Return the distinct rows, ascending, and their grouping."""
    size, device = len(coords), coords.device
    if not size:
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

    has_long = (ids[MAX_SEGMENT_ROWS:] == ids[:-MAX_SEGMENT_ROWS]).any()
    last_id, two_steps = torch.stack([ids[-1], has_long]).tolist()
    offsets = torch.searchsorted(ids, torch.arange(last_id + 2, device=device))
    levels: tuple[Tensor, ...] = (offsets,)
    if two_steps:
        pieces = torch.cat([offsets, torch.arange(0, size, MAX_SEGMENT_ROWS, device=device)])
        pieces = pieces.sort().values
        levels = (pieces, torch.searchsorted(pieces, offsets))

    inverse = torch.empty_like(order).scatter_(0, order, ids)
    counts, first = offsets.diff(), order[offsets[:-1]]
    return take_rows(coords, first), kind(inverse, counts, first, order, levels)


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
    # A radix sort's time goes with the dtype's width.
    narrow = (torch.uint8, torch.int16, torch.int32)
    return [
        key.to(next((d for d in narrow if extent - 1 <= torch.iinfo(d).max), torch.int64))
        for key, extent in zip(keys, extents, strict=True)
    ]


def _arithmetic(grouping: Grouping, matrix: Tensor, reduction: Reduction) -> Tensor:
    return grouping.fold(matrix if matrix.is_floating_point() else matrix.long(), reduction)


def _mean(grouping: Grouping, matrix: Tensor, _reduction: Reduction) -> Tensor:
    if matrix.is_floating_point():
        return grouping.fold(matrix, SUM) / grouping.counts[:, None]
    halves = split_halves(matrix.long(), unsigned=matrix.dtype == torch.uint64)
    high, low = carry_halves(*(grouping.fold(half, SUM) for half in halves))
    mean: Tensor = (high.to(widest_float(matrix)) * 2.0**32 + low) / grouping.counts[:, None]
    return mean


def _extreme(grouping: Grouping, matrix: Tensor, reduction: Reduction) -> Tensor:
    if matrix.is_floating_point():
        return grouping.fold(matrix, reduction)
    return from_ordered(grouping.fold(to_ordered(matrix), reduction), matrix.dtype)


def _first(grouping: Grouping, matrix: Tensor, _reduction: Reduction) -> Tensor:
    return take_rows(matrix, grouping.first)


def _last(grouping: Grouping, matrix: Tensor, _reduction: Reduction) -> Tensor:
    rows = torch.arange(matrix.shape[0], device=matrix.device)
    return take_rows(matrix, grouping.fold(rows[:, None], MAX)[:, 0])


def _mode(grouping: Grouping, matrix: Tensor, _reduction: Reduction) -> Tensor:
    """Sort each column by group and label; a group's longest, earliest streak is its mode."""
    labels, by_label = to_ordered(matrix).sort(dim=0)
    ids, by_group = grouping.inverse[by_label].sort(dim=0, stable=True)
    labels, counts = labels.gather(0, by_group), grouping.counts
    positions = torch.arange(labels.shape[0], device=labels.device)[:, None]
    starts = (labels != labels.roll(1, 0)) | (ids != ids.roll(1, 0))
    streaks = positions - torch.where(starts, positions, 0).cummax(0).values
    in_order = type(grouping)(grouping.inverse.sort().values, counts, counts.cumsum(0) - counts)
    longest = in_order.fold(streaks, MAX).gather(0, ids)
    modes = in_order.fold(torch.where(streaks == longest, labels, (1 << 63) - 1), MIN)
    return from_ordered(modes, matrix.dtype)


REDUCERS: dict[str, Callable[[Grouping, Tensor, Reduction], Tensor]] = {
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
