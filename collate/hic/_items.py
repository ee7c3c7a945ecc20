"""Lays out the pixels of a window as tiles, or as rows with coordinates."""

from typing import Any

import numpy as np
import torch

from collate.hic._grid import Array
from collate.hic._scaling import Pixels

Usable = tuple[Array, Array]
"""Whether each row of a window is unmasked, and each column."""


def mask_of(usable: Usable, side: int) -> Array:
    """Return a square that is false on masked bins, and beyond a chromosome's end."""
    rows, columns = usable
    mask = np.zeros((side, side), bool)
    np.logical_and(rows[:, None], columns, mask[: len(rows), : len(columns)])
    return mask


def are_usable(coords: Array, usable: Usable) -> Array:
    """Flag the pixels whose bins are both unmasked."""
    flags: Array = usable[0].take(coords[:, 0]) & usable[1].take(coords[:, 1])
    return flags


def _keys(coords: Array, side: int) -> Array:
    keys: Array = coords[:, 0] * side + coords[:, 1]
    return keys


def _tile(pixels: Pixels, mask: Array) -> Array:
    tile = np.zeros(mask.shape, np.float32)
    tile.reshape(-1)[_keys(pixels.coords, len(mask))] = pixels.values
    tile[~mask] = 0
    return tile


def dense_item(shallow: Pixels, deep: Pixels, mask: Array) -> dict[str, Any]:
    """Return tiles with one channel, which are 0 where `mask` is false."""
    tiles = {"input": _tile(shallow, mask), "target": _tile(deep, mask), "mask": mask}
    return {key: torch.from_numpy(tile[None]) for key, tile in tiles.items()}


def _sparse_item(coords: Array, features: Array, target: Array) -> dict[str, Any]:
    return {
        "coords": torch.from_numpy(coords),
        "features": torch.from_numpy(features[:, None]),
        "target": torch.from_numpy(target),
    }


def item_of_all_pixels(shallow: Pixels, deep: Pixels, mask: Array) -> dict[str, Any]:
    """Return a row for each unmasked pixel."""
    coords = np.column_stack(mask.nonzero())
    return _sparse_item(coords, _tile(shallow, mask)[mask], _tile(deep, mask)[mask])


def _values_at(pixels: Pixels, coords: Array, side: int) -> Array:
    if coords is pixels.coords:
        return pixels.values
    keys, wanted = np.append(_keys(pixels.coords, side), side**2), _keys(coords, side)
    places = keys.searchsorted(wanted)
    values: Array = np.append(pixels.values, np.float32(0))[
        np.where(keys[places] == wanted, places, -1)
    ]
    return values


def item_of_stored_pixels(
    shallow: Pixels, deep: Pixels, usable: Usable | None, side: int, *, only_input: bool
) -> dict[str, Any]:
    """Return a row for each unmasked pixel that the target has, or that the input has."""
    coords = shallow.coords if only_input else deep.coords
    features, target = _values_at(shallow, coords, side), _values_at(deep, coords, side)
    if only_input or usable:
        keep = features != 0 if only_input else np.ones(len(coords), bool)
        if usable:
            keep &= are_usable(coords, usable)
        coords, features, target = coords.compress(keep, axis=0), features[keep], target[keep]
    return _sparse_item(coords, features, target)
