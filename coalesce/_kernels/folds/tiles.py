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


@cache
def tile_for(width: int) -> tuple[int, bool]:
    """Return how many columns a tile has, and whether those are the whole row."""
    if width in _WHOLE_WIDTHS:
        return width, True
    return min(1 << width.bit_length() - 1, _MAX_TILE), False


def visitor(function: Kernel, *variant: object) -> Callable[..., None]:
    """Turn `function(run, *arrays)` into a call that takes all `Runs` in place of one `Run`.

    The first of the arrays is a non-empty matrix, which says how wide the rows are.
    """
    visit = helper(function)

    @cache
    def loop_for(lanes: int, is_whole: bool) -> Kernel:
        ahead = 64 if lanes <= 16 else 16

        @named_after(function)
        def loop(task: Task, words: Array, offsets: Any, row_mask: int, arrays: Any) -> None:
            (start, stop, group), width = task, lanes if is_whole else arrays[0].shape[1]
            while start < stop:
                if offsets is None:
                    prefetch(words, words.itemsize * start + STREAM_AHEAD)
                    end = start + 1
                    while end < stop and words[uint64(end)] >= 0:
                        end += 1
                else:
                    end = offsets[uint64(group + 1)]
                for column in range(0, width if end > start else 0, lanes):
                    tile = make_tile(min(column, width - lanes), lanes, is_whole)
                    visit(Run(start, end, group, tile, words, row_mask, ahead), *arrays)
                start, group = end, group + 1

        return task_kernel(loop, *variant, lanes, is_whole)

    def visit_all(runs: Runs, *arrays: Any) -> None:
        loop, tasks = loop_for(*tile_for(arrays[0].shape[1])), runs.tasks_for(arrays[0])
        threads.run_kernel(loop, tasks, runs.words, runs.offsets, runs.row_mask, arrays)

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
