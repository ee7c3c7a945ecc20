"""Turns the rows of any format into upper-triangle pixels, and sets aside those that cannot be."""

from collections.abc import Callable
from typing import Any

import numpy as np

from coalesce._common.types import Array
from coalesce.hic._bins import GAP, Bins
from coalesce.hic._pipeline import triangles
from coalesce.hic._pipeline.cells import cell_key, is_cell_name
from coalesce.hic._pipeline.distances import by_distance, straddling
from coalesce.hic._pipeline.read_keys import NO_STRAND, read_keys, strand_codes
from coalesce.hic._pipeline.rules import Rules
from coalesce.hic._pipeline.tally import Chunk, Tally
from coalesce.hic._read.text.formats import STRANDS, Layout
from coalesce.hic._read.text.spans import Names
from coalesce.hic._records import are_valid_counts, exact_sum

_UNMAPPED_NAMES = ("!", ".", "*")
_UNLISTED, _UNMAPPED = -1, -2
FILTER_REASONS = {"other_pair_type", "low_mapq", "too_close"}
SKIP_ADVICE = "correct it, or pass --skip-invalid to drop such rows"


class RowError(ValueError):
    """A fault in a row, counted from 0 among those being binned."""

    def __init__(self, message: str, row: int) -> None:
        super().__init__(message, row)
        self.message, self.row = message, row


class Target:
    """The bins that rows go into."""

    def __init__(self, bins: Bins, unbounded: frozenset[str] = frozenset()) -> None:
        """`unbounded` names chromosomes of unknown length: beyond their bins is a gap."""
        self.bins = bins
        self.names = list(bins.chromsizes)
        self.numbers = dict.fromkeys(_UNMAPPED_NAMES, _UNMAPPED)
        self.numbers |= {name: number for number, name in enumerate(self.names)}
        self.is_unbounded = np.array([name in unbounded for name in self.names])


class RowFilter:
    """Drops rows, each for the first reason that applies to it, and bins the rest."""

    def __init__(self, size: int, target: Target, rules: Rules) -> None:
        self.target, self.rules = target, rules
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
        if self.tally.unlisted:
            lowest = np.minimum(*numbers)
            self.drop(lowest == _UNMAPPED, "unmapped")
            self.drop(lowest == _UNLISTED, "unlisted_chromosome")
            numbers = [np.maximum(number, 0) for number in numbers]
        return numbers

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
        return Chunk(coords, counts, tally)


def as_pixels(one: Array, other: Array, bins: Bins) -> Array:
    """Return pairs of bin ids in the upper triangle."""
    # Narrow ids halve what is sorted and spilled.
    coords = np.empty((len(one), 2), np.int32 if len(bins) < 2**31 else np.int64)
    coords[:, 0], coords[:, 1] = np.minimum(one, other), np.maximum(one, other)
    return coords


