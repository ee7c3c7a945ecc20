"""The keys by which copies of a read pair are found: for each end, its place and its strand.

A place counts along the chromosomes laid end to end, which the limit on a genome keeps within
60 bits.
"""

import numpy as np

from coalesce._common.types import Array
from coalesce.hic._read.text.spans import Names

STRAND_BITS = 2
NO_STRAND, _FORWARD, _REVERSE, _UNKNOWN = range(-1, 3)
_SIGNS = {"+": _FORWARD, "-": _REVERSE, ".": _UNKNOWN}


def _strand_code(name: str) -> int:
    if name.removeprefix("-").isdecimal():
        # Juicer writes 0 for the forward strand, and any other number for the reverse.
        return _REVERSE if float(name) else _FORWARD
    return _SIGNS.get(name, NO_STRAND)


def strand_codes(strands: Names) -> Array:
    """Return a number for each row's strand."""
    return np.array(list(map(_strand_code, strands.distinct)), np.int8).take(strands.codes)


def read_keys(places: list[Array], strands: list[Array]) -> Array:
    """Return both ends' keys, the earlier first. As in pairtools, ends at one place stay put."""
    one, other = (
        place << STRAND_BITS | strand for place, strand in zip(places, strands, strict=True)
    )
    is_flipped = places[0] > places[1]
    return np.column_stack([np.where(is_flipped, other, one), np.where(is_flipped, one, other)])
