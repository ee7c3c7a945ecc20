"""The interchangeable back ends. They know nothing of derivatives."""

from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import Literal, Protocol, cast, get_args

import torch
from torch import Tensor

from coalesce._common.extras import check_installed
from coalesce._common.loading import loading
from coalesce._common.reductions import Reduction
from coalesce._torch.arrays import CPU

BackendName = Literal["auto", "numba", "torch", "torch_scatter"]
_NAMES = get_args(BackendName)
INDICES = ("inverse", "counts", "first")
Finder = Callable[[Tensor], Tensor]
"""Gives the number of each of some int64 rows among known ones, or -1."""


class Grouping(Protocol):
    """A back end's private form of `Groups`. Only that back end makes one, so it is sound."""

    inverse: Tensor
    counts: Tensor
    first: Tensor

    @property
    def size(self) -> int:
        """The number of groups."""

    @property
    def may_have_empty(self) -> bool:
        """Whether a group may have no rows."""

    def reduce(self, values: Tensor, reduction: Reduction) -> Tensor:
        """Return one row per group, with zeros for an empty one."""

    def expand(self, values: Tensor) -> Tensor:
        """Return `values[inverse]`."""


class Backend(Protocol):
    """What each back end's module provides."""

    def group(self, coords: Tensor) -> tuple[Tensor, Grouping]:
        """Return the distinct rows, ascending, and their grouping."""

    def group_ids(self, ids: Tensor, size: int) -> Grouping | None:
        """Make a group of every id below `size`; `None` if one of the int64 `ids` is no such id."""

    def group_offsets(self, offsets: Tensor, length: int) -> Grouping | None:
        """Group the rows between int64 offsets from 0 to `length`; `None` if they descend."""

    def finder(self, distinct: Tensor) -> Finder | None:
        """Prepare to search non-empty int64 rows; `None` unless they ascend without repeats."""


def choose_backend(name: str, device: torch.device) -> str:
    """Check the user's choice of back end, and settle `auto`."""
    if name == "auto":
        return "numba" if device == CPU else "torch"
    if name not in _NAMES:
        raise ValueError(f"backend must be one of {', '.join(_NAMES)}; got {name!r}")
    if name == "numba" and device != CPU:
        raise ValueError(f"backend='numba' runs on the CPU; the coordinates are on {device}")
    return name


@cache
@loading()
def load_backend(name: str) -> Backend:
    """Import a chosen back end."""
    if name == "torch_scatter":
        check_installed("torch_scatter", "scatter")
    return cast(Backend, import_module(f"{__name__}.{name}_backend"))
