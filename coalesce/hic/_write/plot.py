"""Draws a contact map from pixels as they stream past."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from coalesce._common.extras import require
from coalesce._common.types import Array
from coalesce.hic._bins import Bins

_MAX_SIDE = 800
# A chromosome with less of the genome than this has no room for its name.
_MIN_NAMED_SHARE = 0.014


def picture_format(path: str) -> str:
    """Return the format that a picture's name asks for."""
    if (suffix := os.path.splitext(path)[1][1:].lower()) not in ("png", "pdf", "svg"):
        raise ValueError(f"cannot tell the format of {path}; end its name in .png, .pdf or .svg")
    # Before the work, and not after it.
    require("matplotlib", "plot")
    return suffix


class ContactMap:
    """A picture's worth of cells, each the sum of a square of bins."""

    def __init__(self, bins: Bins) -> None:
        self._bins = bins
        self._step = -(-len(bins) // _MAX_SIDE)
        self._side = -(-len(bins) // self._step)
        self._cells = np.zeros(self._side**2)

    def add(self, coords: Array, counts: Array) -> None:
        """Add upper-triangle pixels."""
        row, column = coords.T[-2:].astype(np.int64) // self._step
        self._cells += np.bincount(row * self._side + column, counts, len(self._cells))

    def save(self, path: str, format: str, by_distance: Sequence[Mapping[str, float]]) -> None:
        """Draw the map, and beside it the ranges of distance that the report lists."""
        figure = require("matplotlib.figure", "plot").Figure((11.6, 6.4), 120, layout="constrained")
        axes = figure.subplot_mosaic("m.;mc;m.", width_ratios=(2, 1), height_ratios=(1, 4, 1))
        self._draw(axes["m"])
        _draw_decay(axes["c"], by_distance)
        figure.savefig(path, format=format)

    def _draw(self, axes: Any) -> None:
        """Use a log scale; or with negative values, one that centres on zero."""
        upper = self._cells.reshape(self._side, self._side)
        cells = upper + np.triu(upper, 1).T
        scales, edge = require("matplotlib.colors", "plot"), self._side * self._step
        if (cells < 0).any():
            colours, scale = "RdBu_r", scales.CenteredNorm()
        else:
            positive = cells[cells > 0] if cells.any() else np.ones(1)
            low = positive.min()
            colours, scale = "YlOrRd", scales.LogNorm(low, max(positive.max(), 10 * low))
        image = axes.imshow(
            np.ma.masked_equal(cells, 0),
            colours,
            scale,
            extent=(0, edge, edge, 0),
            interpolation="nearest",
        )
        bins = self._bins
        named = np.flatnonzero(np.diff(bins.offsets) >= _MIN_NAMED_SHARE * len(bins))
        middles = (bins.offsets[named] + bins.offsets[named + 1]) / 2
        names = list(bins.chromsizes)
        labels = [names[number][:24] for number in named]
        axes.set_xticks(middles, labels, rotation=90, fontsize=7, parse_math=False)
        axes.set_yticks(middles, labels, fontsize=7, parse_math=False)
        for border in {*bins.offsets[named], *bins.offsets[named + 1]}:
            axes.axhline(border, color="0.5", linewidth=0.4)
            axes.axvline(border, color="0.5", linewidth=0.4)
        axes.set(xlim=(0, len(bins)), ylim=(len(bins), 0))
        side = f"{self._step * bins.bin_size:,} bp" if bins.bin_size else f"{self._step} bins"
        axes.figure.colorbar(image, label=f"contacts per square of {side}", shrink=0.8)


def _draw_decay(axes: Any, ranges: Sequence[Mapping[str, float]]) -> None:
    shown = [one for one in ranges if one["from"] > 0 and one["contacts"] > 0]
    middles = [(one["from"] * one["to"]) ** 0.5 for one in shown]
    densities = [one["contacts"] / (one["to"] - one["from"]) for one in shown]
    if shown:
        axes.loglog(middles, densities, "o-", color="#bd0026", markersize=3)
    axes.set(xlabel="distance within a chromosome, bp", ylabel="contacts per bp of distance")
    axes.spines[["top", "right"]].set_visible(False)
