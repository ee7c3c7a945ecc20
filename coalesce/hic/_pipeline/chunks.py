"""Turns what the readers yield into chunks of pixels on the job's bins."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from coalesce._common.types import Array
from coalesce.hic._bins import Bins
from coalesce.hic._parallel import run_ahead
from coalesce.hic._pipeline.binning import bin_pixels, bin_positions
from coalesce.hic._pipeline.genome import Genome
from coalesce.hic._pipeline.row_filter import SKIP_ADVICE, Origin, RowError, RowFilter, Target
from coalesce.hic._pipeline.rules import Rules
from coalesce.hic._pipeline.tally import Chunk
from coalesce.hic._read.inputs import Advance, Input, MatrixInput, TextInput
from coalesce.hic._read.matrices import StoredPixels, choose_resolution
from coalesce.hic._read.text.formats import BY_BIN_ID
from coalesce.hic._read.text.lines import LineError
from coalesce.hic._read.text.sections import Piece, Section

# Each block being parsed takes several times its size, so memory must not grow with the cores.
_MAX_TEXT_BLOCKS_AT_ONCE = 8
_MAX_MATRIX_PARTS_AT_ONCE = 2


class Task(NamedTuple):
    """A Dask worker's share: a byte range, some parts of a matrix, or `None` for everything."""

    span: Any


class _Numbering(NamedTuple):
    """The bins that a file's ids refer to; with a BED, its sorted ids and the bin of each."""

    bins: Bins
    ids: Array | None = None
    targets: Array | None = None

    def translate(self, ids: Array) -> Array:
        if self.ids is None or self.targets is None:
            return ids
        places = np.minimum(np.searchsorted(self.ids, ids), len(self.ids) - 1)
        return np.where(self.ids[places] == ids, self.targets[places], -1)


def read_chunks(
    source: Input,
    origin: Origin,
    genome: Genome,
    rules: Rules,
    advance: Advance | None,
    task: Task | None = None,
) -> Iterator[Chunk]:
    """Yield the pixels of a whole input, or of what a worker's `task` covers.

    A `LineError` counts from the line after those that the chunks' tallies cover.
    """
    rules = rules._replace(mirrored=origin.mirrored)
    if isinstance(source, MatrixInput):
        return _matrix_chunks(source, genome.target, rules, origin, advance, task)
    pieces = _settled_pieces(source, genome, rules, advance, task)
    return run_ahead(
        lambda piece: _bin_piece(*piece, rules, origin), pieces, _MAX_TEXT_BLOCKS_AT_ONCE
    )


def _settled_pieces(
    source: TextInput, genome: Genome, rules: Rules, advance: Advance | None, task: Task | None
) -> Iterator[tuple[Piece | LineError, Target, _Numbering | None]]:
    """Let each header extend the genome, and yield its rows with the bins as they then are."""
    section, numbering = None, None
    for piece in source.pieces(task.span if task else None, advance):
        if isinstance(piece, Piece) and piece.section is not section:
            section = piece.section
            last_header_line, before = max(piece.skipped - 1, 0), genome.target.bins
            if task and not _is_known_to_all_workers(section, source, genome, rules, task):
                piece = LineError(
                    "this header differs from the file's first, which other workers "
                    "cannot know; pass the joined files separately",
                    last_header_line,
                )
            else:
                genome.learn(section.chromsizes, source.name)
                numbering = _numbering(section.layout.format, genome, rules)
                if _moves_earlier_rows(before, genome.target.bins, rules):
                    piece = LineError(
                        "this header lengthens a chromosome of --bins after rows were binned; "
                        "pass --chromsizes, or the joined files separately",
                        last_header_line,
                    )
        yield piece, genome.target, numbering


def _moves_earlier_rows(before: Bins, after: Bins, rules: Rules) -> bool:
    """A chromosome ends with its BED's last bin until a header says more, which shifts the next."""
    if after is before:
        return False
    known = slice(len(before.chromsizes))
    if not np.array_equal(before.offsets[known], after.offsets[known]):
        return True
    # The keys of reads count bases along the genome, and not bins.
    return rules.by_reads and not np.array_equal(before._origins, after._origins[known])


