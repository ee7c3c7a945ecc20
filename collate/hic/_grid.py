"""Where the windows of a genome lie."""

from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from coalesce._common.types import Path
from coalesce.hic import Bins
from coalesce.hic._regions import chromosome_numbers, list_regions

Array = NDArray[Any]


class Window(NamedTuple):
    """A chromosome's number; then the rows, in bins and in bases; then the columns likewise.

    Last come the bins at which its region starts and stops. By default that is its chromosome.
    """

    chrom: int
    top: int
    bottom: int
    start: int
    end: int
    left: int
    right: int
    start2: int
    end2: int
    first: int
    last: int

    @property
    def shape(self) -> tuple[int, int]:
        """How many rows and columns lie within the region."""
        return self.bottom - self.top, self.right - self.left


def find_spans(
    bins: Bins, chroms: Sequence[str] | str | None, regions: Path | Iterable[str] | None
) -> list[range]:
    """Return the bins of each chosen chromosome, or the whole bins of each region on those."""
    numbers = {name: number for number, name in enumerate(bins.chromsizes)}
    chosen = [*numbers] if chroms is None else [chroms] if isinstance(chroms, str) else [*chroms]
    if unknown := [name for name in chosen if name not in numbers]:
        raise ValueError(f"chroms names {unknown[0]!r}; the matrix has {list(numbers)[:30]}")
    if regions is None:
        return [range(*bins.offsets[numbers[name] : numbers[name] + 2]) for name in chosen]

    names, numbers = {*map(str, chosen)}, chromosome_numbers(bins)
    given = list_regions(regions, bins)
    # If all names are unknown, they are of another style, and the check must say so.
    is_filtered = chroms is not None and any(one.chrom in numbers for one in given)
    listed = [one for one in given if not is_filtered or one.chrom in names]
    checked = [(one.within(numbers, bins), one.label) for one in listed]
    for (one, label), (other, other_label) in pairwise(sorted(checked)):
        if one[0] == other[0] and other[1] < one[2]:
            raise ValueError(f"{label} overlaps {other_label}; regions must be disjoint")
    spans = [span for interval, _ in checked if (span := bins._covered(*interval))]
    if not spans and (listed or not given):
        raise ValueError(f"none of the {len(listed)} regions holds a whole bin of {bins}")
    return spans


def find_windows(bins: Bins, side: int, stride: int, reach: int, spans: Iterable[range]) -> Array:
    """Return a row with the fields of `Window` for each window."""
    windows = [np.empty((0, len(Window._fields)), np.int64)]
    for first, end in ((span.start, span.stop) for span in spans):
        starts = np.arange(first, min(max(end - side, first) + stride, end), stride)
        stops = np.minimum(starts + side, end)
        chrom, start_bases, _ = bins.intervals(starts)
        sides = np.stack([starts, stops, start_bases, bins.intervals(stops - 1)[2]], axis=1)
        steps = np.arange(min(reach // stride + 1, len(starts)))
        row, step = np.nonzero(np.arange(len(starts))[:, None] + steps < len(starts))
        bounds = np.tile([first, end], (len(row), 1))
        windows.append(np.column_stack([chrom[row], sides[row], sides[row + step], bounds]))
    return np.concatenate(windows)
