"""Makes coarser matrices from a finer one, as its pixels stream past."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

import numpy as np
from numpy import uint64

from coalesce import _kernels
from coalesce._common.reductions import SUM
from coalesce._common.types import Array
from coalesce._kernels.runtime.intrinsics import branchless_where
from coalesce._kernels.runtime.jit import kernel
from coalesce.hic._bins import Bins
from coalesce.hic._records import Pixels

_NONE = Pixels(np.empty((0, 2), np.int64), np.empty(0, np.int64))


def sum_pixels(coords: Array, counts: Array) -> Pixels:
    """Add up the counts of equal pixels."""
    distinct, (sums,), _ = _kernels.merge(coords, [(counts, SUM)])
    return Pixels(distinct, sums)


def coarse_ids(ids: Array, fine: Bins, coarse: Bins) -> Array:
    """Return the bins that hold the bins `ids`, which must be among `fine`."""
    if not (fine.bin_size and coarse.bin_size and coarse.bin_size % fine.bin_size == 0):
        return coarse._locate(*fine.intervals(ids)[:2])
    out, factor = np.empty(ids.shape, np.int64), coarse.bin_size // fine.bin_size
    offsets = (np.asarray(bins.offsets, np.int64) for bins in (fine, coarse))
    _divide_ids(ids.astype(np.int64, copy=False).ravel(), *offsets, factor, out.ravel())
    return out


@kernel
def _divide_ids(ids: Array, fine: Array, coarse: Array, factor: int, out: Array) -> None:
    for place in range(len(ids)):
        # A binary search for the chromosome, without a branch to mispredict.
        chrom, left = 0, len(fine) - 1
        while left > 1:
            half = left >> 1
            chrom += branchless_where(fine[uint64(chrom + half)] <= ids[place], half, 0)
            left -= half
        out[place] = coarse[chrom] + (ids[place] - fine[chrom]) // factor


class _Coarsener:
    """Holds back the latest coarse row, to which later fine rows may still add."""

    def __init__(self, fine: Bins, coarse: Bins) -> None:
        self.fine, self._coarse, self._held = fine, coarse, _NONE

    def add(self, pixels: Pixels, *, is_last: bool) -> Pixels:
        coords, counts, _ = sum_pixels(
            np.concatenate([self._held.coords, coarse_ids(pixels.coords, self.fine, self._coarse)]),
            np.concatenate([self._held.counts, pixels.counts]),
        )
        rows = coords[:, 0]
        done = len(rows) if is_last or not len(rows) else np.searchsorted(rows, rows[-1])
        self._held = Pixels(coords[done:].copy(), counts[done:].copy())
        return Pixels(coords[:done], counts[:done])


def at_resolutions(
    chunks: Iterable[Pixels], base: Bins, wanted: Sequence[Bins]
) -> Iterator[Pixels]:
    """Yield the pixels of each of `wanted`, whose sizes ascend and are multiples of `base`'s."""
    made, steps = [base], {}
    for bins in wanted:
        if bins.bin_size and bins.bin_size != base.bin_size:
            # The coarsest matrix that can give this one has the fewest pixels to go through.
            fine = [one for one in made if one.bin_size and bins.bin_size % one.bin_size == 0][-1]
            steps[bins.bin_size] = _Coarsener(fine, bins)
            made.append(bins)
    for chunk in chain(chunks, [_NONE]):
        ready = {base.bin_size: chunk}
        for size, step in steps.items():
            ready[size] = step.add(ready[step.fine.bin_size], is_last=chunk is _NONE)
        for number, bins in enumerate(wanted):
            if len(ready[bins.bin_size].coords):
                yield ready[bins.bin_size]._replace(matrix=number)
