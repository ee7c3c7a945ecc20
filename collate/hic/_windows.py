"""Windows of Hi-C maps, as a data set."""

from collections.abc import Iterable, Sequence
from functools import reduce
from numbers import Integral
from operator import index as as_index
from operator import or_
from typing import Any, Literal

import numpy as np
from torch.utils.data import Dataset

from coalesce._common.pickling import Versioned, public
from coalesce._common.types import Path
from coalesce.hic import Contacts
from coalesce.hic._thinning import thin
from collate.hic import _items
from collate.hic._coverage import find_band
from collate.hic._epoch import new_slot
from collate.hic._grid import Array, Window, find_spans, find_windows
from collate.hic._samples import Samples, open_samples
from collate.hic._scaling import Pixels, ScaledMap, scale_map
from collate.hic._stitching import PredictionSplitter, average, crop_to_genome

# A larger tile takes over 4 GB, so its side was probably meant in base pairs.
_MAX_TILE_SIDE = 1 << 15


@public("collate.hic")
class ContactWindows(Versioned, Dataset[dict[str, Any]]):
    r"""Square windows of contact maps, each within one chromosome, sample after sample.

    A sparse item has window-local `coords` in both triangles, and float32 `features` `(N, 1)` and
    `target` `(N,)`, for `sparse_collate_fn`. A dense item has float32 `input` and `target` and a
    bool `mask`, each `(1, window, window)`, for torch's default collation. The mask is false, and
    the tiles are 0, beyond a chromosome's end and on masked bins.

    Each item has `info`: `chrom`, the rows' `start` and `end`, and the columns' `start2` and
    `end2`, in base pairs; the `sample`'s number; and the window's first bin ids, `bin1` and `bin2`.

    Args:
        contacts_or_path: `Contacts` or a file; or a list of them on the same bins, or the result of
            `open_cells`. A `.cool` is read a window at a time.
        window: The side, in bins.
        stride: Bins from one window to the next; by default, `window`.
        max_distance: How many bins a window's columns may start beyond its rows. By default,
            windows lie on the diagonal.
        chroms: The chromosomes to use; by default, all.
        downsample: The share of contacts that the input keeps, such as `1 / 16`. It has the
            scale that a shallow map in `inputs` would. Each epoch draws anew, alike in all windows.
        balance: The name of stored weights to apply, or `True` for `"weight"`. With `inputs`, each
            map uses its own, and a bin that either masks is masked.
        seed: Seeds the downsampling.
        bin_size: For a file with several resolutions, or none.
        coords: The pixels of a sparse item: `"all"` that are unmasked; those of the `"target"`,
            which shows a model where that is non-zero; or only those of the `"input"`. By default,
            `"all"` with `downsample` or `inputs`, and else `"target"`.
        inputs: A shallow map for each sample, in place of `downsample`. Two mappings are
            paired by name.
        dense: Whether items are tiles.
        normalize: `"oe"` divides each map by its own mean over the unmasked pixels at that distance
            on that chromosome.
        min_nonzero: Windows are left out if a smaller share of their unmasked pixels is non-zero in
            the target.
        regions: A BED file, or a list such as `["chr2:0-90Mb"]`. Each is shrunk to whole bins, and
            then takes the place of a chromosome. They must not overlap.

    Raises:
        TypeError: A sample is neither contacts nor a path.
        ValueError: An option is out of range or names what is not there, or samples differ in bins.

    Example:
        >>> from pathlib import Path
        >>> _ = Path("in.pairs").write_text("#chromsize: a 20\nr a 1 a 11\nr a 12 a 2\n")
        >>> ContactWindows("in.pairs", 2, bin_size=10)[0]["coords"].tolist()
        [[0, 1], [1, 0]]
    """

    def __init__(
        self,
        contacts_or_path: Samples,
        window: int,
        *,
        stride: int | None = None,
        max_distance: int | None = None,
        chroms: Sequence[str] | str | None = None,
        downsample: float | None = None,
        balance: str | bool | None = None,
        seed: int = 0,
        bin_size: int | str | None = None,
        coords: Literal["target", "input", "all"] | None = None,
        inputs: Samples | None = None,
        dense: bool = False,
        normalize: Literal["oe"] | None = None,
        min_nonzero: float = 0,
        regions: Path | Iterable[str] | None = None,
    ) -> None:
        stride, reach = window if stride is None else stride, max_distance or 0
        _check_bin_count("window", window, 1)
        _check_bin_count("stride", stride, 1)
        _check_bin_count("max_distance", reach, 0)
        if coords is None:
            coords = "target" if downsample is None and inputs is None else "all"
        _check_options(downsample, inputs, coords, dense, normalize, min_nonzero)
        window, stride, reach = int(window), int(stride), int(reach)
        if window > _MAX_TILE_SIDE and (dense or coords == "all"):
            raise ValueError(
                f"window counts bins, and a tile has at most {_MAX_TILE_SIDE:,}; got {window:,}"
            )
        named = open_samples(contacts_or_path, inputs, bin_size)
        bins = next(iter(named.values())).bins
        self._window, self._names = window, list(bins.chromsizes)
        self._corners = find_windows(bins, window, stride, reach, find_spans(bins, chroms, regions))
        maps = [
            scale_map(name, matrix, balance, normalize == "oe", self._corners)
            for name, matrix in named.items()
        ]
        count = len(maps) if inputs is None else len(maps) // 2
        self._targets, self._inputs = maps[:count], maps[count:]
        self._form = "dense" if dense else coords
        self._downsample, self._seed = downsample, as_index(seed) % 2**64
        for matrix in named.values():
            if downsample is not None and isinstance(matrix, Contacts):
                _check_not_negative(matrix.counts)
        # Each item's number among all windows of all samples.
        self._chosen: range | Array = range(count * len(self._corners))
        if min_nonzero:
            shares = map(self._share_nonzero, range(len(self)))
            self._chosen = np.flatnonzero(np.fromiter(shares, float, len(self)) >= min_nonzero)
        self._epochs, self._slot = new_slot(0)

    def _to_state(self, attributes: dict[str, Any]) -> dict[str, Any]:
        maps = {key: list(map(tuple, attributes[key])) for key in ("_targets", "_inputs")}
        return attributes | maps

    def _from_state(self, state: dict[str, Any]) -> dict[str, Any]:
        if "_matrix" in state:
            state |= {
                "_targets": [(state.pop("_matrix"), state.pop("_factors"))],
                "_inputs": [],
                "_form": "input" if state.pop("_only_input") else "target",
                "_chosen": range(len(state["_corners"])),
            }
        if (corners := state["_corners"]).shape[1] < len(Window._fields):
            offsets = state["_targets"][0][0].bins.offsets
            state["_corners"] = np.column_stack([corners, offsets[corners[:, :1] + [0, 1]]])
        if "_epoch" in state:
            state["_epochs"], state["_slot"] = new_slot(int(state.pop("_epoch")))
        elif not state["_epochs"].is_shared():
            # A copy, and not the data set itself on its way to a worker.
            state["_epochs"], state["_slot"] = new_slot(int(state["_epochs"][state["_slot"]]))
        for key in ("_targets", "_inputs"):
            maps = [ScaledMap(*plain) for plain in state[key]]
            state[key] = [
                one._replace(forgets_depth=True) if one.by_distance else one for one in maps
            ]
        return {key: value for key, value in state.items() if key not in ("_stride", "_has_ids")}

    def set_epoch(self, epoch: int) -> None:
        r"""Choose the downsampling noise, in persistent workers too.

        Args:
            epoch: With `seed`, it decides the noise.

        Raises:
            ValueError: `epoch` is negative.

        Example:
            >>> from pathlib import Path
            >>> _ = Path("in.pairs").write_text("#chromsize: a 20\nr a 1 a 11\nr a 12 a 2\n")
            >>> ContactWindows("in.pairs", 2, bin_size=10, downsample=0.5).set_epoch(1)
        """
        if epoch < 0:
            raise ValueError(f"epoch must not be negative; got {epoch}")
        self._epochs.numpy()[self._slot] = epoch

    def stitch(
        self, predictions: Iterable[Any], *, crop: int = 0, ragged: bool = False
    ) -> Contacts:
        """Join a prediction for each window into one map, averaging overlaps and mirror images.

        A pixel that no window covers would read as 0, so the map is cut to the widest band that
        has none. Zeros count in the mean. Masked pixels do not, nor those that a sparse item
        lacks. Beyond the result it holds a small buffer, and spills to the temporary folder.

        Args:
            predictions: Tensors or arrays in the order of the items, alone or in batches: tiles of
                `(window, window)` or `(1, window, window)`, or a row for each of an item's
                `coords`. A generator will do.
            crop: How many pixels to trim from each side that is not the end of a chromosome or
                of a region.
            ragged: Keep every predicted pixel, with holes between the windows.

        Returns:
            The pixels whose mean is not 0, in the predictions' units, with the sample's assembly.

        Raises:
            TypeError: A prediction does not hold real numbers.
            ValueError: There are several samples, `crop` leaves nothing, the band would lose over
                half of the pixels, or predictions are of a wrong number or shape, or not finite.

        Example:
            >>> from coalesce.hic import Bins, Contacts
            >>> contacts = Contacts.from_pixels([[0, 1], [1, 2]], [2, 5], Bins({"a": 30}, 10))
            >>> windows = ContactWindows(contacts, 2, stride=1, dense=True)
            >>> windows.stitch(item["target"] / 2 for item in windows).counts
            array([1. , 2.5])
        """
        if len(self._targets) > 1:
            raise ValueError(
                f"stitch makes one map, but there are {len(self._targets)} samples; "
                "make a ContactWindows for each"
            )
        _check_bin_count("crop", crop, 0)
        if 2 * crop >= self._window:
            raise ValueError(
                f"a crop of {crop} from each side leaves nothing of {self._window} bins"
            )
        matrix = self._targets[0].matrix
        width = len(matrix.bins) if ragged else self._band_width(crop)
        splitter = PredictionSplitter(
            len(self),
            self._window,
            self._mask,
            None if self._form == "dense" else lambda index: self[index]["coords"].numpy(),
        )
        predicted = (
            crop_to_genome(index, self._find(index)[1], pixels, crop, width)
            for index, pixels in splitter.split(predictions)
        )
        return average(predicted, matrix.bins, matrix._annotations.assembly)

    def _band_width(self, crop: int) -> int:
        factors = [one.by_bin for one in (*self._targets, *self._inputs) if one.by_bin is not None]
        is_usable = ~np.isnan(np.sum(factors, axis=0)) if factors else None
        windows, bins = self._corners, self._targets[0].matrix.bins
        band = find_band(windows[self._chosen], bins, is_usable, crop)
        if 2 * band.pixels >= band.predicted:
            return band.width
        stride, corners = self._window - 2 * crop, Window(*windows.T)
        reach = max(-(-int(np.max(corners.left - corners.top)) // stride), 1) * stride
        raise ValueError(
            f"the windows leave holes from {band.width} bins off the diagonal on, which would lose "
            f"{1 - band.pixels / band.predicted:.0%} of the predicted pixels; make them with "
            f"stride={stride}, max_distance={reach}"
            f"{' and no min_nonzero' * (len(self) < len(windows))}, or pass ragged=True"
        )

    def __len__(self) -> int:
        return len(self._chosen)

    def __getitem__(self, index: int) -> dict[str, Any]:
        index = as_index(index)
        sample, window = self._find(index)
        pixels, usable = self._read(sample, window), self._usable(sample, window)
        if usable:
            pixels = _items.unmasked(*pixels, usable)
        if self._form in ("dense", "all"):
            lay_out = _items.dense_item if self._form == "dense" else _items.item_of_all_pixels
            item = lay_out(*pixels, _items.mask_of(window, usable, self._window))
        else:
            only_input = self._form == "input"
            item = _items.item_of_stored_pixels(*pixels, max(window.shape), only_input=only_input)
        item["info"] = {
            "chrom": self._names[window.chrom],
            "start": window.start,
            "end": window.end,
            "start2": window.start2,
            "end2": window.end2,
            "sample": sample,
            "bin1": window.top,
            "bin2": window.left,
        }
        return item

    def _find(self, index: int) -> tuple[int, Window]:
        """Return an item's sample and its window."""
        sample, number = divmod(int(self._chosen[index]), len(self._corners))
        return sample, Window(*self._corners[number].tolist())

    def _usable(self, sample: int, window: Window) -> _items.Usable | None:
        """Return `None` if no bin of the window is masked."""
        if self._targets[sample].by_bin is None:
            return None
        maps = (self._targets[sample], *self._inputs[sample : sample + 1])
        factors = [one.by_bin for one in maps if one.by_bin is not None]
        rows, columns = (
            ~reduce(or_, (np.isnan(by_bin[start:stop]) for by_bin in factors))
            for start, stop in ((window.top, window.bottom), (window.left, window.right))
        )
        return None if rows.all() and columns.all() else (rows, columns)

    def _mask(self, index: int) -> Array:
        sample, window = self._find(index)
        return _items.mask_of(window, self._usable(sample, window), self._window)

    def _share_nonzero(self, index: int) -> float:
        sample, window = self._find(index)
        coords, sources, counts = self._targets[sample].block(window)
        height, width = window.shape
        if usable := self._usable(sample, window):
            sources = sources[_items.are_usable(coords, usable)]
            height, width = (int(flags.sum()) for flags in usable)
        return int(np.count_nonzero(counts[sources])) / max(height * width, 1)

    def _read(self, sample: int, window: Window) -> tuple[Pixels, Pixels]:
        """Return the input and the target."""
        target = self._targets[sample]
        coords, sources, counts = target.block(window)
        deep = target.scaled(window, coords, sources, counts)
        if self._inputs:
            return self._inputs[sample].read(window), deep
        if self._downsample is None:
            return Pixels(coords, deep.values.copy()), deep
        _check_not_negative(counts)
        if counts.dtype.kind == "f" and (counts % 1).any():
            raise ValueError("downsample needs whole counts, but this matrix has fractions")
        seeds = np.random.SeedSequence([self._seed, self._epochs.numpy()[self._slot], sample])
        key = seeds.generate_state(1, np.uint64)[0]
        thinned = thin((coords, sources, counts), (window.top, window.left), self._downsample, key)
        if target.forgets_depth:
            thinned = thinned / self._downsample
        return target.scaled(window, coords, sources, thinned), deep


def _check_not_negative(counts: Array) -> None:
    if counts.dtype.kind == "f" and (counts < 0).any():
        raise ValueError("downsample needs counts, but this matrix has negative values")


def _check_bin_count(name: str, value: object, least: int) -> None:
    if not isinstance(value, Integral) or int(value) < least:
        raise ValueError(f"{name} must be a number of bins, at least {least}; got {value!r}")


def _check_options(
    downsample: float | None,
    inputs: Samples | None,
    coords: str,
    dense: bool,
    normalize: str | None,
    min_nonzero: float,
) -> None:
    if downsample is not None and not 0 < downsample <= 1:
        raise ValueError(f"downsample must be a share in (0, 1], such as 1 / 16; got {downsample}")
    if downsample is not None and inputs is not None:
        raise ValueError("downsample and inputs both make the input; give only one")
    if coords not in ("target", "input", "all"):
        raise ValueError(f"coords must be 'target', 'input' or 'all'; got {coords!r}")
    if dense and coords == "input":
        raise ValueError("a dense item has every pixel, so coords='input' cannot apply")
    if normalize not in (None, "oe"):
        raise ValueError(f"normalize must be None or 'oe'; got {normalize!r}")
    if not 0 <= min_nonzero <= 1:
        raise ValueError(f"min_nonzero must be a share from 0 to 1, such as 0.1; got {min_nonzero}")
