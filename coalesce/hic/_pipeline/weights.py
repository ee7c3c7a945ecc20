"""Carries an input's balancing weights over to the result."""

from coalesce._common.types import Array
from coalesce.hic._bins import Bins
from coalesce.hic._read.matrices import Matrix


def weights_on(bins: Bins, matrix: Matrix) -> dict[str, Array]:
    """Return the matrix's weights, if `bins` are its own with the chromosomes in any order."""
    stored = matrix.bins
    if (
        stored.bin_size != bins.bin_size
        or len(stored) != len(bins)
        or stored.chromsizes != bins.chromsizes
    ):
        return {}
    weights = matrix.weights()
    if not weights or stored == bins:
        return weights
    chrom, start, _ = bins.intervals()
    same_bin = stored._locate(bins._numbers_in(stored)[chrom], start)
    return {name: column[same_bin] for name, column in weights.items()}
