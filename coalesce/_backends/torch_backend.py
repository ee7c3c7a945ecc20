"""Pure torch, for any device: one stable sort of a packed key, or for ids, none.

Grouping rows waits for the device twice: for the columns' ranges, and for the output's size.
"""

from typing import Any

import torch
from torch import Tensor

from coalesce._backends import Finder
from coalesce._backends.torch_folds import (
    MAX_SEGMENT_ROWS,
    SortedGrouping,
    TorchGrouping,
)
from coalesce._torch.arrays import take_rows, to_ordered

_KEY_BITS = 63
_MAX_EXACT_FLOAT32 = 1 << 24


def group(
    coords: Tensor, kind: type[SortedGrouping] = SortedGrouping
) -> tuple[Tensor, TorchGrouping]:
    """Return the distinct rows, ascending, and their grouping."""
    if not len(coords):
        return coords.clone(), TorchGrouping(0, inverse=coords.new_empty(0, dtype=torch.int64))
    least, *others = reversed(_pack(to_ordered(coords)))
    key, order = least.sort(stable=True)
    for more_significant in others:
        key, step = more_significant[order].sort(stable=True)
        order = order[step]

    differs = key[1:] != key[:-1]
    for lesser in [least, *others][:-1]:
        differs |= lesser[order].diff() != 0
    ids = torch.nn.functional.pad(differs.cumsum(0), (1, 0))
    has_long = (ids[MAX_SEGMENT_ROWS:] == ids[:-MAX_SEGMENT_ROWS]).any(0, keepdim=True)
    last, has_long_groups = torch.cat([ids[-1:], has_long]).tolist()

    offsets = torch.searchsorted(ids, torch.arange(last + 2, device=ids.device))
    first = order.index_select(0, offsets[:-1])
    known = {
        "order": order,
        "offsets": offsets,
        "first": first,
        "sorted_ids": ids,
        "length": len(ids),
    }
    grouping = kind(last + 1, may_have_empty=False, has_long_groups=has_long_groups, **known)
    return take_rows(coords, first), grouping


def are_below(ids: Tensor, size: int) -> bool:
    """Return whether int64 `ids` lie in `[0, size)`. An accelerator asserts it, without a wait."""
    if not ids.numel():
        return True
    if ids.device.type in ("cpu", "mps") or not size:  # MPS has no assertions.
        low, high = ids.aminmax()
        return bool(low >= 0 and high < size)
    ids.new_empty(1, dtype=torch.uint8).expand(size).gather(0, ids.flatten())
    return True


def group_ids(
    ids: Tensor, size: int, kind: type[TorchGrouping] = TorchGrouping
) -> TorchGrouping | None:
    """Make a group of every id below `size`. An accelerator checks the ids where it uses them."""
    is_valid = are_below(ids, size) if ids.is_cpu or not size else True
    return kind(size, inverse=ids) if is_valid else None


def group_offsets(offsets: Tensor, length: int) -> TorchGrouping | None:
    """Group the rows between int64 offsets from 0 to `length`; `None` if they descend."""
    if not are_below(counts := offsets.diff(), length + 1):
        return None
    # To know the longest group would take a wait.
    has_long = length > min(MAX_SEGMENT_ROWS * len(counts), _MAX_EXACT_FLOAT32)
    known: dict[str, Any] = {"order": None, "offsets": offsets, "counts": counts, "length": length}
    return SortedGrouping(len(counts), has_long_groups=has_long, **known)


def in_order(grouping: TorchGrouping) -> TorchGrouping:
    """Return groups of ids in the form that a merge gives, which takes a sort and a wait."""
    if not (length := len(grouping.inverse)):
        return grouping
    fewest, most = torch.stack(grouping.counts.aminmax()).tolist()
    known = {name: getattr(grouping, name) for name in ("inverse", "counts", "order", "offsets")}
    options = {"may_have_empty": not fewest, "has_long_groups": most > MAX_SEGMENT_ROWS}
    return SortedGrouping(grouping.size, length=length, **options, **known)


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
