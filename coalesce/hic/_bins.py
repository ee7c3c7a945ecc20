"""A genome's bins."""

from collections.abc import Mapping
from itertools import accumulate
from numbers import Real
from typing import Any, cast

import numpy as np

from coalesce._common.pickling import Versioned, public
from coalesce._common.types import Array

MAX_BINS = 10**12
MAX_GENOME_BASES = 10**18
GAP = -1
_MAX_NUMBER = 2**62


def _whole(number: Any, name: str, least: int) -> int:
    if not (isinstance(number, Real) and least <= float(number) <= _MAX_NUMBER and number % 1 == 0):
        raise ValueError(f"{name} must be a whole number from {least} to 2**62; got {number!r}")
    return int(cast(int, number))


def _checked_sizes(chromsizes: Mapping[str, int]) -> dict[str, int]:
    sizes = {name: _whole(size, f"chromsizes[{name!r}]", 0) for name, size in chromsizes.items()}
    if not any(sizes.values()):
        raise ValueError(f"chromsizes must list a chromosome with a length; got {sizes}")
    return sizes


@public("coalesce.hic")
class Bins(Versioned):
    """Bins numbered through the genome, chromosome after chromosome. `len()` counts them.

    Bins of one size are never held as a table, so billions of them take no memory.

    Args:
        chromsizes: Each chromosome's length, in order.
        bin_size: In base pairs. Each chromosome's last bin may be shorter.

    Attributes:
        chromsizes: Each chromosome's length, in order.
        bin_size: The bins' common size, or `None` if they are uneven or have gaps.
        offsets: Each chromosome's first bin, and then the number of bins.

    Raises:
        ValueError: A size is not a positive whole number, or there are more than 10**12 bins
            or 10**18 bases.

    Example:
        >>> bins = Bins({"a": 20, "b": 25}, 10)
        >>> len(bins), [column.tolist() for column in bins.intervals([1, 4])]
        (5, [[0, 1], [10, 20], [20, 25]])
    """

    def __init__(self, chromsizes: Mapping[str, int], bin_size: int) -> None:
        chromsizes, bin_size = _checked_sizes(chromsizes), _whole(bin_size, "bin_size", 1)
        if sum(chromsizes.values()) > MAX_GENOME_BASES:
            raise ValueError(f"the genome is longer than the limit of {MAX_GENOME_BASES:,} bases")
        counts = [-(-length // bin_size) for length in chromsizes.values()]
        if sum(counts) > MAX_BINS:
            raise ValueError(
                f"a bin size of {bin_size} gives {sum(counts):,} bins; the limit is {MAX_BINS:,}. "
                "Use a larger bin size"
            )
        self.chromsizes = chromsizes
        self.bin_size: int | None = bin_size
        self.offsets: Array = np.array([0, *accumulate(counts)], np.int64)
        self._lengths = np.array(list(chromsizes.values()), np.int64)
        self._origins = self._lengths.cumsum() - self._lengths
        # For uneven bins: their starts and ends, with the chromosomes laid end to end.
        self._starts = self._ends = np.empty(0, np.int64)

    @classmethod
    def _from_table(
        cls, chromsizes: Mapping[str, int], chrom: Array, start: Array, end: Array, hint: int = 0
    ) -> "Bins":
        """Return the bins of a sorted table, recognising even ones. `hint` is their likely size."""
        bins = cls(chromsizes, hint or int((end - start).max(initial=1)))
        if len(bins) == len(chrom) and all(
            map(np.array_equal, bins.intervals(), (chrom, start, end))
        ):
            return bins
        bins.bin_size = None
        bins.offsets = np.searchsorted(chrom, np.arange(len(chromsizes) + 1))
        bins._starts, bins._ends = start + bins._origins[chrom], end + bins._origins[chrom]
        return bins

    def __len__(self) -> int:
        return int(self.offsets[-1])

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Bins)
            and len(self.chromsizes) == len(other.chromsizes)
            and self._is_prefix_of(other)
        )

    def __repr__(self) -> str:
        size = f"of {self.bin_size:,} bp" if self.bin_size else "of uneven size"
        return f"Bins({len(self):,} {size} on {len(self.chromsizes)} chromosomes)"

    def intervals(self, ids: Array | list[int] | None = None) -> tuple[Array, Array, Array]:
        """Say where bins lie.

        Args:
            ids: The bins; by default, all.

        Returns:
            Three int64 arrays of the shape of `ids`: the chromosome's number, the start and the
            end.

        Raises:
            TypeError: The ids are not integers.
            IndexError: An id is negative, or beyond the last bin.

        Example:
            >>> [column.tolist() for column in Bins({"a": 20, "b": 25}, 10).intervals([4])]
            [[1], [20], [25]]
        """
        chosen = np.arange(len(self)) if ids is None else self._checked_ids(ids)
        chrom = np.searchsorted(self.offsets, chosen, side="right") - 1
        if self.bin_size is None:
            origin = self._origins[chrom]
            return chrom, self._starts[chosen] - origin, self._ends[chosen] - origin
        start = (chosen - self.offsets[chrom]) * self.bin_size
        return chrom, start, np.minimum(start + self.bin_size, self._lengths[chrom])

    def _locate(self, chrom: Array, position: Array) -> Array:
        """Return the bin, or `GAP`, of 0-based positions within their chromosomes."""
        if self.bin_size is not None:
            ids: Array = self.offsets[chrom] + position // self.bin_size
            return ids
        along = self._origins[chrom] + position
        ids = np.searchsorted(self._starts, along, side="right") - 1
        return np.where((ids >= 0) & (along < self._ends[ids]), ids, GAP)

    def _touched(self, chrom: int, start: int, end: int) -> range:
        """Return the bins that overlap an interval within a chromosome."""
        if self.bin_size is not None:
            first = int(self.offsets[chrom])
            return range(first + start // self.bin_size, first - (-end // self.bin_size))
        origin = self._origins[chrom]
        return range(
            self._ends.searchsorted(origin + start, "right"),
            self._starts.searchsorted(origin + end),
        )

    def _covered(self, chrom: int, start: int, end: int) -> range:
        """Return the bins that lie wholly within an interval of a chromosome."""
        if not (ids := self._touched(chrom, start, end)):
            return ids
        _, starts, ends = self.intervals([ids[0], ids[-1]])
        return range(ids.start + int(starts[0] < start), ids.stop - int(ends[1] > end))

    def _is_prefix_of(self, other: "Bins") -> bool:
        """Return whether these bins are the first ones of `other`, so that ids carry over."""
        return (
            self.bin_size == other.bin_size
            and list(self.chromsizes.items())
            == list(other.chromsizes.items())[: len(self.chromsizes)]
            and np.array_equal(self._starts, other._starts[: len(self._starts)])
            and np.array_equal(self._ends, other._ends[: len(self._ends)])
        )

    def _numbers_in(self, other: "Bins") -> Array:
        """Return each chromosome's number in `other`, or -1."""
        numbers = {name: number for number, name in enumerate(other.chromsizes)}
        return np.array([numbers.get(name, -1) for name in self.chromsizes], np.int64)

    def _checked_ids(self, ids: Array | list[int]) -> Array:
        given = np.asarray(ids)
        if given.size and given.dtype.kind not in "iu" and (given != given // 1).any():
            raise TypeError(f"ids must be integers; got dtype {given.dtype}")
        if given.size and not 0 <= (low := given.min()) <= (high := given.max()) < len(self):
            raise IndexError(f"no bin has the id {low if low < 0 else high}; there are {len(self)}")
        return given.astype(np.int64, copy=False)

    def _check(self) -> None:
        """Refuse bins whose attributes were edited so that they disagree."""
        fresh = Bins(self.chromsizes, self.bin_size or _MAX_NUMBER)
        offsets = fresh.offsets
        if self.bin_size is None:
            offsets = np.searchsorted(self._starts, [*fresh._origins, fresh._lengths.sum()])
        if not (
            np.array_equal(offsets, self.offsets)
            and np.array_equal(fresh._lengths, self._lengths)
            and (self.bin_size is None) == (len(self._starts) > 0)
        ):
            raise ValueError("bins was edited, so its sizes and offsets disagree; build new Bins")

    def _coarsened(self, factor: int) -> "Bins":
        """Return bins that each join `factor` of these, within a chromosome."""
        if self.bin_size is not None:
            return Bins(self.chromsizes, self.bin_size * factor)
        chrom, start, end = self.intervals()
        first = np.flatnonzero((np.arange(len(self)) - self.offsets[chrom]) % factor == 0)
        last = np.append(first[1:], len(self)) - 1
        return Bins._from_table(self.chromsizes, chrom[first], start[first], end[last])
