"""Cuts genomic regions out of a matrix, wherever that is kept."""

import os
import re
from abc import ABC, abstractmethod
from collections.abc import Container, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from coalesce._common.types import Array, Path
from coalesce._common.units import parse_distance
from coalesce.hic._bins import Bins
from coalesce.hic._pipeline.coarsening import sum_pixels
from coalesce.hic._pipeline.genome import stem
from coalesce.hic._read.text.genome import read_regions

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


class Region(NamedTuple):
    """Bases of a chromosome, from 0 and without the end. That is `None` for the chromosome's."""

    chrom: str
    start: int
    end: int | None
    label: str
    """What messages call it."""

    def within(self, numbers: Mapping[str, int], bins: Bins) -> tuple[int, int, int]:
        """Check it, and return its chromosome's number, its start and its end."""
        chrom, start, end, label = self
        if chrom not in numbers:
            raise ValueError(f"{label} names {chrom!r}; the matrix has {[*numbers][:30]}")
        length = int(bins._lengths[numbers[chrom]])
        if start >= (end := length if end is None else end):
            raise ValueError(f"{label} must start before it ends, at {end:,}")
        if end > length:
            raise ValueError(f"{label} ends beyond {chrom}, which has {length:,} bases")
        return numbers[chrom], start, end


def chromosome_numbers(bins: Bins) -> dict[str, int]:
    """Return each chromosome's number by its name as text."""
    return {str(name): number for number, name in enumerate(bins.chromsizes)}


def _parse(region: str, names: Container[str]) -> Region:
    if not isinstance(region, str):
        raise TypeError(f"a region must be text, such as 'chr2:1Mb-3Mb'; got {region!r}")
    # A chromosome's own name may have a colon.
    name, span = region.rsplit(":", 1) if ":" in region and region not in names else (region, "0-")
    first, dash, last = (part.strip() for part in span.partition("-"))
    if not dash:
        raise ValueError(f"write the region {region!r} as NAME or NAME:START-END")
    start = _position(first, f"the start of {region!r}")
    end = _position(last, f"the end of {region!r}") if last else None
    return Region(name if name in names else name.strip(), start, end, f"the region {region!r}")


def bins_of(region: str, bins: Bins) -> range:
    """Return the ids of the bins that a region touches."""
    numbers = chromosome_numbers(bins)
    return bins._touched(*_parse(region, numbers).within(numbers, bins))


def list_regions(given: Path | Iterable[str], bins: Bins) -> list[Region]:
    """Return the regions of a BED file or of a list, not yet checked."""
    numbers = chromosome_numbers(bins)
    if not isinstance(given, (str, os.PathLike)):
        return [_parse(one, numbers) for one in given]
    if not os.path.exists(path := os.fspath(given)):
        if path in numbers or path.rpartition(":")[0] in numbers:
            return [_parse(path, numbers)]
        raise FileNotFoundError(f"{path} does not exist; check the path")
    bed = read_regions(path)
    return [
        Region(name := bed.names[chrom], start, end, f"the region {name}:{start}-{end} of {path}")
        for chrom, start, end in zip(*(one.tolist() for one in bed[2:5]), strict=True)
    ]


def blacklisted(regions: Sequence[Region], bins: Bins) -> list[range]:
    """Return the bins that regions touch. A list for a whole assembly may name more chromosomes."""
    numbers = chromosome_numbers(bins)
    stems = {*map(stem, numbers)}
    # Under another name, a chromosome would go unmasked, and that is an error.
    meant = [one for one in regions if stem(one.chrom) in stems] or regions
    return [bins._touched(*one.within(numbers, bins)) for one in meant]


def _position(text: str, name: str) -> int:
    return parse_distance(text.replace(",", "") if _THOUSANDS.fullmatch(text) else text, name)
