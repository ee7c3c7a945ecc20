"""A few rows, spread over the input, from which a strategy is chosen.

A sample can mislead, so each strategy checks its guess against all rows. Only speed depends on it.
"""

from functools import cache
from math import isqrt
from typing import Any

import numpy as np
from numpy import uint64

from coalesce._common.types import Array
from coalesce._kernels.runtime.intrinsics import leading_zeros
from coalesce._kernels.runtime.jit import kernel
from coalesce._kernels.tuning import Tuning

GOLDEN = 0x9E3779B97F4A7C15
"""2**64 over the golden ratio: its multiples spread evenly."""


def probe_rows(rows: Array) -> list[Any]:
    """Return a handful of `rows`, in their order. Mostly they spare taking a sample."""
    step = len(rows) // 16 + 1
    return [*rows[: min(step, 8)].tolist(), *rows[step::step].tolist()]


def positions(size: int, tuning: Tuning) -> Array:
    """Return ascending row numbers: one from each even stretch, so that no period hides."""
    # So many rows hold about 32 equal pairs if each distinct row occurs 16 times.
    count = min(2 * isqrt(size), tuning.max_sampled_rows, size)
    return (_jittered(tuning.max_sampled_rows)[:count] * (size // count)).astype(np.int64)


@cache
def _jittered(count: int) -> Array:
    """Return a point between each whole number below `count` and the next."""
    numbers = np.arange(count, dtype=np.uint64)
    return numbers + ((numbers + 1) * GOLDEN >> 44) / (1 << 20)


def estimate_distinct(sample: Array, most: int) -> int:
    """Guess the number of distinct rows from those sampled once and twice (Chao, 1984).

    On seeing more than `most`, stop early and return some number above it.
    """
    slots = np.zeros((2 << min(sample.shape[1], most + 1).bit_length(), 2), np.uint64)
    distinct, once, twice = _count_repeats(np.ascontiguousarray(sample, np.uint64), slots, most)
    return int(distinct + once * (once - 1) // (2 * twice + 2))


@kernel
def _count_repeats(sample: Array, slots: Array, most: int) -> tuple[int, int, int]:
    """Count hashes in `slots`. Return how many are distinct, occur once, and occur twice."""
    distinct = once = twice = 0
    shift, mask = uint64(leading_zeros(len(slots) - 1)), uint64(len(slots) - 1)
    for row in range(sample.shape[1]):
        mixed = uint64(0)
        for column in range(len(sample)):
            mixed = (mixed ^ sample[column, row]) * uint64(GOLDEN)
            mixed = (mixed ^ mixed >> uint64(29)) * uint64(GOLDEN)
        slot = mixed >> shift
        while slots[slot, 1] and slots[slot, 0] != mixed:
            slot = (slot + uint64(1)) & mask
        count = np.int64(slots[slot, 1]) + 1
        slots[slot, 0], slots[slot, 1] = mixed, count
        distinct += count == 1
        once += (count == 1) - (count == 2)
        twice += (count == 2) - (count == 3)
        if distinct > most:
            break
    return distinct, once, twice
