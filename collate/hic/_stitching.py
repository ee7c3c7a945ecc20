"""Turns a model's predictions for windows into one map."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import torch

from coalesce.hic import Bins, Contacts
from coalesce.hic._records import Annotations, Header
from coalesce.stream import coalesce_chunks
from collate.hic._coverage import cropped
from collate.hic._grid import Array, Window
from collate.hic._scaling import Pixels

_BUFFER = "64MB"
_SLICE_ROWS = 1 << 16


def _arrays(predictions: Any) -> Iterator[Array]:
    """Yield each prediction or batch. Lists of them count as batches."""
    is_one_column = getattr(predictions, "shape", (0, 0))[1:] in ((), (1,))
    for given in [predictions] if is_one_column else predictions:
        if isinstance(given, (list, tuple)) and given and getattr(given[0], "ndim", 0) > 0:
            yield from _arrays(given)
            continue
        is_tensor = isinstance(given, torch.Tensor) and not given.is_complex()
        array = np.asarray(given.detach().cpu().double() if is_tensor else given)
        if array.dtype.kind not in "biuf":
            raise TypeError(
                f"a prediction must be a tensor or an array of real numbers; got {given!r:.60}"
            )
        yield array.astype(np.float64, copy=False)


class PredictionSplitter:
    """Gives each window its share of the predictions, in order."""

    def __init__(
        self,
        count: int,
        side: int,
        mask_of: Callable[[int], Array],
        coords_of: Callable[[int], Array] | None,
    ) -> None:
        """`coords_of` gives an item's coordinates, unless the items are dense."""
        self._count, self._side, self._mask_of, self._coords_of = count, side, mask_of, coords_of
        self._next = 0

    def split(self, predictions: Iterable[Any]) -> Iterator[tuple[int, Pixels]]:
        """Yield each window's number, and the pixels that were predicted for it."""
        side, has_rows = self._side, False
        for array in _arrays(predictions):
            if array.shape[-2:] == (side, side) and array.shape[1:-2] in ((), (1,)):
                yield from self._split_tiles(array.reshape(-1, side, side))
            elif self._coords_of and array.ndim and array.shape[1:] in ((), (1,)):
                yield from self._split_rows(array.reshape(-1), self._coords_of)
                has_rows = True
            else:
                rows = ", or (N,) or (N, 1) with a row per coordinate" if self._coords_of else ""
                raise ValueError(
                    f"the prediction for window {self._next} has shape {array.shape}; it must be "
                    f"({side}, {side}), (1, {side}, {side}) or a batch of either{rows}"
                )
        # The last batch of rows cannot show that it ends in empty windows.
        left = range(self._next, self._count)
        if left and not (
            has_rows and self._coords_of and all(len(self._coords_of(n)) == 0 for n in left)
        ):
            raise ValueError(
                f"there are predictions for only {self._next} of the {self._count} windows; "
                "give one for each, in order, from a loader that neither shuffles nor drops any"
            )

    def _take(self) -> int:
        if self._next == self._count:
            raise ValueError(f"there are more predictions than the {self._count} windows")
        self._next += 1
        return self._next - 1

    def _split_tiles(self, tiles: Array) -> Iterator[tuple[int, Pixels]]:
        for tile in tiles:
            mask = self._mask_of(index := self._take())
            yield index, Pixels(np.column_stack(mask.nonzero()), tile[mask])

    def _split_rows(
        self, values: Array, coords_of: Callable[[int], Array]
    ) -> Iterator[tuple[int, Pixels]]:
        first, start = self._next, 0
        while start < len(values) or self._next == first:
            coords = coords_of(index := self._take())
            if start + len(coords) > len(values):
                windows = (
                    f"window {index} has" if index == first else f"windows {first} to {index} have"
                )
                raise ValueError(
                    f"a prediction has {len(values)} rows, but {windows} {start + len(coords)} "
                    "coordinates; give one for each window, in order"
                )
            yield index, Pixels(coords, values[start : start + len(coords)])
            start += len(coords)


def crop_to_genome(index: int, window: Window, pixels: Pixels, crop: int, width: int) -> Pixels:
    """Return the pixels that cropping leaves within a band, in the genome's upper triangle."""
    ids = np.add(pixels.coords.T, [[window.top], [window.left]])
    is_kept = abs(ids[1] - ids[0]) < width
    for along, (low, high) in zip(ids, cropped(window, crop), strict=True):
        is_kept &= (along >= low) & (along < high)
    (rows, columns), values = ids[:, is_kept], pixels.values[is_kept]
    if not (is_finite := np.isfinite(values)).all():
        raise ValueError(
            f"the prediction for window {index} holds {values[~is_finite][0]} on an unmasked pixel"
        )
    return Pixels(np.column_stack([np.minimum(rows, columns), np.maximum(rows, columns)]), values)


def average(predicted: Iterable[Pixels], bins: Bins, assembly: str | None) -> Contacts:
    """Return the mean prediction of each pixel, unless that is 0."""
    coords, means = np.empty((0, 2), np.int64), np.empty(0)
    are_counts = True
    for pixels, values in coalesce_chunks(predicted, reduce="mean", memory=_BUFFER):
        is_kept, start = values != 0, len(means)
        are_counts &= bool(((values >= 0) & (values % 1 == 0) & (values <= 2**53)).all())
        # Growing and converting in place never holds the result twice.
        means.resize(start + np.count_nonzero(is_kept), refcheck=False)
        coords.resize((len(means), 2), refcheck=False)
        coords[start:], means[start:] = pixels.compress(is_kept, axis=0), values[is_kept]
    counts = means
    if are_counts:
        counts = means.view(np.int64)
        for start in range(0, len(means), _SLICE_ROWS):
            counts[start : start + _SLICE_ROWS] = means[start : start + _SLICE_ROWS].astype(
                np.int64
            )
    report = {"rows_read": len(counts), "rows_kept": len(counts), "rows_dropped": {}}
    totals = {"pixels": len(counts), "contacts": counts.sum().item(), "share_merged": 0.0}
    header = Header(bins, totals["contacts"], Annotations().with_assembly(assembly))
    return Contacts._from_header(coords, counts, header, report | totals)
