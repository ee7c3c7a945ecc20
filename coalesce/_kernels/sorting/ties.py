"""Orders rows whose keys are too wide for a word, once they are sorted by a prefix."""

import numpy as np
from numpy import uint64

from coalesce._common.types import Array
from coalesce._kernels.runtime.intrinsics import LOOK_AHEAD, prefetch
from coalesce._kernels.runtime.jit import helper, kernel
from coalesce._kernels.sorting.runs import HEAD

# A longer tie is worth a radix sort of its own, Python's overhead included.
MAX_MERGED_ROWS = 1024


def break_ties(
    coords: Array, words: Array, start: int, stop: int, row_mask: int
) -> list[list[int]]:
    """Sort and re-flag each short run; return `[start, stop]` of the long, unequal ones."""
    scratch = np.empty((2, min(stop - start, MAX_MERGED_ROWS)), np.int64)
    unsorted = np.empty(((stop - start) // MAX_MERGED_ROWS + 1, 2), np.int64)
    found = _break_ties(coords, words, start, stop, row_mask, scratch[0], scratch[1], unsorted)
    spans: list[list[int]] = unsorted[:found].tolist()
    return spans


@helper
def _compare(coords: Array, left: int, right: int) -> int:
    for column in range(coords.shape[1]):
        first, second = coords[uint64(left), column], coords[uint64(right), column]
        if first != second:
            return -1 if first < second else 1
    return 0


@helper
def _merge_pairs(coords: Array, source: Array, target: Array, size: int, width: int) -> None:
    for begin in range(0, size, 2 * width):
        middle = begin + width if begin + width < size else size
        end = middle + width if middle + width < size else size
        left, right = begin, middle
        for position in range(begin, end):
            if right == end or (
                left < middle and _compare(coords, source[left], source[right]) <= 0
            ):
                target[position] = source[left]
                left += 1
            else:
                target[position] = source[right]
                right += 1


@kernel
def _break_ties(
    coords: Array,
    words: Array,
    start: int,
    stop: int,
    row_mask: int,
    source: Array,
    target: Array,
    unsorted: Array,
) -> int:
    found = 0
    while start < stop:
        end = start + 1
        all_equal = True
        while end < stop and words[end] >= 0:
            if end + LOOK_AHEAD < stop:
                prefetch(coords, (words[end + LOOK_AHEAD] & row_mask) * coords.strides[0])
            if all_equal:
                all_equal = _compare(coords, words[start] & row_mask, words[end] & row_mask) == 0
            end += 1
        size = end - start
        if not all_equal and size > len(source):
            unsorted[found, 0], unsorted[found, 1] = start, end
            found += 1
        elif not all_equal:
            for position in range(size):
                source[position] = words[start + position] & row_mask
            width = 1
            while width < size:
                _merge_pairs(coords, source, target, size, width)
                source, target = target, source
                width *= 2
            words[start] = source[0] | HEAD
            for position in range(1, size):
                differs = _compare(coords, source[position - 1], source[position]) != 0
                words[start + position] = source[position] | (HEAD if differs else 0)
        start = end
    return found
