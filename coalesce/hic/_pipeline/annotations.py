"""Carries an input's attributes and balancing weights over to the result."""

from collections.abc import Sequence

from coalesce.hic._bins import Bins
from coalesce.hic._read.matrices import Matrix
from coalesce.hic._records import Annotations

_ASSEMBLY = "genome-assembly"


def annotations_on(bins: Bins, matrix: Matrix, *, is_doubled: bool) -> Annotations:
    """Weights hold only if `bins` are the matrix's own, with the chromosomes in any order."""
    stored = matrix.bins
    is_same = (stored.bin_size, len(stored), stored.chromsizes) == (
        bins.bin_size,
        len(bins),
        bins.chromsizes,
    )
    found = matrix.annotations(with_weights=is_same and not is_doubled)
    if not found.weights or stored == bins:
        return found
    chrom, start, _ = bins.intervals()
    same_bin = stored._locate(bins._numbers_in(stored)[chrom], start)
    weights = {
        name: one._replace(values=one.values[same_bin]) for name, one in found.weights.items()
    }
    return found._replace(weights=weights)


def shared_assembly(matrices: Sequence[Matrix]) -> Annotations:
    """Of several inputs' attributes, only an assembly that none contradicts describes their sum."""
    # The cells of a file, of which there may be thousands, share theirs.
    files = {matrix.path: matrix for matrix in matrices}.values()
    stated = [one.annotations(with_weights=False).attributes.get(_ASSEMBLY) for one in files]
    names = {name for name in stated if isinstance(name, str | bytes) and name != "unknown"}
    return Annotations({}, {_ASSEMBLY: names.pop()} if len(names) == 1 else {})
