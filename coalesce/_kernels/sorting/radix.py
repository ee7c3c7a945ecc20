"""Sorts buckets of words in cache and flags the head of each run of equal keys."""

from typing import Any

import numpy as np
from numpy import uint64

from coalesce._common.types import Array
from coalesce._kernels.runtime.intrinsics import STREAM_AHEAD, prefetch
from coalesce._kernels.runtime.jit import helper, kernel
from coalesce._kernels.runtime.threads import Span
from coalesce._kernels.sorting.keys import Packing
from coalesce._kernels.tuning import Tuning
from coalesce._kernels.words import HEAD


def workspace(largest: int, tuning: Tuning) -> tuple[Any, ...]:
    """Return the thresholds and the memory for sorting buckets of up to `largest` words."""
    limits = tuning.max_digit_bits, tuning.max_byte_digit_words, tuning.min_presorted_percent
    return *limits, np.empty(largest, np.int64), np.empty(2 << tuning.max_digit_bits, np.uint32)


@kernel
def sort_buckets(words: Array, offsets: Array, span: Span, packing: Packing, workspace: Any) -> int:
    """Stably sort a span of buckets by key; count the runs."""
    max_digit_bits, max_byte_digit_words, min_presorted_percent, scratch, counts = workspace
    bits, low_bit, runs = packing[2], packing[3], 0
    for bucket in range(*span):
        home = words[offsets[bucket] : offsets[bucket + 1]]
        size = len(home)
        if not size:
            continue
        # Rows appended to sorted ones are sorted alone, and merged in.
        kept = _sorted_length(home, low_bit)
        kept = kept if 100 * kept >= min_presorted_percent * size else 0
        rest, spare = home[kept:], scratch[kept:]
        passes = 0
        if _sorted_length(rest, low_bit) < len(rest):
            widest = max_digit_bits if len(rest) > max_byte_digit_words else 8
            passes = _sort_by_digits(rest, spare, low_bit, bits, widest, counts)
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
    source: Array, target: Array, low_bit: int, bits: int, widest: int, counts: Array
) -> int:
    """Radix-sort, least significant digit first, swapping two buffers; count the passes."""
    size, passes = len(source), (bits + widest - 1) // widest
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
