"""Takes the merged reads, drops near copies and small cells, and counts and bins what is left."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from coalesce._common.types import Array
from coalesce.hic._parallel import run_ahead, started
from coalesce.hic._pipeline.distances import by_distance
from coalesce.hic._pipeline.genome import Genome
from coalesce.hic._pipeline.near_copies import without_near_copies
from coalesce.hic._pipeline.reads import LINE_BITS, Reads
from coalesce.hic._pipeline.row_filter import as_pixels
from coalesce.hic._pipeline.rules import Rules
from coalesce.hic._pipeline.stats import count_chromosomes, count_types
from coalesce.hic._pipeline.tally import Tally

if TYPE_CHECKING:
    from coalesce.hic._pipeline.cells import CellFigures
    from coalesce.hic._pipeline.sorted_lines import SortedLines

_SLICE_ROWS, _MAX_SLICES_AT_ONCE = 1 << 17, 8


class _Binned(NamedTuple):
    pixels: Array
    reads: Reads
    tally: Tally
    line_keys: Array | None


class KeptReads:
    """The second half of a job that goes `by_reads`. It corrects the tallies of the first."""

    def __init__(
        self,
        genome: Genome,
        rules: Rules,
        total: Tally,
        by_input: list[Tally],
        lines: "SortedLines | None",
    ) -> None:
        self._genome, self._rules, self._lines = genome, rules, lines
        self._total, self._by_input = total, by_input
        self.figures: CellFigures | None = None

    def pixels(self, merged: Iterator[tuple[Array, Any]]) -> Iterator[tuple[Array, Array]]:
        """Yield the pixels of the reads that stay."""
        # Once the first chunk comes, all input has been read.
        merged = started(merged)
        rules, total, count = self._rules, self._total, len(self._by_input)
        dtype = np.float64 if isinstance(total.total, float) else np.int64
        kept, self._small = np.zeros((2, count), np.int64)
        contacts = np.zeros(count, dtype)
        slices: Iterable[Reads] = (
            rules.packing.unpack(keys[part], [one[part] for one in values])
            for keys, values in merged
            for part in (
                slice(start, start + _SLICE_ROWS) for start in range(0, len(keys), _SLICE_ROWS)
            )
        )
        if rules.max_mismatch:
            slices = without_near_copies(slices, self._genome.target.bins, rules.max_mismatch)
        if rules.cells and total.cells:
            from coalesce.hic._pipeline.cells import CellFigures

            self.figures = CellFigures(total.all_cells(), dtype)
            slices = self._without_small_cells(slices, self.figures)
        slices = (reads for reads in slices if len(reads.one))
        for pixels, reads, tally, keys in run_ahead(self._bin, slices, _MAX_SLICES_AT_ONCE):
            _add_by_input(kept, reads.inputs, reads.rows)
            _add_by_input(contacts, reads.inputs, reads.counts)
            total.add(tally)
            if self._lines and keys is not None:
                self._lines.keep(keys)
            yield pixels, reads.counts
        self._take_back(kept.tolist(), contacts.tolist())

    def _bin(self, reads: Reads) -> _Binned:
        rules, target, tally = self._rules, self._genome.target, Tally()
        bins = target.bins
        chroms = reads.chromosomes(bins)
        ends = zip(chroms, (reads.one, reads.other), strict=True)
        one, other = (bins._locate(chrom, end - bins._origins.take(chrom)) for chrom, end in ends)
        pixels = as_pixels(one, other, bins)
        if rules.cells and rules.cells.has_matrices:
            pixels = np.column_stack([rules.cells.matrix_keys(reads.cells), pixels])
        if rules.measures_distances or rules.counts_stats:
            is_cis, apart = chroms[0] == chroms[1], reads.other - reads.one
            tally.distances = by_distance(is_cis, apart, reads.counts, reads.orientations)
        if rules.counts_stats:
            tally.stats = count_chromosomes(chroms, reads.rows, target.names)
            tally.stats.update(count_types(reads.ranks >> LINE_BITS, reads.rows))
        return _Binned(
            pixels, reads, tally, self._lines.keys_of(reads, chroms) if self._lines else None
        )

    def _without_small_cells(
        self, slices: Iterable[Reads], figures: "CellFigures"
    ) -> Iterator[Reads]:
        """Count for each cell. A cell's first reads are held until they reach the minimum."""
        minimum, held = self._rules.min_cell_contacts, None
        for reads in slices:
            if not len(reads.one):
                continue
            starts = np.flatnonzero(np.diff(reads.cells, prepend=-1))
            is_cis = np.equal(*reads.chromosomes(self._genome.target.bins))
            sums = (
                np.add.reduceat(one, starts)
                for one in (reads.rows, reads.counts, reads.counts * is_cis)
            )
            figures.add(reads.cells[starts], *sums)
            if minimum:
                reads = reads.after(held)
                is_small = figures.contacts[figures.cells.keys.searchsorted(reads.cells)] < minimum
                is_held = is_small & (reads.cells == reads.cells[-1])
                held = reads.at(np.flatnonzero(is_held))
                is_small &= ~is_held
                _add_by_input(self._small, reads.inputs[is_small], reads.rows[is_small])
                reads = reads.at(np.flatnonzero(~(is_small | is_held)))
            yield reads
        if held:
            _add_by_input(self._small, held.inputs, held.rows)

    def _take_back(self, kept: list[int], contacts: list[float]) -> None:
        dropped = Counter[str]()
        for tally, rows, small, left in zip(
            self._by_input, kept, self._small.tolist(), contacts, strict=True
        ):
            own = Counter(duplicate=tally.kept - rows - small, small_cell=small)
            tally.take_back(own, type(tally.total)(left))
            dropped += own
        self._total.take_back(dropped, sum(contacts))
        # The statistics are those of the cells that stay.
        copies = dropped["duplicate"]
        if self.figures and (minimum := self._rules.min_cell_contacts):
            copies = int(self.figures.duplicates[self.figures.contacts >= minimum].sum())
        self._total.stats["total_dups"] += copies


def _add_by_input(totals: Array, inputs: Array, values: Array) -> None:
    if len(totals) == 1:
        totals += values.sum()
    else:
        np.add.at(totals, inputs, values.astype(totals.dtype))
