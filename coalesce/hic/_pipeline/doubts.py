"""Refuses input whose result would probably be wrong, and names the option that settles it."""

from collections.abc import Iterator, Sequence
from math import gcd

from coalesce.hic._pipeline.genome import Genome, list_names
from coalesce.hic._pipeline.rules import Rules
from coalesce.hic._pipeline.tally import Tally
from coalesce.hic._read.inputs import Input, MatrixInput, layout_of
from coalesce.hic._read.text.formats import Choice

# The positions of fewer rows could have a common divisor by chance.
_MIN_ROWS_ON_A_GRID = 8


def check_input(source: Input, tally: Tally, mirrored: bool | None, genome: Genome) -> None:
    """Judge an input that has been read."""
    doubt = (
        _about_triangles(tally, mirrored)
        or _about_origin(tally, genome.target.bins.bin_size)
        or _about_names(source, tally, genome)
    )
    if doubt:
        raise ValueError(f"{source.name}: {doubt}")


def _about_triangles(tally: Tally, mirrored: bool | None) -> str | None:
    if mirrored is None and tally.triangles.are_mirrored():
        return (
            "the triangles mirror each other; pass --mirrored to keep one copy of each contact, "
            "or --no-mirrored to add them up"
        )
    if mirrored and tally.triangles.below and not tally.triangles.are_mirrored():
        return (
            "the lower triangle is not the upper's mirror image, so dropping it would lose "
            "contacts; pass --no-mirrored to add them up"
        )
    return None


def _about_origin(tally: Tally, bin_size: int | None) -> str | None:
    is_on_finer_grid = gcd(tally.step, bin_size or 0) > 1 and tally.kept >= _MIN_ROWS_ON_A_GRID
    if bin_size == 1 or not tally.has_edges or not (tally.has_only_edges or is_on_finer_grid):
        return None
    return (
        "every position lies on the edge of a bin, so it matters where they count from; pass "
        "--zero-based if they are the starts of bins, or else --one-based"
    )


def _about_names(source: Input, tally: Tally, genome: Genome) -> str | None:
    """A header that shares a name with the genome shows that the user has chosen chromosomes."""
    # The other reasons are found only on chromosomes that are listed.
    is_all_unlisted = not tally.kept and set(+tally.dropped) <= {
        "unlisted_chromosome",
        "unmapped",
        "pcr_duplicate",
        "invalid",
    }
    if not (is_all_unlisted and tally.dropped["unlisted_chromosome"]):
        return None
    if genome.target.numbers.keys().isdisjoint(source.chromsizes):
        return no_row_is_left(tally, genome)
    return None


def check_cells(tally: Tally, rules: Rules) -> None:
    """Refuse a table that matches none of the cells that were seen."""
    if rules.cells and tally.unlisted_cell and not any(len(part.keys) for part in tally.cells):
        raise ValueError(
            f"{rules.cells.table} matches no cell: it has names like {rules.cells.example!r}, and "
            f"the inputs have names like {tally.unlisted_cell!r}; make them agree"
        )


def no_row_is_left(tally: Tally, genome: Genome) -> str:
    """Say which chromosomes the dropped rows name, and which there are."""
    return (
        f"no row is left; the rows name {list_names(sorted(tally.unlisted))}, but the genome has "
        f"{list_names(genome.target.names)}. Pass --chromsizes with the rows' names"
    )


def idle_options(
    inputs: Sequence[Input], tally: Tally, rules: Rules, choice: Choice
) -> Iterator[str]:
    """Yield a remark on each option that applies to none of the inputs."""
    layouts = [layout for source in inputs if (layout := layout_of(source))]
    has_tags = any(one.offers("pair_type") for one in layouts)
    has_origin = any("pos1" in one.columns or one.format == "hicpro-matrix" for one in layouts)
    is_square = any(source.matrix.is_square for source in inputs if isinstance(source, MatrixInput))
    may_mirror = layouts or is_square or tally.triangles.below
    for flag, is_given, applies, needs in (
        ("--zero-based", rules.zero_based, has_origin, "positions or a HiC-Pro matrix"),
        ("--one-based", rules.one_based, has_origin, "positions or a HiC-Pro matrix"),
        ("--keep-pcr-duplicates", rules.keep_pcr_duplicates, has_tags, "a column of pair types"),
        ("--mirrored", rules.mirrored, may_mirror, "a lower triangle"),
        ("--format", choice.format, layouts, "rows of text"),
        ("--columns", choice.columns, layouts, "rows of text"),
    ):
        if is_given and not applies:
            yield f"{flag} has no effect, as no input has {needs}"
