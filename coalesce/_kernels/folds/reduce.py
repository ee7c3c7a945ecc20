"""Reduces each group of rows to one row."""

import numpy as np

from coalesce._common import reductions as _reductions
from coalesce._common.types import Array
from coalesce._kernels import rows
from coalesce._kernels.folds import loops as folds
from coalesce._kernels.sorting import runs, sort
from coalesce._kernels.sorting.runs import Runs
from coalesce._kernels.strategies.hashing import Labels

Grouping = Runs | Labels


def describe(groups: Grouping) -> tuple[Array, Array, Array]:
    """Return new arrays of each row's group, each group's size, and each group's first row."""
    if isinstance(groups, Runs):
        return runs.describe(groups)
    return rows.copy(groups.labels, np.dtype(np.int64)), groups.counts().copy(), groups.first.copy()


def reduce_groups(groups: Grouping, values: Array, reduce: str) -> Array:
    """Reduce `values`, one row for each grouped row, to one row per group."""
    if reduce in _reductions.SELECTIONS:
        return rows.take(values, _end_rows(groups, last=reduce == "last"))
    dtype = _reductions.result_dtype(values.dtype, reduce)
    shape = (groups.size, *values.shape[1:])
    if not values.size:
        return np.empty(shape, dtype)
    if not values.dtype.isnative or values.dtype.char == "e":
        # Numba has neither foreign byte orders nor float16.
        usable = np.float32 if values.dtype.char == "e" else values.dtype.newbyteorder("=")
        return rows.cast(reduce_groups(groups, values.astype(usable), reduce), dtype)
    if reduce == "mean" and values.dtype.kind in "biu":
        return _integer_mean(groups, values)

    matrix = rows.as_matrix(values)
    if reduce == "mode":
        return _mode(groups, matrix).reshape(shape)
    if dtype.kind == "c":
        parts = reduce_groups(groups, matrix.view(matrix.real.dtype), reduce)
        return parts.view(dtype).reshape(shape)
    out = np.empty((groups.size, matrix.shape[1]), dtype)
    if isinstance(groups, Labels):
        folds.fold_labelled(groups, matrix, reduce, out)
    elif matrix.shape[1] == 1:
        folds.fold_column(groups, matrix[:, 0], reduce, out[:, 0], carried=False)
    else:
        folds.fold_rows(groups, matrix, reduce, out)
    return out.reshape(shape)


def _end_rows(groups: Grouping, *, last: bool) -> Array:
    if isinstance(groups, Runs):
        return runs.end_rows(groups, last=last)
    return reduce_groups(groups, np.arange(len(groups.labels)), "max") if last else groups.first


def _integer_mean(groups: Grouping, values: Array) -> Array:
    halves = _reductions.split_halves(values.astype(np.int64), unsigned=values.dtype.kind == "u")
    high, low = _reductions.carry_halves(*(reduce_groups(groups, half, "sum") for half in halves))
    counts = describe(groups)[1].reshape(-1, *[1] * (values.ndim - 1))
    mean: Array = (high * 2.0**32 + low) / counts
    return mean


def _mode(groups: Grouping, labels: Array) -> Array:
    """Count each (group, label) pair; of a group's commonest, the earliest is the smallest."""
    out = np.empty((groups.size, labels.shape[1]), labels.dtype)
    pairs = np.empty((len(labels), 2), np.uint64 if labels.dtype.kind == "u" else np.int64)
    pairs[:, 0] = describe(groups)[0]
    for column in range(labels.shape[1]):
        pairs[:, 1] = labels[:, column]
        distinct, pair_runs = sort.sort_rows(pairs)
        size = len(distinct)
        scores = describe(pair_runs)[1] * size + np.arange(size - 1, -1, -1)
        starts = np.flatnonzero(np.concatenate([[True], distinct[1:, 0] != distinct[:-1, 0]]))
        out[:, column] = distinct[size - 1 - np.maximum.reduceat(scores, starts) % size, 1]
    return out
