"""Finds the copies of a read pair whose ends lie a few bases off, as pairtools does.

Two pairs are linked if cell, chromosomes and strands agree, and both ends lie within the mismatch.
Links chain, and the first of each cluster stays. A sweep along the first end finds them.
"""

from collections.abc import Iterable, Iterator

import numpy as np

from coalesce._common.types import Array
from coalesce._kernels.runtime.jit import helper, kernel
from coalesce.hic._bins import Bins
from coalesce.hic._pipeline.reads import Reads, sorting_order


def without_near_copies(slices: Iterable[Reads], bins: Bins, mismatch: int) -> Iterator[Reads]:
    """Take ascending reads, and yield those that stay, cell after cell.

    Only the reads that a later one could reach are held, with the first of each of their clusters.
    """
    held, roots, swept = None, np.empty(0, np.int64), 0
    for reads in slices:
        held = reads.after(held)
        # Sweeping a large pile again for each slice would take quadratic time.
        if len(held.one) < 2 * swept:
            continue
        roots = _find_roots(held, roots, bins, mismatch)
        is_open = held.one >= held.one[-1] - mismatch
        if held.cells is not None:
            is_open &= held.cells == held.cells[-1]
        is_open[roots[is_open]] = True
        yield held.at(np.flatnonzero((roots == np.arange(len(roots))) & ~is_open))
        still_open = np.flatnonzero(is_open)
        held, roots = held.at(still_open), still_open.searchsorted(roots[still_open])
        swept = len(roots)
    if held is not None:
        roots = _find_roots(held, roots, bins, mismatch)
        yield held.at(np.flatnonzero(roots == np.arange(len(roots))))


def _find_roots(reads: Reads, known: Array, bins: Bins, mismatch: int) -> Array:
    """Return the first read of each one's cluster, given those that are `known` of the earliest."""
    roots = np.append(known, np.arange(len(known), len(reads.one)))
    is_close = np.diff(reads.one) <= mismatch
    rows = np.flatnonzero(np.append(is_close, False) | np.append(False, is_close))
    if len(rows):
        near = reads.at(rows)
        # Within a band of the second end, only the first end can keep two reads apart.
        columns = [*near.chromosomes(bins), near.orientations, near.other // (mismatch + 1)]
        columns = columns if near.cells is None else [near.cells, *columns]
        order = sorting_order(*columns)
        bands = np.column_stack(columns)[order]
        steps = np.diff(bands, axis=0)
        starts = np.flatnonzero(np.append(True, steps.any(axis=1)))
        touches = ~steps[starts[1:] - 1, :-1].any(axis=1) & (steps[starts[1:] - 1, -1] == 1)
        ends = np.stack([near.one[order], near.other[order], rows[order]])
        bounds, queue = np.append(starts, len(rows)), np.empty(len(rows), np.int64)
        _link(ends, bounds, np.append(touches, False), mismatch, queue, roots)
    return roots


@helper
def _root(roots: Array, row: int) -> int:
    while roots[row] != row:
        roots[row] = roots[roots[row]]
        row = roots[row]
    return row


@helper
def _join(roots: Array, one: int, other: int) -> None:
    one, other = _root(roots, one), _root(roots, other)
    roots[max(one, other)] = min(one, other)


@helper
def _link_across(
    ends: Array,
    own: tuple[int, int],
    beside: tuple[int, int],
    mismatch: int,
    queue: Array,
    roots: Array,
) -> None:
    """Link each read of a band to the nearest of the recent ones in the band beside it.

    Those are linked to each other. `queue` lists the ones that may yet be the nearest.
    """
    front, back, entering = 0, 0, beside[0]
    for read in range(own[0], own[1]):
        while entering < beside[1] and ends[0, entering] <= ends[0, read]:
            gap = abs(ends[1, entering] - ends[1, read])
            while back > front and abs(ends[1, queue[back - 1]] - ends[1, read]) >= gap:
                back -= 1
            queue[back] = entering
            back, entering = back + 1, entering + 1
        while front < back and ends[0, queue[front]] < ends[0, read] - mismatch:
            front += 1
        if front < back and abs(ends[1, queue[front]] - ends[1, read]) <= mismatch:
            _join(roots, ends[2, read], ends[2, queue[front]])


@kernel
def _link(
    ends: Array, bounds: Array, touches: Array, mismatch: int, queue: Array, roots: Array
) -> None:
    """`ends` has both places and the row of each read, band by band. A band may touch the next."""
    for band in range(len(touches)):
        own = bounds[band], bounds[band + 1]
        for read in range(own[0] + 1, own[1]):
            if ends[0, read] - ends[0, read - 1] <= mismatch:
                _join(roots, ends[2, read], ends[2, read - 1])
        if touches[band]:
            above = bounds[band + 1], bounds[band + 2]
            _link_across(ends, own, above, mismatch, queue, roots)
            _link_across(ends, above, own, mismatch, queue, roots)
    for row in range(len(roots)):
        roots[row] = roots[roots[row]]
