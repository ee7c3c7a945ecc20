"""Sorts buckets of words in cache and flags the head of each run of equal keys."""

import numpy as np
from numpy import uint64

from coalesce._common.types import Array
from coalesce._kernels.runtime.intrinsics import STREAM_AHEAD, prefetch
from coalesce._kernels.runtime.jit import helper, kernel
from coalesce._kernels.sorting.runs import HEAD

_MAX_DIGIT_BITS = 11
# Up to this many, a wide digit's histogram is larger than the bucket, so digits have 8 bits.
MAX_NARROW_DIGIT_WORDS = 1024
# A merge passes over the whole bucket, so a shorter sorted stretch would not repay it.
_MIN_KEPT_SHARE = 0.25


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
        if not size:
            continue
        # Rows appended to sorted ones are sorted alone, and merged in.
        kept = _sorted_length(home, low_bit)
        kept = kept if kept >= _MIN_KEPT_SHARE * size else 0
        rest, spare = home[kept:], scratch[kept:]
        passes = 0
        if _sorted_length(rest, low_bit) < len(rest):
            passes = _sort_by_digits(rest, spare, len(rest), low_bit, bits, counts)
        if passes % 2 == 0:
            for position in range(size - kept):
                spare[position] = rest[position]
        _merge(home, kept, scratch, low_bit)

        # Flagging from one array into another vectorises; in place it would not.
        home[0] = scratch[0] | HEAD
        runs += 1
        for position in range(size - 1):
            word = scratch[position + 1]
            is_head = (word ^ scratch[position]) >> low_bit != 0
            home[position + 1] = word | (HEAD if is_head else 0)
            runs += is_head
    return runs


@helper
def _sorted_length(words: Array, low_bit: int) -> int:
    for position in range(len(words) - 1):
        if words[position + 1] >> low_bit < words[position] >> low_bit:
            return position + 1
    return len(words)


@helper
def _sort_by_digits(
    source: Array, target: Array, size: int, low_bit: int, bits: int, counts: Array
) -> int:
    """Move words to and fro once for each digit, lowest first; return how often."""
    widest = _MAX_DIGIT_BITS if size > MAX_NARROW_DIGIT_WORDS else 8
    passes = (bits + widest - 1) // widest
    digit_bits = (bits + passes - 1) // passes
    mask = (1 << digit_bits) - 1
    # The first half of `counts` holds cursors, while the second counts the next digit.
    upcoming = uint64(mask + 1)
    for digit in range(mask + 1):
        counts[upcoming + uint64(digit)] = 0
    for position in range(size):
        prefetch(source, 8 * position + STREAM_AHEAD)
        counts[upcoming + uint64((source[position] >> low_bit) & mask)] += 1
    for done in range(passes):
        shift, total = low_bit + done * digit_bits, 0
        for digit in range(mask + 1):
            counts[digit] = total
            total += counts[upcoming + uint64(digit)]
            counts[upcoming + uint64(digit)] = 0
        for position in range(size):
            word = source[position]
            slot = uint64((word >> shift) & mask)
            cursor = counts[slot]
            counts[slot] = cursor + 1
            if done + 1 < passes:
                counts[upcoming + uint64((word >> shift >> digit_bits) & mask)] += 1
            target[cursor] = word
        source, target = target, source
    return passes


@helper
def _merge(home: Array, kept: int, scratch: Array, low_bit: int) -> None:
    """Merge `home[:kept]` with `scratch[kept:len(home)]` into `scratch`; writes trail `right`."""
    left, right = 0, kept
    while left < kept and right < len(home):
        earlier, later = home[uint64(left)], scratch[uint64(right)]
        is_later = later >> low_bit < earlier >> low_bit
        scratch[uint64(left + right - kept)] = later if is_later else earlier
        right += is_later
        left += 1 - is_later
    for position in range(left, kept):
        scratch[uint64(position + right - kept)] = home[uint64(position)]
