"""Windows of a Hi-C matrix, as items for `sparse_collate_fn`."""

import os
from collections.abc import Sequence
from operator import index as as_index
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils.data import Dataset

from coalesce.hic import ContactFile, Contacts, open_contacts
from collate._pickling import Versioned, public
from collate.hic._epoch import new_slot


@public("collate.hic")
class ContactWindows(Versioned, Dataset[dict[str, Any]]):
    r"""Square windows of a contact matrix, each within one chromosome.

    An item has window-local `coords` in both triangles, float32 `features` `(N, 1)` and `target`
    `(N,)`, and `info`: `chrom`, the rows' `start` and `end`, and the columns' `start2` and `end2`,
    in base pairs. Windows at a chromosome's end are cut short.

    Args:
        contacts_or_path: `Contacts`, or a file. A `.cool` is read a window at a time.
        window: The side, in bins.
        stride: Bins from one window to the next; by default, `window`.
        max_distance: How many bins a window's columns may start beyond its rows. By default,
            windows lie on the diagonal.
        chroms: The chromosomes to use; by default, all.
        downsample: The share of contacts that `features` keep, such as `1 / 16`. They are not
            rescaled. Each epoch and item draws anew.
        balance: The name of stored weights to apply, or `True` for `"weight"`. Pixels of masked
            bins are left out.
        seed: Seeds the downsampling.
        bin_size: For a file with several resolutions, or none.
        coords: With `"target"`, an item has every pixel of the target, which shows a model where
            the target is non-zero. With `"input"`, it has only those that downsampling left.

    Raises:
        TypeError: `contacts_or_path` is neither contacts nor one path.
        ValueError: An option is out of range, or names a chromosome or weights that are not there.

    Example:
        >>> from pathlib import Path
        >>> _ = Path("in.pairs").write_text("#chromsize: a 20\nr a 1 a 11\nr a 12 a 2\n")
        >>> ContactWindows("in.pairs", 2, bin_size=10)[0]["coords"].tolist()
        [[0, 1], [1, 0]]
    """

    def __init__(
        self,
        contacts_or_path: Contacts | ContactFile | str | os.PathLike[str],
        window: int,
        *,
        stride: int | None = None,
        max_distance: int | None = None,
        chroms: Sequence[str] | str | None = None,
        downsample: float | None = None,
        balance: str | bool | None = None,
        seed: int = 0,
        bin_size: int | str | None = None,
        coords: str = "target",
    ) -> None:
        stride = window if stride is None else stride
        reach = max_distance or 0
        for name, value, least in (
            ("window", window, 1),
            ("stride", stride, 1),
            ("max_distance", reach, 0),
        ):
            if not isinstance(value, (int, np.integer)) or value < least:
                raise ValueError(
                    f"{name} must be a number of bins, at least {least}; got {value!r}"
                )
        if downsample is not None and not 0 < downsample <= 1:
            raise ValueError(
                f"downsample must be a share in (0, 1], such as 1 / 16; got {downsample}"
            )
        if coords not in ("target", "input"):
            raise ValueError(f"coords must be 'target' or 'input'; got {coords!r}")
        if isinstance(contacts_or_path, (str, os.PathLike)):
            contacts_or_path = open_contacts(contacts_or_path, bin_size=bin_size)
        elif not isinstance(contacts_or_path, (Contacts, ContactFile)):
            raise TypeError(
                "contacts_or_path must be Contacts or one path; read_contacts merges several"
            )
        elif bin_size is not None:
            raise ValueError(
                "bin_size applies to a file; use Contacts.coarsen for contacts in memory"
            )

        self._matrix, self._window = contacts_or_path, window
        self._names = list(self._matrix.bins.chromsizes)
        self._corners = self._find_corners(chroms, stride, reach)
        self._factors = None
        if balance:
            self._factors = self._matrix.multipliers("weight" if balance is True else balance)
        self._downsample, self._seed, self._only_input = downsample, seed % 2**64, coords == "input"
        if downsample is not None and isinstance(self._matrix, Contacts):
            _check_not_negative(self._matrix.counts)
        self._epochs, self._slot = new_slot(0)

    def _find_corners(self, chroms: Any, stride: int, reach: int) -> NDArray[np.int64]:
        """Return, per window: its chromosome, then its rows and columns in bins and in bases."""
        bins, numbers = self._matrix.bins, {name: number for number, name in enumerate(self._names)}
        chosen = self._names if chroms is None else [chroms] if isinstance(chroms, str) else chroms
        corners = [np.empty((0, 9), np.int64)]
        for name in chosen:
            if name not in numbers:
                raise ValueError(f"chroms names {name!r}; the matrix has {self._names[:30]}")
            first, end = bins.offsets[numbers[name] : numbers[name] + 2]
            starts = np.arange(first, min(max(end - self._window, first) + stride, end), stride)
            stops = np.minimum(starts + self._window, end)
            chrom, start_bases, _ = bins.intervals(starts)
            sides = np.stack([starts, stops, start_bases, bins.intervals(stops - 1)[2]], axis=1)
            steps = np.arange(min(reach // stride + 1, len(starts)))
            row, step = np.nonzero(np.arange(len(starts))[:, None] + steps < len(starts))
            corners.append(np.column_stack([chrom[row], sides[row], sides[row + step]]))
        return np.concatenate(corners)

    def _from_state(self, state: dict[str, Any]) -> dict[str, Any]:
        if "_epoch" in state:
            state["_epochs"], state["_slot"] = new_slot(int(state.pop("_epoch")))
        elif not state["_epochs"].is_shared():
            # A copy, and not the data set itself on its way to a worker.
            state["_epochs"], state["_slot"] = new_slot(int(state["_epochs"][state["_slot"]]))
        return state

    def set_epoch(self, epoch: int) -> None:
        r"""Choose the downsampling noise, in persistent workers too.

        Args:
            epoch: With `seed` and the item's index, it decides the noise.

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

    def __len__(self) -> int:
        return len(self._corners)

    def __getitem__(self, index: int) -> dict[str, Any]:
        chrom, top, bottom, start, end, left, right, start2, end2 = self._corners[
            as_index(index)
        ].tolist()
        coords, sources, counts = self._matrix.block(range(top, bottom), range(left, right))
        target = counts.astype(np.float32).take(sources)
        if self._downsample is None:
            features = target.copy()
        else:
            # A pixel is thinned once for both triangles, so the input stays symmetric.
            features = self._thin(counts, self._downsample, index).astype(np.float32).take(sources)
        if self._only_input or self._factors is not None:
            keep = features != 0 if self._only_input else np.ones(len(target), bool)
            if self._factors is not None:
                scale = self._factors[top:].take(coords[:, 0]) * self._factors[left:].take(
                    coords[:, 1]
                )
                features *= scale
                target *= scale
                keep &= ~np.isnan(scale)
            coords, features, target = coords.compress(keep, axis=0), features[keep], target[keep]
        return {
            "coords": torch.from_numpy(coords),
            "features": torch.from_numpy(features[:, None]),
            "target": torch.from_numpy(target),
            "info": {
                "chrom": self._names[chrom],
                "start": start,
                "end": end,
                "start2": start2,
                "end2": end2,
            },
        }

    def _thin(self, counts: NDArray[Any], share: float, index: int) -> NDArray[Any]:
        _check_not_negative(counts)
        if counts.dtype.kind == "f" and (counts % 1).any():
            raise ValueError("downsample needs whole counts, but this matrix has fractions")
        rng = np.random.default_rng(
            [self._seed, self._epochs.numpy()[self._slot], index % len(self)]
        )
        return rng.binomial(counts.astype(np.int64, copy=False), share)


def _check_not_negative(counts: NDArray[Any]) -> None:
    if counts.dtype.kind == "f" and (counts < 0).any():
        raise ValueError("downsample needs counts, but this matrix has negative values")
