"""Draws a given number of contacts from a map, without replacement."""

import numpy as np

from coalesce._common.types import Array

_MAX_DRAWN_ONE_BY_ONE = 1 << 18


def draw_contacts(counts: Array, total: int, rng: np.random.Generator) -> Array:
    """Return how many of each pixel's contacts are among `total`, all sets being equally likely.

    NumPy's hypergeometric draws stop at 10**9 contacts. Here about `total` are drawn, and then the
    surplus is put back or the shortfall made up. No step favours any contact.
    """
    kept = np.zeros_like(counts)
    while lacking := total - int(kept.sum()):
        kept += _draw(counts - kept, lacking, rng) if lacking > 0 else -_draw(kept, -lacking, rng)
    return kept


def _draw(counts: Array, number: int, rng: np.random.Generator) -> Array:
    """Draw about `number` contacts, and exactly that many if they are few."""
    if number > _MAX_DRAWN_ONE_BY_ONE:
        return rng.binomial(counts, number / int(counts.sum()))
    ends = counts.cumsum()
    chosen = np.sort(rng.choice(ends[-1], number, replace=False))
    return np.bincount(ends.searchsorted(chosen, "right"), minlength=len(counts))
