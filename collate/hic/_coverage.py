"""Finds the band along the diagonal in which cropped windows leave no hole."""

from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from coalesce.hic import Bins
from collate.hic._grid import Array, Window


class Band(NamedTuple):
    """Counts are of the upper triangle's unmasked pixels."""

    width: int
    """Every pixel that lies less far from the diagonal is predicted."""
    pixels: int
    predicted: int


def cropped(window: Window, crop: int) -> list[tuple[int, int]]:
    """Return the range of the rows and of the columns, trimmed except at a region's ends."""
    return [
        (low + crop * (low > window.first), high - crop * (high < window.last))
        for low, high in ((window.top, window.bottom), (window.left, window.right))
    ]


def find_band(windows: Array, bins: Bins, is_usable: Array | None, crop: int) -> Band:
    """Return the widest band that `windows` cover in each region that has any."""
    width, total, regions = len(bins), 0, []
    listed = sorted(map(Window._make, windows.tolist()), key=attrgetter("left"))
    for span, own in groupby(listed, attrgetter("first", "last")):
        # Masked bins make no hole, so places count only the others.
        ids = np.arange(*span)
        ids = ids if is_usable is None else ids[is_usable[ids]]
        # For each row: where its first hole is, and where its last predicted pixel ends.
        holes, ends = np.arange(len(ids)), np.arange(len(ids))
        for (top, bottom), (left, right) in ids.searchsorted([cropped(one, crop) for one in own]):
            hole, end = holes[top:bottom], ends[top:bottom]
            np.maximum(hole, right, out=hole, where=hole >= left)
            total += int((right - end.clip(left)).clip(0).sum())
            np.maximum(end, right, out=end)
        has_hole = holes < len(ids)
        width = int((ids[holes[has_hole]] - ids[has_hole]).min(initial=width))
        regions.append(ids)
    pixels = sum(
        int((ids.searchsorted(ids + width) - np.arange(len(ids))).sum()) for ids in regions
    )
    return Band(width, pixels, total)
