"""Sorts buckets of words in cache and flags the head of each run of equal keys."""

from typing import Any

import numpy as np
from numpy import uint64

from coalesce._common.types import Array
from coalesce._kernels.runtime.intrinsics import BLOCK, leading_zeros
from coalesce._kernels.runtime.jit import helper, kernel
from coalesce._kernels.runtime.threads import Span
from coalesce._kernels.tuning import Tuning
from coalesce._kernels.words import HEAD, WORD

_CACHED_DIGIT_BITS = 11
# With this many bits more than number the words, few spread keys agree in all of them.
_TELLING_BITS = 7


def workspace(largest: int, tuning: Tuning, tasks: int = 1) -> tuple[Array, int, int]:
    """Return the memory and the thresholds for sorting buckets of up to `largest` words."""
    counts = 2 * largest if 2 * largest < 1 << tuning.max_digit_bits else 1 << tuning.max_digit_bits
    scratch = np.empty(largest + tasks * counts, WORD)
    return scratch, tuning.max_digit_bits, tuning.min_presorted_percent


@kernel
def sort_buckets(
    words: Array, offsets: Array, span: Span, bits: int, low_bit: int, workspace: Any
) -> int:
    """Stably sort a span of buckets by the `bits` bits from `low_bit` up; count the runs."""
    scratch, max_digit_bits, min_presorted_percent = workspace
    runs, is_spread = 0, True
    for bucket in range(*span):
        home = words[offsets[bucket] : offsets[bucket + 1]]
        size = len(home)
        if not size:
            continue
        # Rows appended to sorted ones are sorted alone, and merged in.
        kept = _sorted_length(home, low_bit)
        kept = kept if 100 * kept >= min_presorted_percent * size else 0
        rest, spare, passes = home[kept:], scratch[kept:size], 0
        if _sorted_length(rest, low_bit) < len(rest):
            counts = scratch[size:].view(np.uint32)
            passes, is_spread = _sort(rest, spare, low_bit, bits, max_digit_bits, counts, is_spread)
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
def _sort(
    source: Array,
    target: Array,
    low_bit: int,
    bits: int,
    widest: int,
    counts: Array,
    is_spread: bool,
) -> tuple[int, bool]:
    """Sort between two buffers. Return the number of passes, and whether keys still seem spread.

    Keys that are spread differ in their top bits. Sorting by those leaves few words to move.
    """
    size_bits = 64 - leading_zeros(len(source))
    # A digit's counts should be no more than the words, unless they all fit the fastest cache.
    widest = min(widest, max(size_bits - 1, min(size_bits + 1, _CACHED_DIGIT_BITS)))
    skipped = bits - (widest if widest > size_bits else size_bits + _TELLING_BITS)
    # Moving those words takes as long as a pass, so it must save more than one.
    skipped, passes = skipped if is_spread and skipped > _CACHED_DIGIT_BITS else 0, 0
    while True:
        done = _sort_by_digits(source, target, low_bit + skipped, bits - skipped, widest, counts)
        if done % 2:
            source, target = target, source
        passes += done
        if not skipped or _sort_by_insertion(source, low_bit):
            return passes, is_spread
        skipped, is_spread = 0, False


@helper
def _sort_by_insertion(words: Array, low_bit: int) -> bool:
    """Sort words that are nearly in order; give up if each moves by more than one on average."""
    moves, highest = 0, words[0] >> low_bit
    for position in range(1, len(words)):
        word = words[uint64(position)]
        if word >> low_bit >= highest:
            highest = word >> low_bit
            continue
        hole = position
        while hole and words[uint64(hole - 1)] >> low_bit > word >> low_bit:
            words[uint64(hole)] = words[uint64(hole - 1)]
            hole -= 1
        words[uint64(hole)] = word
        moves += position - hole
        if moves > position + BLOCK:
            return False
    return True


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
    for done in range(passes):
        shift, total = low_bit + done * digit_bits, 0
        for digit in range(mask + 1):
            counts[digit] = 0
        for position in range(size):
            counts[uint64((source[position] >> shift) & mask)] += 1
        for digit in range(mask + 1):
            counts[digit], total = total, total + counts[digit]
        for position in range(size):
            word = source[position]
            slot = uint64((word >> shift) & mask)
            cursor = counts[slot]
            counts[slot] = cursor + 1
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
