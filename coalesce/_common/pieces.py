"""How a reduction is done in pieces, on disk or on a cluster, whatever way the rows are split."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from coalesce._common.types import Array

_LOW_HALF = (1 << 32) - 1


def as_given(values: Array) -> list[Array]:
    """Let the values themselves be the partial result."""
    return [values]


def _only_column(columns: list[Array]) -> Array:
    return columns[0]


class Steps(NamedTuple):
    """A reduction as three steps, between which each row travels as a list of columns."""

    partial: Callable[[Array], list[Array]]
    """Turns values into columns."""
    combine: str
    """The reduction that merges each column, any number of times."""
    finish: Callable[[list[Array]], Array] = _only_column
    """Turns merged columns into the result."""
    carry: Callable[[list[Array]], list[Array]] = list
    """Runs after each merge, to keep columns from overflowing."""


def widen_floats(values: Array) -> list[Array]:
    """Widen floats, so that only the final result is rounded. Narrow integers stay narrow."""
    if values.dtype.kind in "fc":
        return [values.astype(np.result_type(values.dtype, np.float64), copy=False)]
    # The kernels widen integers; only uint64 would turn to float beside their int64 results.
    return [values.astype(np.int64) if values.dtype.char in "LQ" else values]


def split_halves(integers: Any, *, unsigned: bool) -> tuple[Any, Any]:
    """Split an int64 array or tensor into 32-bit halves, whose sums cannot overflow.

    With `unsigned`, the values are uint64 bit patterns.
    """
    high = integers >> 32
    return (high & _LOW_HALF if unsigned else high), integers & _LOW_HALF


def carry_halves(high: Any, low: Any) -> tuple[Any, Any]:
    """Move the excess of summed low halves up, so that `high * 2**32 + low` rounds only once."""
    return high + (low >> 32), low & _LOW_HALF


def _total_and_count(values: Array) -> list[Array]:
    """An integer's total travels as two halves, so that it stays exact."""
    ones = np.ones(len(values), np.int64)
    if values.dtype.kind in "fc":
        return [*widen_floats(values), ones]
    return [*split_halves(values.astype(np.int64), unsigned=values.dtype.kind == "u"), ones]


def _carry_total(columns: list[Array]) -> list[Array]:
    *total, count = columns
    return [*carry_halves(*total), count] if len(total) == 2 else columns


def _divide_total(columns: list[Array]) -> Array:
    *parts, count = columns
    total = parts[0] * 2.0**32 + parts[1] if len(parts) == 2 else parts[0]
    mean: Array = total / count.reshape(-1, *[1] * (total.ndim - 1))
    return mean


MEAN_STEPS = Steps(_total_and_count, "sum", _divide_total, _carry_total)
