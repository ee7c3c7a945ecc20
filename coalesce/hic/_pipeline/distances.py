"""Counts contacts by the distance between their ends, for quality control."""

from typing import Any

import numpy as np

from coalesce._common.types import Array

STEPS = np.array([0, *(digit * 10**power for power in range(19) for digit in (1, 2, 5))])
"""Where each range of distances starts. The last lies beyond any genome."""


def by_distance(is_cis: Array, difference: Array, counts: Array) -> Array:
    """Return the contacts in each range of `STEPS`, and then those between chromosomes."""
    ranges = np.where(is_cis, np.searchsorted(STEPS, np.abs(difference), "right") - 1, len(STEPS))
    totals = np.zeros(len(STEPS) + 1, np.float64 if counts.dtype.kind == "f" else np.int64)
    np.add.at(totals, ranges, counts.astype(totals.dtype))
    return totals


def straddling(is_cis: Array, starts: Array, stops: Array, counts: Array) -> Array:
    """Count the pixels whose contacts may lie on either side of each step, given both bins."""
    apart = starts - stops[::-1] + 1
    is_counted = is_cis & (counts != 0)
    nearest, farthest = apart.max(axis=0).clip(0)[is_counted], -apart.min(axis=0)[is_counted]
    first, beyond = (
        np.bincount(STEPS.searchsorted(distance, "right"), minlength=len(STEPS))
        for distance in (nearest, farthest)
    )
    return (first - beyond).cumsum()


def summarize(totals: Array | int, straddled: Array | int = 0) -> dict[str, Any]:
    """Return what `by_distance` counted, under the names of the report.

    A step that pixels have `straddled` gives no figure, and parts no two ranges.
    """
    totals = totals + np.zeros(len(STEPS) + 1, np.int64)
    cis, is_exact = totals[:-1], straddled + np.zeros(len(STEPS)) == 0
    edges = np.flatnonzero(is_exact)
    sums = np.add.reduceat(cis, edges)
    used = np.flatnonzero(sums)

    def beyond(distance: int) -> float | None:
        step = STEPS.searchsorted(distance)
        return cis[step:].sum().item() if is_exact[step] else None

    return {
        "cis": cis.sum().item(),
        "trans": totals[-1].item(),
        "cis_beyond_1kb": beyond(1000),
        "cis_beyond_20kb": beyond(20_000),
        "by_distance": [
            {
                "from": int(STEPS[edges[n]]),
                "to": int(STEPS[edges[n + 1]]),
                "contacts": sums[n].item(),
            }
            for n in (range(used[0], used[-1] + 1) if len(used) else ())
        ],
    }
