"""Draws a contact map from pixels as they stream past."""

import os
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from coalesce._common.extras import require
from coalesce._common.types import Array
from coalesce.hic._bins import Bins

_MAX_SIDE = 800
_MIN_CONTACTS_OF_A_SHARE, _MAX_RANKS_DRAWN = 20, 2000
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

    def save(
        self,
        path: str,
        format: str,
        by_distance: Sequence[Mapping[str, float]],
        by_orientation: tuple[Array, Mapping[str, Array]],
        cells: tuple[Array, int] | None,
    ) -> None:
        """Draw the map beside its distances, and any `cells`: their contacts, and the minimum."""
        panels = [partial(_draw_decay, ranges=by_distance)]
        if any(counts.any() for counts in by_orientation[1].values()):
            panels.append(partial(_draw_orientations, counted=by_orientation))
        if cells:
            panels.append(partial(_draw_ranks, cells=cells))
        figure = require("matplotlib.figure", "plot").Figure((11.6, 6.8), 120, layout="constrained")
        left, right = figure.subfigures(1, 2, width_ratios=(2, 1))
        self._draw(left.subplots())
        for draw, axes in zip(panels, right.subplots(len(panels), squeeze=False).flat, strict=True):
            draw(axes)
            axes.spines[["top", "right"]].set_visible(False)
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
            scale = scales.LogNorm(low, max(positive.max(), 10 * low))
            # The palest part of the ramp would hide single contacts on white.
            ramp = require("matplotlib", "plot").colormaps["YlOrRd"]
            colours = scales.ListedColormap(ramp(np.linspace(0.35, 1, 256)))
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
    axes.set(xlabel="distance within a chromosome, bp", ylabel="contacts per bp")


def _draw_orientations(axes: Any, counted: tuple[Array, Mapping[str, Array]]) -> None:
    """Each should have a quarter. Dangling ends are `+-`, and self-circles `-+`."""
    starts, counts = counted
    totals = np.sum([*counts.values()], axis=0)
    is_shown = (starts > 0) & (totals >= min(_MIN_CONTACTS_OF_A_SHARE, totals.max()))
    for name, own in counts.items():
        axes.semilogx(
            starts[is_shown], own[is_shown] / totals[is_shown], ".-", markersize=3, label=name
        )
    axes.set(xlabel="distance within a chromosome, bp", ylabel="share of strands", ylim=(0, 1))
    axes.legend(ncols=4, frameon=False, fontsize=8, columnspacing=1, prop={"family": "monospace"})


def _draw_ranks(axes: Any, cells: tuple[Array, int]) -> None:
    contacts, minimum = cells
    ranked = np.sort(contacts[contacts > 0])[::-1]
    if len(ranked):
        ranks = np.unique(np.geomspace(1, len(ranked), _MAX_RANKS_DRAWN).round().astype(int))
        axes.loglog(ranks, ranked[ranks - 1], ".-", color="#bd0026", markersize=2)
    if minimum:
        axes.axhline(minimum, color="0.5", linestyle="--", linewidth=0.8)
    axes.set(xlabel="rank of the cell", ylabel="contacts")
