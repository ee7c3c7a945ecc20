"""Folds along edges: the loop over sorted rows, with one more gather and a weight.

Values are `(N, K, C)`, and weights `(E, K)`. With `ties`, only the messages count that equal their
target's extreme.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
from numpy import uint64

from coalesce._common.types import Array
from coalesce._kernels import rows
from coalesce._kernels.folds.steps import FOLDS
from coalesce._kernels.folds.tiles import Run, read, read_group, visitor, write, write_group
from coalesce._kernels.labels import Labels
from coalesce._kernels.runs import HEAD, WORD
from coalesce._kernels.runtime.intrinsics import cast_lanes, full_lanes, sum_lanes, where
from coalesce._kernels.runtime.jit import Kernel, helper
from coalesce._kernels.sorting.sort import as_runs

Ties = tuple[Array, Array, Array | None]
"""What to compare: rows for the sources, rows for the targets, and the weights of one side."""


class Edges:
    """Edges in order of target. The words of their runs are the sources."""

    def __init__(self, sources: Labels, targets: Labels) -> None:
        runs, tuning = as_runs(targets), targets.tuning
        self.order = (
            runs.words & runs.row_mask if runs.row_mask else np.arange(len(runs.words), dtype=WORD)
        )
        words = rows.take(sources.labels, self.order, tuning).astype(WORD)
        self.runs = replace(runs, words=words, row_mask=~HEAD)
        self._places: Array | None = None

    def places(self) -> Array:
        """Return where each edge is in that order."""
        if self._places is None:
            places = np.empty(len(self.order), np.uint32)
            places[self.order] = np.arange(len(places), dtype=np.uint32)
            self._places = places
        return self._places


def propagate(
    edges: Edges, name: str, values: Array, weights: Array | None, ties: Ties | None, is_back: bool
) -> Array:
    """Return the `sum`, `min` or `max` for each target. If it `is_back`, theirs are the weights."""
    _, parts, channels = values.shape
    by_channel = channels == 1 and parts > 1
    out = edges.runs.new_results(parts * channels, values.dtype)
    given = _flat(values), out, edges.order, weights, *_flat_ties(ties)
    is_split = not by_channel and (weights is not None or (ties and ties[2] is not None))
    _folding(name, by_channel, is_back)(edges.runs, *given, parts=parts if is_split else 1)
    return out.reshape(-1, parts, channels)


def dot(edges: Edges, at_sources: Array, at_targets: Array, ties: Ties | None) -> Array:
    """Return `(E, K)`: the product of each edge's two rows, added up over the last axis."""
    _, parts, channels = at_sources.shape
    out = np.empty((len(edges.order), parts), at_sources.dtype)
    given = _flat(at_sources), _flat(at_targets), edges.order, out, *_flat_ties(ties)
    if channels == 1 and parts > 1:
        _multiplying(True)(edges.runs, *given)
        return out
    _multiplying(False)(edges.runs, *given, parts=parts)
    # Had the threads written single numbers all over, they would have fought for each cache line.
    return rows.take(out, edges.places(), edges.runs.tuning)


def _flat(values: Array) -> Array:
    return values.reshape(len(values), -1)


def _flat_ties(ties: Ties | None) -> tuple[Array | None, ...]:
    return (None, None, None) if ties is None else (_flat(ties[0]), _flat(ties[1]), ties[2])


@helper
def _by_edge(run: Run, order: Array) -> Run:
    return Run(run.start, run.end, run.group, run.tile, order, run.row_mask, run.ahead, 0, 0)


@cache
def _weighing(by_channel: bool, is_back: bool) -> tuple[Kernel, Kernel]:
    """Return helpers that weigh an edge's lanes, and that keep only those of ties."""

    @helper
    def weigh(run: Run, position: int, lanes: Any, order: Array, weights: Any) -> Any:
        if weights is None:
            return lanes
        if by_channel:
            return lanes * read(_by_edge(run, order), position, weights)
        return lanes * weights[uint64(order[uint64(position)]), uint64(run.part)]

    @helper
    def keep_ties(
        run: Run, position: int, lanes: Any, order: Array, far: Any, near: Any, weights: Any
    ) -> Any:
        if far is None:
            return lanes
        gathered, own = read(run, position, far), read_group(run, near)
        message = weigh(run, position, own if is_back else gathered, order, weights)
        is_tie = (message == (gathered if is_back else own)) | (message != message)
        return where(is_tie, lanes, full_lanes(run.tile, far.dtype.type(0)))

    return weigh, keep_ties


@cache
def _folding(name: str, by_channel: bool, is_back: bool) -> Callable[..., None]:
    (weigh, keep_ties), step, adds = _weighing(by_channel, is_back), FOLDS[name].step, name == "sum"

    def fold(
        run: Run,
        values: Array,
        out: Array,
        order: Array,
        weights: Any,
        far: Any,
        near: Any,
        fixed: Any,
    ) -> None:
        ties = far, near, fixed
        if adds:
            total = full_lanes(run.tile, np.float64(-0.0))
            for position in range(run.start, run.end):
                message = weigh(run, position, read(run, position, values), order, weights)
                total = total + cast_lanes(
                    keep_ties(run, position, message, order, *ties), np.float64
                )
            write_group(run, out, total)
        else:
            best = weigh(run, run.start, read(run, run.start, values), order, weights)
            for position in range(run.start + 1, run.end):
                best = step(best, weigh(run, position, read(run, position, values), order, weights))
            write_group(run, out, best)

    return visitor(fold, name, by_channel, is_back)


@cache
def _multiplying(by_channel: bool) -> Callable[..., None]:
    _, keep_ties = _weighing(by_channel, False)

    def multiply(
        run: Run,
        far: Array,
        near: Array,
        order: Array,
        out: Array,
        one: Any,
        other: Any,
        fixed: Any,
    ) -> None:
        own, ties = read_group(run, near), (one, other, fixed)
        for position in range(run.start, run.end):
            product = keep_ties(run, position, read(run, position, far) * own, order, *ties)
            if by_channel:
                write(_by_edge(run, order), position, out, product)
            else:
                cell, total = (uint64(position), uint64(run.part)), sum_lanes(product, run.overlap)
                out[cell] = out[cell] + total if run.overlap >= 0 else total

    return visitor(multiply, by_channel)
