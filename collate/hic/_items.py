"""Lays out the pixels of a window as tiles, or as rows with coordinates."""

from typing import Any

import numpy as np
import torch

from collate.hic._grid import Array, Window
from collate.hic._scaling import Pixels

Usable = tuple[Array, Array]
"""Whether each row of a window is unmasked, and each column."""


def mask_of(window: Window, usable: Usable | None, side: int) -> Array:
    """Return a square that is false on masked bins, and beyond a region's end."""
    mask = np.zeros((side, side), bool)
    height, width = window.shape
    mask[:height, :width] = True if usable is None else usable[1]
    if usable is not None:
        mask[:height][~usable[0]] = False
    return mask


def are_usable(coords: Array, usable: Usable) -> Array:
    """Flag the pixels whose bins are both unmasked."""
    flags: Array = usable[0].take(coords[:, 0]) & usable[1].take(coords[:, 1])
    return flags


def unmasked(shallow: Pixels, deep: Pixels, usable: Usable) -> tuple[Pixels, Pixels]:
    """Leave out the pixels of masked bins. Coordinates that were shared still are."""
    keep = are_usable(deep.coords, usable)
    target = Pixels(deep.coords.compress(keep, axis=0), deep.values.compress(keep))
    if shallow.coords is deep.coords:
        return Pixels(target.coords, shallow.values.compress(keep)), target
    keep = are_usable(shallow.coords, usable)
    return Pixels(shallow.coords.compress(keep, axis=0), shallow.values.compress(keep)), target


def _keys(coords: Array, side: int) -> Array:
    keys: Array = coords[:, 0] * side + coords[:, 1]
    return keys


def _tiles(shallow: Pixels, deep: Pixels, side: int) -> list[Array]:
    """Return the input and the target, each with one channel."""
    tiles, keys = [], _keys(deep.coords, side)
    for coords, values in (shallow, deep):
        tile = np.zeros((1, side, side), np.float32)
        tile.ravel()[keys if coords is deep.coords else _keys(coords, side)] = values
        tiles.append(tile)
    return tiles


def dense_item(shallow: Pixels, deep: Pixels, mask: Array) -> dict[str, Any]:
    """Return tiles with one channel, given pixels that are all unmasked."""
    tiles = map(torch.from_numpy, (*_tiles(shallow, deep, len(mask)), mask[None]))
    return dict(zip(("input", "target", "mask"), tiles, strict=True))


def _sparse_item(coords: Array, features: Array, target: Array) -> dict[str, Any]:
    return {
        "coords": torch.from_numpy(coords),
        "features": torch.from_numpy(features[:, None]),
        "target": torch.from_numpy(target),
    }


def item_of_all_pixels(shallow: Pixels, deep: Pixels, mask: Array) -> dict[str, Any]:
    """Return a row for each unmasked pixel."""
    coords = np.column_stack(mask.nonzero())
    return _sparse_item(coords, *(tile[0][mask] for tile in _tiles(shallow, deep, len(mask))))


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
    shallow: Pixels, deep: Pixels, side: int, *, only_input: bool
) -> dict[str, Any]:
    """Return a row for each pixel that the target has, or that the input has."""
    coords = shallow.coords if only_input else deep.coords
    features, target = _values_at(shallow, coords, side), _values_at(deep, coords, side)
    if only_input:
        keep = features != 0
        coords, features, target = coords.compress(keep, axis=0), features[keep], target[keep]
    return _sparse_item(coords, features, target)
