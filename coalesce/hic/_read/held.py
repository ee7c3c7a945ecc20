"""A map in memory, as an input."""

from collections.abc import Iterator, Sequence
from typing import Any

from coalesce._common.types import Array
from coalesce.hic._read.matrices import StoredPixels, stored_pixels
from coalesce.hic._records import Annotations, Header

_PART_PIXELS = 1 << 19


class HeldMatrix:
    """Follows `Matrix`, with no path."""

    path, is_square = "", False

    def __init__(self, name: str, coords: Array, counts: Array, header: Header) -> None:
        self.name, self.bins = name, header.bins
        self._coords, self._counts, self._annotations = coords, counts, header.annotations

    def annotations(self, *, with_weights: bool = True) -> Annotations:
        """Return the map's attributes and balancing weights."""
        found = self._annotations
        return found if with_weights else found._replace(weights={}, columns={})

    def other_pixel_columns(self) -> list[str]:
        """It has none."""
        return []

    def parts(self) -> list[Any]:
        """Return pieces of the pixels."""
        starts = range(0, len(self._counts), _PART_PIXELS)
        return [slice(start, start + _PART_PIXELS) for start in starts]

    def read(self, parts: Sequence[Any]) -> Iterator[StoredPixels]:
        """Yield the pixels of each part."""
        for rows in parts:
            one, other = self._coords[rows].T.copy()
            yield stored_pixels(one, other, self._counts[rows])
