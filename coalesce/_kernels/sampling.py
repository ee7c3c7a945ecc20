"""A few rows, spread over the input, from which a strategy is chosen.

A sample can mislead, so each strategy checks its guess against all rows. Only speed depends on it.
"""

from math import isqrt

import numpy as np

from coalesce._common.types import Array

_MAX_SAMPLED_ROWS = 4096
GOLDEN = 0x9E3779B97F4A7C15
"""2**64 over the golden ratio: its multiples spread evenly."""
_JITTER = (np.arange(1, _MAX_SAMPLED_ROWS + 1, dtype=np.uint64) * GOLDEN >> 33).astype(np.int64)


def positions(size: int) -> Array:
    """Return ascending row numbers: one from each even stretch, so that no period hides."""
    # So many rows hold about 32 equal pairs if each distinct row occurs 16 times.
    count = min(2 * isqrt(size), _MAX_SAMPLED_ROWS, size)
    stretch = size // count
    return np.arange(0, count * stretch, stretch) + _JITTER[:count] % stretch


def draw(coords: Array) -> Array:
    """Return a sample of non-empty `coords` as `(D, S)`: a row for each column."""
    return np.ascontiguousarray(coords[positions(len(coords))].T)


def estimate_distinct(sample: Array) -> int:
    """Guess how many distinct rows the input has, from those seen once and twice (Chao, 1984)."""
    hashes = np.zeros(sample.shape[1], np.uint64)
    for column in sample:
        hashes = (hashes ^ hashes >> 29 ^ column.astype(np.uint64)) * GOLDEN
    counts = np.unique(hashes, return_counts=True)[1]
    _, once, twice = np.bincount(counts, minlength=3)[:3].tolist()
    return len(counts) + int(once * (once - 1) // (2 * twice + 2))
