"""Keys too wide for a word are sorted by a prefix. Rows that tie on it are then compared."""

import numpy as np
from numpy import uint64

from coalesce._common.types import Array
from coalesce._kernels.runs import HEAD
from coalesce._kernels.runtime import threads
from coalesce._kernels.runtime.intrinsics import LOOK_AHEAD, prefetch, read_ahead
from coalesce._kernels.runtime.jit import helper, kernel, task_kernel
from coalesce._kernels.sorting.layouts import Layout
from coalesce._kernels.tuning import Tuning


def key_prefixes(coords: Array, layout: Layout, bits: int, tuning: Tuning) -> Array:
    """Return the top `bits` bits of each row's key, as an `(N, 1)` array."""
    widths = np.array(layout.widths, np.int64)
    kept = np.clip(bits - (np.cumsum(widths) - widths), 0, widths)
    parts = np.stack([np.arange(len(widths)), layout.lows, kept, widths - kept], axis=1)[kept > 0]
    out, tasks = np.empty((len(coords), 1), np.int64), threads.tasks_for(len(coords), tuning)
    threads.run_kernel(_pack_prefixes, tasks, coords, parts.view(np.uint64), out)
    return out


@task_kernel
def _pack_prefixes(task: Array, coords: Array, parts: Array, out: Array) -> None:
    for row in range(task[0], task[1]):
        read_ahead(coords, row)
        key = uint64(0)
        for part in range(len(parts)):
            offset = uint64(coords[uint64(row), parts[part, 0]]) - parts[part, 1]
            key = (key << parts[part, 2]) | (offset >> parts[part, 3])
        out[uint64(row), 0] = key


def break_ties(coords: Array, words: Array, span: threads.Span, mask: int, longest: int) -> Array:
    """Sort and re-flag runs of up to `longest` rows; return the spans of longer, unequal ones."""
    scratch = np.empty((2, min(span[1] - span[0], longest)), np.int64)
    unsorted = np.empty(((span[1] - span[0]) // longest + 1, 2), np.int64)
    return unsorted[: _break_ties(coords, words, span, mask, scratch, unsorted)]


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
    coords: Array, words: Array, span: threads.Span, row_mask: int, scratch: Array, unsorted: Array
) -> int:
    (start, stop), source, target, found = span, scratch[0], scratch[1], 0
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
