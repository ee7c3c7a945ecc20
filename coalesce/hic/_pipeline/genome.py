"""Settles the chromosomes and bins of a job from its options and its inputs."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from math import isclose

import numpy as np

from coalesce._common.types import Array
from coalesce.hic._bins import Bins
from coalesce.hic._pipeline.row_filter import Target
from coalesce.hic._read.text.genome import Bed


class Genome:
    """The chromosomes so far. Later inputs only append, so a bin never changes its id.

    Args:
        chromsizes: The user's own list, to which no input adds.
        bed: The user's bin table, which lists the chromosomes if `chromsizes` does not.
    """

    def __init__(self, chromsizes: Mapping[str, int] | None, bed: Bed | None) -> None:
        self.bed, self.is_given = bed, chromsizes is not None
        self.lengths = dict(chromsizes or {})
        self._stated_by = dict.fromkeys(self.lengths, "--chromsizes")
        self.bin_size: int | None = None
        self._uneven: list[Bins] = []
        self._target: Target | None = None
        self._latest: Mapping[str, int] | None = None

    def learn(self, chromsizes: Mapping[str, int], source: str) -> None:
        """Take in the chromosomes of an input."""
        if chromsizes is self._latest:
            return
        self._latest = chromsizes
        if self.lengths and not chromsizes.keys() <= self.lengths.keys():
            self._check_for_other_names(chromsizes, source)
        for name, length in chromsizes.items():
            if name not in self.lengths and not self.is_given:
                self.lengths[name], self._stated_by[name], self._target = length, source, None
            elif self.lengths.get(name, length) != length:
                raise ValueError(
                    f"{source}: {name} has length {length}, but {self.lengths[name]} in "
                    f"{self._stated_by[name]}; use inputs and sizes of one assembly"
                )

    def _check_for_other_names(self, chromsizes: Mapping[str, int], source: str) -> None:
        """Refuse a known chromosome under another name, also if it is of another assembly."""
        absent = {name: size for name, size in self.lengths.items() if name not in chromsizes}
        new = {name: size for name, size in chromsizes.items() if name not in self.lengths}
        by_stem = {stem(name): name for name in absent}
        twins = [
            (name, twin)
            for name, size in new.items()
            if (twin := by_stem.get(stem(name))) and isclose(size, absent[twin], rel_tol=0.1)
        ]
        if not twins and len(new) == len(chromsizes):
            # Accessions share nothing with `chr1` but its length. One length may agree by chance.
            by_length = {size: name for name, size in absent.items()}
            alike = {
                size: (name, by_length[size]) for name, size in new.items() if size in by_length
            }
            twins = [*alike.values()] if len(alike) > 1 else []
        for name, twin in twins[:1]:
            raise ValueError(
                f"{source}: {name} seems to be the chromosome that {self._stated_by[twin]} calls "
                f"{twin}; make the names agree, or if they are two, list both in --chromsizes"
            )

    def adopt(self, stored: Sequence[tuple[str, Bins]]) -> None:
        """With no bins asked for, use those of the binned inputs."""
        if not stored:
            raise ValueError(
                "no input has bins of its own; pass --bin-size, such as 10kb, or --bins"
            )
        sizes = {bins.bin_size: name for name, bins in stored}
        if len(sizes) > 1:
            found = ", ".join(f"{name} has {size or 'uneven bins'}" for size, name in sizes.items())
            raise ValueError(
                f"the inputs differ in bin size ({found}); pass a --bin-size that all divide"
            )
        (self.bin_size,) = sizes
        self._uneven = [bins for _, bins in stored]

    @property
    def target(self) -> Target:
        """The bins for the chromosomes so far."""
        self._target = self._target or self._build_target()
        return self._target

    def _build_target(self) -> Target:
        lengths, unbounded = self.lengths, frozenset[str]()
        if self.bed is not None:
            listed = self.bed_bins[0].chromsizes
            if not self.is_given:
                lengths = {name: self.lengths.get(name, end) for name, end in listed.items()}
                unbounded = frozenset(listed) - frozenset(self.lengths)
            if too_long := [name for name, end in listed.items() if end > lengths.get(name, end)]:
                raise ValueError(
                    f"{self.bed.path}: the bins of {too_long[0]} run past its length of "
                    f"{lengths[too_long[0]]}; use bins and inputs of one assembly"
                )
        if not lengths:
            raise ValueError("no input lists its chromosomes; pass --chromsizes FILE")
        if self.bin_size is not None:
            return Target(Bins(lengths, self.bin_size), unbounded)
        return Target(_rearranged(self._uneven or [self.bed_bins[0]], lengths), unbounded)

    @cached_property
    def bed_bins(self) -> tuple[Bins, Array]:
        """The BED's bins, sorted, and the bin of each of its rows."""
        if self.bed is None:
            raise ValueError("the ids of a HiC-Pro matrix are those of its BED; pass it as --bins")
        _, names, chrom, start, end, _ = self.bed
        ends = np.zeros(len(names), np.int64)
        np.maximum.at(ends, chrom, end)
        order = np.lexsort((start, chrom))
        lengths = dict(zip(names, ends.tolist(), strict=True))
        return Bins._from_table(lengths, chrom[order], start[order], end[order]), order.argsort()


def stem(name: str) -> str:
    """Return what the spellings of a chromosome's name have in common."""
    bare = str(name).lower().removeprefix("chr")
    return "m" if bare == "mt" else bare


def _rearranged(tables: Sequence[Bins], lengths: Mapping[str, int]) -> Bins:
    """Return bins for `lengths`, each chromosome's from the first table that has it."""
    found: dict[str, tuple[Array, Array]] = {}
    for table in tables:
        _, start, end = table.intervals()
        for name, low, high in zip(
            table.chromsizes, table.offsets, table.offsets[1:], strict=False
        ):
            found.setdefault(name, (start[low:high], end[low:high]))
    kept = {name: length for name, length in lengths.items() if name in found}
    if not kept:
        raise ValueError(
            f"the bins are on {list_names(found)}, but the genome has {list_names(lengths)}; "
            "make the names agree"
        )
    starts, ends = zip(*(found[name] for name in kept), strict=True)
    chrom = np.repeat(np.arange(len(kept)), [len(start) for start in starts])
    return Bins._from_table(kept, chrom, np.concatenate(starts), np.concatenate(ends))


def list_names(names: "Mapping[str, object] | Sequence[str]") -> str:
    """Return the first few names, for a message."""
    listed = list(names)
    return ", ".join(listed[:8]) + (f" and {len(listed) - 8} more" if len(listed) > 8 else "")


def as_table(bins: Bins) -> Bed:
    """Return bins as if they had been read from a BED."""
    return Bed("bins", list(bins.chromsizes), *bins.intervals(), None)
