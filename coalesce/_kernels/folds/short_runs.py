"""Folds a column where few rows repeat.

Each run first gets its head's value, for which nothing has to wait. Only the repeats take a step.
"""

from typing import Any

import numpy as np
from numpy import uint64

from coalesce._common.types import Array
from coalesce._kernels.folds.steps import FOLDS
from coalesce._kernels.grouping import Task
from coalesce._kernels.runtime.intrinsics import BLOCK, LINE, choose, prefetch, stack_array
from coalesce._kernels.runtime.jit import Kernel, helper
from coalesce._kernels.sorting.keys import Packing, ask_for_room, unpack_heads
from coalesce._kernels.words import split_block

_NEARBY_ROWS = 1 << 13


@helper
def _ask_for_block(words: Array, block: int, row_mask: int, values: Array) -> None:
    for position in range(block, min(block + BLOCK, len(words))):
        prefetch(values, (words[uint64(position)] & row_mask) * values.itemsize)


@helper
def _ask_for_nearby(values: Array, block: int) -> None:
    """Fetch values in order, from the core that wrote them.

    Rows that lead with an item's number, as a batch's do, stay near their place in the sort.
    """
    for line in range(0, BLOCK * values.itemsize, LINE):
        prefetch(values, (block + _NEARBY_ROWS) * values.itemsize + line)


def short_runs_loop(
    name: str, dtype: np.dtype[Any], carried: bool, by_bucket: bool = False
) -> Kernel:
    """Return a task's fold, which returns the next group.

    Given a `packing`, it also fills `distinct`. The task must then lie within one `bucket`. Merges
    that go `by_bucket` are mostly too large for the cache, so they prefetch more.
    """
    (step, start_or_step, _, divides), as_total = FOLDS[name], dtype.type

    @helper
    def value_of(word: int, row_mask: int, values: Array) -> Any:
        if carried:
            return as_total(np.uint32(word).view(values.dtype))
        return as_total(values[uint64(word & row_mask)])

    def loop(
        task: Task,
        words: Array,
        row_mask: int,
        values: Array,
        out: Array,
        packing: Packing | None = None,
        distinct: Array | None = None,
        bucket: int = 0,
    ) -> int:
        (start, stop, group), heads, repeats = task, stack_array(BLOCK), stack_array(BLOCK)
        total, length, is_shared = as_total(0), 0, stop - start < len(words)
        for block in range(start, stop, BLOCK):
            end = min(block + BLOCK, stop)
            count = split_block(words, block, end, heads, repeats)
            if by_bucket and not carried:
                _ask_for_block(words, end, row_mask, values)
            elif is_shared and not carried:
                _ask_for_nearby(values, end)
            # A task starts with a head. After a repeat, `total` is that of the current run.
            if not count and words[uint64(block - 1)] >= 0:
                # Within a long run, each value waits for nothing but the step before.
                for position in range(block, end):
                    total = step(total, value_of(words[uint64(position)], row_mask, values))
                length += end - block
                out[uint64(group - 1)] = total / length if divides else total
                continue
            if packing is not None:
                if by_bucket:
                    ask_for_room(distinct, group, count)
                unpack_heads(heads, count, bucket, group, packing, distinct)
            for lane in range(count):
                out[uint64(group + lane)] = value_of(heads[lane], row_mask, values)
            for number in range(end - block - count):
                lane = repeats[number]
                before, word = words[uint64(block + lane - 1)], words[uint64(block + lane)]
                total = choose(before < 0, value_of(before, row_mask, values), total)
                total = start_or_step(False, total, value_of(word, row_mask, values))
                length = choose(before < 0, 1, length) + 1
                # Of the words before it in the block, `number` are repeats.
                out[uint64(group + lane - number - 1)] = total / length if divides else total
            group += count
        return int(group)

    return loop
