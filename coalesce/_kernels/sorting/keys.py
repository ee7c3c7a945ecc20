"""Packs rows into integer keys, spreads them over buckets, and unpacks them again.

A key is the row's columns, less their minima, side by side in the fewest bits. Its top bits
choose a bucket, and the rest go into a word. Indices are cast to unsigned, which removes Numba's
wrap-around checks.
"""

from typing import Any

import numpy as np
from numpy import int64, uint64

from coalesce._common.types import Array
from coalesce._kernels.runs import split_block
from coalesce._kernels.runtime.intrinsics import (
    BLOCK,
    LINE,
    assume,
    prefetch_to_write,
    read_ahead,
    stack_array,
    write_ahead,
)
from coalesce._kernels.runtime.jit import PerColumn, helper, kernel, task_kernel
from coalesce._kernels.runtime.threads import Span

MAX_KEY_BITS = 62

Packing = tuple[PerColumn, PerColumn, int, int]
"""A layout's lows and widths, then the bits of the rest of the key, and those of the payload."""


@helper
def pack(coords: Array, row: int, widths: PerColumn) -> Any:
    """Return the row's key plus `key_origin`; subtracting each low would take more registers."""
    key = uint64(0)
    for column in range(len(widths)):
        key = (key << uint64(widths[column])) + uint64(coords[uint64(row), column])
    return key


@helper
def key_origin(lows: PerColumn, widths: PerColumn) -> Any:
    origin = uint64(0)
    for column in range(len(widths)):
        origin = (origin << uint64(widths[column])) + uint64(lows[column])
    return origin


@task_kernel
def count_buckets(task: Array, coords: Array, packing: Packing, tables: Array) -> None:
    """Count the rows of each bucket. Advance the task's start, up to a block beyond the layout."""
    (start, stop, number), (lows, widths, rest_bits, _) = task, packing
    assume(coords.shape[1] == len(lows))
    counts, buckets = tables[number], stack_array(BLOCK)
    for block in range(start, stop, BLOCK):
        size, excess = min(BLOCK, stop - block), uint64(0)
        for lane in range(size):
            key = uint64(0)
            for column in range(len(widths)):
                offset = uint64(coords[uint64(block + lane), column]) - uint64(lows[column])
                excess |= offset >> uint64(widths[column])
                key = (key << uint64(widths[column])) | offset
            buckets[lane] = key >> uint64(rest_bits)
        if excess:
            task[0] = block
            return
        for lane in range(size):
            read_ahead(coords, block + lane)
            counts[uint64(buckets[lane])] += 1
    task[0] = stop


@kernel
def turn_into_cursors(counts: Array, offsets: Array) -> None:
    """Turn each task's counts into where it writes, and fill in where the buckets start and end.

    Earlier tasks write first within each bucket, which keeps the order stable.
    """
    offsets[0] = total = 0
    for bucket in range(len(offsets) - 1):
        for task in range(len(counts)):
            counts[task, bucket], total = total, total + counts[task, bucket]
        offsets[bucket + 1] = total


@helper
def as_payload(values: Array, row: int) -> tuple[Any, bool]:
    """Return the bits of a value as a float32 or an int32, and whether that holds it."""
    value = values[uint64(row)]
    if values.dtype.type(0.5) == 0.5:  # True at compile time for a float dtype.
        return int64(np.float32(value).view(np.uint32)), np.float32(value) == value
    return int64(np.uint32(value)), np.int32(value) == value


@task_kernel
def fill_buckets(
    task: Array, coords: Array, packing: Packing, carried: Array, tables: Array, words: Array
) -> None:
    """Write each row's word at its bucket's cursor. An empty `carried` means row numbers.

    The task's start becomes the number of its carried values that four bytes do not hold.
    """
    (start, stop, number), (lows, widths, rest_bits, payload_bits) = task, packing
    assume(coords.shape[1] == len(lows))
    rest_mask, payload_mask = uint64((1 << rest_bits) - 1), (1 << payload_bits) - 1
    cursors, origin = tables[number], key_origin(lows, widths)
    buckets, packed, misfits = stack_array(BLOCK), stack_array(BLOCK), 0
    for block in range(start, stop, BLOCK):
        size = min(BLOCK, stop - block)
        for lane in range(size):
            row = block + lane
            key = pack(coords, row, widths) - origin
            payload, fits = as_payload(carried, row) if len(carried) else (row & payload_mask, True)
            misfits += not fits
            buckets[lane] = key >> uint64(rest_bits)
            packed[lane] = (int64(key & rest_mask) << payload_bits) | payload
        for lane in range(size):
            read_ahead(coords, block + lane)
            bucket = uint64(buckets[lane])
            position = cursors[bucket]
            cursors[bucket], words[uint64(position)] = position + 1, packed[lane]
            # The hardware cannot follow a thousand streams, so ask for each one's next line.
            prefetch_to_write(words, 8 * position + LINE)
    task[0] = misfits


@helper
def unpack(words: Array, span: Span, bucket: int, group: int, packing: Packing, out: Array) -> int:
    """Write the distinct rows of a span of one sorted bucket, from `group` on. Return the next."""
    (start, stop), lists = span, (stack_array(BLOCK), stack_array(BLOCK), stack_array(BLOCK))
    for block in range(start, stop, BLOCK):
        count = split_block(words, block, min(block + BLOCK, stop), lists)
        unpack_heads(lists[0], count, bucket, group, packing, out)
        group += count
    return group


@helper
def unpack_heads(
    heads: Any, count: int, bucket: int, group: int, packing: Packing, out: Array
) -> None:
    """Write the rows of the words that `split_block` has listed to `out`, from `group` on."""
    lows, widths, rest_bits, payload_bits = packing
    assume(out.shape[1] == len(lows))
    for row in range(group, group + count, 4):  # Four rows of two int64 fill a line.
        write_ahead(out, row)
    for lane in range(count):
        key = (bucket << rest_bits) | ((heads[lane] >> payload_bits) & ((1 << rest_bits) - 1))
        for back in range(len(lows)):
            column = uint64(len(lows) - 1 - back)
            offset = key & ((1 << widths[column]) - 1)
            out[uint64(group + lane), column] = uint64(offset) + uint64(lows[column])
            key >>= widths[column]
