"""Runs a job, and hands its results to the writers."""

import os
import sys
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple, cast

from coalesce import __version__
from coalesce._kernels.runtime import threads
from coalesce.hic._bins import Bins
from coalesce.hic._pipeline.balancing import Balancer, Settings, check_room, have_room
from coalesce.hic._pipeline.coarsening import at_resolutions
from coalesce.hic._pipeline.distances import by_orientation, summarize
from coalesce.hic._pipeline.job import Job
from coalesce.hic._pipeline.stats import make_table
from coalesce.hic._read.inputs import Advance, MatrixInput
from coalesce.hic._records import Pixels, by_matrix, in_slices
from coalesce.hic._regions import Region, blacklisted, list_regions
from coalesce.hic._write.cool import add_weights, write_cells
from coalesce.hic._write.drafts import Draft
from coalesce.hic._write.output import (
    ANNOTATED,
    check_bins,
    write_file,
    write_standard_output,
)
from coalesce.hic._write.plot import ContactMap, picture_format
from coalesce.hic._write.report import write_report, write_stats

if TYPE_CHECKING:
    from coalesce.hic._pipeline.sorted_lines import SortedLines

Progress = Callable[[str, str, int | None], AbstractContextManager[Advance]]
"""Follows a stage of the work, given its name, its unit and its total."""


class Outputs(NamedTuple):
    """The files to write. `-` is standard output."""

    output: str | None
    pairs: str | None
    stats: str | None
    report: str | None
    plot: str | None


class Balancing(NamedTuple):
    """What `--balance` and its flags ask for."""

    settings: Settings
    blacklist: str | None


class Pass(NamedTuple):
    """One reading of the inputs."""

    job: Job
    outputs: Outputs
    files: Mapping[str, Draft]
    progress: Progress

    def run(self, sizes: list[int], suffix: str, balancing: Balancing | None) -> dict[str, Any]:
        """Write the map at `sizes` and the other outputs, and return the report."""
        job, outputs, regions = self.job, self.outputs, []
        if balancing and balancing.blacklist:
            regions = list_regions(balancing.blacklist, job.genome.target.bins)
            blacklisted(regions, job.genome.target.bins)
        for bins, size in zip(_wanted_bins(job, sizes), sizes or [0], strict=True):
            check_bins(suffix, bins, size or bins.bin_size)
            if balancing:
                check_room(bins, job.budget)
        with ExitStack() as stack:
            total = sum(one.bytes or 0 for one in job.inputs) or None
            with self.progress("reading", "B", total) as advance:
                merged = stack.enter_context(job.run(advance))
            if outputs.pairs:
                self._write_pairs(outputs.pairs)
            seen = _Observer(ContactMap(job.genome.target.bins) if outputs.plot else None)
            with self.progress("writing", " pixels", None) as advance:
                dtype = job.header(job.genome.target.bins, is_annotated=False).dtype
                chunks = seen.watch(in_slices(merged, dtype), advance)
                if outputs.output == "-":
                    with self._to_standard_output():
                        write_standard_output(chunks)
                elif outputs.output:
                    with self.files[outputs.output].writing() as path:
                        self._write_map(path, suffix, sizes, chunks, balancing, regions)
                deque(chunks, maxlen=0)
        return self._write_figures(seen)

    @contextmanager
    def _to_standard_output(self) -> Iterator[Any]:
        """If the reader stops early, as `head` does, any files are still written."""
        try:
            yield sys.stdout.buffer
        except BrokenPipeError:
            if not self.files:
                raise
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())

    def _write_pairs(self, name: str) -> None:
        # Imported here, as other jobs need not wait for Arrow.
        from coalesce.hic._write.pairs import make_header, write_pairs

        job, lines = self.job, cast("SortedLines", self.job.lines)
        chromsizes = job.genome.target.bins.chromsizes
        header = make_header(
            [*job.tally.comments], chromsizes, job.assembly, job.rules.pairs_columns
        )
        with ExitStack() as stack:
            if name == "-":
                file = stack.enter_context(self._to_standard_output())
            else:
                file = stack.enter_context(
                    open(stack.enter_context(self.files[name].writing()), "wb")
                )
            advance = stack.enter_context(self.progress("writing", " pairs", job.tally.kept))
            write_pairs(file, name, header, lines.slices(advance), lines.text_of)
        lines.close()

    def _write_map(
        self,
        path: str,
        suffix: str,
        sizes: list[int],
        chunks: Iterable[Pixels],
        balancing: Balancing | None,
        regions: Sequence[Region],
    ) -> None:
        job = self.job
        base, wanted = job.genome.target.bins, _wanted_bins(job, sizes)
        headers = [job.header(bins, is_annotated=suffix in ANNOTATED) for bins in wanted]
        if suffix == ".scool":
            names = job.matrices()
            write_cells(path, headers[0], [*names.values()], by_matrix(chunks, [*names]))
            return
        with ExitStack() as stack:
            balancers = [
                stack.enter_context(closing(job.balancer(bins, balancing.settings, len(wanted))))
                for bins in wanted
                if balancing
            ]
            chunks = _feeding(balancers, at_resolutions(chunks, base, wanted))
            write_file(path, suffix, headers, chunks, sizes)
            resolutions = (sizes or [base.bin_size or 0]) if suffix == ".mcool" else []
            at_once = len(wanted) if have_room(wanted, job.budget) else 1
            for first in range(0, len(balancers), at_once):
                turn = slice(first, first + at_once)
                weights = threads.run(
                    lambda one: one.weight(warn, blacklisted(regions, one.bins)), balancers[turn]
                )
                add_weights(path, weights, resolutions[turn])
                del weights

    def _write_figures(self, seen: "_Observer") -> dict[str, Any]:
        job, outputs, tally, figures = self.job, self.outputs, self.job.tally, self.job.figures
        report = {**tally.report(seen.pixels), "qc": _quality_control(job)}
        if not job.has_map:
            report |= {"pixels": None, "share_merged": None}
        if outputs.stats:
            with self.files[outputs.stats].writing() as path:
                write_stats(path, make_table(tally.stats, tally.distances))
        if outputs.report:
            with self.files[outputs.report].writing() as path:
                write_report(path, report, figures.records() if figures else None)
        if outputs.plot and seen.picture:
            curves = summarize(tally.distances)["by_distance"], by_orientation(tally.distances)
            cells = (figures.contacts, job.rules.min_cell_contacts) if figures else None
            with self.files[outputs.plot].writing() as path:
                seen.picture.save(path, picture_format(outputs.plot), *curves, cells)
        return report


