"""From input files to output files: the job of `coalesce contacts`."""

import os
import sys
from collections.abc import Sequence
from contextlib import closing, suppress
from math import gcd
from typing import Any

from coalesce.hic._pass import Balancing, Outputs, Pass, Progress, warn
from coalesce.hic._pipeline.balancing import Settings
from coalesce.hic._pipeline.job import Job
from coalesce.hic._pipeline.ladders import Ladder, levels_from, parse_ladders
from coalesce.hic._pipeline.options import Options
from coalesce.hic._pipeline.passes import plan_passes
from coalesce.hic._read.cool import split_uri
from coalesce.hic._read.hic import HicHelper
from coalesce.hic._read.text.lines import STDIN
from coalesce.hic._write.drafts import drafts
from coalesce.hic._write.output import (
    check_output,
)
from coalesce.hic._write.plot import picture_format


def convert(
    inputs: Sequence[str],
    outputs: Outputs,
    progress: Progress,
    *,
    bin_size: str | None,
    force: bool,
    balance: bool,
    cis_only: bool,
    blacklist: str | None,
    **given: Any,
) -> dict[str, Any]:
    """Make all outputs of `inputs`, and return the report. `given` are fields of `Options`."""
    ladders = parse_ladders(bin_size)
    suffix = _check_outputs(outputs, ladders, balance)
    if not balance and (cis_only or blacklist):
        raise ValueError(f"{'--blacklist' if blacklist else '--cis-only'} needs --balance")
    balancing = Balancing(Settings(cis_only=cis_only), blacklist) if balance else None
    options = Options(
        has_matrices=suffix == ".scool",
        needs_bins=bool(outputs.output),
        keeps_lines=bool(outputs.pairs),
        counts_stats=bool(outputs.stats),
        measures_distances=bool(outputs.plot or outputs.report),
        measures_strands=bool(outputs.plot),
        **given,
    )
    paths = [path for path in outputs if path and path != "-"]
    tables = (given[name] for name in ("chromsizes", "bins", "cells"))
    _check_inputs_survive([*inputs, *tables, blacklist], paths)
    starts, written, reports = sorted({one.sizes[0] for one in ladders}), set[int](), []
    with drafts(paths, force=force, flag="--force") as files, closing(HicHelper()) as helper:
        for wanted in plan_passes(inputs, starts, options, helper, suffix == ".mcool"):
            if wanted and written.issuperset(wanted):
                continue
            job = Job(inputs, options._replace(bin_size=gcd(*wanted) or None), helper, warn)
            bases = sum(job.genome.target.bins.chromsizes.values())
            sizes = sorted(levels_from(wanted, ladders, bases) - written) if suffix else []
            written.update(sizes)
            reports.append(Pass(job, outputs, files, progress).run(sizes, suffix, balancing))
            # The finest pass is the one that is drawn and reported.
            outputs = Outputs(outputs.output, None, None, None, None)
    return reports[0]


def _check_outputs(outputs: Outputs, ladders: Sequence[Ladder], balances: bool) -> str:
    """Return the suffix that decides the format of the map, if there is one."""
    output = outputs.output
    suffix = check_output(output, sorted({one.sizes[0] for one in ladders})) if output else ""
    if output and suffix != ".mcool" and any(one.climbs_from for one in ladders):
        raise ValueError(f"{output} holds one bin size, not a ladder; write a .mcool instead")
    if balances and suffix not in (".cool", ".mcool"):
        where = f"not {output}" if output else "so pass -o"
        raise ValueError(f"--balance needs a .cool or a .mcool to hold its weights, {where}")
    if "-" in (outputs.plot, outputs.report, outputs.stats):
        raise ValueError("--plot, --report and --stats need the name of a file, not -")
    if output == outputs.pairs == "-":
        raise ValueError("-o and --pairs cannot both write to standard output; name a file")
    if outputs.plot:
        picture_format(outputs.plot)
    return suffix


def _check_inputs_survive(inputs: Sequence[str | None], outputs: Sequence[str]) -> None:
    existing = {path: os.stat(path) for path in outputs if os.path.exists(path)}
    for uri in filter(None, inputs if existing else ()):
        with suppress(OSError):
            status = os.fstat(sys.stdin.fileno()) if uri == STDIN else os.stat(split_uri(uri)[0])
            if lost := [path for path, one in existing.items() if os.path.samestat(status, one)]:
                raise ValueError(
                    f"{lost[0]} is also an input, and would be lost; choose another name"
                )
