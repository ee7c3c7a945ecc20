"""Reduces each run of rows to one row.

One thread folds a run, in input order and in 64 bits, so results have the same bits at any
thread count and long sums do not stall.
"""

from functools import cache
from typing import Any

import numpy as np
from numpy import uint64

from coalesce import _reductions
from coalesce._kernels import buckets, keys, rows, sort, threads
from coalesce._kernels.jit import Kernel, choose, helper, kernel, prefetch
from coalesce._kernels.runs import LOOK_AHEAD, LOW_HALF, Runs, describe, end_rows
from coalesce._types import Array

_SUM, _MEAN, _PROD, _MIN, _MAX = range(5)
FOLDS = {"sum": _SUM, "mean": _MEAN, "prod": _PROD, "min": _MIN, "max": _MAX}
_ACCUMULATORS = {"f": np.float64, "c": np.complex128, "b": uint64, "i": uint64, "u": uint64}
_CACHE_LINE = 64


def reduce_runs(runs: Runs, values: Array, reduce: str) -> Array:
    """Reduce `values`, one row per word of `runs`, to one row per run."""
    if reduce in _reductions.SELECTIONS:
        return rows.take(values, end_rows(runs, last=reduce == "last"))
    dtype = _reductions.result_dtype(values.dtype, reduce)
    shape = (runs.size, *values.shape[1:])
    if not values.size:
        return np.empty(shape, dtype)
    if not values.dtype.isnative or values.dtype.char == "e":
        # Numba has neither foreign byte orders nor float16.
        usable = np.float32 if values.dtype.char == "e" else values.dtype.newbyteorder("=")
        return reduce_runs(runs, values.astype(usable), reduce).astype(dtype)
    if reduce == "mode":
        return _mode(runs, rows.as_matrix(values)).reshape(shape)
    if reduce == "mean" and values.dtype.kind in "biu":
        return _integer_mean(runs, values)

    matrix = rows.as_matrix(values)
    out = np.empty((runs.size, matrix.shape[1]), dtype)
    if matrix.shape[1] == 1:
        _fold_column(runs, matrix[:, 0], reduce, out[:, 0], carried=False)
    else:
        fold = _row_folder(FOLDS[reduce])
        accumulator = _accumulator(values.dtype, reduce)

        def fold_task(task: tuple[int, int, int]) -> None:
            # The slack keeps two threads' totals off one cache line.
            totals = np.empty(matrix.shape[1] + _CACHE_LINE, accumulator)
            fold(runs.words, *task, runs.row_mask, matrix, totals, out)

        threads.run(fold_task, runs.tasks)
    return out.reshape(shape)


def can_carry(values: Array, reduce: str) -> bool:
    """Return whether `values` can travel inside the words, which saves a random gather."""
    dtype = values.dtype
    return (
        8 * dtype.itemsize == buckets.CARRIED_BITS
        and values.size == len(values)
        and reduce in FOLDS
        and (dtype.kind == "f" or reduce != "mean")
        and dtype.isnative
    )


def reduce_carried(runs: Runs, values: Array, reduce: str) -> Array:
    """Reduce the copies of `values` that are the payloads of `runs`."""
    out = np.empty(runs.size, _reductions.result_dtype(values.dtype, reduce))
    _fold_column(runs, runs.words.view(values.dtype), reduce, out, carried=True)
    return out.reshape(-1, *values.shape[1:])


def _accumulator(dtype: np.dtype[Any], reduce: str) -> Any:
    # Integers add up unsigned, where wrapping around is defined.
    return dtype if reduce in ("min", "max") else _ACCUMULATORS[dtype.kind]


def _fold_column(runs: Runs, column: Array, reduce: str, out: Array, *, carried: bool) -> None:
    fold = _column_folder(FOLDS[reduce], carried)
    zero = np.zeros(1, _accumulator(column.dtype, reduce))
    threads.run(lambda task: fold(runs.words, *task, runs.row_mask, column, zero, out), runs.tasks)


@helper
def _extreme(fold: int, total: Any, value: Any) -> Any:
    wins = value < total if fold == _MIN else value > total
    return value if wins | (value != value) else total


