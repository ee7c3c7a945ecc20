"""Sorts buckets of words in cache and flags the head of each run of equal keys."""

import numpy as np
from numpy import uint64

from coalesce._kernels.jit import kernel, prefetch
from coalesce._kernels.runs import HEAD
from coalesce._types import Array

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
    counts = np.empty(1 << _MAX_DIGIT_BITS, np.uint32)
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
        source, target, in_scratch = home, scratch, False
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
            for shift in range(low_bit, low_bit + bits, digit_bits):
                for digit in range(mask + 1):
                    counts[digit] = 0
                for position in range(size):
                    prefetch(source, 8 * position + 2048)
                    counts[uint64((source[position] >> shift) & mask)] += 1
                total = 0
                for digit in range(mask + 1):
                    counts[digit], total = total, total + counts[digit]
                for position in range(size):
                    word = source[position]
                    slot = uint64((word >> shift) & mask)
                    cursor = counts[slot]
                    counts[slot] = cursor + 1
                    target[cursor] = word
                source, target = target, source
                in_scratch = not in_scratch
        # Flagging from one array into another vectorises; in place it would not.
        if not in_scratch:
            for position in range(size):
                scratch[position] = home[position]
        if size:
            home[0] = scratch[0] | HEAD
            runs += 1
        for position in range(size - 1):
            word = scratch[position + 1]
            is_head = (word ^ scratch[position]) >> low_bit != 0
            home[position + 1] = word | (HEAD if is_head else 0)
            runs += is_head
    return runs
