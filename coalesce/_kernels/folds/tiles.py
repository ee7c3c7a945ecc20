"""The one loop over sorted rows. It takes them run by run, and a *tile* of columns at a time.

A tile's totals stay in registers. The last tile of a row may overlap the one before, so what is
done for a run must be safe to do twice.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

from numpy import uint64

from coalesce._common.types import Array
from coalesce._kernels.runs import Runs, Task
from coalesce._kernels.runtime import threads
from coalesce._kernels.runtime.intrinsics import (
    STREAM_AHEAD,
    load_lanes,
    make_tile,
    prefetch,
    prefetch_lanes,
    store_lanes,
)
from coalesce._kernels.runtime.jit import Kernel, helper, named_after, task_kernel

_MAX_TILE = 64
_WHOLE_WIDTHS = (1, 2, 3, 4, 8, 16, 32, 64, 128)
"""Common widths. Each has a loop of its own, with one tile."""


class Run(NamedTuple):
    """What a visitor is given: the positions of a non-empty run's words, and a tile."""

    start: int
    end: int
    group: int
    tile: Any
    words: Array
    row_mask: int
    ahead: int  # How many rows ahead to prefetch.
    part: int  # Which of a row's equal parts the tile lies in, such as an attention head.
    overlap: int  # How many columns it shares with the tile before, or -1 if it is a part's first.


@cache
def tile_for(width: int) -> tuple[int, bool]:
    """Return how many columns a tile has, and whether those are the whole row."""
    if width in _WHOLE_WIDTHS:
        return width, True
    return min(1 << width.bit_length() - 1, _MAX_TILE), False


def visitor(function: Kernel, *variant: object) -> Callable[..., None]:
    """Turn `function(run, *arrays)` into a call that takes all `Runs` in place of one `Run`.

    The first of the arrays is a non-empty matrix, which says how wide the rows are. No tile
    crosses from one of their `parts` into the next.
    """
    visit = helper(function)

    @cache
    def loop_for(lanes: int, is_whole: bool) -> Kernel:
        ahead = 64 if lanes <= 16 else 16

        # The arrays come in two tuples, as one would outgrow `MAX_TUPLE_BYTES`.
        @named_after(function)
        def loop(
            task: Task, words: Array, arrays: Any, offsets: Any, mask: int, parts: int, more: Any
        ) -> None:
            start, stop, group = task
            count, width = (1, lanes) if is_whole else (parts, arrays[0].shape[1] // parts)
            while start < stop:
                if offsets is None:
                    prefetch(words, words.itemsize * start + STREAM_AHEAD)
                    end = start + 1
                    while end < stop and words[uint64(end)] >= 0:
                        end += 1
                else:
                    end = offsets[uint64(group + 1)]
                for part in range(count if end > start else 0):
                    for column in range(0, width, lanes):
                        first = min(column, width - lanes)
                        tile = make_tile(part * width + first, lanes, is_whole)
                        overlap = column - first if column else -1
                        run = Run(start, end, group, tile, words, mask, ahead, part, overlap)
                        visit(run, *(arrays + more))
                start, group = end, group + 1

        return task_kernel(loop, *variant, lanes, is_whole)

    def visit_all(runs: Runs, *arrays: Any, parts: int = 1) -> None:
        lanes, is_whole = tile_for(arrays[0].shape[1] // parts)
        given = runs.words, arrays[:4], runs.offsets, runs.row_mask, parts, arrays[4:]
        loop = loop_for(lanes, is_whole and parts == 1)
        threads.run_kernel(loop, runs.tasks_for(arrays[0]), *given)

    return visit_all


@helper
def row_number(run: Run, position: int) -> int:
    """Return the number of the row that was sorted to a position."""
    return int(run.words[uint64(position)] & run.row_mask) if run.row_mask else position


@helper
def _later_row(run: Run, position: int) -> int:
    later = position + run.ahead
    return int(row_number(run, min(later, len(run.words) - 1))) if run.row_mask else later


@helper
def read(run: Run, position: int, matrix: Array) -> Any:
    """Return the tile of a sorted row, and ask for a later one."""
    prefetch_lanes(matrix, _later_row(run, position), run.tile, False)
    return reread(run, position, matrix)


@helper
def reread(run: Run, position: int, matrix: Array) -> Any:
    """Return the tile of a sorted row that is in the cache."""
    return load_lanes(matrix, row_number(run, position), run.tile)


@helper
def write(run: Run, position: int, matrix: Array, lanes: Any) -> None:
    """Write the tile of a sorted row, and ask for a later one."""
    prefetch_lanes(matrix, _later_row(run, position), run.tile, True)
    store_lanes(matrix, row_number(run, position), run.tile, lanes)


@helper
def read_group(run: Run, matrix: Array) -> Any:
    """Return the run's tile of a matrix with a row for each group."""
    prefetch_lanes(matrix, run.group + run.ahead, run.tile, False)
    return load_lanes(matrix, run.group, run.tile)


@helper
def write_group(run: Run, matrix: Array, lanes: Any) -> None:
    """Write the run's tile of such a matrix."""
    prefetch_lanes(matrix, run.group + run.ahead, run.tile, True)
    store_lanes(matrix, run.group, run.tile, lanes)
