"""Counts contacts by the distance between their ends, for quality control."""

from typing import Any

import numpy as np

from coalesce._common.types import Array
from coalesce.hic._pipeline.reads import ORIENTATIONS, UNKNOWN_ORIENTATION

STEPS = np.array([0, *(digit * 10**power for power in range(19) for digit in (1, 2, 5))])
"""Where each range of distances starts. The last lies beyond any genome."""
_EIGHTHS = np.unique([0, *np.round(10 ** (np.arange(73) / 8)).astype(int)])
"""The ranges of pairtools' statistics, eight to a power of ten."""
_KILOBASES = (1, 2, 4, 10, 20, 40)
_EDGES = np.unique([*STEPS, *_EIGHTHS, *(1000 * one for one in _KILOBASES)])
_SHAPE = len(_EDGES) + 1, len(ORIENTATIONS)
_STRANDED = ("+-", "-+", "--", "++")


def by_distance(
    is_cis: Array, difference: Array, counts: Array, orientations: Array | int = UNKNOWN_ORIENTATION
) -> Array:
    """Return the contacts of each orientation in fine ranges, and then between chromosomes."""
    ranges = np.where(is_cis, _EDGES.searchsorted(np.abs(difference), "right") - 1, len(_EDGES))
    totals = np.zeros(_SHAPE, np.float64 if counts.dtype.kind == "f" else np.int64)
    np.add.at(totals.ravel(), ranges * _SHAPE[1] + orientations, counts.astype(totals.dtype))
    return totals


def _in_ranges(totals: Array | int, starts: Array) -> Array:
    """Add up what `by_distance` counted from each of `starts` on. The last row stays as it is."""
    rows = np.append(_EDGES.searchsorted(starts), len(_EDGES))
    return np.add.reduceat(totals + np.zeros(_SHAPE, np.int64), rows)


def by_orientation(totals: Array | int) -> tuple[Array, dict[str, Array]]:
    """Return where pairtools' ranges start, and the cis contacts of each orientation in them."""
    counts = _in_ranges(totals, _EIGHTHS)[:-1]
    return _EIGHTHS, {name: counts[:, ORIENTATIONS.index(name)] for name in _STRANDED}


def beyond_kilobases(totals: Array | int) -> dict[int, int]:
    """Return the cis contacts from each of pairtools' distances on."""
    counts = _in_ranges(totals, 1000 * np.array(_KILOBASES))[:-1].sum(axis=1)
    return dict(zip(_KILOBASES, counts[::-1].cumsum()[::-1].tolist(), strict=True))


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
    totals = _in_ranges(totals, STEPS).sum(axis=1)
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
