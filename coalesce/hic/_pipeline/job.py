"""The one path from any inputs to sorted, merged pixels."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from typing import TYPE_CHECKING, cast

import numpy as np

from coalesce._common.types import Array, Path
from coalesce._common.units import parse_bases
from coalesce._kernels.runtime.threads import thread_limit
from coalesce.hic._bins import Bins
from coalesce.hic._parallel import started
from coalesce.hic._pipeline import doubts
from coalesce.hic._pipeline.annotations import annotations_on, settle_assembly
from coalesce.hic._pipeline.balancing import Balancer, Settings
from coalesce.hic._pipeline.cell_names import name_inputs
from coalesce.hic._pipeline.chunks import read_chunks
from coalesce.hic._pipeline.distances import STEPS
from coalesce.hic._pipeline.genome import Genome, as_table, list_names
from coalesce.hic._pipeline.kept_reads import KeptReads
from coalesce.hic._pipeline.options import Options, checked_chromsizes, with_even_bins_as_sizes
from coalesce.hic._pipeline.row_filter import FILTER_REASONS, Origin
from coalesce.hic._pipeline.tally import Chunk, Tally
from coalesce.hic._pipeline.triangles import is_mirrored
from coalesce.hic._read.hic import HicHelper
from coalesce.hic._read.inputs import (
    Advance,
    Input,
    MatrixInput,
    layout_of,
    list_resolutions,
    open_inputs,
    open_matrices,
)
from coalesce.hic._read.matrices import Matrix
from coalesce.hic._read.text import formats
from coalesce.hic._read.text.genome import read_bed
from coalesce.hic._read.text.lines import STDIN, LineError
from coalesce.hic._read.text.pairs import column_names
from coalesce.hic._records import Annotations, Header
from coalesce.stream import coalesce_chunks

if TYPE_CHECKING:
    from coalesce.hic._pipeline.cells import CellFigures
    from coalesce.hic._pipeline.sorted_lines import SortedLines

# A job that writes no map needs bins only to draw one.
_BINS_OF_A_PICTURE = 800


class Job:
    """Opened inputs with checked options."""

    def __init__(
        self,
        paths: Sequence[Path | Matrix],
        options: Options,
        helper: HicHelper,
        warn: Callable[[str], object],
    ) -> None:
        """Check the options, read the inputs' headers, and settle the genome."""
        options = with_even_bins_as_sizes(options)
        bin_size = None if options.bin_size is None else parse_bases(options.bin_size)
        self._uris = [
            os.fspath(one) if isinstance(one, (str, os.PathLike)) else one for one in paths
        ]
        self._options, self._helper, self._warn = options, helper, warn
        if not self._uris or self._uris.count(STDIN) > 1:
            raise ValueError("give at least one input, and standard input at most once")
        if options.format not in (None, *formats.FORMATS):
            raise ValueError(
                f"--format must be one of {', '.join(formats.FORMATS)}; got {options.format!r}"
            )
        chromsizes, bed = checked_chromsizes(options.chromsizes), None
        if isinstance(options.bins, Bins):
            chromsizes, bed = chromsizes or options.bins.chromsizes, as_table(options.bins)
        elif options.bins is not None:
            bed = read_bed(os.fspath(options.bins))
        self.genome = Genome(chromsizes, bed)
        self.rules, self.budget = options.rules(), options.budget()
        own_ids = bed and bed.ids is not None and bool((bed.ids != np.arange(len(bed.ids))).any())
        columns = None if options.columns is None else formats.parse_columns(options.columns)
        choice = self._choice = formats.Choice(
            options.format, columns, own_ids, options.keeps_lines
        )
        self.inputs = open_inputs(self._uris, choice, bin_size, helper, options.block_bytes)
        # In an .mcool of uneven bins, a size that it lists names a matrix.
        stored = (
            isinstance(uri, str) and list_resolutions(uri, choice, helper)
            for uri in self._uris
            if bin_size
        )
        is_factor = all(one and one.are_factors and bin_size in one.sizes for one in stored)
        self._settle_columns()
        self._settle_genome(None if is_factor else bin_size)
        names = name_inputs(self.inputs) if self.rules.cells and not self.rules.cell_column else []
        self.assembly = settle_assembly(self.inputs, options.assembly, warn)
        self._origins = [
            Origin(number, names[number] if names else None, self._mirrored(source))
            for number, source in enumerate(self.inputs)
        ]
        self.tally, self.by_input = Tally(), list[Tally]()
        self.lines: SortedLines | None = None
        self.figures: CellFigures | None = None
        if self.rules.cells and names:
            # An input is a cell even if it has no row.
            known = self.rules.cells.identify(names)[0]
            self.tally.cells = [known.at(np.flatnonzero(self.rules.cells.are_listed(known.keys)))]
            self.tally.unlisted_cell = names[0]
            doubts.check_cells(self.tally, self.rules)

    def _settle_columns(self) -> None:
        layouts = [*map(layout_of, self.inputs)]
        has_intervals = self.rules.dedup and any(one and one.format == "bedpe" for one in layouts)
        self.rules = self.rules._replace(has_intervals=has_intervals)
        for source, layout in zip(self.inputs, layouts, strict=True):
            try:
                if self._options.keeps_lines and not self.rules.pairs_columns:
                    self.rules = self.rules._replace(pairs_columns=column_names(layout))
                self.rules.extras(layout)
            except ValueError as error:
                raise ValueError(f"{source.name}: {error}") from None

    def _mirrored(self, source: Input) -> bool | None:
        """A matrix that says it is square can be read twice, and so needs no flag."""
        is_square = isinstance(source, MatrixInput) and source.matrix.is_square
        if self.rules.mirrored is None and is_square:
            return is_mirrored(cast(MatrixInput, source).matrix)
        return self.rules.mirrored

    def _settle_genome(self, bin_size: int | None) -> None:
        for source in self.inputs:
            self.genome.learn(source.chromsizes, source.name)
        stored = [one for one in self.inputs if isinstance(one, MatrixInput)]
        self.has_map = bool(bin_size or stored or self.genome.bed or self._options.needs_bins)
        if not self.has_map:
            least = sum(self.genome.lengths.values()) // _BINS_OF_A_PICTURE
            bin_size = int(STEPS[STEPS.searchsorted(least, "right")])
        self.genome.bin_size = bin_size
        try:
            if bin_size is None and self.genome.bed is None:
                self.genome.adopt([(one.name, one.matrix.bins) for one in stored])
            self.genome.target  # noqa: B018 (built now, so that its faults come before the work)
        except ValueError as error:
            raise ValueError(f"{self.inputs[0].name}: {error}") from None

    @contextmanager
    def run(self, advance: Advance | None = None) -> Iterator[Iterator[tuple[Array, Array]]]:
        """Read every input, and give the merged pixels to consume within the `with` block."""
        options, budget = self._options, self.budget
        if options.threads is not None and options.threads < 1:
            raise ValueError(f"--threads must be at least 1; got {options.threads}")
        with ExitStack() as stack:
            stack.enter_context(thread_limit(options.threads))
            if options.scheduler is None:
                chunks = self._read(advance)
                if options.keeps_lines:
                    # Imported here, as other jobs need not wait for Arrow.
                    from coalesce.hic._pipeline.sorted_lines import SortedLines

                    # The lines get as much as their keys, and sorting both takes the rest.
                    budget = max(2 * budget // 5, 1000)
                    self.lines = SortedLines(
                        self.genome, self.rules.packing, budget, options.tmpdir
                    )
                    chunks = stack.enter_context(closing(self.lines)).numbered(chunks)
                merged = coalesce_chunks(
                    (chunk[:2] for chunk in chunks),
                    reduce=self.rules.reduce,
                    memory=budget,
                    tmpdir=options.tmpdir,
                )
            else:
                # Imported here, as Dask is optional and slow to import.
                from coalesce.hic._pipeline import cluster

                client = stack.enter_context(
                    cluster.connect(options.scheduler, options.tmpdir, options.threads)
                )
                merged = cluster.merge(
                    client,
                    self.inputs,
                    self._origins,
                    self.genome,
                    self.rules,
                    budget,
                    self._account,
                    advance,
                )
            stack.enter_context(closing(merged))
            kept = KeptReads(self.genome, self.rules, self.tally, self.by_input, self.lines)
            if self.rules.by_reads:
                # The merge of the reads is ending by now, and needs only half of the budget.
                merged = coalesce_chunks(
                    kept.pixels(merged), memory=max(budget // 2, 1000), tmpdir=options.tmpdir
                )
                stack.enter_context(closing(merged))
            # The first chunk comes once all input is read, when bins and totals are final.
            pixels, self.figures = started(merged), kept.figures
            doubts.check_cells(self.tally, self.rules)
            self._check_something_is_left()
            for message in doubts.idle_options(self.inputs, self.tally, self.rules, self._choice):
                self._warn(message)
            yield pixels

    def matrices(self) -> dict[int, str]:
        """Return the name of each matrix of an `.scool` by its key, once the inputs are read."""
        if not (self.rules.cells and self.tally.cells):
            return {}
        cells = self.tally.all_cells()
        if self.figures and (minimum := self.rules.min_cell_contacts):
            cells = cells.at(np.flatnonzero(self.figures.contacts >= minimum))
        return self.rules.cells.matrices(cells)

    def header(self, bins: Bins, *, is_annotated: bool = True) -> Header:
        """Describe the result on `bins`, once `run` has read the inputs."""
        if not is_annotated:
            return Header(bins, self.tally.total, Annotations())
        found = self._annotations(bins).with_assembly(self.assembly)
        found = found.without_totals() if self.tally.dropped else found
        # By this, the writer tells whether the pixels have changed since.
        found = found._replace(attributes={**found.attributes, "sum": self.tally.total})
        return Header(bins, self.tally.total, found)

    def balancer(self, bins: Bins, settings: Settings, count: int) -> Balancer:
        """Return one of `count` balancers, which share what the last merge leaves of the budget."""
        memory = self.budget / (4 * count)
        return Balancer(bins, settings, memory, self._options.tmpdir)

    def _annotations(self, bins: Bins) -> Annotations:
        """Attributes and weights describe only a lone matrix."""
        source = self.inputs[0]
        if len(self.inputs) > 1 or not isinstance(source, MatrixInput):
            return Annotations()
        matrix = source.matrix
        if (
            isinstance(uri := self._uris[0], str)
            and bins.bin_size
            and bins.bin_size != matrix.bins.bin_size
        ):
            # A file of several resolutions may have weights for this one too.
            (matrix,) = open_matrices(uri, self._choice, bins.bin_size, self._helper, {})
        is_doubled = matrix.is_square and not self._origins[0].mirrored
        return annotations_on(bins, matrix, is_doubled=is_doubled)

    def _read(self, advance: Advance | None) -> Iterator[Chunk]:
        for source, origin in zip(self.inputs, self._origins, strict=True):
            tally = Tally()
            try:
                for chunk in read_chunks(source, origin, self.genome, self.rules, advance):
                    tally.add(chunk.tally)
                    yield chunk._replace(tally=Tally())
            except LineError as error:
                raise error.within(source.name, tally.lines) from None
            self._account(source, tally)

    def _account(self, source: Input, tally: Tally) -> None:
        """Add a finished input to the totals, unless it looks like a mistake."""
        doubts.check_input(source, tally, self._origins[len(self.by_input)].mirrored, self.genome)
        self.tally.add(tally)
        tally.cells, tally.comments = [], {}
        self.by_input.append(tally)

    def _check_something_is_left(self) -> None:
        dropped = self.tally.dropped
        if not self.tally.kept and dropped.keys() & FILTER_REASONS:
            self._warn("the filters have left no row")
        elif not self.tally.kept and (dropped["unlisted_chromosome"] or dropped["unmapped"]):
            names = list_names([source.name for source in self.inputs])
            if dropped["unlisted_chromosome"]:
                raise ValueError(f"{names}: {doubts.no_row_is_left(self.tally, self.genome)}")
            message = f"{names}: no row is left, as none has both ends mapped"
            # The statistics of a lane that has failed are a result too.
            if not self.rules.packing.has_ranks:
                raise ValueError(message)
            self._warn(message)
