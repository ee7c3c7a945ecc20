"""From input files to output files: the job of `coalesce contacts`."""

import json
import os
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, suppress
from math import gcd
from typing import Any

from coalesce import __version__
from coalesce._common.units import parse_bases
from coalesce._kernels.runtime import threads
from coalesce.hic._bins import Bins
from coalesce.hic._pipeline.balancing import Balancer, check_room, have_room
from coalesce.hic._pipeline.cells import by_cell
from coalesce.hic._pipeline.coarsening import at_resolutions
from coalesce.hic._pipeline.distances import summarize
from coalesce.hic._pipeline.job import Job
from coalesce.hic._pipeline.options import Options
from coalesce.hic._pipeline.passes import plan_passes
from coalesce.hic._read.cool import split_uri
from coalesce.hic._read.hic import HicHelper
from coalesce.hic._read.inputs import Advance, MatrixInput
from coalesce.hic._read.text.lines import STDIN
from coalesce.hic._records import Pixels, in_slices
from coalesce.hic._write.cool import add_weights, write_cells
from coalesce.hic._write.drafts import Draft, drafts
from coalesce.hic._write.output import (
    ANNOTATED,
    check_bins,
    check_output,
    write_file,
    write_standard_output,
)
from coalesce.hic._write.plot import ContactMap, picture_format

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
    balance: bool,
    **options: Any,
) -> dict[str, Any]:
    """Merge `inputs` into `output`, and return the report. `options` are those of `Options`."""
    sizes = [] if bin_size is None else sorted(set(map(parse_bases, bin_size.split(","))))
    suffix = check_output(output, sizes)
    if balance and suffix not in (".cool", ".mcool"):
        raise ValueError(f"--balance needs a .cool or a .mcool to hold its weights, not {output}")
    if options["cell_column"] is not None and suffix != ".scool":
        raise ValueError(f"--cell-column needs an .scool to hold the cells, not {output}")
    options |= {"has_cells": suffix == ".scool", "measures_distances": bool(plot or report)}
    if "-" in (plot, report):
        raise ValueError("--plot and --report need the name of a file, not -")
    plot_format = picture_format(plot) if plot else ""
    paths = [path for path in (output, plot, report) if path and path != "-"]
    _check_inputs_survive([*inputs, options["chromsizes"], options["bins"]], paths)
    with drafts(paths, force=force, flag="--force") as files, closing(HicHelper()) as helper:
        summaries: list[dict[str, Any]] = []
        for wanted in plan_passes(inputs, sizes, Options(**options), helper, suffix == ".mcool"):
            job = Job(inputs, Options(gcd(*wanted) or None, **options), helper, _warn)
            # The finest pass is the one that is drawn and reported.
            draws = bool(plot and not summaries)
            seen = _write_pass(job, wanted, suffix, files.get(output), progress, draws, balance)
            summaries.append({**job.tally.report(seen.pixels), "qc": _quality_control(job)})
            if plot and seen.picture:
                with files[plot].writing() as path:
                    curve = summarize(job.tally.distances)["by_distance"]
                    seen.picture.save(path, plot_format, curve)
        if report:
            with files[report].writing() as path, open(path, "w") as file:
                print(json.dumps(summaries[0], indent=2), file=file)
    return summaries[0]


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


def _warn(message: str) -> None:
    warnings.warn(message, stacklevel=1)


def _check_inputs_survive(inputs: Sequence[str | None], outputs: Sequence[str]) -> None:
    existing = {path: os.stat(path) for path in outputs if os.path.exists(path)}
    for uri in filter(None, inputs if existing else ()):
        with suppress(OSError):
            status = os.fstat(sys.stdin.fileno()) if uri == STDIN else os.stat(split_uri(uri)[0])
            if lost := [path for path, one in existing.items() if os.path.samestat(status, one)]:
                raise ValueError(
                    f"{lost[0]} is also an input, and would be lost; choose another name"
                )


def _write_pass(
    job: Job,
    sizes: Sequence[int],
    suffix: str,
    draft: Draft | None,
    progress: Progress,
    draws: bool,
    balances: bool,
) -> "_Observer":
    """Read the inputs once, and write them at `sizes`: to the draft, or to standard output."""
    for bins, size in zip(_wanted_bins(job, sizes), sizes or [0], strict=True):
        check_bins(suffix, bins, size or bins.bin_size)
        if balances:
            check_room(bins, job.budget)
    with ExitStack() as stack:
        with progress("reading", "B", sum(one.bytes or 0 for one in job.inputs) or None) as advance:
            merged = stack.enter_context(job.run(advance))
        base, wanted = job.genome.target.bins, _wanted_bins(job, sizes)
        headers = [job.header(bins, is_annotated=suffix in ANNOTATED) for bins in wanted]
        seen = _Observer(ContactMap(base) if draws else None)
        chunks = in_slices(merged, headers[0].dtype)
        if draft is None:
            write_standard_output(seen.watch(chunks))
            return seen
        balancers = [
            stack.enter_context(closing(job.balancer(bins, len(wanted))))
            for bins in wanted
            if balances
        ]
        with progress("writing", " pixels", None) as advance, draft.writing() as path:
            chunks = seen.watch(chunks, advance)
            if suffix == ".scool":
                keys = sorted(job.tally.cells)
                write_cells(
                    path, headers[0], [job.tally.cells[key] for key in keys], by_cell(chunks, keys)
                )
                return seen
            chunks = _feeding(balancers, at_resolutions(chunks, base, wanted))
            write_file(path, suffix, headers, chunks, sizes)
            resolutions = (sizes or [base.bin_size or 0]) if suffix == ".mcool" else []
            at_once = len(wanted) if have_room(wanted, job.budget) else 1
            for first in range(0, len(balancers), at_once):
                turn = slice(first, first + at_once)
                weights = threads.run(lambda one: one.weight(_warn), balancers[turn])
                add_weights(path, weights, resolutions[turn])
                del weights
    return seen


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
