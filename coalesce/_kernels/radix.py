"""Sorts buckets of words in cache and flags the head of each run of equal keys."""

import numpy as np
from numpy import uint64

from coalesce._kernels.jit import kernel
from coalesce._types import Array

HEAD = -(1 << 63)
"""The sign bit, set on the first word of each run."""

_MAX_DIGIT_BITS = 11
# Below this many words, clearing and summing a histogram costs more than insertion does.
MAX_INSERTION_WORDS = 32
# Up to this many, a wide digit's histogram is larger than the bucket, so digits have 8 bits.
MAX_NARROW_DIGIT_WORDS = 1024


def sort_buckets(
    words: Array, edges: Array, first: int, stop: int, low_bit: int, bits: int, largest: int
) -> int:
    """Stably sort buckets `first` to `stop` by `bits` bits from `low_bit`; count the runs."""
    scratch = np.empty(largest, np.int64)
    counts = np.empty(2 << _MAX_DIGIT_BITS, np.uint32)
    return int(_sort_buckets(words, edges, first, stop, low_bit, bits, scratch, counts))


@kernel
def _sort_buckets(
    words: Array,
    edges: Array,
    first: int,
    stop: int,
    low_bit: int,
    bits: int,
    scratch: Array,
    counts: Array,
) -> int:
    runs = 0
    for bucket in range(first, stop):
        home = words[edges[bucket] : edges[bucket + 1]]
        size = len(home)
        source, target = home, scratch
        if size <= MAX_INSERTION_WORDS:
            for end in range(size):
                word = home[end]
                hole = end
                while hole > 0 and home[uint64(hole - 1)] >> low_bit > word >> low_bit:
                    home[uint64(hole)] = home[uint64(hole - 1)]
                    hole -= 1
                home[uint64(hole)] = word
        elif bits:
            widest = _MAX_DIGIT_BITS if size > MAX_NARROW_DIGIT_WORDS else 8
            passes = (bits + widest - 1) // widest
            digit_bits = (bits + passes - 1) // passes
            mask = (1 << digit_bits) - 1
            cursors, tally = counts[: mask + 1], counts[mask + 1 :]
            shift = low_bit
            for digit in range(mask + 1):
                tally[digit] = 0
            for position in range(size):
                tally[uint64((home[position] >> shift) & mask)] += 1
            for _ in range(passes):
                total = 0
                for digit in range(mask + 1):
                    cursors[digit] = total
                    total += tally[digit]
                    tally[digit] = 0
                # Each pass counts the next digit while the word is in a register.
                next_shift = (shift + digit_bits) & 63
                for position in range(size):
                    word = source[position]
                    slot = uint64((word >> shift) & mask)
                    target[cursors[slot]] = word
                    cursors[slot] += 1
                    tally[uint64((word >> next_shift) & mask)] += 1
                source, target = target, source
                shift = next_shift
        previous = -1
        for position in range(size):
            word = source[position]
            is_head = word >> low_bit != previous
            previous = word >> low_bit
            home[position] = word | (HEAD if is_head else 0)
            runs += is_head
    return runs
