"""The interchangeable back ends. They know nothing of derivatives."""

from functools import cache
from importlib import import_module
from typing import Any, Protocol, cast

import torch
from torch import Tensor

from coalesce._common.extras import check_installed

BACKENDS = ("auto", "numba", "torch", "torch_scatter")


class Backend(Protocol):
    """What each back end's module provides. A *plan* is its private form of a grouping."""

    def group(self, coords: Tensor) -> tuple[tuple[Tensor, Tensor, Tensor, Tensor], Any]:
        """Return `(coords, inverse, counts, first)` and a plan."""

    def reduce(self, values: Tensor, plan: Any, reduce: str) -> Tensor:
        """Return one row per group."""

    def expand(self, values: Tensor, inverse: Tensor) -> Tensor:
        """Return `values[inverse]`."""


def resolve(backend: str, device: torch.device) -> str:
    """Check the user's choice of back end, and settle `auto`."""
    if backend not in BACKENDS:
        raise ValueError(f"backend must be one of {', '.join(BACKENDS)}; got {backend!r}")
    on_cpu = device == _CPU
    if backend == "numba" and not on_cpu:
        raise ValueError(f"backend='numba' runs on the CPU; the coordinates are on {device}")
    if backend == "auto":
        return "numba" if on_cpu else "torch"
    return backend


_CPU = torch.device("cpu")


@cache
def load(name: str) -> Backend:
    """Import a resolved back end."""
    if name == "torch_scatter":
        check_installed("torch_scatter", "scatter")
    return cast(Backend, import_module(f"{__name__}.{name}_backend"))
