"""Carries an input's attributes and balancing weights over to the result."""

from collections.abc import Callable, Sequence

from coalesce.hic._bins import Bins
from coalesce.hic._read.inputs import Input, MatrixInput
from coalesce.hic._read.matrices import Matrix
from coalesce.hic._records import Annotations, names_assembly


def annotations_on(bins: Bins, matrix: Matrix, *, is_doubled: bool) -> Annotations:
    """Columns hold only if `bins` are the matrix's own, with the chromosomes in any order."""
    stored = matrix.bins
    is_same = (stored.bin_size, len(stored), stored.chromsizes) == (
        bins.bin_size,
        len(bins),
        bins.chromsizes,
    )
    found = matrix.annotations(with_weights=is_same)
    found = found._replace(weights={}) if is_doubled else found
    if not (found.weights or found.columns) or stored == bins:
        return found
    chrom, start, _ = bins.intervals()
    same_bin = stored._locate(bins._numbers_in(stored)[chrom], start)
    weights, columns = (
        {name: one._replace(values=one.values[same_bin]) for name, one in table.items()}
        for table in (found.weights, found.columns)
    )
    return found._replace(weights=weights, columns=columns)


def settle_assembly(
    inputs: Sequence[Input], chosen: str | None, warn: Callable[[str], object]
) -> str | None:
    """Return the user's assembly, or else the one that no input contradicts."""
    stated = _stated_assemblies(inputs)
    if chosen:
        stated.pop(chosen, None)
        stated = {chosen: "--assembly", **stated}
    if len(stated) <= 1:
        return next(iter(stated), None)
    listed = ", ".join(f"{by} says {name}" for name, by in stated.items())
    # Chromosomes of equal lengths show two names to be those of one assembly.
    genomes = [source.chromsizes for source in inputs if source.name in stated.values()]
    if not chosen and any(genomes[0].keys().isdisjoint(other) for other in genomes[1:]):
        raise ValueError(f"the assemblies differ ({listed}); pass --assembly if they are one")
    outcome = f"{chosen} is stored" if chosen else "none is stored; pass --assembly if they are one"
    warn(f"the assemblies differ ({listed}), and {outcome}")
    return chosen or None


def _stated_assemblies(inputs: Sequence[Input]) -> dict[str, str]:
    """Return each assembly that the inputs name, and the first input that does."""
    found: dict[str, str] = {}
    # The cells of a file, of which there may be thousands, share theirs.
    for source in {source.path or source.name: source for source in inputs}.values():
        if isinstance(source, MatrixInput):
            name = source.matrix.annotations(with_weights=False).assembly
        else:
            name = source.section.assembly
        if name and names_assembly(name):
            found.setdefault(name, source.name)
    return found