def _feeding(balancers: Sequence[Balancer], chunks: Iterable[Pixels]) -> Iterator[Pixels]:
    for chunk in chunks:
        if balancers:
            balancers[chunk.matrix].add(chunk.coords, chunk.counts)
        yield chunk


def _wanted_bins(job: Job, sizes: Sequence[int]) -> list[Bins]:
    """The job merges at the sizes' common divisor. Headers in mid-file may still add to it."""
    base = job.genome.target.bins
    return [Bins(base.chromsizes, size) for size in sizes] if len(sizes) > 1 else [base]


class _Observer:
    """Counts and draws pixels on their way to the output."""

    def __init__(self, picture: ContactMap | None) -> None:
        self.picture, self.pixels = picture, 0

    def watch(self, chunks: Iterable[Pixels], advance: Advance | None = None) -> Iterator[Pixels]:
        for chunk in chunks:
            self.pixels += len(chunk.coords)
            if advance:
                advance(len(chunk.coords))
            if self.picture:
                self.picture.add(chunk.coords, chunk.counts)
            yield chunk


def _quality_control(job: Job) -> dict[str, Any]:
    inputs = [
        {"name": source.name, **tally.rows(), "contacts": tally.total}
        for source, tally in zip(job.inputs, job.by_input, strict=True)
    ]
    distances = summarize(job.tally.distances, job.tally.straddling)
    found = {"version": __version__, "deduplicated": job.rules.dedup, "inputs": inputs, **distances}
    # The cells of a file, of which there may be thousands, share their columns.
    matrices = {one.path: one.matrix for one in job.inputs if isinstance(one, MatrixInput)}
    if unread := {name for one in matrices.values() for name in one.other_pixel_columns()}:
        found["pixel_columns_not_copied"] = sorted(unread)
    return found


def warn(message: str) -> None:
    """Tell the user, and go on."""
    warnings.warn(message, stacklevel=1)
