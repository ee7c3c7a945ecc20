"""Where the windows of a genome lie."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from coalesce.hic import Bins

Array = NDArray[Any]


class Window(NamedTuple):
    """A chromosome's number; then the rows, in bins and in bases; then the columns likewise."""

    chrom: int
    top: int
    bottom: int
    start: int
    end: int
    left: int
    right: int
    start2: int
    end2: int

    @property
    def shape(self) -> tuple[int, int]:
        """How many rows and columns lie within the chromosome."""
        return self.bottom - self.top, self.right - self.left


def find_windows(
    bins: Bins, side: int, stride: int, reach: int, chroms: Sequence[str] | str | None
) -> Array:
    """Return a row with the fields of `Window` for each window."""
    numbers = {name: number for number, name in enumerate(bins.chromsizes)}
    chosen = numbers if chroms is None else [chroms] if isinstance(chroms, str) else chroms
    windows = [np.empty((0, len(Window._fields)), np.int64)]
    for name in chosen:
        if name not in numbers:
            raise ValueError(f"chroms names {name!r}; the matrix has {list(numbers)[:30]}")
        first, end = bins.offsets[numbers[name] : numbers[name] + 2]
        starts = np.arange(first, min(max(end - side, first) + stride, end), stride)
        stops = np.minimum(starts + side, end)
        chrom, start_bases, _ = bins.intervals(starts)
        sides = np.stack([starts, stops, start_bases, bins.intervals(stops - 1)[2]], axis=1)
        steps = np.arange(min(reach // stride + 1, len(starts)))
        row, step = np.nonzero(np.arange(len(starts))[:, None] + steps < len(starts))
        windows.append(np.column_stack([chrom[row], sides[row], sides[row + step]]))
    return np.concatenate(windows)
