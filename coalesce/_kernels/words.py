"""What is sorted for each row: a 64-bit *word*.

| head flag | ... | the key, or what its bucket leaves of it | payload: row number or value |
"""

from typing import Any

import numpy as np
from numpy import uint64

from coalesce._common.types import Array
from coalesce._kernels.runtime.intrinsics import BLOCK, LINE, STREAM_AHEAD, prefetch, split_lines
from coalesce._kernels.runtime.jit import helper

WORD = np.dtype(np.int64)
HEAD = -(1 << 63)
"""The sign bit, set on the first word of each run of equal keys."""
IN_PLACE = 0
"""The row mask of rows that were sorted as they came. Their words are one-byte flags."""


def row_bits(size: int) -> int:
    """Return how many bits the numbers of `size` rows take."""
    return (size - 1).bit_length()


@helper
def split_block(words: Array, start: int, stop: int, heads: Any, repeats: Any) -> int:
    """List the heads of up to `BLOCK` words, and how far from `start` the repeats are.

    Return the number of heads. Both lists need room for `BLOCK` entries. A loop over either one
    has no branch to mispredict.
    """
    for line in range(0, 8 * BLOCK, LINE):
        prefetch(words, 8 * start + line + STREAM_AHEAD)
    rest, count = split_lines(words, start, stop, heads, repeats)
    for lane in range(rest - start, stop - start):
        # Writing to both lists is cheaper than a mispredicted branch.
        heads[count] = word = words[uint64(start + lane)]
        repeats[lane - count] = lane
        count += word < 0
    return int(count)
