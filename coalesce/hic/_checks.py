"""The rules of `Contacts`. Its arrays can be edited, so whatever relies on a rule checks again."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from coalesce._common.checks import check_row_count
from coalesce._common.types import Array
from coalesce.hic._bins import Bins
from coalesce.hic._records import MAX_TOTAL, check_total, exact_sum

_SLICE_ROWS = 1 << 16


def as_array(given: Any, name: str, kinds: str) -> Array:
    """Return numbers of these dtype kinds as a plain array of int64 or float64."""
    if np.ma.is_masked(given):
        raise ValueError(f"{name} has masked entries; drop or fill them first")
    if hasattr(given, "detach"):
        # A tensor, which may have a gradient, a device or a dtype that NumPy lacks.
        given = given.detach().cpu()
        given = given.double() if given.is_floating_point() else given
    array = np.asarray(given)
    if array.size and array.dtype.kind not in kinds:
        wanted = "real numbers" if "f" in kinds else "integers"
        raise TypeError(f"{name} must hold {wanted}; got dtype {array.dtype}")
    if array.dtype.kind == "u" and array.max(initial=0) > MAX_TOTAL:
        raise ValueError(f"{name} holds {array.max()}, which overflows int64")
    is_float = array.dtype.kind == "f" and "f" in kinds
    return array.astype(np.float64 if is_float else np.int64, copy=False)


def as_coords(given: Any) -> Array:
    """Return bin ids as int64. An empty list counts as no pixels."""
    coords = as_array(given, "coords", "iu")
    return coords.reshape(0, 2) if coords.shape == (0,) else coords


def check_shapes(coords: Array, counts: Array, name: str = "counts") -> None:
    """Require two bin ids and a count for each pixel."""
    if coords.ndim != 2 or coords.shape[1] != 2:
        raise ValueError(f"coords must have shape (N, 2); got {coords.shape}")
    if counts.shape != coords.shape[:1]:
        raise ValueError(
            f"{name} has shape {counts.shape}; it must be ({len(coords)},), one per row of coords"
        )


def _check_bins(bins: Bins) -> None:
    if not isinstance(bins, Bins):
        raise TypeError(f"bins must be Bins; got {type(bins).__name__}")
    bins._check()


def checked_loose_pixels(coords: Any, values: Any, bins: Bins) -> tuple[Array, Array]:
    """Return pixels that may be in any order, with floats for values if any is negative."""
    _check_bins(bins)
    coords, values = as_coords(coords), as_array(values, "values", "biuf")
    values = values[:, 0] if values.shape[1:] == (1,) else values
    check_shapes(coords, values, "values")
    check_row_count(len(coords), "coords")
    if len(coords) and not 0 <= coords.min() <= coords.max() < len(bins):
        place = int(((coords < 0) | (coords >= len(bins))).any(axis=1).argmax())
        raise ValueError(
            f"coords[{place}] is {coords[place].tolist()}; "
            f"coords must be ids from 0 to {len(bins) - 1}"
        )
    values = values.astype(float, copy=False) if values.min(initial=0) < 0 else values
    _check_counts(values, "values")
    return coords, values


def check_pixels(coords: Array, counts: Array, bins: Bins) -> None:
    """Require distinct, ascending pixels of the upper triangle, with counts that can be stored."""
    _check_bins(bins)
    check_shapes(coords, counts)
    for start in range(0, len(coords), _SLICE_ROWS):
        # Slices overlap by a row, so that every two neighbours are compared.
        row, column = coords[start : start + _SLICE_ROWS + 1].T
        ascends = (row[1:] > row[:-1]) | ((row[1:] == row[:-1]) & (column[1:] > column[:-1]))
        for breaks, first, rule in (
            (row > column, start, "lie in the upper triangle"),
            ((row < 0) | (column >= len(bins)), start, f"be ids from 0 to {len(bins) - 1}"),
            (
                ~ascends,
                start + 1,
                "be distinct and ascending, as `Contacts.from_pixels` makes them",
            ),
        ):
            if breaks.any():
                place = first + int(breaks.argmax())
                raise ValueError(f"coords[{place}] is {coords[place].tolist()}; coords must {rule}")
    _check_counts(counts)


def _check_counts(counts: Array, name: str = "counts") -> None:
    is_float = counts.dtype.kind == "f"
    total: float = 0
    for start in range(0, len(counts), _SLICE_ROWS):
        part = counts[start : start + _SLICE_ROWS]
        if (invalid := ~np.isfinite(part) if is_float else part < 0).any():
            place = start + int(invalid.argmax())
            rule = "be finite" if is_float else "not be negative, unless they are floats"
            raise ValueError(f"{name}[{place}] is {counts[place]}; {name} must {rule}")
        with np.errstate(over="ignore"):
            total += exact_sum(np.abs(part) if is_float else part)
    check_total(total)


def checked_weights(weights: Mapping[str, Any], bins: Bins) -> dict[str, Array]:
    """Return a float for each bin under each name."""
    found = {}
    for name, given in weights.items():
        if (
            not isinstance(name, str)
            or name in ("", ".", "chrom", "start", "end")
            or not name.isprintable()
            or "/" in name
        ):
            raise ValueError(f"weights cannot be named {name!r} in a bin table; rename them")
        found[name] = as_array(given, f"weights[{name!r}]", "biuf").astype(float, copy=False)
        if found[name].shape != (len(bins),):
            raise ValueError(
                f"weights[{name!r}] has shape {found[name].shape}; it must be ({len(bins)},), "
                "one per bin"
            )
    return found
