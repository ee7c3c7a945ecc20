"""What `coalesce contacts` does once its flags are parsed."""

import json
import sys
from collections.abc import Iterator, Sequence
from math import gcd
from typing import Any

from tqdm import tqdm

from coalesce._common.extras import check_installed
from coalesce._common.types import Array
from coalesce._common.units import parse_bases
from coalesce.hic._pipeline.binning import Rules
from coalesce.hic._pipeline.job import Job
from coalesce.hic._write import drafts as _files
from coalesce.hic._write import output as _output
from coalesce.hic._write import plot as _plot


def convert(
    inputs: Sequence[str],
    output: str,
    *,
    bin_size: str | None,
    chromsizes: str | None,
    bins: str | None,
    format: str | None,
    columns: str | None,
    plot: str | None,
    report: str | None,
    force: bool,
    threads: int | None,
    memory: str,
    tmpdir: str | None,
    scheduler: str | None,
    **rules: bool,
) -> dict[str, Any]:
    """Merge `inputs` into `output`, and return the report."""
    sizes = [] if bin_size is None else sorted(set(map(parse_bases, bin_size.split(","))))
    suffix = _output.check_output(output, sizes)
    if "-" in (plot, report):
        raise ValueError("--plot and --report need the name of a file, not -")
    if plot:
        check_installed("matplotlib", "plot")
    files = [path for path in (output, plot, report) if path and path != "-"]
    with _files.drafts(files, force=force) as drafts:
        job = Job(inputs, gcd(*sizes) or None, chromsizes, bins, format, columns, Rules(**rules))
        _output.check_bins(suffix, job.genome.target.bins)
        size = sum(source.bytes or 0 for source in job.inputs) or None
        with (
            tqdm(
                desc="reading", total=size, unit="B", unit_scale=True, disable=None, leave=False
            ) as bar,
            job.run(threads, memory, tmpdir, scheduler, bar.update) as merged,
        ):
            bar.close()
            picture = _plot.ContactMap(merged.bins) if plot else None
            pixels = 0

            def watched() -> Iterator[tuple[Array, Array]]:
                nonlocal pixels
                quiet = True if output == "-" else None
                with tqdm(
                    desc="writing", unit=" pixels", unit_scale=True, disable=quiet, leave=False
                ) as written:
                    for chunk in merged.slices():
                        pixels += len(chunk[0])
                        written.update(len(chunk[0]))
                        if picture:
                            picture.add(*chunk)
                        yield chunk

            stream = merged._replace(chunks=watched())
            if output == "-":
                _output.write_text(sys.stdout.buffer, stream)
            else:
                with drafts[output].writing() as path:
                    _output.write_file(path, suffix, stream, sizes)

        summary = job.tally.report(pixels)
        if plot and picture:
            with drafts[plot].writing() as path:
                picture.save(path)
        if report:
            with drafts[report].writing() as path, open(path, "w") as file:
                print(json.dumps(summary, indent=2), file=file)
    return summary


def describe(summary: dict[str, Any]) -> str:
    """Return the report as a few lines."""
    dropped = summary["rows_dropped"]
    reasons = ", ".join(
        f"{count:,} {reason.replace('_', ' ')}" for reason, count in dropped.items()
    )
    return (
        f"{summary['rows_read']:,} rows read, {summary['rows_kept']:,} kept, "
        f"{sum(dropped.values()):,} dropped{f' ({reasons})' if reasons else ''}\n"
        f"{summary['pixels']:,} pixels, {summary['contacts']:,} contacts, "
        f"{summary['share_merged']:.1%} of kept rows merged"
    )