@cache
def _column_folder(fold: int, carried: bool) -> Kernel:
    """Compile a fold of single values, free of branches: runs are too short to predict."""
    is_extreme, is_product, is_mean = fold in (_MIN, _MAX), fold == _PROD, fold == _MEAN

    def fold_column(
        words: Array,
        start: int,
        stop: int,
        group: int,
        row_mask: int,
        values: Array,
        zero: Array,
        out: Array,
    ) -> None:
        group -= 1
        total = zero[0]
        head = start
        for position in range(start, stop):
            word = words[uint64(position)]
            if carried:
                row = 2 * position + LOW_HALF
            else:
                row = word & row_mask
                if position + LOOK_AHEAD < stop:
                    ahead = words[uint64(position + LOOK_AHEAD)] & row_mask
                    prefetch(values, ahead * values.itemsize)
            value = zero.dtype.type(values[uint64(row)])
            if is_extreme:
                folded = _extreme(fold, total, value)
            elif is_product:
                folded = total * value
            else:
                folded = total + value
            total = choose(word < 0, value, folded)
            group += word < 0
            if is_mean:
                head = position if word < 0 else head
                out[uint64(group)] = total / (position - head + 1)
            else:
                out[uint64(group)] = total

    return kernel(fold_column)


@cache
def _row_folder(fold: int) -> Kernel:
    """Compile a fold of rows with several values."""
    is_extreme, is_product, is_mean = fold in (_MIN, _MAX), fold == _PROD, fold == _MEAN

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
        row_bytes = width * values.itemsize
        head = start
        for position in range(start, stop):
            if position + LOOK_AHEAD < stop:
                ahead = (words[uint64(position + LOOK_AHEAD)] & row_mask) * row_bytes
                prefetch(values, ahead)
                prefetch(values, ahead + row_bytes - 1)
            word = words[uint64(position)]
            row = uint64(word & row_mask)
            is_last = position + 1 == stop or words[uint64(position + 1)] < 0
            if word < 0 and is_last:
                for column in range(width):
                    out[uint64(group), column] = values[row, column]
            elif word < 0:
                head = position
                for column in range(width):
                    totals[column] = values[row, column]
            else:
                for column in range(width):
                    value = totals.dtype.type(values[row, column])
                    if is_extreme:
                        totals[column] = _extreme(fold, totals[column], value)
                    elif is_product:
                        totals[column] *= value
                    else:
                        totals[column] += value
                if is_last:
                    for column in range(width):
                        if is_mean:
                            out[uint64(group), column] = totals[column] / (position - head + 1)
                        else:
                            out[uint64(group), column] = totals[column]
            group += is_last

    return kernel(fold_rows)


def _integer_mean(runs: Runs, values: Array) -> Array:
    halves = _reductions.split_halves(values.astype(np.int64), unsigned=values.dtype.kind == "u")
    high, low = _reductions.carry_halves(*(reduce_runs(runs, half, "sum") for half in halves))
    counts = describe(runs)[1].reshape(-1, *[1] * (values.ndim - 1))
    mean: Array = (high * 2.0**32 + low) / counts
    return mean


def _mode(runs: Runs, labels: Array) -> Array:
    """Count each (run, label) pair; the earliest of a run's commonest pairs is the smallest."""
    out = np.empty((runs.size, labels.shape[1]), labels.dtype)
    pairs = np.empty((len(labels), 2), uint64 if labels.dtype.kind == "u" else np.int64)
    pairs[:, 0] = describe(runs)[0]
    for column in range(labels.shape[1]):
        pairs[:, 1] = labels[:, column]
        distinct, pair_runs = sort.sort_rows(pairs, keys.find_layout(pairs), "C")
        size = len(distinct)
        scores = describe(pair_runs)[1] * size + np.arange(size - 1, -1, -1)
        starts = np.flatnonzero(np.concatenate([[True], distinct[1:, 0] != distinct[:-1, 0]]))
        out[:, column] = distinct[size - 1 - np.maximum.reduceat(scores, starts) % size, 1]
    return out
