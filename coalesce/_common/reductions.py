"""One record for each reduction. Back ends and derivatives look up its name in their own tables."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import inf
from typing import Any, Literal, NamedTuple

import numpy as np

from coalesce._common.pieces import MEAN_STEPS, Steps, as_given, widen_floats

ReductionName = Literal["sum", "mean", "arbitrary", "first", "last", "min", "max", "prod", "mode"]
Reduce = ReductionName | Mapping[Any, "Reduce"]
"""What users pass as `reduce`: one name, or a dict with the keys of `values`."""


class Kinds(NamedTuple):
    """A set of dtypes, as NumPy's letters for their kinds and in words."""

    letters: str
    words: str


_NUMBERS = Kinds("biufc", "numbers")
_REALS = Kinds("biuf", "real numbers")
_LABELS = Kinds("biu", "integer labels")


@dataclass(frozen=True)
class Reduction:
    """What a reduction means, whichever back end computes it."""

    name: str
    takes: Kinds | None
    """`None` for any dtype: the reduction selects a row by position, and never reads it."""
    steps: Steps | str
    """How it is done in pieces; or if it cannot be, what users can do instead."""
    integers_give: type[np.generic] | None = None
    """The result's dtype for integers and bools. `None` keeps theirs, and floats always do."""
    identity: float | None = None
    """The value that changes no total, if there is one."""
    picks_a_value: bool = False
    """Whether the result is always one of the group's own values."""
    default_fill: int = 0
    """What a group with no rows gives."""

    def result_dtype(self, dtype: np.dtype[Any]) -> np.dtype[Any]:
        """Return the dtype that reducing values of `dtype` gives."""
        return np.dtype(self.integers_give) if self.integers_give and dtype.kind in "biu" else dtype


# Adding to -0.0 changes no float, not even a zero's sign.
SUM = Reduction("sum", _NUMBERS, Steps(widen_floats, "sum"), np.int64, identity=-0.0)
MEAN = Reduction("mean", _NUMBERS, MEAN_STEPS, np.float64, identity=-0.0)
PROD = Reduction(
    "prod", _REALS, Steps(widen_floats, "prod"), np.int64, identity=1.0, default_fill=1
)
FIRST = Reduction("first", None, Steps(as_given, "first"), picks_a_value=True)
LAST = Reduction("last", None, Steps(as_given, "last"), picks_a_value=True)
MIN = Reduction("min", _REALS, Steps(as_given, "min"), identity=inf, picks_a_value=True)
MAX = Reduction("max", _REALS, Steps(as_given, "max"), identity=-inf, picks_a_value=True)
MODE = Reduction(
    "mode",
    _LABELS,
    "make the label a coordinate and sum ones to count each label instead",
    picks_a_value=True,
)

REDUCTIONS: dict[ReductionName, Reduction] = {
    "sum": SUM,
    "mean": MEAN,
    "arbitrary": FIRST,
    "first": FIRST,
    "last": LAST,
    "min": MIN,
    "max": MAX,
    "prod": PROD,
    "mode": MODE,
}


def find_reduction(name: Any) -> Reduction:
    """Return the reduction that a user has named."""
    if isinstance(name, str) and name in REDUCTIONS:
        return REDUCTIONS[name]
    raise ValueError(f"reduce must be one of {', '.join(REDUCTIONS)}; got {name!r}")
