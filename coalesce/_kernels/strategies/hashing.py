"""Groups rows by hashing, which beats sorting while the distinct ones fit the cache."""

from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
from numpy import uint64

from coalesce._common.types import Array
from coalesce._kernels import rows
from coalesce._kernels.runtime import threads
from coalesce._kernels.runtime.intrinsics import assume, read_ahead
from coalesce._kernels.runtime.jit import helper, kernel
from coalesce._kernels.sampling import GOLDEN
from coalesce._kernels.sorting import keys, sort
from coalesce._kernels.sorting.keys import PerColumn
from coalesce._kernels.sorting.runs import describe

# With more distinct rows, tables leave the cache and sorting wins.
MAX_DISTINCT_ROWS = 1 << 15
# The same where the alternative is a sum in tables, which needs no sort either.
MAX_DISTINCT_DENSE_ROWS = 1 << 10
# With fewer rows for each distinct one, filling the tables costs more than it saves.
MIN_REPEATS = 16
# Rare rows escape the estimate. They also seldom miss the cache, so a table may grow to this,
# or to half of its task's rows.
_MAX_TABLE_ROWS = 1 << 19
_CROWDED = -1
_FIRST_SLOT_BITS = 13
_SLOTS_PER_ROW = 8
# Some evenly spaced ids crowd together. Past this many collisions a row, they are sorted instead.
_MAX_COLLISIONS = 2


class Labels:
    """A grouping as each row's group, and each group's first row."""

    def __init__(self, labels: Array, first: Array) -> None:
        self.labels, self.first, self.size = labels, first, len(first)
        # Not `cached_property`, whose lock a fork could copy while another thread holds it.
        self._counts: Array | None = None

    def counts(self) -> Array:
        """Return the number of rows in each group."""
        if self._counts is None:
            parts = threads.run(self._count_span, _spans(len(self.labels), self.size))
            self._counts = sum(parts[1:], parts[0])
        return self._counts

    def _count_span(self, span: tuple[int, int]) -> Array:
        counts = np.zeros(self.size, np.int64)
        _count(self.labels[slice(*span)], counts)
        return counts


class Hashed(NamedTuple):
    """The distinct rows, ascending, and which of them each row is."""

    distinct: Array
    groups: Labels


def label(coords: Array, estimate: int, most: int, order: rows.Order = "C") -> Hashed | None:
    """Group rows, unless their `estimate` of distinct ones exceeds `most` or proves far too low."""
    size = len(coords)
    if estimate > min(most, size // MIN_REPEATS):
        return None
    spans = _spans(size, estimate)
    labels = np.empty(size, np.uint32)
    found = threads.run(lambda span: _label_span(coords, *span, labels), spans)
    tables = [table for table in found if table is not None]
    if len(tables) < len(spans):
        return None

    seen, first = map(np.concatenate, zip(*tables, strict=True))
    distinct, runs = sort.sort_rows(seen, order)
    groups, _, earliest = describe(runs)
    starts = list(accumulate((len(seen) for seen, _ in tables), initial=0))
    names = groups.astype(np.uint32)
    threads.run(
        lambda task: _rename(labels[slice(*spans[task])], names[starts[task] :]), range(len(spans))
    )
    return Hashed(distinct, Labels(labels, first[earliest]))


def _spans(size: int, distinct: int) -> list[tuple[int, int]]:
    # Each task needs a table of its own, so there are no more than threads.
    tasks = min(threads.thread_count(), threads.task_count(size), size // (8 * distinct) + 1)
    return threads.even_spans(size, tasks)


def _label_span(coords: Array, start: int, stop: int, labels: Array) -> tuple[Array, Array] | None:
    """Label rows in order of appearance; return the distinct ones, and where each first is."""
    limit = min(_MAX_TABLE_ROWS, (stop - start) // 2)
    columns = keys.per_column([0] * coords.shape[1])
    seen, first = np.empty((limit, coords.shape[1]), coords.dtype), np.empty(limit, np.int64)
    found, bits = 0, _FIRST_SLOT_BITS
    # Whenever the kernel runs out of room, it goes on with four times the slots.
    while start < stop:
        if found == limit or start == _CROWDED:
            return None
        slots = np.full(1 << bits, -1, np.int32)
        room = min(limit, len(slots) // _SLOTS_PER_ROW)
        start, found = _label(
            coords, start, stop, columns, slots, 64 - bits, seen[:room], found, first, labels
        )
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
    start: int,
    stop: int,
    columns: PerColumn,
    slots: Array,
    shift: int,
    seen: Array,
    found: int,
    first: Array,
    labels: Array,
) -> tuple[int, int]:
    """Label rows until `seen` is full; return the next row or `_CROWDED`, and `seen`'s count."""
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
        slot = _hash(coords, row, columns) >> uint64(shift)
        known = int(slots[slot])
        while known >= 0 and not _is_same(seen, known, coords, row, columns):
            collisions += 1
            if collisions > _MAX_COLLISIONS * (row - start + len(seen)):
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


@kernel
def _count(labels: Array, counts: Array) -> None:
    for row in range(len(labels)):
        counts[labels[row]] += 1


@kernel
def _rename(labels: Array, names: Array) -> None:
    for row in range(len(labels)):
        labels[row] = names[labels[row]]
