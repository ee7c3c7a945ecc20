"""Iterative correction: finds a weight for each bin that makes all rows add up to 1.

The filters, the stopping rule and the attributes are those of `cooler balance`, but that the rows
must also agree relative to their mean: counts far below 1 would otherwise pass at once.
"""

import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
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
_BYTES_PER_BIN = 48
# Less than this is small beside Python and its libraries, which are outside the budget too.
_FREE_BYTES = 32 << 20
_MAX_MISS = 0.1
# Where no balance exists, some weights grow or shrink for ever. Their products must stay finite.
_MAX_WEIGHT = 1e100
_MAX_MASKING_ROUNDS, _ITERATIONS_PER_ROUND = 40, 5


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


def _bytes_needed(levels: Sequence[Bins]) -> int:
    """The pixels take a quarter of the budget."""
    return _BYTES_PER_BIN * sum(map(len, levels)) * 4 // 3


def have_room(levels: Sequence[Bins], budget: int) -> bool:
    """Return whether a memory budget lets all of `levels` be balanced at once."""
    return _bytes_needed(levels) <= max(budget, _FREE_BYTES)


def check_room(bins: Bins, budget: int) -> None:
    """Refuse bins that cannot be balanced within a memory budget."""
    if not have_room([bins], budget):
        raise ValueError(
            f"balancing {len(bins):,} bins needs --memory {-(-_bytes_needed([bins]) // 10**6)}MB; "
            "pass that, or a larger bin size"
        )


class Balancer:
    """Keeps the pixels that count, in memory up to a budget and then in a nameless file."""

    def __init__(self, bins: Bins, settings: Settings, memory: float, tmpdir: Path | None) -> None:
        if len(bins) > MAX_BALANCED_BINS:
            raise ValueError(f"balancing takes up to {MAX_BALANCED_BINS:,} bins; got {len(bins):,}")
        self.bins, self._settings, self._room, self._tmpdir = bins, settings, memory, tmpdir
        self._held: list[Array] = []
        self._file: IO[bytes] | None = None

    def add(self, coords: Array, counts: Array) -> None:
        """Take the next ascending pixels."""
        if counts.min(initial=0) < 0:
            raise ValueError("a map with negative values cannot be balanced")
        rows, columns = coords.T
        counted = (columns - rows >= self._settings.ignore_diags) & (counts != 0)
        if self._settings.cis_only:
            offsets = self.bins.offsets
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
        sums, by_column = np.zeros(len(weights)), np.zeros(len(weights))
        for pixels in self._blocks():
            _multiply(pixels, weights, is_binary, sums, by_column)
        sums += by_column
        sums *= weights
        return sums

    def _usable_bins(self) -> Array:
        """Mask the bins with few pixels, and those whose coverage lies far below the usual."""
        settings, ones = self._settings, np.ones(len(self.bins))
        is_usable: Array = self._marginals(ones, is_binary=True) >= settings.min_nnz
        coverage = self._marginals(ones)
        if settings.mad_max and coverage.any():
            for start, stop in pairwise(self.bins.offsets):
                own = coverage[start:stop]
                own /= np.median(own[own > 0]) if own.any() else np.nan
            logs = np.log(coverage[coverage > 0])
            usual = np.median(logs)
            is_usable &= ~(
                coverage < np.exp(usual - settings.mad_max * np.median(abs(logs - usual)))
            )
        return is_usable

    def weight(self, warn: Callable[[str], object], masked: Iterable[range] = ()) -> Weight:
        """Balance the pixels that were added. With `cis_only`, each chromosome stops on its own."""
        settings, bins = self._settings, self.bins
        weights = self._usable_bins().astype(np.float64)
        for ids in masked:
            weights[ids.start : ids.stop] = 0
        usable = np.count_nonzero(weights)
        bounds = bins.offsets if settings.cis_only else (0, len(bins))
        parts = [_Part(weights, slice(*span)) for span in pairwise(bounds)]
        self._iterate(weights, parts, settings.max_iters)
        converged = np.array([part.has_converged and not part.has_diverged for part in parts])
        variances = np.array([part.variance for part in parts])
        self._mask_misses(
            weights, [part for part, ok in zip(parts, converged, strict=True) if not ok]
        )

        name = f"at {bins.bin_size:,} bp" if bins.bin_size else "of uneven bins"
        if not converged.all():
            warn(
                f"balancing {name} has not converged in {settings.max_iters} iterations, so "
                f"{usable - np.count_nonzero(weights):,} more of the {len(bins):,} bins are "
                "masked; the rows of the others add up to 1, within a tenth"
            )
        elif not any(part.mean > 0 and part.weights.any() for part in parts):
            warn(f"balancing {name} has masked every bin, as there are too few contacts")
        weights[weights == 0] = np.nan
        for part in parts:
            part.weights /= np.sqrt(part.mean)
        found = {
            "scale": np.array([part.mean for part in parts]),
            "var": variances,
            "converged": converged,
        }
        attributes: dict[str, Any] = {
            **{key: value for key, value in settings._asdict().items() if key != "max_iters"},
            "min_count": 0,
            "divisive_weights": False,
            **{key: each if settings.cis_only else each[0] for key, each in found.items()},
        }
        return Weight(weights, attributes)

    def _iterate(self, weights: Array, parts: "list[_Part]", iterations: int) -> None:
        for _ in range(iterations):
            marginals = self._marginals(weights)
            for part in parts:
                part.correct(marginals[part.bins], self._settings.tol)
            del marginals
            if not (parts := [part for part in parts if not part.has_converged]):
                break

    def _mask_misses(self, weights: Array, parts: "list[_Part]") -> None:
        """Mask the bins whose rows miss 1. That changes their partners', which get another go."""
        for _ in range(_MAX_MASKING_ROUNDS if parts else 0):
            marginals = self._marginals(weights)
            parts = [part for part in parts if part.mask_misses(marginals[part.bins])]
            del marginals
            if not parts:
                return
            self._iterate(weights, parts, _ITERATIONS_PER_ROUND)
        for part in parts:
            part.weights[:] = 0


class _Part:
    """Bins that are balanced together, and the mean and the variance of their rows' sums."""

    def __init__(self, weights: Array, bins: slice) -> None:
        self.bins, self.weights = bins, weights[bins]
        self.mean, self.variance = np.nan, 0.0
        self.has_converged = self.has_diverged = False

    def correct(self, marginals: Array, tolerance: float) -> None:
        """Divide the weights by their rows' excess."""
        is_filled = marginals != 0
        if not len(excess := marginals[is_filled]):
            self.mean, self.variance, self.has_converged = np.nan, 0.0, True
            return
        self.mean = excess.mean()
        excess /= self.mean
        relative = excess.var()
        with np.errstate(over="ignore", under="ignore"):
            self.variance = relative * self.mean**2
        is_even = max(1 - excess.min(), excess.max() - 1) <= _MAX_MISS
        self.has_converged = is_even and max(self.variance, relative) < tolerance
        self.weights[is_filled] /= excess
        is_wild = is_filled & ((self.weights > _MAX_WEIGHT) | (self.weights < 1 / _MAX_WEIGHT))
        self.has_diverged |= bool(is_wild.any())
        self.weights[is_wild] = 0

    def mask_misses(self, marginals: Array) -> bool:
        """Return whether any bin had to be masked."""
        misses = (self.weights != 0) & ~(abs(marginals - self.mean) <= _MAX_MISS * self.mean)
        self.weights[misses] = 0
        return bool(misses.any())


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
