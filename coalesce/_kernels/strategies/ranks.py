"""Narrows columns whose few values lie far apart: hashed ids, clusters, outliers.

Each value is replaced by its rank, which keeps the rows' order.
"""

import numpy as np
from numpy import uint64

from coalesce._common.types import Array
from coalesce._kernels.problem import Merged, Problem, Replan, Strategy
from coalesce._kernels.runtime import threads
from coalesce._kernels.runtime.jit import kernel, per_column
from coalesce._kernels.sorting.buckets import BucketHistogram
from coalesce._kernels.sorting.labelling import label_rows, repeats_enough
from coalesce._kernels.sorting.layouts import Layout


def _sparse_columns(problem: Problem) -> list[int]:
    """Return the columns that seem to be worth ranking."""
    tuning, found = problem.tuning, []
    for column, width in enumerate(problem.histogram().layout.widths if problem.is_large else ()):
        most = min(tuning.max_ranked_values, 2 ** max(int(width) - tuning.min_ranked_saving, 0) - 1)
        if most and repeats_enough(problem.sample()[column, None], problem.size, most, tuning):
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

    def copy_span(span: threads.Span) -> None:
        for column, source in enumerate(columns):
            narrowed[slice(*span), column] = source[slice(*span)]

    threads.run(copy_span, threads.spans(len(coords), tuning))
    columns, found = [], None  # Frees the labels.
    histogram = BucketHistogram(Layout(per_column(lows), per_column(widths), int(sum(widths))))
    merged = replan(problem.with_rows(narrowed, histogram))

    def restore_span(span: threads.Span) -> None:
        for column, values in ranked.items():
            _look_up(merged.coords, *span, column, values)

    threads.run(restore_span, threads.spans(len(merged.coords), tuning))
    return merged


STRATEGY = Strategy("ranks", lambda problem: bool(_sparse_columns(problem)), _run)


@kernel
def _look_up(coords: Array, start: int, stop: int, column: int, values: Array) -> None:
    for row in range(start, stop):
        coords[uint64(row), uint64(column)] = values[uint64(coords[uint64(row), uint64(column)])]
