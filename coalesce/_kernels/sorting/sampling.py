"""A few rows, spread over the input, from which a strategy is chosen.

A sample can mislead, so each strategy checks its guess against all rows. Only speed depends on it.
"""

from math import isqrt

import numpy as np

from coalesce._common.types import Array
from coalesce._kernels.tuning import Tuning

GOLDEN = 0x9E3779B97F4A7C15
"""2**64 over the golden ratio: its multiples spread evenly."""


def positions(size: int, tuning: Tuning) -> Array:
    """Return ascending row numbers: one from each even stretch, so that no period hides."""
    # So many rows hold about 32 equal pairs if each distinct row occurs 16 times.
    count = min(2 * isqrt(size), tuning.max_sampled_rows, size)
    stretch, jitter = size // count, np.arange(1, count + 1, dtype=np.uint64) * GOLDEN >> 33
    return np.arange(0, count * stretch, stretch) + jitter.view(np.int64) % stretch


def estimate_distinct(sample: Array) -> int:
    """Guess the number of distinct rows from those sampled once and twice (Chao, 1984)."""
    hashes = np.zeros(sample.shape[1], np.uint64)
    for column in sample:
        hashes = (hashes ^ hashes >> 29 ^ column.astype(np.uint64)) * GOLDEN
    counts = np.unique(hashes, return_counts=True)[1]
    _, once, twice = np.bincount(counts, minlength=3)[:3].tolist()
    return len(counts) + int(once * (once - 1) // (2 * twice + 2))
