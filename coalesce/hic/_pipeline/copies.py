"""Bins the read pairs that are left once their copies have been merged away."""

from collections.abc import Iterable, Iterator

import numpy as np

from coalesce._common.types import Array
from coalesce.hic._parallel import run_ahead
from coalesce.hic._pipeline.binning import as_pixels
from coalesce.hic._pipeline.distances import by_distance
from coalesce.hic._pipeline.genome import Genome
from coalesce.hic._pipeline.read_keys import STRAND_BITS
from coalesce.hic._pipeline.rules import Rules
from coalesce.hic._pipeline.tally import Tally

_SLICE_ROWS, _MAX_SLICES_AT_ONCE = 1 << 17, 8


def bin_distinct_reads(
    reads: Iterable[tuple[Array, Array]],
    genome: Genome,
    rules: Rules,
    total: Tally,
    by_input: list[Tally],
) -> Iterator[tuple[Array, Array]]:
    """Yield pixels, given distinct keys and the first input of each. Then count the copies."""

    def bin_slice(piece: tuple[Array, Array]) -> tuple[Array, Array, Array, Array | int]:
        (keys, inputs), bins = piece, genome.target.bins
        places = keys[:, -2:].T >> STRAND_BITS
        chrom = np.searchsorted(bins._origins, places, "right") - 1
        ids = bins._locate(chrom, places - bins._origins[chrom])
        pixels, ones = as_pixels(ids[0], ids[1], bins), np.ones(len(keys), np.int32)
        distances: Array | int = 0
        if rules.measures_distances:
            distances = by_distance(chrom[0] == chrom[1], places[1] - places[0], ones)
        coords = np.column_stack([keys[:, 0], pixels]) if keys.shape[1] > 2 else pixels
        return coords, ones, np.bincount(inputs, minlength=len(by_input)), distances

    slices = (
        (keys[start : start + _SLICE_ROWS], inputs[start : start + _SLICE_ROWS])
        for keys, inputs in reads
        for start in range(0, len(keys), _SLICE_ROWS)
    )
    kept: Array | int = 0
    for coords, ones, counts, distances in run_ahead(bin_slice, slices, _MAX_SLICES_AT_ONCE):
        kept, total.distances = kept + counts, total.distances + distances
        yield coords, ones
    for tally, count in zip(by_input, np.broadcast_to(kept, len(by_input)).tolist(), strict=True):
        copies = tally.kept - count
        tally.drop_copies(copies)
        total.drop_copies(copies)
