"""Sets aside the rows that cannot be binned, and puts the others into a chunk."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from coalesce._common.types import Array
from coalesce.hic._bins import GAP, Bins
from coalesce.hic._pipeline import triangles
from coalesce.hic._pipeline.reads import LINE_BITS, Reads
from coalesce.hic._pipeline.rules import Rules
from coalesce.hic._pipeline.tally import Chunk, Tally
from coalesce.hic._read.text.spans import Names
from coalesce.hic._records import are_valid_counts, exact_sum

if TYPE_CHECKING:
    from coalesce.hic._pipeline.cells import CellCounts

_UNMAPPED_NAMES = ("!", ".", "*")
_UNLISTED, UNMAPPED = -1, -2
FILTER_REASONS = {"other_pair_type", "low_mapq", "too_close", "unlisted_cell", "small_cell"}
SKIP_ADVICE = "correct it, or pass --skip-invalid to drop such rows"


class RowError(ValueError):
    """A fault in a row, counted from 0 among those being binned."""

    def __init__(self, message: str, row: int) -> None:
        super().__init__(message, row)
        self.message, self.row = message, row


class Origin(NamedTuple):
    """An input's number, its cell's name if it is a cell, and its own value of `mirrored`."""

    number: int
    cell: str | None
    mirrored: bool | None


class Target:
    """The bins that rows go into."""

    def __init__(self, bins: Bins, unbounded: frozenset[str] = frozenset()) -> None:
        """`unbounded` names chromosomes of unknown length: beyond their bins is a gap."""
        self.bins = bins
        self.names = list(bins.chromsizes)
        self.numbers = dict.fromkeys(_UNMAPPED_NAMES, UNMAPPED)
        self.numbers |= {name: number for number, name in enumerate(self.names)}
        self.is_unbounded = np.array([name in unbounded for name in self.names])

    @cached_property
    def name_ranks(self) -> Array:
        """Each chromosome's place in the order of their names."""
        return np.argsort(sorted(range(len(self.names)), key=self.names.__getitem__))


