"""Narrows columns whose few values lie far apart: hashed ids, clusters, outliers.

Each value is replaced by its rank, which keeps the rows' order.
"""

import numpy as np
from numpy import uint64

from coalesce._common.types import Array
from coalesce._kernels.problem import Merged, Problem, Replan, Strategy
from coalesce._kernels.runtime import threads
from coalesce._kernels.runtime.jit import per_column, task_kernel
from coalesce._kernels.sorting.buckets import BucketHistogram
from coalesce._kernels.sorting.labelling import label_rows
from coalesce._kernels.sorting.layouts import Layout
from coalesce._kernels.sorting.sampling import estimate_distinct


def _sparse_columns(problem: Problem) -> list[int]:
    """Return the columns that seem to be worth ranking."""
    tuning, found = problem.tuning, []
    for column, width in enumerate(problem.histogram().layout.widths if problem.is_large else ()):
        most = min(tuning.max_ranked_values, 2 ** max(int(width) - tuning.min_ranked_saving, 0) - 1)
        most = min(most, problem.size // tuning.min_ranked_repeats)
        if most and estimate_distinct(problem.sample()[column, None], most) <= most:
            found.append(column)
    return found


def _fits_int32(low: int, width: int) -> bool:
    """A negative `low` may be a wrapped uint64."""
    return 0 <= int(low) <= 2**31 - 2 ** int(width)


def _run(problem: Problem, replan: Replan) -> Merged:
    coords, sample, tuning = problem.coords, problem.sample(), problem.tuning
    lows, widths = map(list, problem.histogram().layout[:2])
    columns, ranked = list(coords.T), {}
    for column in _sparse_columns(problem):
        if found := label_rows(coords[:, column, None], sample[column, None], "C", tuning):
            ranked[column], columns[column] = found[0].ravel(), found[1].labels
            lows[column], widths[column] = 0, (len(ranked[column]) - 1).bit_length()
    if not ranked:
        return replan(problem)
    # Half the bytes make the whole merge a twentieth quicker.
    is_halved = coords.itemsize == 8 and all(map(_fits_int32, lows, widths))
    narrowed = np.empty(coords.shape, np.int32 if is_halved else coords.dtype, "F")

    def copy_span(span: slice) -> None:
        for column, source in enumerate(columns):
            narrowed[span, column] = source[span]

    threads.run(copy_span, threads.spans(len(coords), tuning))
    columns, found = [], None  # Frees the labels.
    histogram = BucketHistogram(Layout(per_column(lows), per_column(widths), int(sum(widths))))
    merged = replan(problem.with_rows(narrowed, histogram))
    tasks = threads.tasks_for(len(merged.coords), tuning)
    for column, values in ranked.items():
        threads.run_kernel(_look_up, tasks, merged.coords, column, values)
    return merged


STRATEGY = Strategy("ranks", lambda problem: bool(_sparse_columns(problem)), _run)


@task_kernel
def _look_up(task: Array, coords: Array, column: int, values: Array) -> None:
    for row in range(task[0], task[1]):
        coords[uint64(row), uint64(column)] = values[uint64(coords[uint64(row), uint64(column)])]
