"""Reduces with torch's own operations, as few as a careful user would write, and never waits."""

from collections.abc import Callable
from contextlib import nullcontext
from math import isqrt, prod
from typing import Any, cast

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from coalesce._common.pieces import split_halves
from coalesce._common.reductions import MAX, MIN, PROD, SUM, Reduction
from coalesce._torch.arrays import (
    as_dtype,
    fill_rows,
    from_ordered,
    in_32_bits_or_more,
    per_row,
    scatters_in_int32,
    take_rows,
    take_rows_or_any,
    to_ordered,
    widest_float,
)
from coalesce._torch.private import is_traced, outside_transforms

# A GPU gives each segment one thread per column, so longer ones are added up in two steps.
MAX_SEGMENT_ROWS = 1024
_PAIRWISE: dict[str, Any] = {
    "sum": torch.add,
    "prod": torch.mul,
    "min": torch.minimum,
    "max": torch.maximum,
}


class TorchGrouping:
    """Each row's group among `size`. Rows are scattered, which checks the ids on the device."""

    inverse: Tensor
    counts: Tensor
    first: Tensor
    order: Tensor | None
    """The rows' numbers in order of group; `None` if they came so."""
    offsets: Tensor
    """Where each group starts in that order, and then the number of rows."""

    def __init__(self, size: int, *, may_have_empty: bool = True, **known: Any) -> None:
        """The tensors that are not `known` are made when they are first asked for."""
        self.size, self.may_have_empty = size, may_have_empty
        for name, value in known.items():
            setattr(self, name, value)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        make = getattr(self, f"_make_{name}")
        # What is kept must outlive any transform of `torch.func`.
        with nullcontext() if is_traced() else outside_transforms():
            setattr(self, name, made := make())
        return made

    def _make_counts(self) -> Tensor:
        ones = self.inverse.new_ones(1).expand(self.inverse.shape)
        return self.inverse.new_zeros(self.size).scatter_add_(0, self.inverse, ones)

    def _make_first(self) -> Tensor:
        return self.fold(_numbers_from(1, self.inverse), MIN).long() - 1

    def _make_order(self) -> Tensor:
        return self.inverse.argsort(stable=True)

    def _make_offsets(self) -> Tensor:
        return torch.nn.functional.pad(self.counts.cumsum(0), (1, 0))

    def reduce(self, values: Tensor, reduction: Reduction) -> Tensor:
        """Return one row per group, with zeros for an empty one."""
        if values.is_complex() and reduction.takes is not None:
            return torch.complex(*(self.reduce(x, reduction) for x in (values.real, values.imag)))
        out = REDUCERS[reduction.name](self, values, reduction)
        return as_dtype(out, values.dtype) if values.is_floating_point() else out

    def expand(self, values: Tensor) -> Tensor:
        """Return `values[inverse]`."""
        return take_rows(values, self.inverse)

    def add_from(self, sources: "TorchGrouping", matrix: Tensor, weights: Tensor | None) -> Tensor:
        """Return each group's weighted sum of the rows of `matrix` that `sources` name."""
        order = cast(Tensor, self.order)
        weights = None if weights is None else weights.index_select(0, order)
        rows = sources.inverse.index_select(0, order)
        return embedding_bag(
            rows,
            matrix,
            self.offsets,
            mode="sum",
            per_sample_weights=weights,
            include_last_offset=True,
        )

    def zeroed(self, rows: Tensor) -> Tensor:
        """Return a row for each group, with zeros for the empty ones."""
        return fill_rows(rows, self.counts == 0, 0) if self.may_have_empty else rows

    def add(self, floats: Tensor, *, divides: bool = False) -> Tensor:
        """Return each group's sum or mean, added up in 32 bits or more."""
        totals = self.fold(in_32_bits_or_more(floats), SUM)
        return totals / per_row(self.counts.clamp(min=1), totals) if divides else totals

    def fold(self, values: Tensor, reduction: Reduction) -> Tensor:
        """Fold int32, int64 or floats by `SUM`, `PROD`, `MIN` or `MAX`, keeping their dtype."""
        if values.dtype == torch.int64 and scatters_in_int32(values):
            return self.fold_in_order(values, reduction)
        index = per_row(self.inverse, values).expand_as(values)
        out = values.new_zeros((self.size, *values.shape[1:]))
        if reduction.name == "sum":
            # Under Inductor, only this form gives the same sums on every run.
            return out.scatter_add_(0, index, values)
        if reduction.name != "prod":
            return out.scatter_reduce_(0, index, values, f"a{reduction.name}", include_self=False)
        # CUDA refuses a product in deterministic mode.
        if not torch.are_deterministic_algorithms_enabled():
            try:
                return out.scatter_reduce_(0, index, values, "prod", include_self=False)
            except RuntimeError:  # Another device may lack it altogether.
                pass
        return self.fold_in_order(values, reduction)

    def fold_in_order(self, values: Tensor, reduction: Reduction) -> Tensor:
        """Fold without scattering. Each pass doubles how many rows a sorted row is the total of."""
        rows = values if self.order is None else take_rows(values, self.order)
        if rows.is_floating_point() and rows.device.type != "mps" and not is_traced():
            name, initial = reduction.name, reduction.identity
            return self.zeroed(
                torch.segment_reduce(rows, name, offsets=self.offsets, initial=initial)
            )
        ids = self.inverse if self.order is None else self.inverse[self.order]
        positions, starts = torch.arange(rows.shape[0], device=rows.device), self.offsets[ids]
        for bit in range(31 if is_traced() else len(rows).bit_length()):
            partners = positions - (1 << bit)
            joined = _PAIRWISE[reduction.name](rows, take_rows(rows, partners.clamp(min=0)))
            rows = torch.where(per_row(partners >= starts, rows), joined, rows)
        return self.zeroed(take_rows_or_any(rows, self.offsets[1:] - 1))