def _is_known_to_all_workers(
    section: Section, source: TextInput, genome: Genome, rules: Rules, task: Task
) -> bool:
    ours, first = section.layout, source.section.layout
    used = first.extras.keys() & rules.extras(first)
    is_alike = (ours.format, ours.columns, ours.origin) == (
        first.format,
        first.columns,
        first.origin,
    ) and all(ours.extras.get(key) == first.extras[key] for key in used)
    is_alike &= section.dialect.separator == source.section.dialect.separator
    is_alike &= ours.names == first.names or not rules.cell_column
    same_columns = task.span is None or is_alike
    return same_columns and (genome.is_given or section.chromsizes.keys() <= genome.lengths.keys())


def _numbering(format: str, genome: Genome, rules: Rules) -> _Numbering | None:
    if format not in BY_BIN_ID:
        return None
    if format == "coo" and genome.bed is None:
        return _Numbering(genome.target.bins)
    bins, of_row = genome.bed_bins
    ids = genome.bed.ids if genome.bed and format == "hicpro-matrix" else np.arange(len(bins))
    if ids is None:
        raise ValueError(
            "the --bins of a HiC-Pro matrix need distinct ids in column 4; pass its own BED"
        )
    order = ids.argsort()
    # HiC-Pro numbers its bins from 1, but its balanced matrices may count from 0.
    first = ids[order[0]] if rules.zero_based else 0
    return _Numbering(bins, ids[order] - first, of_row[order])


def _bin_piece(
    piece: Piece | LineError,
    target: Target,
    numbering: _Numbering | None,
    rules: Rules,
    origin: Origin,
) -> Chunk:
    if isinstance(piece, LineError):
        raise piece
    layout = piece.section.layout
    try:
        extras = rules.extras(layout)
    except ValueError as error:
        raise LineError(str(error), piece.skipped) from None
    parsed = piece.parse(extras)
    if (
        (tag := layout.columns.get("pair_type"))
        and not rules.pair_types
        and tag._replace(kind="text") in extras.values()
    ):
        # A column 8 without a name has only been taken for the type.
        del parsed.columns["pair_type"]
    faults = []
    if parsed.first_fault and not rules.skip_invalid:
        message, line = parsed.first_fault
        faults.append((line, f"{message}; {SKIP_ADVICE}"))
    rows = RowFilter(len(parsed.line_of_row), target, rules, origin)
    try:
        if numbering is None:
            chunk = bin_positions(rows, parsed, layout)
        else:
            shown = [parsed.columns["bin1"], parsed.columns["bin2"]]
            ids, counts = [numbering.translate(column) for column in shown], parsed.columns["count"]
            chunk = bin_pixels(rows, ids, counts, numbering.bins, shown)
    except RowError as error:
        faults.append((int(parsed.line_of_row[error.row]), error.message))
    if faults:
        line, message = min(faults)
        raise LineError(message, piece.skipped + line)
    chunk.tally.comments = {piece.section.comments: None}
    chunk.tally.lines = piece.skipped + parsed.lines
    if parsed.malformed:
        chunk.tally.dropped["invalid"] += parsed.malformed
    return chunk


def _matrix_chunks(
    source: MatrixInput,
    target: Target,
    rules: Rules,
    origin: Origin,
    advance: Advance | None,
    task: Task | None,
) -> Iterator[Chunk]:
    matrix = source.matrix
    parts = matrix.parts() if task is None else task.span
    if matrix.bins.bin_size and target.bins.bin_size:
        choose_resolution(source.name, [matrix.bins.bin_size], target.bins.bin_size)

    def rebin(pixels: StoredPixels) -> Chunk:
        try:
            return bin_pixels(
                RowFilter(len(pixels[1]), target, rules, origin), *pixels, matrix.bins
            )
        except RowError as error:
            where = tuple(int(column[error.row]) for column in pixels[0])
            raise ValueError(f"{source.name}, pixel {where}: {error.message}") from None

    left = source.bytes
    for chunk in run_ahead(rebin, matrix.read(parts), _MAX_MATRIX_PARTS_AT_ONCE):
        if advance:
            advance(step := min(source.bytes // len(parts), left))
            left -= step
        yield chunk
