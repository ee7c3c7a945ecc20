"""The one path from any inputs to sorted, merged pixels."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import cached_property
from itertools import chain

import numpy as np

from coalesce._common.types import Array, Path
from coalesce._common.units import parse_bases, parse_bytes
from coalesce._kernels.runtime.threads import thread_limit
from coalesce.hic._bins import Bins
from coalesce.hic._pipeline import advice
from coalesce.hic._pipeline.annotations import annotations_on, settle_assembly
from coalesce.hic._pipeline.balancing import Balancer, Settings
from coalesce.hic._pipeline.binning import FILTER_REASONS
from coalesce.hic._pipeline.cells import cell_key, name_inputs
from coalesce.hic._pipeline.chunks import Origin, read_chunks
from coalesce.hic._pipeline.copies import bin_distinct_reads
from coalesce.hic._pipeline.genome import Genome, as_table, list_names
from coalesce.hic._pipeline.options import Options, checked_chromsizes, with_even_bins_as_sizes
from coalesce.hic._pipeline.tally import Tally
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
from coalesce.hic._read.text import formats
from coalesce.hic._read.text.genome import read_bed
from coalesce.hic._read.text.lines import STDIN, LineError
from coalesce.hic._records import ASSEMBLY, Annotations, Header
from coalesce.stream import coalesce_chunks

_MIN_PLAUSIBLE_BYTES = 10**7


class Job:
    """Opened inputs with checked options."""

    def __init__(
        self,
        paths: Sequence[Path],
        options: Options,
        helper: HicHelper,
        warn: Callable[[str], object],
    ) -> None:
        """Check the options, read the inputs' headers, and settle the genome."""
        options = with_even_bins_as_sizes(options)
        bin_size = None if options.bin_size is None else parse_bases(options.bin_size)
        self._uris = [os.fspath(path) for path in paths]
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
        self.rules = options.rules()
        own_ids = bed and bed.ids is not None and bool((bed.ids != np.arange(len(bed.ids))).any())
        columns = None if options.columns is None else formats.parse_columns(options.columns)
        choice = self._choice = formats.Choice(options.format, columns, own_ids)
        self.inputs = [
            source
            for uri in self._uris
            for source in open_inputs(uri, choice, bin_size, helper, options.block_bytes)
        ]
        # In an .mcool of uneven bins, a size that it lists names a matrix.
        stored = (list_resolutions(uri, choice, helper) for uri in self._uris if bin_size)
        is_factor = all(one and one.are_factors and bin_size in one.sizes for one in stored)
        self._settle_genome(None if is_factor else bin_size)
        for source in self.inputs:
            try:
                self.rules.extras(layout_of(source))
            except ValueError as error:
                raise ValueError(f"{source.name}: {error}") from None
        is_cell = options.has_cells and options.cell_column is None
        cells = name_inputs(self.inputs) if is_cell else [None] * len(self.inputs)
        self._origins = [Origin(*numbered) for numbered in enumerate(cells)]
        self.tally = Tally(cells={cell_key(name): name for name in cells if name})
        self.by_input: list[Tally] = []

    def _settle_genome(self, bin_size: int | None) -> None:
        for source in self.inputs:
            self.genome.learn(source.chromsizes, source.name)
        self.genome.bin_size = bin_size
        try:
            if bin_size is None and self.genome.bed is None:
                stored = [one for one in self.inputs if isinstance(one, MatrixInput)]
                self.genome.adopt([(one.name, one.matrix.bins) for one in stored])
            self.genome.target  # noqa: B018 (built now, so that its faults come before the work)
        except ValueError as error:
            raise ValueError(f"{self.inputs[0].name}: {error}") from None

    @contextmanager
    def run(self, advance: Advance | None = None) -> Iterator[Iterator[tuple[Array, Array]]]:
        """Read every input, and give the merged pixels to consume within the `with` block."""
        options = self._options
        if options.threads is not None and options.threads < 1:
            raise ValueError(f"--threads must be at least 1; got {options.threads}")
        budget = parse_bytes(options.memory)
        if budget < _MIN_PLAUSIBLE_BYTES and str(options.memory).strip()[-1].isdigit():
            self._warn(f"--memory has no unit, so it is {budget:,} bytes; write it as in 4000MB")
        with ExitStack() as stack:
            stack.enter_context(thread_limit(options.threads))
            if options.scheduler is None:
                merged = coalesce_chunks(
                    self._read(advance),
                    reduce=self.rules.reduce,
                    memory=budget,
                    tmpdir=options.tmpdir,
                )
            else:
                # Imported here, as Dask is optional and slow to import.
                from coalesce.hic._pipeline import cluster

                client = stack.enter_context(cluster.connect(options.scheduler, options.tmpdir))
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
            if self.rules.dedup:
                # The merge of the reads is ending by now, and needs only half of the budget.
                pixels = bin_distinct_reads(
                    merged, self.genome, self.rules, self.tally, self.by_input
                )
                merged = coalesce_chunks(
                    pixels, memory=max(budget // 2, 1000), tmpdir=options.tmpdir
                )
                stack.enter_context(closing(merged))
            # The first chunk comes once all input is read, when bins and totals are final.
            first = next(merged, None)
            self._check_something_is_left()
            for message in chain(
                advice.about_names(self.inputs, self.genome),
                advice.about_options(self.inputs, self.tally, self.rules, self._choice),
            ):
                self._warn(message)
            chunks = chain([first] if first else [], merged)
            del first
            yield chunks

    def header(self, bins: Bins, *, is_annotated: bool = True) -> Header:
        """Describe the result on `bins`, once `run` has read the inputs."""
        if not is_annotated:
            return Header(bins, self.tally.total, Annotations())
        found, assembly = self._annotations(bins), self._assembly
        stated = {**found.attributes, ASSEMBLY: assembly} if assembly else found.attributes
        return Header(bins, self.tally.total, found._replace(attributes=stated))

    def balancer(self, bins: Bins, count: int) -> Balancer:
        """Return one of `count` balancers, which share what the last merge leaves of the budget."""
        memory = parse_bytes(self._options.memory) / (4 * count)
        return Balancer(bins, Settings(), memory, self._options.tmpdir)

    @cached_property
    def _assembly(self) -> str | None:
        """Settled once, so that several resolutions draw one warning."""
        return settle_assembly(self.inputs, self._options.assembly, self._warn)

    def _annotations(self, bins: Bins) -> Annotations:
        """Attributes and weights describe only a lone matrix."""
        source = self.inputs[0]
        if len(self.inputs) > 1 or not isinstance(source, MatrixInput):
            return Annotations()
        matrix = source.matrix
        if bins.bin_size and bins.bin_size != matrix.bins.bin_size:
            # A file of several resolutions may have weights for this one too.
            (matrix,) = open_matrices(self._uris[0], self._choice, bins.bin_size, self._helper)
        is_doubled = matrix.is_square and not self.rules.mirrored
        return annotations_on(bins, matrix, is_doubled=is_doubled)

    def _read(self, advance: Advance | None) -> Iterator[tuple[Array, Array]]:
        for source, origin in zip(self.inputs, self._origins, strict=True):
            tally = Tally()
            try:
                for chunk in read_chunks(source, origin, self.genome, self.rules, advance):
                    tally.add(chunk.tally)
                    yield chunk.coords, chunk.counts
            except LineError as error:
                raise error.within(source.name, tally.lines) from None
            self._account(source, tally)

    def _account(self, source: Input, tally: Tally) -> None:
        """Add a finished input to the totals, and warn of what looks like a mistake."""
        self.tally.add(tally)
        self.by_input.append(tally)
        for message in advice.about_input(source, tally, self.rules):
            self._warn(f"{source.name}: {message}")
        if not tally.kept and tally.dropped["unlisted_chromosome"] and len(self.inputs) > 1:
            names = advice.both_sets_of_names(tally, self.genome)
            self._warn(f"{source.name}: no row is left; {names}")

    def _check_something_is_left(self) -> None:
        dropped = self.tally.dropped
        if not self.tally.kept and dropped.keys() & FILTER_REASONS:
            self._warn("the filters have left no row")
        elif not self.tally.kept and (dropped["unlisted_chromosome"] or dropped["unmapped"]):
            raise ValueError(
                f"{list_names([source.name for source in self.inputs])}: no row is left; "
                f"{advice.both_sets_of_names(self.tally, self.genome)}. "
                "Pass --chromsizes with the rows' names"
            )