class SortedGrouping(TorchGrouping):
    """Given `order` and `offsets`, floats are added without atomics, and so alike on every run."""

    length: int
    sorted_ids: Tensor
    has_long_groups: bool
    pieces: tuple[Tensor, Tensor]
    """Offsets that also cut the long groups, and where among those each group starts."""

    def _make_counts(self) -> Tensor:
        return self.offsets.diff()

    def _make_inverse(self) -> Tensor:
        ids = self.sorted_ids
        return ids if self.order is None else torch.empty_like(ids).scatter_(0, self.order, ids)

    def _make_sorted_ids(self) -> Tensor:
        return torch.repeat_interleave(self.counts, output_size=self.length)

    def _make_pieces(self) -> tuple[Tensor, Tensor]:
        step = max(MAX_SEGMENT_ROWS, isqrt(self.length))
        cuts = torch.arange(0, self.length, step, device=self.offsets.device)
        pieces = torch.cat([self.offsets, cuts]).sort().values
        return pieces, torch.searchsorted(pieces, self.offsets)

    def add(self, floats: Tensor, *, divides: bool = False) -> Tensor:
        """Return each group's sum or mean, added up in 32 bits or more."""
        if not floats.numel():
            return floats.new_zeros((self.size, *floats.shape[1:]))
        if not self.has_long_groups:
            return self.add_segments(floats, self.order, self.offsets, "mean" if divides else "sum")
        pieces, starts = self.pieces
        totals = self.add_segments(in_32_bits_or_more(floats), self.order, pieces, "sum")
        totals = self.add_segments(totals, None, starts, "sum")
        return totals / per_row(self.counts.clamp(min=1), totals) if divides else totals

    def add_segments(
        self, floats: Tensor, order: Tensor | None, offsets: Tensor, mode: str
    ) -> Tensor:
        """Return the `sum` or `mean` of `floats[order]` between each offset and the next."""
        if order is not None and floats.device.type != "mps":
            # It adds half precision in 32 bits, but on some devices rounds before it divides.
            matrix = floats.reshape(len(floats), -1)
            if mode == "mean" or floats.element_size() < 2:
                matrix = in_32_bits_or_more(matrix)
            totals = embedding_bag(order, matrix, offsets, mode=mode, include_last_offset=True)
            return totals.view(-1, *floats.shape[1:])
        if floats.device.type != "mps":
            return torch.segment_reduce(
                in_32_bits_or_more(floats), mode, offsets=offsets, initial=0
            )
        segments = SortedGrouping(
            len(offsets) - 1, order=order, offsets=offsets, length=len(floats)
        )
        return TorchGrouping.add(segments, floats, divides=mode == "mean")

    def fold(self, values: Tensor, reduction: Reduction) -> Tensor:
        """Atomics serve wherever their order is no matter."""
        if reduction.name == "prod" and values.is_floating_point():
            return self.fold_in_order(values, reduction)
        return super().fold(values, reduction)