def bin_positions(columns: dict[str, Any], layout: Layout, target: Target, rules: Rules) -> Chunk:
    """Bin rows that give each end as a position or an interval on a named chromosome."""
    rows = RowFilter(len(columns["chrom1"].codes), target, rules)
    tags = columns.get("pair_type")
    keeps_marked = rules.keep_pcr_duplicates or "DD" in (rules.pair_types or ())
    if tags and "DD" in tags.distinct and not keeps_marked:
        rows.drop(tags.codes == tags.distinct.index("DD"), "pcr_duplicate")
    chroms = rows.chromosomes(columns["chrom1"], columns["chrom2"])
    spans = [(columns[f"start{end}"], columns[f"end{end}"]) for end in "12" if "end1" in columns]
    is_binned = layout.format == "bg2"
    origin = 0 if spans else rules.origin(layout)
    base = 1 if origin is None else origin
    positions = [start if is_binned else start + (stop - start) // 2 for start, stop in spans]
    positions = positions or [columns["pos1"], columns["pos2"]]
    is_cis = chroms[0] == chroms[1]
    side = np.where(is_cis, positions[0] - positions[1], chroms[0] - chroms[1])

    # The filters come first, since a row that they drop need not be valid.
    _apply_filters(rows, columns, is_cis, side)
    for start, stop in spans:
        rows.refuse((start < 0) | (stop < start), _backwards(start, stop))
    if layout.origin == origin == 0:
        # Juicer also takes a chromosome's last base.
        lengths = [target.bins._lengths.take(chrom) for chrom in chroms]
        positions = [at - (at == length) for at, length in zip(positions, lengths, strict=True)]
    if is_binned:
        ids = [rows.locate_whole(chrom, *span) for chrom, span in zip(chroms, spans, strict=True)]
    else:
        ids = [rows.locate(chrom, at, base) for chrom, at in zip(chroms, positions, strict=True)]
    if origin is None:
        _look_for_edges(rows, chroms, positions)
    cells = None if rules.cell_column is None else _cell_keys(rows, columns["cell"])
    strands = [_strands(rows, columns[name]) for name in STRANDS if rules.dedup]
    coords, counts, tally = rows.finish(ids, side, columns.get("count"))
    if rules.dedup:
        origins = target.bins._origins - base
        along = [
            rows.kept(origins.take(chrom) + at) for chrom, at in zip(chroms, positions, strict=True)
        ]
        coords = read_keys(along, list(map(rows.kept, strands)))
    elif rules.measures_distances:
        tally.distances = by_distance(rows.kept(is_cis), rows.kept(side), counts)
        if is_binned:
            start, stop = (np.stack([*map(rows.kept, ends)]) for ends in zip(*spans, strict=True))
            tally.straddling = straddling(rows.kept(is_cis), start, stop, counts)
    if cells is not None:
        coords = np.column_stack([rows.kept(cells), coords])
    return Chunk(coords, counts, tally)


def _look_for_edges(rows: RowFilter, chroms: list[Array], positions: list[Array]) -> None:
    """Note whether the positions look like the starts of bins."""
    bins, tally = rows.target.bins, rows.tally
    # The first few rows nearly always settle it.
    for part in (slice(64), slice(None)):
        chrom, at = (
            np.concatenate([end[part][rows.keep[part]] for end in ends])
            for ends in (chroms, positions)
        )
        if bins.bin_size:
            is_edge = at % bins.bin_size == 0
        else:
            is_edge = np.isin(bins._origins[chrom] + at, bins._starts)
        tally.step = int(np.gcd.reduce(at))
        tally.has_edges, tally.has_only_edges = bool(is_edge.any()), bool(is_edge.all())
        if tally.step == 1 and not tally.has_only_edges:
            break


def _apply_filters(rows: RowFilter, columns: dict[str, Any], is_cis: Array, side: Array) -> None:
    rules = rows.rules
    if rules.pair_types is not None:
        codes, distinct = columns["pair_type"]
        is_other = np.array([name not in rules.pair_types for name in distinct], bool)
        rows.drop(is_other.take(codes), "other_pair_type")
    if rules.min_mapq is not None:
        rows.drop(np.minimum(columns["mapq1"], columns["mapq2"]) < rules.min_mapq, "low_mapq")
    if rules.min_distance is not None:
        rows.drop(is_cis & (np.abs(side) < rules.min_distance), "too_close")


def _strands(rows: RowFilter, names: Names) -> Array:
    def explain(row: int) -> str:
        return f"the strand {names.distinct[names.codes[row]]!r} is not +, -, . or a whole number"

    codes = strand_codes(names)
    rows.refuse(codes == NO_STRAND, explain)
    return codes


def _cell_keys(rows: RowFilter, names: Names) -> Array:
    codes, distinct = names
    is_bad = np.array([not is_cell_name(name) for name in distinct], bool)
    rows.refuse(
        is_bad.take(codes), lambda row: f"{distinct[codes[row]]!r} cannot name a cell in an .scool"
    )
    rows.tally.cells |= {cell_key(name): name for name in distinct if is_cell_name(name)}
    return np.array([cell_key(name) for name in distinct], np.int64).take(codes)


def _backwards(start: Array, stop: Array) -> Callable[[int], str]:
    return lambda row: f"the interval {start[row]}-{stop[row]} must have 0 <= start <= end"


def bin_pixels(
    ids: list[Array],
    counts: Array,
    source: Bins,
    target: Target,
    rules: Rules,
    shown: list[Array] | None = None,
) -> Chunk:
    """Move pixels from the bins `source` to the target's. `shown` are a text file's own ids."""
    rows, given = RowFilter(len(counts), target, rules), ids
    for column, original in zip(ids, shown or ids, strict=True):
        rows.refuse((column < 0) | (column >= len(source)), _no_such_bin(original, len(source)))
    side = np.subtract(*ids, dtype=np.int64)
    if not source._is_prefix_of(target.bins):
        ends = [source.intervals(np.where(rows.keep, column, 0)) for column in ids]
        chroms = rows.chromosomes(*(Names(end[0], list(source.chromsizes)) for end in ends))
        ids = [rows.locate_whole(chrom, *end[1:]) for chrom, end in zip(chroms, ends, strict=True)]
    chunk = rows.finish(ids, side, counts, (given, source), is_matrix=shown is None)
    if rules.measures_distances:
        chrom, start, stop = source.intervals(np.stack([rows.kept(column) for column in given]))
        chunk.tally.distances = by_distance(chrom[0] == chrom[1], start[0] - start[1], chunk.counts)
        chunk.tally.straddling = straddling(chrom[0] == chrom[1], start, stop, chunk.counts)
    return chunk


def _no_such_bin(ids: Array, count: int) -> Callable[[int], str]:
    return lambda row: (
        f"none of the {count} bins has the id {ids[row]} (check the genome and bin size)"
    )
