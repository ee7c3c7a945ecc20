"""The keys by which copies of a read pair are found: for each end, its place and its strand.

A place counts along the chromosomes laid end to end, which the limit on a genome keeps within
60 bits.
"""

import numpy as np

from coalesce._common.types import Array
from coalesce.hic._read.text.spans import Names

STRAND_BITS = 2
_FORWARD, _REVERSE, _UNKNOWN = range(3)
# Juicer writes 0 for the forward strand, and any other number for the reverse.
_STRANDS = {"+": _FORWARD, "0": _FORWARD, ".": _UNKNOWN}


def strand_codes(strands: Names) -> Array:
    """Return a number for each row's strand."""
    known = [_STRANDS.get(name, _REVERSE) for name in strands.distinct]
    return np.array(known, np.int8).take(strands.codes)


def read_keys(places: list[Array], strands: list[Array]) -> Array:
    """Return both ends' keys, the earlier first. As in pairtools, ends at one place stay put."""
    one, other = (
        place << STRAND_BITS | strand for place, strand in zip(places, strands, strict=True)
    )
    is_flipped = places[0] > places[1]
    return np.column_stack([np.where(is_flipped, other, one), np.where(is_flipped, one, other)])
