"""Cuts genomic regions out of a matrix, wherever that is kept."""

import re
from abc import ABC, abstractmethod

import numpy as np

from coalesce._common.types import Array
from coalesce._common.units import parse_distance
from coalesce.hic._bins import Bins
from coalesce.hic._pipeline.coarsening import sum_pixels

_THOUSANDS = re.compile(r"\d{1,3}(,\d{3})+(?![\d,]).*")


class ContactMatrix(ABC):
    """What a map in memory and one on disk have in common."""

    bins: Bins

    @abstractmethod
    def block(self, rows: range, columns: range) -> tuple[Array, Array, Array]:
        """Return a block on or above the diagonal."""

    @abstractmethod
    def multipliers(self, name: str) -> Array:
        """Return each bin's factor."""

    def fetch(
        self, region: str, region2: str | None = None, *, balance: str | bool | None = None
    ) -> tuple[Array, Array]:
        """Return the stored pixels between two regions of the symmetric matrix.

        Args:
            region: The rows, such as `"chr2"` or `"chr2:1Mb-3,000,000"`. Positions count from 0
                and exclude the end, and every bin that they touch is included.
            region2: The columns; by default, the same as the rows.
            balance: The name of stored weights to apply, or `True` for `"weight"`. Pixels of masked
                bins are left out.

        Returns:
            `(N, 2)` ascending int64 coordinates that count from each region's first bin, in both
            triangles, and their `(N,)` values.

        Raises:
            TypeError: A region is not text.
            ValueError: It is malformed or lies outside the genome, or there are no such weights.

        Example:
            >>> contacts = Contacts.from_pixels([[1, 2], [2, 2]], [2, 5], Bins({"a": 30}, 10))
            >>> [part.tolist() for part in contacts.fetch("a:10-30")]
            [[[0, 1], [1, 0], [1, 1]], [2, 2, 5]]
        """
        rows = bins_of(region, self.bins)
        columns = rows if region2 is None else bins_of(region2, self.bins)
        coords, values = _any_block(self, rows, columns)
        if not balance:
            return coords, values
        factors = self.multipliers("weight" if balance is True else balance)
        scale = factors[rows.start + coords[:, 0]] * factors[columns.start + coords[:, 1]]
        is_kept = ~np.isnan(scale)
        return coords.compress(is_kept, axis=0), (values * scale)[is_kept]


def _any_block(matrix: ContactMatrix, rows: range, columns: range) -> tuple[Array, Array]:
    """What `block` cannot give, being below the diagonal, is the mirror image of what it can."""
    if columns.start < rows.start:
        coords, values = _any_block(matrix, columns, rows)
        return sum_pixels(np.ascontiguousarray(coords[:, ::-1]), values)[:2]
    above = range(rows.start, min(rows.stop, columns.stop))
    coords, sources, counts = matrix.block(above, columns)
    if rows.stop <= columns.stop or not columns:
        return coords, counts.take(sources)
    below, values = _any_block(matrix, range(above.stop, rows.stop), columns)
    below[:, 0] += len(above)
    return np.concatenate([coords, below]), np.concatenate([counts.take(sources), values])


def bins_of(region: str, bins: Bins) -> range:
    """Return the ids of the bins that a region touches."""
    if not isinstance(region, str):
        raise TypeError(f"a region must be text, such as 'chr2:1Mb-3Mb'; got {region!r}")
    names = list(map(str, bins.chromsizes))
    # A chromosome's own name may have a colon.
    name, span = region.rsplit(":", 1) if ":" in region and region not in names else (region, "0-")
    if (name := name if name in names else name.strip()) not in names:
        raise ValueError(f"the region {region!r} names {name!r}; the matrix has {names[:30]}")
    chrom = names.index(name)
    length = int(bins._lengths[chrom])
    first, dash, last = (part.strip() for part in span.partition("-"))
    if not dash:
        raise ValueError(f"write the region {region!r} as NAME or NAME:START-END")
    start = _position(first, f"the start of {region!r}")
    end = _position(last, f"the end of {region!r}") if last else length
    if start >= end:
        raise ValueError(f"the region {region!r} must start before it ends, at {end:,}")
    if end > length:
        raise ValueError(f"the region {region!r} ends beyond {name}, which has {length:,} bases")
    return bins._touched(chrom, start, end)


def _position(text: str, name: str) -> int:
    return parse_distance(text.replace(",", "") if _THOUSANDS.fullmatch(text) else text, name)
