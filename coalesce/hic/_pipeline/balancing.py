"""Iterative correction: finds a weight for each bin that makes all rows add up to 1.

The filters, the stopping rule and the attributes are those of `cooler balance`.
"""

import tempfile
from collections.abc import Callable, Iterator
from itertools import pairwise
from numbers import Integral, Real
from typing import IO, Any, NamedTuple

import numpy as np
from numpy import uint64

from coalesce._common.types import Array, Path
from coalesce._kernels.runtime.jit import kernel
from coalesce.hic._bins import Bins
from coalesce.hic._records import Weight

_PIXEL = np.dtype([("row", np.int32), ("column", np.int32), ("count", np.float64)])
_BLOCK_PIXELS = 1 << 16
MAX_BALANCED_BINS = 2**31 - 1


class Settings(NamedTuple):
    """The keywords of `Contacts.balance`."""

    ignore_diags: int = 2
    mad_max: float = 5
    min_nnz: int = 10
    cis_only: bool = False
    tol: float = 1e-5
    max_iters: int = 200

    def check(self) -> None:
        """Refuse numbers that make no sense."""
        rules = {
            "ignore_diags": (Integral, 0),
            "mad_max": (Real, 0),
            "min_nnz": (Integral, 0),
            "tol": (Real, 0),
            "max_iters": (Integral, 1),
        }
        for name, (kind, least) in rules.items():
            value = getattr(self, name)
            if not isinstance(value, kind) or not float(value) >= least:
                noun = "whole number" if kind is Integral else "number"
                raise ValueError(f"{name} must be a {noun} from {least}; got {value!r}")


class Balancer:
    """Keeps the pixels that count, in memory up to a budget and then in a nameless file."""

    def __init__(self, bins: Bins, settings: Settings, memory: float, tmpdir: Path | None) -> None:
        if len(bins) > MAX_BALANCED_BINS:
            raise ValueError(f"balancing takes up to {MAX_BALANCED_BINS:,} bins; got {len(bins):,}")
        self._bins, self._settings, self._room, self._tmpdir = bins, settings, memory, tmpdir
        self._held: list[Array] = []
        self._file: IO[bytes] | None = None

    def add(self, coords: Array, counts: Array) -> None:
        """Take the next ascending pixels."""
        if counts.min(initial=0) < 0:
            raise ValueError("a map with negative values cannot be balanced")
        rows, columns = coords.T
        counted = (columns - rows >= self._settings.ignore_diags) & (counts != 0)
        if self._settings.cis_only:
            offsets = self._bins.offsets
            counted &= columns < offsets[np.searchsorted(offsets, rows, "right")]
        pixels = np.empty(np.count_nonzero(counted), _PIXEL)
        for name, values in zip(_PIXEL.names or (), (rows, columns, counts), strict=True):
            pixels[name] = values[counted]
        self._room -= pixels.nbytes
        if self._room >= 0:
            self._held.append(pixels)
        else:
            self._file = self._file or tempfile.TemporaryFile(dir=self._tmpdir)  # noqa: SIM115
            self._file.write(pixels.view(np.uint8).data)

    def close(self) -> None:
        """Give up the file."""
        if self._file:
            self._file.close()

    def _blocks(self) -> Iterator[Array]:
        yield from self._held
        if self._file:
            self._file.seek(0)
            block = np.empty(_BLOCK_PIXELS, _PIXEL)
            while size := self._file.readinto(block.view(np.uint8)):  # type: ignore[attr-defined]
                yield block[: size // _PIXEL.itemsize]

    def _marginals(self, weights: Array, *, is_binary: bool = False) -> Array:
        """Return each row's sum in the weighted, symmetric matrix."""
        sums = np.zeros((2, len(weights)))
        for pixels in self._blocks():
            _multiply(pixels, weights, is_binary, *sums)
        marginals: Array = sums.sum(axis=0) * weights
        return marginals

    def _usable_bins(self) -> Array:
        """Mask the bins with few pixels, and those whose coverage lies far below the usual."""
        settings, ones = self._settings, np.ones(len(self._bins))
        is_usable: Array = self._marginals(ones, is_binary=True) >= settings.min_nnz
        coverage = self._marginals(ones)
        if settings.mad_max and coverage.any():
            for start, stop in pairwise(self._bins.offsets):
                own = coverage[start:stop]
                own /= np.median(own[own > 0]) if own.any() else np.nan
            logs = np.log(coverage[coverage > 0])
            usual = np.median(logs)
            is_usable &= ~(
                coverage < np.exp(usual - settings.mad_max * np.median(abs(logs - usual)))
            )
        return is_usable

    def weight(self, warn: Callable[[str], object]) -> Weight:
        """Balance the pixels that were added. With `cis_only`, each chromosome stops on its own."""
        settings, bins = self._settings, self._bins
        name = f"at {bins.bin_size:,} bp" if bins.bin_size else "of uneven bins"
        weights = self._usable_bins().astype(np.float64)
        parts = [
            slice(*span) for span in pairwise(bins.offsets if settings.cis_only else (0, len(bins)))
        ]
        scales, variances = np.full((2, len(parts)), np.inf)
        for _ in range(settings.max_iters):
            marginals = self._marginals(weights)
            for number in np.flatnonzero(variances >= settings.tol):
                scales[number], variances[number] = _correct(
                    weights[parts[number]], marginals[parts[number]]
                )
            if (variances < settings.tol).all():
                break
        else:
            warn(
                f"balancing {name} has not converged in {settings.max_iters} iterations; "
                f"the variance is {variances.max():.3g}, with {np.mean(weights == 0):.2%} of the "
                "bins masked"
            )
        weights[weights == 0] = np.nan
        for part, scale in zip(parts, scales, strict=True):
            weights[part] /= np.sqrt(scale)
        if np.isnan(weights).all():
            warn(f"balancing {name} has masked every bin, as there are too few contacts")
        scale, variance = (one if settings.cis_only else one[0] for one in (scales, variances))
        attributes: dict[str, Any] = {
            **settings._asdict(),
            "min_count": 0,
            "divisive_weights": False,
        }
        del attributes["max_iters"]
        return Weight(
            weights,
            attributes | {"scale": scale, "var": variance, "converged": variance < settings.tol},
        )


def _correct(weights: Array, marginals: Array) -> tuple[float, float]:
    """Divide `weights` by their rows' excess. Return the mean and the variance of those rows."""
    is_filled = marginals != 0
    if not len(filled := marginals[is_filled]):
        return np.nan, 0.0
    weights[is_filled] /= filled / filled.mean()
    return filled.mean(), filled.var()


@kernel
def _multiply(
    pixels: Array, weights: Array, is_binary: bool, by_row: Array, by_column: Array
) -> None:
    """Add in the pixels' own order, so that the bits do not depend on how they are cut up."""
    position = 0
    while position < len(pixels):
        row = uint64(pixels[position].row)
        total, weight = by_row[row], weights[row]
        while position < len(pixels) and uint64(pixels[uint64(position)].row) == row:
            pixel = pixels[uint64(position)]
            count = 1.0 if is_binary else pixel.count
            total += count * weights[uint64(pixel.column)]
            if pixel.column != pixel.row:
                by_column[uint64(pixel.column)] += count * weight
            position += 1
        by_row[row] = total
