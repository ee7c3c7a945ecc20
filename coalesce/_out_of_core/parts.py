"""Rows with partial results, which can be merged in any number of rounds."""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from coalesce import _kernels
from coalesce._common.pieces import Steps
from coalesce._common.reductions import Reduction, find_reduction
from coalesce._common.types import Array
from coalesce._common.values import Leaf

Key = list[int]


class Part(NamedTuple):
    """Coordinates with partial results: for each value, the columns that it travels as."""

    coords: Array
    states: list[list[Array]]

    @property
    def size(self) -> int:
        """The number of rows."""
        return len(self.coords)

    def map(self, function: Callable[[Any], Any]) -> "Part":
        """Apply `function` to every array."""
        states = [[function(column) for column in state] for state in self.states]
        return Part(function(self.coords), states)

    def arrays(self) -> list[Array]:
        """Return the coordinates, then every column."""
        return [self.coords, *(column for state in self.states for column in state)]


def rows_up_to(key: Key, row_at: Callable[[int], Key], start: int, stop: int) -> int:
    """Return the position of the first row above `key`, among sorted rows."""
    return bisect_right(range(stop), key, start, stop, key=row_at)


def steps_of(reduction: Reduction, name: str = "values") -> Steps:
    """Return the steps that merge the values `name` in pieces, or say why there are none."""
    if isinstance(reduction.steps, str):
        raise ValueError(
            f"reduce={reduction.name!r} cannot merge {name} in pieces; {reduction.steps}"
        )
    return reduction.steps


def check_mergeable(leaf: Leaf) -> None:
    """Refuse what cannot be merged in pieces."""
    steps_of(leaf.reduction, leaf.name)
    if (dtype := leaf.array.dtype).hasobject:
        raise TypeError(
            f"{leaf.name} has dtype {dtype}; only fixed-size dtypes can be merged in pieces"
        )


def partial(values: Array, reduction: Reduction) -> list[Array]:
    """Return the columns that `values` travel as."""
    return steps_of(reduction).partial(values)


def concatenate(parts: Sequence[Part]) -> Part:
    """Join parts in order, on which `first` and `last` rely."""
    if len(parts) == 1:
        return parts[0]
    states = [
        [np.concatenate(columns) for columns in zip(*state, strict=True)]
        for state in zip(*(part.states for part in parts), strict=True)
    ]
    return Part(np.concatenate([part.coords for part in parts]), states)


def combine(part: Part, reductions: Sequence[Reduction]) -> Part:
    """Merge the equal rows of `part`, giving a sorted part of new arrays."""
    states = list(zip(part.states, map(steps_of, reductions), strict=True))
    columns = [
        (column, find_reduction(steps.combine)) for state, steps in states for column in state
    ]
    merged = _kernels.merge(part.coords, columns)
    reduced = iter(merged.values)
    return Part(
        merged.coords, [steps.carry([next(reduced) for _ in state]) for state, steps in states]
    )


def finish(state: list[Array], reduction: Reduction, dtype: np.dtype[Any]) -> Array:
    """Return the result for values of `dtype`, from their combined columns."""
    return steps_of(reduction).finish(state).astype(reduction.result_dtype(dtype), copy=False)
