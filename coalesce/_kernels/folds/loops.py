"""The loops that fold each group's values into one.

One thread folds a group, in input order and in 64 bits, so results have the same bits at any
thread count and in any strategy, and long sums do not stall. Which of two NaNs survives an addition
is up to the compiler, so a NaN total is replaced by NumPy's own.
"""

from functools import cache
from typing import Any

import numpy as np
from numpy import uint64

from coalesce._common.types import Array
from coalesce._kernels.runtime import threads
from coalesce._kernels.runtime.intrinsics import (
    LOOK_AHEAD,
    STREAM_AHEAD,
    assume,
    choose,
    copy_bytes,
    prefetch,
)
from coalesce._kernels.runtime.jit import Kernel, helper, kernel
from coalesce._kernels.sorting.runs import LOW_HALF, Runs, split_runs
from coalesce._kernels.strategies.hashing import Labels

_SUM, _MEAN, _PROD, _MIN, _MAX, _FIRST, _LAST = range(7)
FOLDS = {
    "sum": _SUM,
    "mean": _MEAN,
    "prod": _PROD,
    "min": _MIN,
    "max": _MAX,
    "first": _FIRST,
    "last": _LAST,
}
# Adding to -0.0 changes no float, not even a zero's sign.
_IDENTITIES = {"sum": -0.0, "mean": -0.0, "prod": 1}
_CACHE_LINE = 64
# Threads that split rows more finely read the same cache lines.
MIN_TASK_ROW_BYTES = 2 * _CACHE_LINE


def fold_column(runs: Runs, column: Array, reduce: str, out: Array, *, carried: bool) -> None:
    """Fold one value for each row, or if `carried`, the low half of each word."""
    fold, nan = column_folder(column.dtype, reduce, carried=carried)
    threads.run(lambda task: fold(runs.words, *task, runs.row_mask, column, nan, out), runs.tasks)


@cache
def column_folder(dtype: np.dtype[Any], reduce: str, *, carried: bool) -> tuple[Kernel, Array]:
    """Return the kernel of `fold_column`, and the NaN that it takes."""
    return _column_folder(FOLDS[reduce], carried), _nans(1, _accumulator(dtype, reduce))


def fold_rows(runs: Runs, matrix: Array, reduce: str, out: Array) -> None:
    """Fold the rows of a contiguous `matrix`."""
    fold = _row_folder(FOLDS[reduce])
    accumulator = _accumulator(matrix.dtype, reduce)
    if len(spans := threads.spans(len(matrix), matrix[0].nbytes)) >= 2 * len(runs.tasks):
        runs = split_runs(runs.words, runs.row_mask, spans)

    def fold_task(task: tuple[int, int, int]) -> None:
        # The slack keeps two threads' totals off one cache line, and supplies the NaN.
        totals = _nans(matrix.shape[1] + _CACHE_LINE, accumulator)
        fold(runs.words, *task, runs.row_mask, matrix, totals, out)

    threads.run(fold_task, runs.tasks)