def _numbers_from(start: int, rows: Tensor) -> Tensor:
    """They are int32, whose extremes every device can scatter."""
    return torch.arange(start, start + rows.shape[0], dtype=torch.int32, device=rows.device)


def _sum(grouping: TorchGrouping, values: Tensor, _reduction: Reduction) -> Tensor:
    if values.is_floating_point():
        return grouping.add(values)
    return grouping.fold(values.int() if values.dtype == torch.bool else values.long(), SUM).long()


def _product(grouping: TorchGrouping, values: Tensor, _reduction: Reduction) -> Tensor:
    wide = widest_float(values) if values.is_floating_point() else torch.int64
    return grouping.fold(values.to(wide), PROD)


def _mean(grouping: TorchGrouping, values: Tensor, _reduction: Reduction) -> Tensor:
    if values.is_floating_point():
        return grouping.add(values, divides=True)
    halves = split_halves(values.long(), unsigned=values.dtype == torch.uint64)
    high, low = (grouping.fold(half, SUM) for half in halves)
    # With a signed low half, a small negative total does not cancel, which float32 cannot afford.
    carry = (low + (1 << 31)) >> 32
    high, low = high + carry, low - (carry << 32)
    totals: Tensor = high.to(widest_float(values)) * 2.0**32 + low
    return totals / per_row(grouping.counts.clamp(min=1), totals)


def _extreme(grouping: TorchGrouping, values: Tensor, reduction: Reduction) -> Tensor:
    if values.is_floating_point():
        return grouping.fold(values if values.element_size() > 1 else values.float(), reduction)
    if values.element_size() < 4 or values.dtype == torch.int32:
        return grouping.fold(values.int(), reduction).to(values.dtype)
    out = from_ordered(grouping.fold(to_ordered(values), reduction), values.dtype)
    # As int64, the zero of uint64 is another number.
    return grouping.zeroed(out) if values.dtype == torch.uint64 else out


def _first(grouping: TorchGrouping, values: Tensor, _reduction: Reduction) -> Tensor:
    return _selected(grouping, values, grouping.first)


def _last(grouping: TorchGrouping, values: Tensor, _reduction: Reduction) -> Tensor:
    return _selected(grouping, values, grouping.fold(_numbers_from(0, values), MAX))


def _selected(grouping: TorchGrouping, values: Tensor, rows: Tensor) -> Tensor:
    if grouping.may_have_empty:
        return grouping.zeroed(take_rows_or_any(values, rows))
    return take_rows(values, rows)


def _mode(grouping: TorchGrouping, values: Tensor, _reduction: Reduction) -> Tensor:
    """Sort each column by group and label. A group's longest, earliest streak is its mode."""
    size, width = values.shape[0], prod(values.shape[1:])
    labels, by_label = to_ordered(values.reshape(size, width)).T.sort()
    ids, by_group = grouping.inverse[by_label].sort(stable=True)
    labels = labels.gather(1, by_group)

    # Streaks are numbered in one vector, as CUDA scans each column of a matrix on one thread.
    is_first = torch.arange(size, device=ids.device) == 0
    starts = (labels != labels.roll(1, 1)) | (ids != ids.roll(1, 1)) | is_first
    streaks = TorchGrouping(size * width, inverse=starts.flatten().cumsum(0) - 1)
    lengths = streaks.expand(streaks.counts).int().view(width, size).T

    in_order = TorchGrouping(grouping.size, inverse=grouping.inverse.sort().values)
    is_longest = lengths == in_order.expand(in_order.fold(lengths, MAX))
    places = in_order.fold(torch.where(is_longest, _numbers_from(0, values)[:, None], size), MIN)
    modes = torch.nn.functional.pad(labels, (0, 1)).T.gather(0, places.long())
    return grouping.zeroed(
        from_ordered(modes, values.dtype).reshape(grouping.size, *values.shape[1:])
    )


REDUCERS: dict[str, Callable[[TorchGrouping, Tensor, Reduction], Tensor]] = {
    "sum": _sum,
    "mean": _mean,
    "first": _first,
    "last": _last,
    "min": _extreme,
    "max": _extreme,
    "prod": _product,
    "mode": _mode,
}
"""Each maps `N` rows to `G`. Floats are rounded to their dtype afterwards."""
