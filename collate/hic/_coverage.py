"""Finds the band along the diagonal in which cropped windows leave no hole."""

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


def cropped(window: Window, bins: Bins, crop: int) -> list[tuple[int, int]]:
    """Return the range of the rows and of the columns, trimmed except at a chromosome's ends."""
    first, end = bins.offsets[window.chrom : window.chrom + 2].tolist()
    return [
        (low + crop * (low > first), high - crop * (high < end))
        for low, high in ((window.top, window.bottom), (window.left, window.right))
    ]


def find_band(windows: Array, bins: Bins, is_usable: Array | None, crop: int) -> Band:
    """Return the widest band that `windows` cover on each chromosome that has any."""
    width, total, chromosomes = len(bins), 0, []
    for chrom in np.unique(windows[:, 0]).tolist():
        # Masked bins make no hole, so places count only the others.
        ids = np.arange(*bins.offsets[chrom : chrom + 2])
        ids = ids if is_usable is None else ids[is_usable[ids]]
        own = [Window(*row) for row in windows[windows[:, 0] == chrom].tolist()]
        own.sort(key=lambda window: window.left)
        # For each row: where its first hole is, and where its last predicted pixel ends.
        holes, ends = np.arange(len(ids)), np.arange(len(ids))
        for (top, bottom), (left, right) in ids.searchsorted(
            [cropped(one, bins, crop) for one in own]
        ):
            hole, end = holes[top:bottom], ends[top:bottom]
            np.maximum(hole, right, out=hole, where=hole >= left)
            total += int((right - end.clip(left)).clip(0).sum())
            np.maximum(end, right, out=end)
        has_hole = holes < len(ids)
        width = int((ids[holes[has_hole]] - ids[has_hole]).min(initial=width))
        chromosomes.append(ids)
    pixels = sum(
        int((ids.searchsorted(ids + width) - np.arange(len(ids))).sum()) for ids in chromosomes
    )
    return Band(width, pixels, total)
