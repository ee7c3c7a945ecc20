"""Turns the rows of any format into upper-triangle pixels, or into reads."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from coalesce._common.types import Array
from coalesce.hic._bins import Bins
from coalesce.hic._pipeline.distances import by_distance, straddling
from coalesce.hic._pipeline.reads import (
    NO_STRAND,
    UNKNOWN_ORIENTATION,
    UNKNOWN_STRAND,
    orientations_of,
    strand_codes,
    type_codes,
)
from coalesce.hic._pipeline.row_filter import UNMAPPED, RowFilter
from coalesce.hic._pipeline.rules import Rules
from coalesce.hic._pipeline.stats import count_types
from coalesce.hic._pipeline.tally import Chunk
from coalesce.hic._read.text.formats import STRANDS, Layout
from coalesce.hic._read.text.pairs import whole_rows
from coalesce.hic._read.text.spans import Names
from coalesce.hic._read.text.table import Table


def bin_positions(rows: RowFilter, table: Table, layout: Layout) -> Chunk:
    """Bin rows that give each end as a position or an interval on a named chromosome."""
    columns, target, rules = table.columns, rows.target, rows.rules
    tags, is_marked = columns.get("pair_type"), False
    keeps_marked = rules.keep_pcr_duplicates or "DD" in (rules.pair_types or ())
    if tags and "DD" in tags.distinct and not keeps_marked:
        rows.drop(is_marked := tags.codes == tags.distinct.index("DD"), "pcr_duplicate")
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
    for is_dropped, reason in _filters(rules, columns, is_cis, side):
        rows.drop(is_dropped, reason)
    is_listed = rows.choose_cells([one for key, one in columns.items() if key.startswith("cell")])
    if rules.counts_stats:
        _count_unusable(rows, columns, positions[0] - positions[1], is_listed, is_marked)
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
    # As in pairtools, ends at one place stay as they are.
    is_flipped = side > 0
    orientations: Array | int = UNKNOWN_ORIENTATION
    if "strand1" in columns:
        one, other = (_strands(rows, columns[name]) for name in STRANDS)
        orientations = orientations_of(one, other, is_flipped)
    chunk = rows.finish(ids, side, columns.get("count"))
    if rules.measures_distances and is_binned:
        start, stop = (np.stack([*map(rows.kept, ends)]) for ends in zip(*spans, strict=True))
        chunk.tally.straddling = straddling(rows.kept(is_cis), start, stop, chunk.counts)
    if not rules.by_reads:
        if rules.measures_distances:
            oriented = rows.kept(np.broadcast_to(orientations, len(side)))
            chunk.tally.distances = by_distance(
                rows.kept(is_cis), rows.kept(side), chunk.counts, oriented
            )
        return chunk

    origins = target.bins._origins - base
    places = [origins.take(chrom) + at for chrom, at in zip(chroms, positions, strict=True)]
    types = type_codes(tags, is_flipped) if tags and rules.packing.has_ranks else None
    widths = []
    if rules.has_intervals:
        both = [stop - start for start, stop in spans] or [np.zeros_like(side)] * 2
        widths = [np.where(is_flipped, *both[::-1]), np.where(is_flipped, *both)]
    chunk = rows.as_reads(places, chunk.counts, orientations, types, widths)
    if not rules.pairs_columns:
        return chunk
    flips = is_flipped.astype(np.int8)
    if tags and types is not None:
        flips += types != type_codes(tags, np.zeros_like(is_flipped))
    # Swapping the two halves of a barcode would name another cell.
    fixed = [one.position for one in rules.extras(layout).values() if one.kind == "text"]
    return chunk._replace(lines=whole_rows(table, layout, rows.keep, rows.kept(flips), fixed))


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


def _filters(
    rules: Rules, columns: dict[str, Any], is_cis: Array, side: Array
) -> Iterator[tuple[Array, str]]:
    """Flag the rows that each filter drops."""
    if rules.pair_types is not None:
        codes, distinct = columns["pair_type"]
        is_other = np.array([name not in rules.pair_types for name in distinct], bool)
        yield is_other.take(codes), "other_pair_type"
    if rules.min_mapq is not None:
        yield np.minimum(columns["mapq1"], columns["mapq2"]) < rules.min_mapq, "low_mapq"
    if rules.min_distance is not None:
        yield is_cis & (np.abs(side) < rules.min_distance), "too_close"


def _count_unusable(
    rows: RowFilter, columns: dict[str, Any], apart: Array, is_listed: Array | bool, is_marked: Any
) -> None:
    """The statistics also have the unmapped rows and the marked copies that pass the filters."""
    if not rows.tally.dropped.keys() & {"unmapped", "pcr_duplicate"}:
        return
    one, other = rows.unclipped
    passes, side = np.ones(len(one), bool) & is_listed, np.where(one == other, apart, one - other)
    for is_dropped, _ in _filters(rows.rules, columns, one == other, side):
        passes &= ~is_dropped
    unmapped_ends = np.add(one == UNMAPPED, other == UNMAPPED, dtype=np.int8) * passes
    for key, flags in (
        ("total_unmapped", unmapped_ends == 2),
        ("total_single_sided_mapped", unmapped_ends == 1),
        ("total_dups", passes & is_marked & (np.minimum(one, other) >= 0)),
    ):
        rows.tally.stats[key] += int(np.count_nonzero(flags))
    if tags := columns.get("pair_type"):
        rows.tally.stats += count_types(type_codes(tags, side > 0)[unmapped_ends > 0])


def _strands(rows: RowFilter, names: Names) -> Array:
    def explain(row: int) -> str:
        return f"the strand {names.distinct[names.codes[row]]!r} is not +, -, . or a whole number"

    codes = strand_codes(names)
    if rows.rules.dedup or rows.rules.counts_stats:
        rows.refuse(codes == NO_STRAND, explain)
        return codes
    return np.where(codes == NO_STRAND, np.int8(UNKNOWN_STRAND), codes)


def _backwards(start: Array, stop: Array) -> Callable[[int], str]:
    return lambda row: f"the interval {start[row]}-{stop[row]} must have 0 <= start <= end"


def bin_pixels(
    rows: RowFilter, ids: list[Array], counts: Array, source: Bins, shown: list[Array] | None = None
) -> Chunk:
    """Move pixels from the bins `source` to the target's. `shown` are a text file's own ids."""
    target, rules, given = rows.target, rows.rules, ids
    rows.choose_cells()
    for column, original in zip(ids, shown or ids, strict=True):
        rows.refuse((column < 0) | (column >= len(source)), _no_such_bin(original, len(source)))
    side = np.subtract(*ids, dtype=np.int64)
    if not source._is_prefix_of(target.bins):
        ends = [source.intervals(np.where(rows.keep, column, 0)) for column in ids]
        chroms = rows.chromosomes(*(Names(end[0], list(source.chromsizes)) for end in ends))
        ids = [rows.locate_whole(chrom, *end[1:]) for chrom, end in zip(chroms, ends, strict=True)]
    chunk = rows.finish(ids, side, counts, (given, source), is_matrix=shown is None)
    if not (rules.measures_distances or rules.by_reads):
        return chunk
    chrom, start, stop = source.intervals(np.where(rows.keep, given, 0))
    is_cis = chrom[0] == chrom[1]
    if rules.measures_distances:
        spans = (one.compress(rows.keep, axis=1) for one in (start, stop))
        chunk.tally.straddling = straddling(rows.kept(is_cis), *spans, chunk.counts)  # type: ignore[call-arg]
    if rules.by_reads:
        origins = target.bins._origins.take(source._numbers_in(target.bins))
        return rows.as_reads([*origins.take(chrom) + start], chunk.counts, UNKNOWN_ORIENTATION)
    chunk.tally.distances = by_distance(
        rows.kept(is_cis), rows.kept(start[0] - start[1]), chunk.counts
    )
    return chunk


def _no_such_bin(ids: Array, count: int) -> Callable[[int], str]:
    return lambda row: (
        f"none of the {count} bins has the id {ids[row]} (check the genome and bin size)"
    )
