"""One interface over text files and binned matrices: they yield chunks of pixels."""

import os
from collections.abc import Callable, Iterator
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from coalesce._common.types import Array
from coalesce.hic._bins import Bins
from coalesce.hic._parallel import run_ahead
from coalesce.hic._pipeline import binning as _binning
from coalesce.hic._pipeline.binning import RowError, Rules, Target
from coalesce.hic._pipeline.genome import Genome
from coalesce.hic._pipeline.tally import Chunk
from coalesce.hic._read import matrices as _matrices
from coalesce.hic._read.text import lines, sections, table
from coalesce.hic._read.text.formats import Choice
from coalesce.hic._read.text.lines import LineError
from coalesce.hic._read.text.sections import Piece

Advance = Callable[[int], object]
_HEADER_BLOCK_BYTES = 1 << 16
# Each block being parsed takes several times its size, so memory must not grow with the cores.
_MAX_BLOCKS_AT_ONCE = 8


class Task(NamedTuple):
    """A Dask worker's share: a byte range, some pieces of a matrix, or `None` for everything."""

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


class TextInput:
    """A text file whose first header has been read."""

    def __init__(self, path: str, choice: Choice) -> None:
        self.name, self.choice = lines.label(path), choice
        self.is_file = path != lines.STDIN and os.path.isfile(path)
        self.path = os.path.abspath(path) if self.is_file else path
        self.bytes = os.path.getsize(path) if self.is_file else None
        blocks = lines.read_blocks(path, size=_HEADER_BLOCK_BYTES if self.is_file else None)
        pieces = sections.split_sections(blocks, path, choice)
        first = next(pieces)
        if isinstance(first, LineError):
            raise first.within(self.name, 0)
        self.section = first.section
        self.chromsizes = first.section.chromsizes
        # A pipe cannot be opened again. Files are, so that thousands can be merged.
        self._piped = None if self.is_file else chain([first], pieces)
        if self.is_file:
            blocks.close()

    def _is_known(self, section: sections.Section, genome: Genome, *, whole: bool) -> bool:
        """Return whether a worker can read `section` without telling the others about it."""
        same_columns = whole or section.layout[:2] == self.section.layout[:2]
        return same_columns and (
            genome.is_given or section.chromsizes.keys() <= genome.lengths.keys()
        )

    def chunks(
        self, genome: Genome, rules: Rules, advance: Advance | None = None, task: Task | None = None
    ) -> Iterator[Chunk]:
        """Yield the pixels of all lines, or of those that a worker's `task` covers.

        A `LineError` counts from the line after those that the chunks' tallies cover.
        """
        span = task.span if task else None
        pieces = self._piped or sections.split_sections(
            lines.read_blocks(self.path, span, advance),
            self.path,
            self.choice,
            self.section if span and span[0] else None,
        )

        def jobs() -> Iterator[tuple[Piece | LineError, Target, _Numbering | None]]:
            section, numbering = None, None
            for piece in pieces:
                if isinstance(piece, Piece) and piece.section is not section:
                    section = piece.section
                    if task and not self._is_known(section, genome, whole=span is None):
                        piece = LineError(
                            "this header differs from the file's first, which other workers "
                            "cannot know; pass the joined files separately",
                            max(piece.skipped - 1, 0),
                        )
                    else:
                        genome.learn(section.chromsizes, self.name)
                        numbering = _numbering(section.layout.format, genome)
                yield piece, genome.target, numbering

        ahead = _MAX_BLOCKS_AT_ONCE
        return run_ahead(lambda job: _bin_piece(*job, rules), jobs(), ahead)


def _numbering(format: str, genome: Genome) -> _Numbering | None:
    if format not in ("coo", "hicpro-matrix"):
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
    return _Numbering(bins, ids[order], of_row[order])


def _bin_piece(
    piece: Piece | LineError, target: Target, numbering: _Numbering | None, rules: Rules
) -> Chunk:
    if isinstance(piece, LineError):
        raise piece
    layout = piece.section.layout
    parsed = table.parse(piece.rows, layout.columns, layout.width, exact=numbering is not None)
    faults = []
    if parsed.first_fault and not rules.skip_invalid:
        message, line = parsed.first_fault
        faults.append((line, f"{message}; {_binning.SKIP_ADVICE}"))
    try:
        if numbering is None:
            chunk = _binning.bin_positions(parsed.columns, layout.format, target, rules)
        else:
            shown = [parsed.columns["bin1"], parsed.columns["bin2"]]
            ids, counts = [numbering.translate(column) for column in shown], parsed.columns["count"]
            chunk = _binning.bin_pixels(ids, counts, numbering.bins, target, rules, shown)
    except RowError as error:
        line = error.row if parsed.line_of_row is None else int(parsed.line_of_row[error.row])
        faults.append((line, error.message))
    if faults:
        line, message = min(faults)
        raise LineError(message, piece.skipped + line)
    chunk.tally.lines = piece.skipped + parsed.lines
    if parsed.malformed:
        chunk.tally.dropped["invalid"] += parsed.malformed
    return chunk


class MatrixInput:
    """A binned matrix. `share` is its part of its file's bytes, for the progress bar."""

    def __init__(self, matrix: _matrices.Matrix, share: float) -> None:
        self.matrix, self.name, self.path = matrix, matrix.name, matrix.path
        self.chromsizes = matrix.bins.chromsizes
        self.bytes = int(os.path.getsize(matrix.path) * share)

    def chunks(
        self, genome: Genome, rules: Rules, advance: Advance | None = None, task: Task | None = None
    ) -> Iterator[Chunk]:
        """Yield the pixels of the whole matrix, or of a worker's `task`."""
        matrix, target = self.matrix, genome.target
        tasks = matrix.tasks() if task is None else task.span
        if matrix.bins.bin_size and target.bins.bin_size:
            _matrices.choose_resolution(self.name, [matrix.bins.bin_size], target.bins.bin_size)

        def rebin(pixels: _matrices.Pixels) -> Chunk:
            try:
                return _binning.bin_pixels(*pixels, matrix.bins, target, rules)
            except RowError as error:
                where = tuple(int(column[error.row]) for column in pixels[0])
                raise ValueError(f"{self.name}, pixel {where}: {error.message}") from None

        left = self.bytes
        for chunk in run_ahead(rebin, matrix.read(tasks), 2):
            if advance:
                advance(step := min(self.bytes // len(tasks), left))
                left -= step
            yield chunk


Input = TextInput | MatrixInput


def open_inputs(uri: str, choice: Choice, bin_size: int | None) -> list[Input]:
    """Return what `uri` holds: one input, or one for each cell of an `.scool`."""
    path = _matrices.split_uri(uri)[0]
    if uri != lines.STDIN and not os.path.exists(path):
        raise FileNotFoundError(f"{path} does not exist; check the path")
    if os.path.isdir(path):
        raise IsADirectoryError(f"{path} is a folder; name the files in it")
    if _matrices.is_cool(uri):
        cells = _matrices.open_cool(uri, bin_size)
        return [MatrixInput(cell, 1 / len(cells)) for cell in cells]
    if path.lower().endswith(".hic"):
        return [MatrixInput(_matrices.Hic(path, bin_size), 1)]
    return [TextInput(uri, choice)]
