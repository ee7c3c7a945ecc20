"""Spots what looks like a mistake, though it gives a result."""

from collections.abc import Iterator, Sequence
from math import isclose

from coalesce.hic._pipeline.genome import Genome, list_names
from coalesce.hic._pipeline.rules import Rules
from coalesce.hic._pipeline.tally import Tally
from coalesce.hic._read.inputs import Input, MatrixInput, layout_of
from coalesce.hic._read.text.formats import Choice

# Fewer reads could all lie on bin boundaries by chance.
_MIN_READS_ON_GRID = 8


def about_input(source: Input, tally: Tally, rules: Rules) -> Iterator[str]:
    """Yield advice on an input that has been read."""
    layout = layout_of(source)
    has_counts = layout is None or "count" in layout.columns
    if advice := _about_triangles(tally, rules, has_counts):
        yield advice
    if layout and layout.doubt:
        yield layout.doubt
    if layout and "pos1" in layout.columns and tally.is_on_grid and not rules.zero_based:
        least = 1 if has_counts or layout.format == "juicer" else _MIN_READS_ON_GRID
        if tally.kept >= least:
            yield (
                "every position is a multiple of the bin size, and so falls in the bin that ends "
                "there; if they are the starts of bins, as Juicer takes them, pass --zero-based"
            )


def _about_triangles(tally: Tally, rules: Rules, has_counts: bool) -> str | None:
    if not tally.below:
        return None
    totals_agree = isclose(tally.above, tally.below)
    if not rules.mirrored:
        advice = (
            "both triangles have the same total and were added up; "
            "if they mirror each other, pass --mirrored"
        )
        return advice if totals_agree and has_counts else None
    if not totals_agree:
        return "--mirrored dropped the lower triangle, but its total differs from the upper's"
    # Whole counts must agree exactly, and fractions as far as their totals must.
    if abs(tally.asymmetry) > tally.below * (1e-14 if isinstance(tally.total, int) else 1e-9):
        return "--mirrored dropped the lower triangle, but it differs from the upper's mirror image"
    return None


def both_sets_of_names(tally: Tally, genome: Genome) -> str:
    """Say which chromosomes the dropped rows name, and which there are."""
    return (
        f"the rows name {list_names(sorted(tally.unlisted))}, "
        f"but the genome has {list_names(genome.target.names)}"
    )


def about_names(inputs: Sequence[Input], genome: Genome) -> Iterator[str]:
    """Yield advice if the inputs seem to call the same chromosomes by different names."""
    if genome.is_given:
        return
    remedy = "so the map has both sets; if they are the same, make the names agree"
    seen: dict[str, int] = {}
    for source in inputs:
        if seen and source.chromsizes and seen.keys().isdisjoint(source.chromsizes):
            yield (
                f"{source.name} shares no chromosome with the inputs before it: it has "
                f"{list_names(source.chromsizes)}, and they have {list_names(seen)}, {remedy}"
            )
            return
        seen |= source.chromsizes
    if twice := [name for name in genome.lengths if f"chr{name}" in genome.lengths]:
        yield f"the inputs name {list_names(twice)} both with and without chr, {remedy}"


def about_options(
    inputs: Sequence[Input], tally: Tally, rules: Rules, choice: Choice
) -> Iterator[str]:
    """Yield advice on each option that applies to none of the inputs."""
    layouts = [layout for source in inputs if (layout := layout_of(source))]
    has_tags = any(one.offers("pair_type") for one in layouts)
    has_origin = any("pos1" in one.columns or one.format == "hicpro-matrix" for one in layouts)
    is_square = any(source.matrix.is_square for source in inputs if isinstance(source, MatrixInput))
    for flag, is_given, applies, needs in (
        ("--zero-based", rules.zero_based, has_origin, "positions or a HiC-Pro matrix"),
        ("--keep-pcr-duplicates", rules.keep_pcr_duplicates, has_tags, "a column of pair types"),
        ("--mirrored", rules.mirrored, layouts or is_square or tally.below, "a lower triangle"),
        ("--format", choice.format, layouts, "rows of text"),
        ("--columns", choice.columns, layouts, "rows of text"),
    ):
        if is_given and not applies:
            yield f"{flag} has no effect, as no input has {needs}"
