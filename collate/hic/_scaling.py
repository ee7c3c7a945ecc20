"""Balances the counts of a window, and divides them by the mean at their distance."""

from typing import NamedTuple

import numpy as np

from coalesce.hic._records import is_divisive
from collate.hic._grid import Array, Window
from collate.hic._samples import Matrix

_ROWS_AT_ONCE = 256


class Pixels(NamedTuple):
    """Ascending coordinates within a window, and their values."""

    coords: Array
    values: Array


class ScaledMap(NamedTuple):
    """A matrix, and what its counts are multiplied by."""

    matrix: Matrix
    by_bin: Array | None = None
    """NaN where a bin is masked."""
    by_distance: dict[int, Array] | None = None
    """For each chromosome's number."""

    forgets_depth: bool = False
    """Whether a shallower map with weights and means of its own would have the same scale."""

    def block(self, window: Window) -> tuple[Array, Array, Array]:
        """Return what `Contacts.block` does."""
        return self.matrix.block(range(window.top, window.bottom), range(window.left, window.right))

    def scaled(self, window: Window, coords: Array, sources: Array, counts: Array) -> Pixels:
        """Give a block float32 values, which are NaN on masked bins."""
        if self.by_bin is None and self.by_distance is None:
            return Pixels(coords, counts.astype(np.float32).take(sources))
        counts = counts.take(sources)
        if self.by_bin is not None:
            counts = counts * _weights(self.by_bin, window.top, window.left, coords)
        if self.by_distance is not None:
            distances = abs(coords[:, 1] - coords[:, 0] + (window.left - window.top))
            counts = counts * self.by_distance[window.chrom].take(distances)
        return Pixels(coords, counts.astype(np.float32))

    def read(self, window: Window) -> Pixels:
        """Return a window's stored pixels."""
        return self.scaled(window, *self.block(window))


def _weights(by_bin: Array, top: int, left: int, coords: Array) -> Array:
    weights: Array = by_bin[top:].take(coords[:, 0]) * by_bin[left:].take(coords[:, 1])
    return weights


def scale_map(
    name: str, matrix: Matrix, balance: str | bool | None, is_over_expected: bool, windows: Array
) -> ScaledMap:
    """Look up the weights, and find the means at all the distances that `windows` have."""
    try:
        by_bin = matrix.multipliers("weight" if balance is True else balance) if balance else None
    except ValueError as error:
        raise ValueError(f"{name}: {error}") from None
    if not is_over_expected:
        return ScaledMap(
            matrix, by_bin, None, by_bin is not None and not _keep_totals(balance, by_bin)
        )
    fields, by_distance = dict(zip(Window._fields, windows.T, strict=True)), {}
    reach = int((fields["right"] - fields["top"]).max(initial=0))
    for chrom in np.unique(fields["chrom"]).tolist():
        first, end = matrix.bins.offsets[chrom : chrom + 2].tolist()
        totals = _totals_by_distance(matrix, by_bin, range(first, end), min(reach, end - first))
        is_usable = np.ones(end - first) if by_bin is None else ~np.isnan(by_bin[first:end])
        pixels = _pairs_by_distance(is_usable)[: len(totals)]
        by_distance[chrom] = np.divide(pixels, totals, np.zeros(len(totals)), where=totals != 0)
    return ScaledMap(matrix, by_bin, by_distance, True)


def _keep_totals(name: object, by_bin: Array) -> bool:
    """Juicer scales its weights so that a map keeps its total, which puts them near 1."""
    factors = by_bin[~np.isnan(by_bin)]
    return is_divisive(str(name)) and len(factors) > 0 and bool(0.5 < np.median(factors) < 2)


def _totals_by_distance(matrix: Matrix, by_bin: Array | None, chrom: range, reach: int) -> Array:
    totals = np.zeros(reach)
    for top in chrom[::_ROWS_AT_ONCE]:
        rows = range(top, min(top + _ROWS_AT_ONCE, chrom.stop))
        coords, sources, counts = matrix.block(rows, range(top, min(rows.stop + reach, chrom.stop)))
        values, distances = counts.take(sources), coords[:, 1] - coords[:, 0]
        if by_bin is not None:
            values = np.nan_to_num(values * _weights(by_bin, top, top, coords))
        is_near = (distances >= 0) & (distances < reach)
        totals += np.bincount(distances[is_near], values[is_near], reach)
    return totals


def _pairs_by_distance(is_usable: Array) -> Array:
    """Count the pairs of usable bins at each distance, which is an autocorrelation."""
    spectrum = np.fft.rfft(is_usable, 2 * len(is_usable))
    return np.fft.irfft(abs(spectrum) ** 2).round()
