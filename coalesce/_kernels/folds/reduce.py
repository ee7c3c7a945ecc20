"""Reduces each group of rows to one row."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from coalesce._common.pieces import carry_halves, split_halves
from coalesce._common.reductions import SUM, Reduction
from coalesce._common.types import Array
from coalesce._kernels import plain, rows
from coalesce._kernels.folds import unsorted
from coalesce._kernels.folds.column import fold_column
from coalesce._kernels.folds.matrix import fold_rows
from coalesce._kernels.folds.steps import FOLDS, can_fold, folds_as_bytes, total_dtype
from coalesce._kernels.grouping import Grouping, Runs
from coalesce._kernels.runtime import cold_start
from coalesce._kernels.sorting.sort import sort_rows, sort_rows_plainly
from coalesce._kernels.words import IN_PLACE


def reduce_groups(groups: Grouping, values: Array, reduction: Reduction) -> Array:
    """Reduce `values`, one row for each grouped row, to one row per group."""
    if values.size and reduction.takes is not None and can_fold(values.dtype, reduction):
        return _fold(groups, rows.contiguous(values, groups.tuning), reduction)
    dtype, shape = reduction.result_dtype(values.dtype), (groups.size, *values.shape[1:])
    if not values.size:
        return np.empty(shape, dtype)
    if reduction.takes is None:
        return rows.take(values, _select_rows(groups, len(values), reduction), groups.tuning)
    if not values.dtype.isnative or values.dtype.char == "e":
        usable = np.float32 if values.dtype.char == "e" else values.dtype.newbyteorder("=")
        return rows.cast(reduce_groups(groups, values.astype(usable), reduction), dtype)
    matrix = rows.as_matrix(values, groups.tuning)
    if dtype.kind == "c":
        parts = reduce_groups(groups, matrix.view(matrix.real.dtype), reduction)
        return parts.view(dtype).reshape(shape)
    return rows.cast(COMPOSED[reduction.name](groups, matrix), dtype).reshape(shape)


def _fold(groups: Grouping, values: Array, reduction: Reduction) -> Array:
    """Fold non-empty, contiguous values."""
    if folds_as_bytes(values.dtype, reduction):
        return _fold(groups, values.view(np.uint8), reduction).view(bool)
    if (
        cold_start.suits(values.size, groups.tuning)
        and (totals := _fold_plainly(groups, values, reduction)) is not None
    ):
        return totals
    dtype = reduction.result_dtype(values.dtype)
    if values.ndim == 1 and isinstance(groups, Runs):
        fold_column(groups, values, reduction, out := np.empty(groups.size, dtype))
        return out
    out, size = np.empty((groups.size, *values.shape[1:]), dtype), len(values)
    if not isinstance(groups, Runs):
        unsorted.fold(groups, values, reduction, out)
    elif values.size == size:
        fold_column(groups, values.ravel(), reduction, out.ravel())
    else:
        fold_rows(groups, values.reshape(size, -1), reduction, out.reshape(len(out), -1))
    return out


def _fold_plainly(groups: Grouping, values: Array, reduction: Reduction) -> Array | None:
    """Return `None` where NumPy may keep another NaN than the kernels, or another zero."""
    *_, fold_at, divides = FOLDS[reduction.name]
    if not isinstance(groups, Runs):
        return None
    dtype, matrix = total_dtype(values.dtype, reduction), values.reshape(len(values), -1)
    totals = plain.fold(groups.words, groups.row_mask, matrix, fold_at, dtype, divides)
    if dtype.kind == "f" and (
        np.isnan(totals).any()
        or (reduction.picks_a_value and np.signbit(matrix[matrix == 0]).any())
    ):
        return None
    return rows.cast(totals, reduction.result_dtype(values.dtype)).reshape(-1, *values.shape[1:])


def _select_rows(groups: Grouping, size: int, reduction: Reduction) -> Array:
    """Fold the rows' numbers. Sorted words hold theirs, so those need no gathering."""
    if not isinstance(groups, Runs) or groups.row_mask == IN_PLACE:
        return _fold(groups, np.arange(size), reduction)
    words = _fold(replace(groups, row_mask=IN_PLACE), groups.words, reduction)
    words &= groups.row_mask
    return words


def _integer_mean(groups: Grouping, matrix: Array) -> Array:
    halves = split_halves(matrix.astype(np.int64), unsigned=matrix.dtype.kind == "u")
    high, low = carry_halves(*(reduce_groups(groups, half, SUM) for half in halves))
    return np.asarray((high * 2.0**32 + low) / groups.indices()[1][:, None])


def _mode(groups: Grouping, labels: Array) -> Array:
    """Count each (group, label) pair; of a group's commonest, the earliest is the smallest."""
    out = np.empty((groups.size, labels.shape[1]), labels.dtype)
    pairs = np.empty((len(labels), 2), np.uint64 if labels.dtype.kind == "u" else np.int64)
    pairs[:, 0] = groups.indices()[0]
    sort = sort_rows_plainly if cold_start.suits(pairs.size, groups.tuning) else sort_rows
    for column in range(labels.shape[1]):
        pairs[:, 1] = labels[:, column]
        distinct, pair_runs = sort(pairs, groups.tuning)
        size = len(distinct)
        scores = pair_runs.indices()[1] * size + np.arange(size - 1, -1, -1)
        starts = np.flatnonzero(np.concatenate([[True], distinct[1:, 0] != distinct[:-1, 0]]))
        out[:, column] = distinct[size - 1 - np.maximum.reduceat(scores, starts) % size, 1]
    return out


COMPOSED: dict[str, Callable[[Grouping, Array], Array]] = {"mean": _integer_mean, "mode": _mode}
"""What `FOLDS` cannot do, each from a grouping and an `(N, W)` matrix to a `(G, W)` one."""
