"""Reduces each group of rows to one row, and expands it again."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from coalesce._common.pieces import carry_halves, split_halves
from coalesce._common.reductions import FIRST, MAX, MIN, SUM, Reduction
from coalesce._common.types import Array
from coalesce._kernels import rows
from coalesce._kernels.folds import loops, tiles
from coalesce._kernels.folds.steps import FOLDS, HALVES, can_fold, folds_as_bytes, total_dtype
from coalesce._kernels.labels import Labels, RowGroups
from coalesce._kernels.runs import IN_PLACE, Runs
from coalesce._kernels.runtime import cold_start
from coalesce._kernels.sorting.sort import as_runs, group_rows


def reduce_groups(groups: RowGroups, values: Array, reduction: Reduction) -> Array:
    """Reduce `values`, one row for each grouped row, to one row per group, or zeros."""
    if values.size and reduction.takes is not None and can_fold(values.dtype, reduction):
        out = _fold(groups, rows.as_matrix(values, groups.tuning), reduction)
        return out if values.ndim == 2 else out.reshape(-1, *values.shape[1:])
    dtype, shape = reduction.result_dtype(values.dtype), (groups.size, *values.shape[1:])
    if not values.size:
        return np.zeros(shape, dtype)
    if reduction.takes is None:
        return _select(groups, values, MIN if reduction is FIRST else MAX)
    if not values.dtype.isnative or values.dtype.char == "e":
        usable = np.float32 if values.dtype.char == "e" else values.dtype.newbyteorder("=")
        return rows.cast(reduce_groups(groups, values.astype(usable), reduction), dtype)
    matrix = rows.as_matrix(values, groups.tuning)
    if dtype.kind == "c":
        parts = reduce_groups(groups, matrix.view(matrix.real.dtype), reduction)
        return parts.view(dtype).reshape(shape)
    return rows.cast(COMPOSED[reduction.name](groups, matrix), dtype).reshape(shape)


def add_halves(groups: RowGroups, bits: Array, name: str, reduction: Reduction) -> Array:
    """Return the `sum` or `mean` of one of the `HALVES`, given as non-empty int16, in float32."""
    matrix = rows.as_matrix(bits, groups.tuning).view(HALVES[name])
    return _fold(groups, matrix, reduction).reshape(-1, *bits.shape[1:])


def _fold_in_numpy(groups: Labels, matrix: Array, reduction: Reduction) -> Array | None:
    """Return `None` where NumPy may keep another NaN than the kernels, or another zero."""
    *_, fold_at, divides = FOLDS[reduction.name]
    dtype, width = total_dtype(matrix.dtype, reduction), matrix.shape[1]
    first = groups.indices()[2] if groups.first is None else groups.first
    is_later = np.ones(len(matrix) + 1, bool)
    is_later[first] = False
    later = np.flatnonzero(is_later[:-1])
    totals = matrix.take(first, axis=0).astype(dtype, copy=False)
    totals[np.flatnonzero(first < 0)] = 0

    # Unlike `reduceat`, `ufunc.at` goes in input order. It is quick only on vectors of one dtype.
    cells = (groups.labels.take(later).astype(np.int64)[:, None] * width + np.arange(width)).ravel()
    fold_at(totals.ravel(), cells, matrix.take(later, axis=0).astype(dtype).ravel())
    if dtype.kind == "f" and (
        np.isnan(totals).any()
        or (reduction.picks_a_value and np.signbit(matrix[matrix == 0]).any())
    ):
        return None
    totals = totals / groups.counts().clip(1)[:, None] if divides else totals
    return rows.cast(totals, reduction.result_dtype(matrix.dtype))


def _fold(groups: RowGroups, matrix: Array, reduction: Reduction) -> Array:
    """Fold a non-empty, contiguous matrix."""
    if folds_as_bytes(matrix.dtype, reduction):
        return _fold(groups, matrix.view(np.uint8), reduction).view(bool)
    if isinstance(groups, Runs):
        return loops.fold_sorted(groups, matrix, reduction)
    return _fold_labels(groups, matrix, reduction)


@cold_start.at_first(_fold_in_numpy)
def _fold_labels(groups: Labels, matrix: Array, reduction: Reduction) -> Array:
    if loops.is_quicker_unsorted(groups, matrix):
        return loops.fold_unsorted(groups, matrix, reduction)
    return loops.fold_sorted(as_runs(groups), matrix, reduction)


def _select(groups: RowGroups, values: Array, extreme: Reduction) -> Array:
    """Take each group's lowest or highest row. Sorted words hold the rows' numbers already."""
    if isinstance(groups, Runs) and groups.row_mask != IN_PLACE:
        numbers = _fold(replace(groups, row_mask=IN_PLACE), groups.words[:, None], extreme)
        numbers &= groups.row_mask
    else:
        numbers = _fold(groups, np.arange(len(values), dtype=np.int64)[:, None], extreme)
    out = rows.take(values, numbers.ravel(), groups.tuning)
    if isinstance(groups, Labels) and groups.first is None:
        out[groups.counts() == 0] = np.zeros((), out.dtype)
    return out


def _integer_mean(groups: RowGroups, matrix: Array) -> Array:
    halves = split_halves(matrix.astype(np.int64), unsigned=matrix.dtype.kind == "u")
    high, low = carry_halves(*(reduce_groups(groups, half, SUM) for half in halves))
    return np.asarray((high * 2.0**32 + low) / groups.indices()[1].clip(1)[:, None])


def _mode(groups: RowGroups, labels: Array) -> Array:
    """Count each (group, label) pair; of a group's commonest, the earliest is the smallest."""
    out = np.zeros((groups.size, labels.shape[1]), labels.dtype)
    pairs = np.empty((len(labels), 2), np.uint64 if labels.dtype.kind == "u" else np.int64)
    pairs[:, 0] = groups.indices()[0]
    for column in range(labels.shape[1]):
        pairs[:, 1] = labels[:, column]
        distinct, by_pair = group_rows(pairs, groups.tuning, "C")
        size = len(distinct)
        scores = by_pair.indices()[1] * size + np.arange(size - 1, -1, -1)
        starts = np.flatnonzero(np.concatenate([[True], distinct[1:, 0] != distinct[:-1, 0]]))
        best = size - 1 - np.maximum.reduceat(scores, starts) % size
        out[distinct[best, 0], column] = distinct[best, 1]
    return out


COMPOSED: dict[str, Callable[[RowGroups, Array], Array]] = {"mean": _integer_mean, "mode": _mode}
"""What `FOLDS` cannot do, each from groups and an `(N, W)` matrix to a `(G, W)` one."""


def expand_runs(runs: Runs, values: Array) -> Array:
    """Give each row its group's row of non-empty, numeric `values`, with no need for `inverse`."""
    out = np.empty((len(runs.words), *values.shape[1:]), values.dtype)
    _repeat(runs, rows.as_bytes(out, runs.tuning), rows.as_bytes(values, runs.tuning))
    return out


@tiles.visitor
def _repeat(run: tiles.Run, out: Array, values: Array) -> None:
    lanes = tiles.read_group(run, values)
    for position in range(run.start, run.end):
        tiles.write(run, position, out, lanes)
