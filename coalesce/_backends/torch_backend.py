"""Pure torch, for any device: one stable sort of a packed key, then a segment reduction.

Grouping waits for the device twice: for the columns' ranges, and for the output's size.
"""

from collections.abc import Callable
from math import inf, prod
from typing import NamedTuple

import torch
from torch import Tensor

from coalesce._common import reductions as _reductions
from coalesce._torch import arrays as _arrays

# A GPU gives each segment one thread per column, so longer ones are reduced in two steps.
MAX_SEGMENT_ROWS = 1024
_KEY_BITS = 63
_IDENTITIES = {"sum": 0.0, "prod": 1.0, "min": inf, "max": -inf}
_SCATTER_NAMES = {"prod": "prod", "min": "amin", "max": "amax"}


class Plan(NamedTuple):
    """A grouping. Traced code has only the public indices, and so scatters."""

    inverse: Tensor
    counts: Tensor
    first: Tensor
    order: Tensor | None = None
    levels: tuple[Tensor, ...] = ()
    """Segment offsets to reduce by, one after the other, once rows are in `order`."""


Fold = Callable[[Tensor, Plan, str], Tensor]


def group(coords: Tensor) -> tuple[tuple[Tensor, Tensor, Tensor, Tensor], Plan]:
    """Return `(coords, inverse, counts, first)` and the sorted order."""
    size, device = len(coords), coords.device
    if not size:
        inverse, counts, first = (coords.new_empty(0, dtype=torch.int64) for _ in range(3))
        return (coords.clone(), inverse, counts, first), Plan(inverse, counts, first)

    least, *others = reversed(_pack(_arrays.to_ordered(coords)))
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
    distinct = expand(coords, first)
    return (distinct, inverse, counts, first), Plan(inverse, counts, first, order, levels)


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


def expand(values: Tensor, inverse: Tensor) -> Tensor:
    """Return `values[inverse]`."""
    if values.dtype in (torch.uint16, torch.uint32, torch.uint64):
        return values.to(torch.int64).index_select(0, inverse).to(values.dtype)
    return values.index_select(0, inverse)


def accumulator(values: Tensor) -> torch.dtype:
    """Return the widest real float dtype on the device of `values`."""
    return torch.float32 if values.device.type == "mps" else torch.float64


def fold(matrix: Tensor, plan: Plan, reduce: str) -> Tensor:
    """Fold `(N, W)` int64 or float values by `sum`, `prod`, `min` or `max`, in 64 bits."""
    if matrix.is_floating_point():
        wide = accumulator(matrix)
        if plan.order is not None and matrix.device.type in ("cpu", "cuda"):
            # Unlike scattering with atomics, this adds in one order on every run.
            matrix = matrix.index_select(0, plan.order).to(wide)
            for offsets in plan.levels:
                matrix = torch.segment_reduce(
                    matrix, reduce, offsets=offsets, unsafe=True, initial=_IDENTITIES[reduce]
                )
            return matrix
        matrix = matrix.to(wide)
    index = plan.inverse[:, None].expand_as(matrix)
    out = matrix.new_zeros((plan.counts.shape[0], matrix.shape[1]))
    if reduce == "sum":
        return out.scatter_add(0, index, matrix)
    return out.scatter_reduce(0, index, matrix, _SCATTER_NAMES[reduce], include_self=False)


def reduce(values: Tensor, plan: Plan, reduce: str, fold: Fold = fold) -> Tensor:
    """Return one row per group, building every reduction from `fold`."""
    if reduce == "first":
        return expand(values, plan.first)
    if reduce == "last":
        rows = torch.arange(values.shape[0], device=values.device)
        return expand(values, fold(rows[:, None], plan, "max")[:, 0])
    if values.is_complex():
        parts = (_reduce_real(part, plan, reduce, fold) for part in (values.real, values.imag))
        return torch.complex(*parts)
    return _reduce_real(values, plan, reduce, fold)


def _reduce_real(values: Tensor, plan: Plan, reduce: str, fold: Fold) -> Tensor:
    matrix = values.reshape(values.shape[0], prod(values.shape[1:]))
    counts = plan.counts[:, None]
    if values.is_floating_point():
        out = fold(matrix, plan, "sum") / counts if reduce == "mean" else fold(matrix, plan, reduce)
        out = out.to(values.dtype)
    elif reduce == "mean":
        halves = _reductions.split_halves(matrix.long(), unsigned=values.dtype == torch.uint64)
        high, low = _reductions.carry_halves(*(fold(half, plan, "sum") for half in halves))
        out = (high.to(accumulator(values)) * 2.0**32 + low) / counts
    elif reduce in ("sum", "prod"):
        out = fold(matrix.long(), plan, reduce)
    else:
        ordered = _arrays.to_ordered(matrix)
        out = _mode(ordered, plan, fold) if reduce == "mode" else fold(ordered, plan, reduce)
        out = _arrays.from_ordered(out, values.dtype)
    return out.reshape(counts.shape[0], *values.shape[1:])


def _mode(labels: Tensor, plan: Plan, fold: Fold) -> Tensor:
    """Sort each column by group and label; a group's longest, earliest streak is its mode."""
    labels, by_label = labels.sort(dim=0)
    ids, by_group = plan.inverse[by_label].sort(dim=0, stable=True)
    labels = labels.gather(0, by_group)
    positions = torch.arange(labels.shape[0], device=labels.device)[:, None]
    starts = (labels != labels.roll(1, 0)) | (ids != ids.roll(1, 0))
    streaks = positions - torch.where(starts, positions, 0).cummax(0).values
    in_order = Plan(plan.inverse.sort().values, plan.counts, plan.counts.cumsum(0) - plan.counts)
    longest = fold(streaks, in_order, "max").gather(0, ids)
    return fold(torch.where(streaks == longest, labels, (1 << 63) - 1), in_order, "min")
