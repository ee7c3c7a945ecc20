"""Decides how often the inputs are read, to make an output of several resolutions."""

from collections.abc import Sequence
from math import gcd

from coalesce.hic._pipeline.options import Options
from coalesce.hic._read.hic import HicHelper
from coalesce.hic._read.inputs import list_resolutions
from coalesce.hic._read.text.formats import Choice
from coalesce.hic._read.text.lines import STDIN


def plan_passes(
    uris: Sequence[str], sizes: list[int], options: Options, helper: HicHelper, is_multi: bool
) -> list[list[int]]:
    """Return the bin sizes of each pass. One pass merges at its sizes' common divisor."""
    if not is_multi or len(sizes) == 1 or STDIN in uris or (options.bins and not sizes):
        return [sizes]
    choice = Choice(options.format, (0,) if options.columns else None)
    stored = [found for uri in uris if (found := list_resolutions(uri, choice, helper))]

    def all_can_give(size: int) -> bool:
        return all(
            size in one.sizes if one.are_factors else any(size % own == 0 for own in one.sizes)
            for one in stored
        )

    if not sizes:
        every = sorted({size for one in stored for size in one.sizes if all_can_give(size)})
        return [[size] for size in every] or [[]]
    if all_can_give(gcd(*sizes)) and not any(one.are_factors for one in stored):
        return [sizes]
    return [[size] for size in sizes]
