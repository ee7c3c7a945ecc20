"""Draws contacts from a map: a given number of them, or each with a given chance."""

from math import floor, lgamma, log, sqrt

import numpy as np
from numpy import uint64

from coalesce._common.types import Array
from coalesce._kernels.runtime.jit import helper, kernel
from coalesce._kernels.sorting.sampling import GOLDEN

_MAX_DRAWN_ONE_BY_ONE = 1 << 18
# Hörmann's method holds from this mean on. Below it, adding up the chances takes few steps.
_MIN_REJECTION_MEAN = 10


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


def thin(
    block: tuple[Array, Array, Array], corner: tuple[int, int], share: float, key: int
) -> Array:
    """Return the counts of a block, with each contact kept by the chance `share`.

    The draw depends only on `key` and on a pixel's place in the genome, so it is the same in every
    block and in both triangles.
    """
    coords, sources, counts = block
    kept, whole = np.full(len(counts), -1, np.int64), counts.astype(np.int64, copy=False)
    _thin(coords, sources, *corner, whole, float(share), uint64(key), kept)
    return kept


@helper
def _mix(word: uint64) -> uint64:
    """The output function of SplitMix64."""
    word = (word ^ word >> uint64(30)) * uint64(0xBF58476D1CE4E5B9)
    word = (word ^ word >> uint64(27)) * uint64(0x94D049BB133111EB)
    return word ^ word >> uint64(31)


@helper
def _uniform(state: uint64) -> float:
    return (float(np.int64(_mix(state) >> uint64(12))) + 0.5) * 2.0**-52


@helper
def _binomial_by_sums(count: int, share: float, log_miss: float, state: uint64) -> int:
    left, chance, kept = _uniform(state), np.exp(count * log_miss), 0
    while left > chance > 0 and kept < count:
        left, kept = left - chance, kept + 1
        chance *= (count - kept + 1) * share / (kept * (1 - share))
    return kept


@helper
def _binomial_by_rejection(count: int, share: float, state: uint64) -> int:
    """Transformed rejection with a squeeze, after Hörmann (1993)."""
    spread = sqrt(count * share * (1 - share))
    slope, mode = 1.15 + 2.53 * spread, floor((count + 1) * share)
    tail = -0.0873 + 0.0248 * slope + 0.01 * share
    while True:
        across, height = _uniform(state) - 0.5, _uniform(state + GOLDEN)
        state += GOLDEN + GOLDEN
        margin = 0.5 - abs(across)
        drawn = (2 * tail / margin + slope) * across + count * share + 0.5
        if not 0 <= drawn < count + 1:
            continue
        kept = int(drawn)
        if margin >= 0.07 and height <= 0.92 - 4.2 / slope:
            return kept
        height *= (2.83 + 5.1 / slope) * spread / (tail / margin**2 + slope)
        ways = (
            lgamma(mode + 1)
            + lgamma(count - mode + 1)
            - lgamma(kept + 1)
            - lgamma(count - kept + 1)
        )
        if log(height) <= ways + (kept - mode) * log(share / (1 - share)):
            return kept


@kernel
def _thin(
    coords: Array,
    sources: Array,
    top: int,
    left: int,
    counts: Array,
    share: float,
    key: uint64,
    out: Array,
) -> None:
    rarer = min(share, 1 - share)
    log_miss = np.log1p(-rarer)
    for place in range(len(coords)):
        pixel = uint64(sources[place])
        if out[pixel] >= 0:
            continue
        row, column, count = top + coords[place, 0], left + coords[place, 1], counts[pixel]
        state = _mix(key + uint64(min(row, column)) * GOLDEN) + uint64(max(row, column))
        if count * rarer < _MIN_REJECTION_MEAN:
            drawn = _binomial_by_sums(count, rarer, log_miss, _mix(state))
        else:
            drawn = _binomial_by_rejection(count, rarer, _mix(state))
        out[pixel] = drawn if share <= 0.5 else count - drawn
