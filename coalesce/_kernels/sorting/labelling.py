"""Labels rows through a hash table, so that only the distinct ones need sorting."""

from itertools import accumulate
from typing import Any

import numpy as np
from numpy import int64, uint64

from coalesce._common.types import Array, Order
from coalesce._kernels.labels import Labels, table_count
from coalesce._kernels.runtime import threads
from coalesce._kernels.runtime.intrinsics import LOOK_AHEAD, assume, prefetch, read_ahead
from coalesce._kernels.runtime.jit import PerColumn, helper, kernel, per_column, task_kernel
from coalesce._kernels.sorting.sampling import GOLDEN, estimate_distinct
from coalesce._kernels.sorting.sort import sort_rows
from coalesce._kernels.tuning import Tuning

_CROWDED = -1


def label_rows(
    coords: Array, sample: Array, order: Order, tuning: Tuning
) -> tuple[Array, Labels] | None:
    """Return the distinct rows and the labels; `None` if too many are distinct, or collide."""
    count = table_count(len(coords), estimate_distinct(sample, len(coords)), tuning)
    tasks, labels = threads.even_tasks(len(coords), count), np.empty(len(coords), np.uint32)
    found = threads.run(lambda task: _label_span(coords, task, labels, tuning), tasks.tolist())
    if len(tables := [table for table in found if table]) < count:
        return None
    # Each task has numbered its rows in order of appearance. Sorting gives the final numbers.
    seen, first = map(np.concatenate, zip(*tables, strict=True))
    distinct, runs = sort_rows(seen, tuning, order)
    groups, _, earliest = runs.indices()
    tasks[:, 2] = [*accumulate((len(seen) for seen, _ in tables[:-1]), initial=0)]
    threads.run_kernel(_rename, tasks, labels, groups.astype(np.uint32))
    return distinct, Labels(labels, len(distinct), tuning, first[earliest])


def _label_span(
    coords: Array, task: list[int], labels: Array, tuning: Tuning
) -> tuple[Array, Array] | None:
    """Label rows in order of appearance; return the distinct ones, and where each first is."""
    start, stop, _ = task
    limit = min(tuning.max_hash_table_rows, (stop - start) // 2)
    columns, patience = per_column([0] * coords.shape[1]), tuning.max_hash_collisions
    seen, first = np.empty((limit, coords.shape[1]), coords.dtype), np.empty(limit, np.int64)
    found, bits = 0, tuning.first_hash_slot_bits
    # Whenever the kernel runs out of room, it goes on with four times the slots.
    while start < stop:
        if found == limit or start == _CROWDED:
            return None
        slots = np.full(1 << bits, -1, np.int32)
        table = (slots, 64 - bits, seen[: len(slots) // tuning.hash_slots_per_row], found, first)
        # `None` compiles a loop of its own, since even the test would slow small tables.
        ahead = None if bits <= tuning.max_cached_hash_slot_bits else LOOK_AHEAD
        start, found = _label(coords, (start, stop), columns, table, patience, ahead, labels)
        bits += 2
    return seen[:found], first[:found]


@helper
def _hash(coords: Array, row: int, columns: PerColumn) -> Any:
    mixed = uint64(0)
    for column in range(len(columns)):
        rotated = mixed << uint64(26) | mixed >> uint64(38)
        mixed = (rotated ^ uint64(coords[uint64(row), column])) * uint64(GOLDEN)
    return mixed


@helper
def _is_same(seen: Array, known: int, coords: Array, row: int, columns: PerColumn) -> bool:
    is_same = True
    for column in range(len(columns)):
        is_same &= seen[uint64(known), column] == coords[uint64(row), column]
    return is_same


@kernel
def _label(
    coords: Array,
    span: threads.Span,
    columns: PerColumn,
    table: Any,
    patience: int,
    ahead: int | None,
    labels: Array,
) -> tuple[int, int]:
    """Label rows until `seen` is full; return the next row or `_CROWDED`, and `seen`'s count."""
    (start, stop), (slots, shift, seen, found, first) = span, table
    assume((coords.shape[1] == len(columns)) & (seen.shape[1] == len(columns)))
    mask = uint64(len(slots) - 1)
    for known in range(found):
        slot = _hash(seen, known, columns) >> uint64(shift)
        while slots[slot] >= 0:
            slot = (slot + uint64(1)) & mask
        slots[slot] = known
    collisions = 0
    for row in range(start, stop):
        read_ahead(coords, row)
        if ahead is not None and row + ahead < stop:
            later = _hash(coords, row + ahead, columns) >> uint64(shift)
            prefetch(slots, slots.itemsize * int64(later))
        slot = _hash(coords, row, columns) >> uint64(shift)
        known = int(slots[slot])
        while known >= 0 and not _is_same(seen, known, coords, row, columns):
            collisions += 1
            if collisions > patience * (row - start + len(seen)):
                return _CROWDED, found
            slot = (slot + uint64(1)) & mask
            known = int(slots[slot])
        if known < 0:
            if found == len(seen):
                return row, found
            for column in range(len(columns)):
                seen[uint64(found), column] = coords[uint64(row), column]
            slots[slot] = known = found
            first[uint64(found)] = row
            found += 1
        labels[uint64(row)] = known
    return stop, found


@task_kernel
def _rename(task: Array, labels: Array, names: Array) -> None:
    own, own_names = labels[task[0] : task[1]], names[task[2] :]
    for row in range(len(own)):
        own[row] = own_names[own[row]]
