"""What is sorted for each row: a 64-bit *word*.

| head flag | ... | the key, or what its bucket leaves of it | payload: row number or value |
"""

import numpy as np

WORD = np.dtype(np.int64)
HEAD = -(1 << 63)
"""The sign bit, set on the first word of each run of equal keys."""
IN_PLACE = 0
"""The row mask of rows that were sorted as they came. Their words are one-byte flags."""


def row_bits(size: int) -> int:
    """Return how many bits the numbers of `size` rows take."""
    return (size - 1).bit_length()