class RowFilter:
    """Drops rows, each for the first reason that applies to it, and bins the rest."""

    def __init__(self, size: int, target: Target, rules: Rules, origin: Origin) -> None:
        self.target, self.rules, self._origin = target, rules, origin
        self.unclipped: list[Array] = []
        """What `chromosomes` found, with negative numbers for ends that have none."""
        self._cells: tuple[CellCounts, Array] | None = None
        self.keep = np.ones(size, bool)
        self.tally = Tally()
        self._fault: RowError | None = None

    def drop(self, rows: Array, reason: str) -> None:
        """Drop and count the flagged rows."""
        if rows.any() and (count := np.count_nonzero(rows & self.keep)):
            self.tally.dropped[reason] += int(count)
            self.keep &= ~rows

    def refuse(self, rows: Array, explain: Callable[[int], str], *, skippable: bool = True) -> None:
        """Drop the flagged rows, and unless told to skip them, fail on the earliest in the end."""
        if not rows.any() or not (flagged := rows & self.keep).any():
            return
        row = int(flagged.argmax())
        is_earliest = self._fault is None or row < self._fault.row
        if is_earliest and not (skippable and self.rules.skip_invalid):
            self._fault = RowError(explain(row) + (f"; {SKIP_ADVICE}" if skippable else ""), row)
        self.drop(rows, "invalid")

    def chromosomes(self, *ends: Names) -> list[Array]:
        """Return the target's number for each end's chromosome, dropping rows that have none."""
        numbers = []
        for codes, distinct in ends:
            known = [self.target.numbers.get(name, _UNLISTED) for name in distinct]
            self.tally.unlisted |= {n for n, k in zip(distinct, known, strict=True) if k < 0}
            numbers.append(np.array(known, np.int64).take(codes))
        self.unclipped = numbers
        if self.tally.unlisted:
            lowest = np.minimum(*numbers)
            self.drop(lowest == UNMAPPED, "unmapped")
            self.drop(lowest == _UNLISTED, "unlisted_chromosome")
            numbers = [np.maximum(number, 0) for number in numbers]
        return numbers

    def choose_cells(self, columns: Sequence[Any] = ()) -> Array | bool:
        """Find each row's cell, in `columns` or as the input's. Flag those that are listed."""
        if (choice := self.rules.cells) is None:
            return True
        cells, numbers = choice.identify(columns or [self._origin.cell])
        self._cells = cells, (numbers := np.broadcast_to(numbers, len(self.keep)))
        is_listed = choice.are_listed(cells.keys)
        if not is_listed.all():
            self.tally.unlisted_cell = cells.name(int(is_listed.argmin()))
            self.drop(~is_listed.take(numbers), "unlisted_cell")
        if (lacking := choice.lack_a_matrix(cells)).any():
            self.refuse(
                lacking.take(numbers),
                lambda row: choice.explain_lack(cells, numbers[row]),
                skippable=not choice.table,
            )
            is_listed &= ~lacking
        self.tally.cells = [cells.at(np.flatnonzero(is_listed))]
        return is_listed.take(numbers)

    def locate(self, chrom: Array, position: Array, base: int = 0) -> Array:
        """Return the bins of positions that count from `base`."""
        lengths, offset = self.target.bins._lengths.take(chrom), position - base
        if (outside := (offset < 0) | (offset >= lengths)).any():

            def explain(row: int) -> str:
                hint = " (--zero-based accepts 0)" if position[row] == 0 else ""
                return (
                    f"position {position[row]} is outside {self.target.names[chrom[row]]}, "
                    f"which runs from {base} to {lengths[row] - 1 + base}{hint}"
                )

            self.drop((offset >= lengths) & self.target.is_unbounded[chrom], "outside_bins")
            self.refuse(outside, explain)
            offset[outside] = 0
        return self.target.bins._locate(chrom, offset)

    def locate_whole(self, chrom: Array, start: Array, end: Array) -> Array:
        """Return the bins of intervals that were binned before, and so cannot be split."""
        bins = self.target.bins
        ids = self.locate(chrom, start)
        last = np.clip(end, 1, bins._lengths.take(chrom)) - 1
        self.refuse(
            bins._locate(chrom, last) != ids,
            lambda row: (
                f"the bin {self.target.names[chrom[row]]}:{start[row]}-{end[row]} straddles the "
                "bins asked for; use a bin size that is a multiple of the input's"
            ),
            skippable=False,
        )
        return ids

    def kept(self, column: Array) -> Array:
        """Return the entries of the rows that are left."""
        # Quicker than indexing by the flags, whose branches cannot be predicted.
        return column.compress(self.keep) if self.tally.dropped else column

    def finish(
        self,
        ids: list[Array],
        side: Array,
        counts: Array | None,
        stored: tuple[list[Array], Bins] | None = None,
        *,
        is_matrix: bool = False,
    ) -> Chunk:
        """Fold the rows that are left. `side` is positive below the diagonal and 0 on it.

        `stored` are the input's own ids and bins. Only a binned file may have negative floats.
        """
        if counts is not None:
            given, is_signed = counts, is_matrix and counts.dtype.kind == "f"
            rule = "finite" if is_signed else "finite and not negative"
            self.refuse(
                ~are_valid_counts(counts, signed=is_matrix),
                lambda row: f"the count is {given[row]}, but must be {rule}",
            )
        if self._fault:
            raise self._fault
        bins, tally = self.target.bins, self.tally
        if bins.bin_size is None:
            self.drop(np.minimum(*ids) == GAP, "outside_bins")
        if counts is not None or self.rules.mirrored:
            tally.triangles = triangles.measure(
                *(stored or (ids, bins)),
                side * self.keep if tally.dropped else side,
                np.ones(len(side), np.int32) if counts is None else counts,
            )
        if self.rules.mirrored:
            self.drop(side > 0, "mirror_copy")
        coords = as_pixels(self.kept(ids[0]), self.kept(ids[1]), bins)
        tally.kept = len(coords)
        counts = np.ones(tally.kept, np.int32) if counts is None else self.kept(counts)
        tally.total = exact_sum(counts)
        if counts.dtype.kind != "f" and tally.total < 2**31:
            counts = counts.astype(np.int32, copy=False)
        if (
            self._cells
            and self.rules.cells
            and self.rules.cells.has_matrices
            and not self.rules.by_reads
        ):
            cells, numbers = self._cells
            matrices = self.rules.cells.matrix_keys(cells.keys).take(self.kept(numbers))
            coords = np.column_stack([matrices, coords])
        return Chunk(coords, counts, tally)

    def as_reads(
        self,
        places: list[Array],
        counts: Array,
        orientations: Array | int,
        types: Array | None = None,
        widths: Sequence[Array] = (),
    ) -> Chunk:
        """Pack the rows that `finish` has left, with its `counts`. The rest has all rows."""
        one, other = map(self.kept, places)
        keys = None
        if self._cells:
            cells, numbers = self._cells[0], self.kept(self._cells[1])
            keys, (listed,) = cells.keys.take(numbers), self.tally.cells
            rows = np.bincount(numbers, minlength=len(cells.keys))
            self.tally.cells = [listed._replace(rows=rows[cells.keys.searchsorted(listed.keys)])]
        ranks = None
        if self.rules.packing.has_ranks:
            ranks = np.zeros(len(one), np.int64) if types is None else self.kept(types) << LINE_BITS
        reads = Reads(
            np.minimum(one, other),
            np.maximum(one, other),
            self.kept(np.broadcast_to(orientations, len(self.keep))),
            np.full(len(one), self._origin.number, np.int32),
            np.ones(len(one), np.int32),
            counts,
            keys,
            ranks,
        )
        return Chunk(*self.rules.packing.pack(reads, [*map(self.kept, widths)]), self.tally)


def as_pixels(one: Array, other: Array, bins: Bins) -> Array:
    """Return pairs of bin ids in the upper triangle."""
    # Narrow ids halve what is sorted and spilled.
    coords = np.empty((len(one), 2), np.int32 if len(bins) < 2**31 else np.int64)
    coords[:, 0], coords[:, 1] = np.minimum(one, other), np.maximum(one, other)
    return coords