def fold_labelled(groups: Labels, matrix: Array, reduce: str, out: Array) -> None:
    """Fold the rows of a contiguous `matrix` as they come, into a total for each label."""
    fold, row_bytes = _label_folder(FOLDS[reduce], matrix.shape[1] == 1), matrix[0].nbytes
    divisors = groups.counts()[:, None] if reduce == "mean" else None

    def fold_columns(span: tuple[int, int]) -> None:
        part = out[:, slice(*span)]
        if reduce in _IDENTITIES:
            totals = np.full(part.shape, _IDENTITIES[reduce], _accumulator(matrix.dtype, reduce))
        else:
            totals = np.ascontiguousarray(matrix[groups.first, slice(*span)])
        fold(groups.labels, matrix, span[0], totals)
        with np.errstate(all="ignore"):
            part[:] = totals if divisors is None else totals / divisors

    # Splitting the rows would change the order of the additions, so threads split the columns.
    tasks = min(threads.thread_count(), threads.task_count(len(matrix), row_bytes))
    tasks = max(1, min(tasks, row_bytes // MIN_TASK_ROW_BYTES))
    threads.run(fold_columns, threads.even_spans(matrix.shape[1], tasks))
    if reduce in _IDENTITIES and (is_nan := np.isnan(out)).any():
        out[is_nan] = np.nan
        if matrix.shape[1] > 1:
            # As in `fold_rows`, a row without repeats is copied.
            alone = groups.counts() == 1
            out[alone] = matrix[groups.first[alone]]


def _nans(size: int, dtype: Any) -> Array:
    """Return NaNs, or zeros if `dtype` has none."""
    nans = np.empty(size, dtype)
    nans.fill(np.nan if nans.dtype.kind == "f" else 0)
    return nans


def _accumulator(dtype: np.dtype[Any], reduce: str) -> Any:
    if reduce not in _IDENTITIES:
        return dtype
    # Integers add up unsigned, where wrapping around is defined.
    return np.float64 if dtype.kind == "f" else uint64


@helper
def _pick(fold: int, total: Any, value: Any) -> Any:
    """Take one step of a fold that keeps one of its values."""
    if fold >= _FIRST:
        return value if fold == _LAST else total
    wins = value < total if fold == _MIN else value > total
    return value if wins | (value != value) else total


@cache
def _column_folder(fold: int, carried: bool) -> Kernel:
    """Compile a fold of single values, free of branches: runs are too short to predict."""
    picks, is_product, is_mean = fold >= _MIN, fold == _PROD, fold == _MEAN

    def fold_column(
        words: Array,
        start: int,
        stop: int,
        group: int,
        row_mask: int,
        values: Array,
        nan: Array,
        out: Array,
    ) -> None:
        group -= 1
        total = own_nan = nan[0]
        head = start
        for position in range(start, stop):
            word = words[uint64(position)]
            prefetch(words, words.itemsize * position + STREAM_AHEAD)
            if carried:
                row = 2 * position + LOW_HALF
            elif row_mask:
                row = word & row_mask
                if position + LOOK_AHEAD < stop:
                    ahead = words[uint64(position + LOOK_AHEAD)] & row_mask
                    prefetch(values, ahead * values.itemsize)
            else:
                row = position
            value = nan.dtype.type(values[uint64(row)])
            if picks:
                folded = _pick(fold, total, value)
            elif is_product:
                folded = total * value
            else:
                folded = total + value
            total = choose(word < 0, value, folded)
            group += word < 0
            result = total if picks else choose(total == total, total, own_nan)
            if is_mean:
                head = position if word < 0 else head
                out[uint64(group)] = result / (position - head + 1)
            else:
                out[uint64(group)] = result

    return kernel(fold_column, fold, carried)


@cache
def _row_folder(fold: int) -> Kernel:
    """Compile a fold of rows with several values."""
    picks, is_product, is_mean = fold >= _MIN, fold == _PROD, fold == _MEAN

    def fold_rows(
        words: Array,
        start: int,
        stop: int,
        group: int,
        row_mask: int,
        values: Array,
        totals: Array,
        out: Array,
    ) -> None:
        width = values.shape[1]
        row_bytes, own_nan = width * values.itemsize, totals[width]
        head = start
        for position in range(start, stop):
            if row_mask and position + LOOK_AHEAD < stop:
                ahead = (words[uint64(position + LOOK_AHEAD)] & row_mask) * row_bytes
                prefetch(values, ahead)
                prefetch(values, ahead + row_bytes - 1)
            prefetch(out, group * row_bytes + STREAM_AHEAD)
            word = words[uint64(position)]
            prefetch(words, words.itemsize * position + STREAM_AHEAD)
            row = word & row_mask if row_mask else position
            is_last = position + 1 == stop or words[uint64(position + 1)] < 0
            if word < 0 and is_last and out.itemsize == values.itemsize:
                copy_bytes(out, group * row_bytes, values, row * row_bytes, row_bytes)
                group += 1
                continue
            if word < 0:
                head = position
                for column in range(width):
                    totals[column] = values[uint64(row), column]
            else:
                for column in range(width):
                    value = totals.dtype.type(values[uint64(row), column])
                    if picks:
                        totals[column] = _pick(fold, totals[column], value)
                    elif is_product:
                        totals[column] *= value
                    else:
                        totals[column] += value
            if is_last:
                for column in range(width):
                    total = totals[column]
                    result = total if picks or total == total else own_nan
                    if is_mean:
                        out[uint64(group), column] = result / (position - head + 1)
                    else:
                        out[uint64(group), column] = result
                group += 1

    return kernel(fold_rows, fold)


@cache
def _label_folder(fold: int, is_column: bool) -> Kernel:
    """Compile a fold that reads values in input order."""
    picks, is_product = fold >= _MIN, fold == _PROD

    def fold_labelled(labels: Array, values: Array, first_column: int, totals: Array) -> None:
        if is_column:
            assume((values.shape[1] == 1) & (totals.shape[1] == 1) & (first_column == 0))
        for row in range(len(labels)):
            group = labels[row]
            for column in range(totals.shape[1]):
                value = totals.dtype.type(values[row, uint64(first_column + column)])
                if picks:
                    totals[group, column] = _pick(fold, totals[group, column], value)
                elif is_product:
                    totals[group, column] *= value
                else:
                    totals[group, column] += value

    return kernel(fold_labelled, fold, is_column)
