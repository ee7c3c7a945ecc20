"""A Dask graph that turns sorted, overlapping parts into sorted, disjoint ones."""

from collections.abc import Sequence
from itertools import pairwise
from math import ceil, log
from typing import Any

import numpy as np

from coalesce._common.extras import require
from coalesce._common.reductions import Reduction
from coalesce._common.types import Array
from coalesce._kernels.runtime.threads import thread_limit
from coalesce._out_of_core.parts import Key, Part, combine, concatenate, rows_up_to

dask = require("dask", "dask")
_sizeof = require("dask.sizeof", "dask").sizeof

# Exchanging in stages of this width keeps the graph from growing with the square of the parts.
MAX_FAN_OUT = 32
_SAMPLES_PER_PART = 256


def combine_parts(reductions: Sequence[Reduction], *parts: Part) -> Part:
    """Merge parts on one thread: Dask runs a task per core already."""
    with thread_limit(1):
        return combine(concatenate(parts), reductions)


def merge_parts(parts: list[Any], reductions: Sequence[Reduction]) -> list[Any]:
    """Return as many delayed parts, each holding one range of keys, ascending.

    Only neighbouring parts are ever combined, so the result does not depend on scheduling.
    """
    if len(parts) == 1:
        return parts
    splitters = dask.delayed(_splitters)(*(dask.delayed(_sample)(part) for part in parts))
    fan_out = ceil(len(parts) ** (1 / ceil(log(len(parts), MAX_FAN_OUT))))

    def exchange(sources: list[Any], low: int, high: int) -> list[Any]:
        if high - low == len(sources) == 1:
            return sources
        edges = sorted({low + (high - low) * step // fan_out for step in range(fan_out + 1)})
        merged = []
        for span in pairwise(edges):
            pieces = [dask.delayed(_cut)(source, splitters, *span) for source in sources]
            groups = [pieces[first : first + fan_out] for first in range(0, len(pieces), fan_out)]
            merged += exchange(
                [dask.delayed(combine_parts)(reductions, *group) for group in groups], *span
            )
        return merged

    return exchange(parts, 0, len(parts))


def _sample(part: Part) -> tuple[Array, int]:
    """Return evenly spaced keys, and how many rows each stands for."""
    step = max(part.size // _SAMPLES_PER_PART, 1)
    return part.coords[step // 2 :: step].copy(), step


def _splitters(*samples: tuple[Array, int]) -> list[Key]:
    """Return the keys that cut all rows into as many even ranges as there are samples."""
    keys = np.concatenate([keys for keys, _ in samples])
    if not len(keys):
        return []
    order = np.lexsort(keys.T[::-1])
    weights = np.concatenate([np.full(len(keys), step) for keys, step in samples])[order].cumsum()
    cuts = np.searchsorted(weights, weights[-1] * np.arange(1, len(samples)) // len(samples))
    splitters: list[Key] = keys[order[cuts]].tolist()
    return splitters


def _cut(part: Part, splitters: list[Key], low: int, high: int) -> Part:
    """Return the rows of ranges `low` to `high`, copied so that Dask can free the rest."""

    def position(edge: int) -> int:
        if not 0 < edge <= len(splitters):
            return part.size if edge else 0
        key = splitters[edge - 1]
        return rows_up_to(key, lambda row: part.coords[row].tolist(), 0, part.size)

    rows = slice(position(low), position(high))
    return part.map(lambda array: array[rows].copy())


@_sizeof.register(Part)  # type: ignore[untyped-decorator]
def _size_in_bytes(part: Part) -> int:
    return sum(array.nbytes for array in part.arrays())
