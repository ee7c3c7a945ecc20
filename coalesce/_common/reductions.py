"""What each reduction accepts and returns, for NumPy and torch alike."""

from collections.abc import Mapping
from typing import Any

import numpy as np

REDUCTIONS = ("sum", "mean", "arbitrary", "first", "last", "min", "max", "prod", "mode")
SELECTIONS = ("first", "last")

MAX_ROWS = (1 << 31) - 1
"""The most rows in one call: bucket counts and the halves of an exact mean are sized for it."""

# The dtype kinds, in NumPy's letters, that a reduction accepts. Selections accept all.
_ACCEPTED = {
    "sum": ("biufc", "numbers"),
    "mean": ("biufc", "numbers"),
    "prod": ("biuf", "real numbers"),
    "min": ("biuf", "real numbers"),
    "max": ("biuf", "real numbers"),
    "mode": ("biu", "integer labels"),
}
_LOW_HALF = (1 << 32) - 1

Reduce = str | Mapping[Any, str]


def canonical(reduce: object, argument: str = "reduce") -> str:
    """Check a reduction's name, and return it with `arbitrary` spelled `first`."""
    if not isinstance(reduce, str) or reduce not in REDUCTIONS:
        raise ValueError(f"{argument} must be one of {', '.join(REDUCTIONS)}; got {reduce!r}")
    return "first" if reduce == "arbitrary" else reduce


def check_kind(reduce: str, kind: str, dtype: object, argument: str) -> None:
    """Refuse a dtype that the reduction has no meaning for."""
    if reduce in _ACCEPTED and kind not in _ACCEPTED[reduce][0]:
        raise TypeError(
            f"{argument} has dtype {dtype}; reduce={reduce!r} needs {_ACCEPTED[reduce][1]}"
        )


def check_row_count(size: int, argument: str) -> None:
    """Refuse more rows than one call supports."""
    if size > MAX_ROWS:
        raise ValueError(
            f"{argument} has {size:,} rows; one call supports at most {MAX_ROWS:,}. "
            "Use coalesce.stream.coalesce_chunks for more"
        )


def result_dtype(dtype: np.dtype[Any], reduce: str) -> np.dtype[Any]:
    """Return the dtype that reducing values of `dtype` gives."""
    if dtype.kind in "biu":
        if reduce in ("sum", "prod"):
            return np.dtype(np.int64)
        if reduce == "mean":
            return np.dtype(np.float64)
    return dtype


def split_halves(integers: Any, *, unsigned: bool) -> tuple[Any, Any]:
    """Split int64 values into 32-bit halves, whose sums cannot overflow.

    With `unsigned`, the values are uint64 bit patterns.
    """
    high = integers >> 32
    return (high & _LOW_HALF if unsigned else high), integers & _LOW_HALF


def carry_halves(high: Any, low: Any) -> tuple[Any, Any]:
    """Move the excess of summed low halves up, so that `high * 2**32 + low` rounds only once."""
    return high + (low >> 32), low & _LOW_HALF
