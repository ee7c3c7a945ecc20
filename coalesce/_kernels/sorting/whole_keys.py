"""Sorts rows that fit the caches in one kernel, which starts torch's team itself.

Words keep their whole key, and are packed before they are spread over buckets. Where column 0
ascends, as the item numbers of a batch do, they are in their buckets already.
"""

from typing import Any

from numpy import int64, uint64

from coalesce._common.types import Array
from coalesce._kernels.runtime import threads
from coalesce._kernels.runtime.intrinsics import (
    BLOCK,
    LINE,
    assume,
    leading_zeros,
    prefetch_to_write,
    read_ahead,
    tuple_setitem,
)
from coalesce._kernels.runtime.jit import MAX_UNROLLED_COLUMNS, helper, kernel, run_tasks
from coalesce._kernels.sorting import keys, layouts, radix

# Room for a task's bounds, which also keeps two tasks' counts off one cache line.
SLACK = 2 * MAX_UNROLLED_COLUMNS


@kernel
def sort_whole_keys(
    team: int, coords: Array, zeros: Any, words: Array, tasks: Array, buckets: int, workspace: Any
) -> tuple[int, keys.Packing]:
    """Fill `words` and `tasks` as `Runs` has them. Count the runs; 0 if the keys do not fit."""
    # A row for each task's bounds and later its counts, and one for the offsets.
    count, room = len(tasks), (len(tasks) + 1) * (buckets + SLACK)
    tables = workspace[0][:room].reshape(count + 1, buckets + SLACK)
    workspace = (workspace[0][room:], workspace[1])
    bounds = counts = tables[:count]
    offsets = tables[count, : buckets + 1]
    run_tasks(team, count, _find_bounds, (coords, zeros, bounds))
    packing = _packing(bounds, layouts.sign_flip(coords), zeros, len(coords))
    _, widths, bits, row_bits = packing
    if bits + row_bits > 63:
        return 0, packing

    # Words stay where they are packed if they are in order of bucket, as one bucket's always are.
    in_place = buckets == 1 or _seems_to_ascend(coords, count)
    while True:
        bucket_bits = min(63 - leading_zeros(buckets), widths[0] if in_place else bits)
        rest_bits, packed = bits - bucket_bits, words if in_place else workspace[0]
        shift = row_bits + rest_bits
        run_tasks(team, count, _pack, (coords, packing, shift, in_place, packed, counts))
        keys.turn_into_cursors(counts, offsets)
        # A task that saw column 0 fall has left rows uncounted. The second round counts them all.
        if offsets[-1] == len(coords):
            break
        in_place = False
    if not in_place:
        run_tasks(team, count, _spread, (packed, shift, counts, words))
    run_tasks(team, count, _sort_buckets, (tasks, words, offsets, rest_bits, row_bits, workspace))
    found = 0
    for task in range(count):
        tasks[task, 2], found = found, found + tasks[task, 2]
    return found, packing


@helper
def _share(task: int, count: int, size: int) -> threads.Span:
    return size * task // count, size * (task + 1) // count


@helper
def _find_bounds(task: int, coords: Array, zeros: Any, bounds: Array) -> None:
    start, stop = _share(task, len(bounds), len(coords))
    lows, highs = layouts.flipped_bounds(coords, start, stop, zeros)
    for column in range(len(zeros)):
        bounds[task, 2 * column], bounds[task, 2 * column + 1] = lows[column], highs[column]


@helper
def _packing(bounds: Array, flip: int, zeros: Any, size: int) -> keys.Packing:
    lows, widths, bits = zeros, zeros, 0
    for column in range(len(zeros)):
        low, high = bounds[0, 2 * column], bounds[0, 2 * column + 1]
        for task in range(1, len(bounds)):
            low, high = min(low, bounds[task, 2 * column]), max(high, bounds[task, 2 * column + 1])
        width = 64 - int(int64(leading_zeros(uint64(high) - uint64(low))))
        lows = tuple_setitem(lows, column, low ^ flip)
        widths, bits = tuple_setitem(widths, column, width), bits + width
    return lows, widths, bits, 64 - leading_zeros(size - 1)


@helper
def _seems_to_ascend(coords: Array, tasks: int) -> bool:
    """Guess whether column 0 ascends, often enough that its buckets can be shared out evenly."""
    step = len(coords) // (4 * tasks)
    # The steps overlap, so as to notice a short tail such as self-loops after sorted edges.
    for row in range(step, len(coords), step // 4 + 1):
        if coords[row, 0] <= coords[row - step, 0]:
            return False
    return True


@helper
def _ascends(coords: Array, start: int, stop: int) -> bool:
    falls = False
    for row in range(max(start, 1), stop):
        falls |= coords[uint64(row), 0] < coords[uint64(row - 1), 0]
    return not falls


@helper
def _pack(
    task: int,
    coords: Array,
    packing: keys.Packing,
    shift: int,
    in_place: bool,
    packed: Array,
    counts: Array,
) -> None:
    """Write a share of the words, and count them by bucket. Stop if they cannot stay `in_place`."""
    lows, widths, _, row_bits = packing
    assume(coords.shape[1] == len(lows))
    (start, stop), origin = _share(task, len(counts), len(coords)), keys.key_origin(lows, widths)
    own = counts[task, :-SLACK]
    for bucket in range(len(own)):
        own[bucket] = 0
    for block in range(start, stop, 4 * BLOCK):
        end = min(block + 4 * BLOCK, stop)
        for row in range(block, end):
            packed[uint64(row)] = int64(keys.pack(coords, row, widths) - origin) << row_bits | row
        if in_place and len(own) > 1 and not _ascends(coords, block, end):
            return
        if in_place and packed[uint64(block)] >> shift == packed[uint64(end - 1)] >> shift:
            own[uint64(packed[uint64(block)] >> shift)] += end - block
            continue
        for row in range(block, end):
            read_ahead(coords, row + 2 * BLOCK)  # Further than usual, as these blocks are long.
            own[uint64(packed[uint64(row)] >> shift)] += 1


@helper
def _spread(task: int, packed: Array, shift: int, cursors: Array, words: Array) -> None:
    own = cursors[task]
    for row in range(*_share(task, len(cursors), len(words))):
        word = packed[uint64(row)]
        position = own[uint64(word >> shift)]
        own[uint64(word >> shift)], words[uint64(position)] = position + 1, word
        # So few buckets fill a line sooner than another core hands over the next.
        prefetch_to_write(words, 8 * position + 2 * LINE)


@helper
def _sort_buckets(
    task: int, tasks: Array, words: Array, offsets: Array, bits: int, low_bit: int, workspace: Any
) -> None:
    """Sort the buckets that start in a share of the words. Note their span, and their runs."""
    (low, high), scratch, first, last = _share(task, len(tasks), len(words)), workspace[0], 0, 0
    for bucket in range(len(offsets) - 1):
        first, last = first + (offsets[bucket] < low), last + (offsets[bucket] < high)
    # Each task's part is as long as its words, and has an even share of the room for counts.
    own = scratch[offsets[first] + task * ((len(scratch) - len(words)) // len(tasks)) :]
    runs = radix.sort_buckets(words, offsets, (first, last), bits, low_bit, (own, workspace[1]))
    tasks[task, 0], tasks[task, 1], tasks[task, 2] = offsets[first], offsets[last], runs
