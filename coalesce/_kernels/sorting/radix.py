"""Sorts buckets of words in cache and flags the head of each run of equal keys."""

from typing import Any

import numpy as np
from numpy import int64, uint64

from coalesce._common.types import Array
from coalesce._kernels.runs import HEAD, WORD
from coalesce._kernels.runtime.intrinsics import (
    BLOCK,
    exclusive_cumsum,
    leading_zeros,
    prefetch_to_write,
    trailing_zeros,
)
from coalesce._kernels.runtime.jit import helper, kernel
from coalesce._kernels.runtime.threads import Span
from coalesce._kernels.tuning import Tuning

_Digits = tuple[int, Array]
"""The most bits that a digit may have, and room for its counts."""
_CACHED_DIGIT_BITS = 11
# Telling N spread keys apart takes their top log2(N) bits, and a margin. Only a large input gives a
# task many buckets. Its rows tend to lie closer together, so their margin is wider.
_MARGIN_BITS, _WIDE_MARGIN_BITS, _MANY_BUCKETS = 6, 11, 4
_PASSES_PER_MOVE = 6  # Inserting a word takes as long as taking it through this many passes.


def room(largest: int, tuning: Tuning, tasks: int = 1) -> int:
    """Return how many spare words it takes to sort buckets of up to `largest` words.

    Several `tasks` can share them out, if `largest` is the number of all their words.
    """
    counts = 2 * largest if 2 * largest < 1 << tuning.max_digit_bits else 1 << tuning.max_digit_bits
    return largest + tasks * counts


def workspace(size: int, tuning: Tuning) -> tuple[Array, int]:
    """Return that much `room`, and the most bits that a digit may have."""
    return np.empty(size, WORD), tuning.max_digit_bits


@kernel
def sort_buckets(
    words: Array, offsets: Array, span: Span, bits: int, low_bit: int, workspace: Any
) -> int:
    """Stably sort a span of buckets by the `bits` bits from `low_bit` up; count the runs."""
    scratch, max_digit_bits = workspace
    runs, margin = 0, _WIDE_MARGIN_BITS if span[1] - span[0] >= _MANY_BUCKETS else _MARGIN_BITS
    for bucket in range(*span):
        home = words[offsets[bucket] : offsets[bucket + 1]]
        if not _is_sorted(home, low_bit):
            spare = scratch[: len(home)]
            digits = max_digit_bits, scratch[len(home) :].view(np.uint32)
            passes, margin = _sort(home, spare, low_bit, bits, digits, margin, bucket + 1 < span[1])
            for position in range(len(home) if passes % 2 else 0):
                home[position] = spare[position]
        previous = -1
        for position in range(len(home)):
            word = home[position]
            is_head, previous = word >> low_bit != previous, word >> low_bit
            home[position] = word | (HEAD if is_head else 0)
            runs += is_head
    return runs


@helper
def _sort(
    source: Array,
    target: Array,
    low_bit: int,
    bits: int,
    digits: _Digits,
    margin: int,
    has_next: bool,
) -> tuple[int, int]:
    """Sort between two buffers. Return the number of passes, and the margin for the next bucket.

    Keys that are spread differ in their top bits, so two passes over those leave few words to move.
    Where they leave many, the margin becomes 0, which means that all bits are sorted.
    """
    (widest, counts), size, passes = digits, len(source), 0
    size_bits = 64 - leading_zeros(size)
    # A digit's counts may hardly outnumber the words, unless they all fit the fastest cache.
    widest_for_size = 63 - leading_zeros(size + size // 2)
    widest = min(widest, max(widest_for_size, min(size_bits + 1, _CACHED_DIGIT_BITS)))
    digits = widest, counts
    skipped = bits - min(size_bits + margin, 2 * widest) if margin and bits > 2 * widest else 0
    while True:
        done = _sort_by_digits(source, target, low_bit + skipped, bits - skipped, digits, has_next)
        if done % 2:
            source, target = target, source
        passes += done
        if not skipped:
            return passes, margin
        moves = _sort_by_insertion(source, low_bit)
        if moves >= 0:
            saved_passes = (skipped + widest - 1) // widest
            return passes, margin if _PASSES_PER_MOVE * moves <= saved_passes * size else 0
        skipped = margin = 0


@helper
def _sort_by_insertion(words: Array, low_bit: int) -> int:
    """Sort words that are nearly in order, and count the moves; -1 if sorting anew is quicker."""
    size, payload_mask, moves = len(words), (1 << low_bit) - 1, 0
    for block in range(1, size, 64):
        # A bit for each word that is out of order. This loop vectorises.
        falls = uint64(0)
        for lane in range(min(64, size - block)):
            falls |= uint64(_falls(words, block + lane, payload_mask)) << uint64(lane)
        while falls:
            position = block + int(int64(trailing_zeros(falls)))
            falls &= falls - uint64(1)
            while position < size and _falls(words, position, payload_mask):
                word, hole = words[uint64(position)], position
                while hole and words[uint64(hole - 1)] > (word | payload_mask):
                    words[uint64(hole)] = words[uint64(hole - 1)]
                    hole -= 1
                words[uint64(hole)] = word
                moves, position = moves + position - hole, position + 1
                # At half a move for each word, the rest would take as long as a whole sort.
                if 2 * moves > position + BLOCK:
                    return -1
    return moves


@helper
def _falls(words: Array, position: int, payload_mask: int) -> bool:
    """With all bits of its payload set, a word is below another only if its key is."""
    return bool((words[uint64(position)] | payload_mask) < words[uint64(position - 1)])


@helper
def _is_sorted(words: Array, low_bit: int) -> bool:
    for position in range(len(words) - 1):
        if words[position + 1] >> low_bit < words[position] >> low_bit:
            return False
    return True


@helper
def _sort_by_digits(
    source: Array, target: Array, low_bit: int, bits: int, digits: _Digits, has_next: bool
) -> int:
    """Radix-sort, least significant digit first, swapping two buffers; count the passes.

    If another bucket follows `source`, the first pass fetches it meanwhile.
    """
    widest, counts = digits
    size, passes = len(source), (bits + widest - 1) // widest
    digit_bits = (bits + passes - 1) // passes
    mask = (1 << digit_bits) - 1
    for done in range(passes):
        shift, total = low_bit + done * digit_bits, 0
        for digit in range(mask + 1):
            counts[digit] = 0
        for position in range(size):
            counts[uint64((source[position] >> shift) & mask)] += 1
        # A power of two fills whole lines or none, so this loop takes no counts or all.
        for digit in range(exclusive_cumsum(counts, mask + 1), mask + 1):
            counts[digit], total = total, total + counts[digit]
        for position in range(size):
            if has_next and not done:
                prefetch_to_write(source, 8 * (size + position))
            word = source[position]
            slot = uint64((word >> shift) & mask)
            cursor = counts[slot]
            counts[slot] = cursor + 1
            target[cursor] = word
        source, target = target, source
    return passes
