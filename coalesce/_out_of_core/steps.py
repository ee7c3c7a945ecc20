"""Each reduction as partial, combine and finish steps, so that rows can merge in any grouping."""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from coalesce import _kernels
from coalesce._common import reductions as _reductions
from coalesce._common.types import Array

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


def check_mergeable(reduce: str, dtype: np.dtype[Any], name: str) -> None:
    """Refuse what cannot be merged in pieces."""
    if reduce == "mode":
        raise ValueError(
            f"reduce='mode' cannot merge {name} in pieces; make the label a coordinate and sum "
            "ones to count each label instead"
        )
    if dtype.hasobject:
        raise TypeError(f"{name} has dtype {dtype}; only fixed-size dtypes can be merged in pieces")


def partial(values: Array, reduce: str) -> list[Array]:
    """Return the columns that `values` travel as. Floats travel in 64 bits, a mean with a count."""
    if reduce not in ("sum", "prod", "mean"):
        return [values]
    if values.dtype.kind in "fc":
        columns = [values.astype(np.result_type(values.dtype, np.float64), copy=False)]
    elif reduce == "mean":
        unsigned = values.dtype.kind == "u"
        columns = list(_reductions.split_halves(values.astype(np.int64), unsigned=unsigned))
    else:
        # The kernels widen integers; only uint64 would turn to float beside their int64 results.
        columns = [values.astype(np.int64) if values.dtype.char in "LQ" else values]
    return [*columns, np.ones(len(values), np.int64)] if reduce == "mean" else columns


def concatenate(parts: Sequence[Part]) -> Part:
    """Join parts in order, on which `first` and `last` rely."""
    if len(parts) == 1:
        return parts[0]
    states = [
        [np.concatenate(columns) for columns in zip(*state, strict=True)]
        for state in zip(*(part.states for part in parts), strict=True)
    ]
    return Part(np.concatenate([part.coords for part in parts]), states)


def combine(part: Part, reduces: Sequence[str]) -> Part:
    """Merge the equal rows of `part`, giving a sorted part of new arrays."""
    pairs = list(zip(part.states, reduces, strict=True))
    names = ["sum" if reduce == "mean" else reduce for state, reduce in pairs for _ in state]
    coords, columns = _kernels.coalesce_rows(part.coords, part.arrays()[1:], names)
    reduced = iter(columns)
    states = [[next(reduced) for _ in state] for state in part.states]
    for state in states:
        if _has_halves(state):
            state[:2] = _reductions.carry_halves(*state[:2])
    return Part(coords, states)


def finish(state: list[Array], reduce: str, dtype: np.dtype[Any]) -> Array:
    """Return the result for values of `dtype`, from their combined columns."""
    result = state[0] * 2.0**32 + state[1] if _has_halves(state) else state[0]
    if reduce == "mean":
        result = result / state[-1].reshape(-1, *[1] * (result.ndim - 1))
    return result.astype(_reductions.result_dtype(dtype, reduce), copy=False)


def _has_halves(state: list[Array]) -> bool:
    return len(state) == 3
