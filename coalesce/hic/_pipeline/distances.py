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


def summarize(totals: Array) -> dict[str, Any]:
    """Return what `by_distance` counted, under the names of the report."""
    cis = totals[:-1]
    used = np.flatnonzero(cis)
    return {
        "cis": cis.sum().item(),
        "trans": totals[-1].item(),
        "cis_beyond_1kb": cis[STEPS >= 1000].sum().item(),
        "cis_beyond_20kb": cis[STEPS >= 20_000].sum().item(),
        "by_distance": [
            {"from": int(STEPS[step]), "to": int(STEPS[step + 1]), "contacts": cis[step].item()}
            for step in (range(used[0], used[-1] + 1) if len(used) else ())
        ],
    }
