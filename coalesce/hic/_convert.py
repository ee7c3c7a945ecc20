"""From input files to output files: the job of `coalesce contacts`."""

import json
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack
from math import gcd
from typing import Any

from coalesce._common.extras import check_installed
from coalesce._common.units import parse_bases
from coalesce.hic._bins import Bins
from coalesce.hic._pipeline.coarsening import at_resolutions
from coalesce.hic._pipeline.job import Job, Options, open_job
from coalesce.hic._read.inputs import Advance
from coalesce.hic._records import Pixels, in_slices
from coalesce.hic._write.drafts import drafts
from coalesce.hic._write.output import WITH_WEIGHTS, check_bins, check_output, write_file
from coalesce.hic._write.plot import ContactMap
from coalesce.hic._write.tables import write_text

Progress = Callable[[str, str, int | None], AbstractContextManager[Advance]]
"""Follows a stage of the work, given its name, its unit and its total."""


def convert(
    inputs: Sequence[str],
    output: str,
    progress: Progress,
    *,
    bin_size: str | None,
    plot: str | None,
    report: str | None,
    force: bool,
    **options: Any,
) -> dict[str, Any]:
    """Merge `inputs` into `output`, and return the report. `options` are those of `Options`."""
    sizes = [] if bin_size is None else sorted(set(map(parse_bases, bin_size.split(","))))
    suffix = check_output(output, sizes)
    if "-" in (plot, report):
        raise ValueError("--plot and --report need the name of a file, not -")
    if plot:
        check_installed("matplotlib", "plot")
    with ExitStack() as stack:
        paths = [path for path in (output, plot, report) if path and path != "-"]
        files = stack.enter_context(drafts(paths, force=force))
        job = stack.enter_context(open_job(inputs, Options(gcd(*sizes) or None, **options)))
        for bins in _wanted_bins(job, sizes):
            check_bins(suffix, bins)
        with progress("reading", "B", sum(one.bytes or 0 for one in job.inputs) or None) as advance:
            merged = stack.enter_context(job.run(advance))

        base, wanted = job.genome.target.bins, _wanted_bins(job, sizes)
        headers = [job.header(bins, with_weights=suffix in WITH_WEIGHTS) for bins in wanted]
        seen = _Observer(ContactMap(base) if plot else None)
        chunks = in_slices(merged, headers[0].dtype)
        if output == "-":
            write_text(sys.stdout.buffer, seen.watch(chunks))
        else:
            with progress("writing", " pixels", None) as advance, files[output].writing() as path:
                chunks = at_resolutions(seen.watch(chunks, advance), base, wanted)
                write_file(path, suffix, headers, chunks)

        summary = job.tally.report(seen.pixels)
        if plot and seen.picture:
            with files[plot].writing() as path:
                seen.picture.save(path)
        if report:
            with files[report].writing() as path, open(path, "w") as file:
                print(json.dumps(summary, indent=2), file=file)
    return summary


def _wanted_bins(job: Job, sizes: Sequence[int]) -> list[Bins]:
    """The job merges at the sizes' common divisor. Headers in mid-file may still add to it."""
    base = job.genome.target.bins
    return [Bins(base.chromsizes, size) for size in sizes] or [base]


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
