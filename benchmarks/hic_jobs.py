"""Hi-C jobs as whole processes, beside cooler and pairtools. They need about 25 GB of disk."""

import subprocess
import sys
from contextlib import chdir, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import h5py
import numpy as np
from harness import process, row, table, times

ROOT = Path(__file__).resolve().parent.parent
sys.path.append(str(ROOT / "examples"))
from simulate_pairs import simulate  # noqa: E402

# About the size and shape of the human genome.
GENOME = {f"chr{n + 1}": (240 - 10 * n) * 10**6 for n in range(23)}
PEERS = ROOT / ".venv-peers"
PATH = f"{Path(sys.executable).parent}:{PEERS}/bin"
RUNS = 3
CLOAD = "cooler cload pairs -c1 2 -p1 3 -c2 4 -p2 5"
RESOLUTIONS = (50_000, 250_000, 1_000_000)
WHOLE_JOB = (
    "raw.pairs.gz --dedup --min-mapq 30 --min-distance 1kb --bin-size 50kb,250kb,1Mb --balance"
)
# Through pipes, so that nothing is compressed or written on the way, and with both cores.
CHAIN = f"""
    pairtools select 'int(mapq1) >= 30 and int(mapq2) >= 30 and \
(chrom1 != chrom2 or abs(pos1 - pos2) >= 1000)' raw.pairs.gz |
    pairtools flip -c sizes | pairtools sort --nproc 2 | pairtools dedup --max-mismatch 0 |
    {CLOAD} sizes:50000 - base.cool
    cooler zoomify -r {",".join(map(str, RESOLUTIONS))} --balance -n 2 -o theirs.mcool base.cool
"""


@contextmanager
def _workplace():
    with TemporaryDirectory() as folder, chdir(folder):
        Path("sizes").write_text("".join(f"{name}\t{end}\n" for name, end in GENOME.items()))
        yield


def _shell(script):
    return process("bash", "-c", f"set -eo pipefail; PATH={PATH}:$PATH; {script}")


def _ours(arguments):
    return _shell(f"coalesce contacts --force {arguments}")


def _check_equal(one, other):
    with h5py.File(one) as ours, h5py.File(other) as theirs:
        for group in [f"resolutions/{size}" for size in ours.get("resolutions", ())] or ["."]:
            for name in ("bin1_id", "bin2_id", "count"):
                assert np.array_equal(*(file[group]["pixels"][name] for file in (ours, theirs)))
            if "weight" in ours[group]["bins"]:
                weights = (file[group]["bins/weight"][:] for file in (ours, theirs))
                np.testing.assert_allclose(*weights, rtol=1e-6)


def _cell(measured, output):
    seconds, peak = measured
    return f"{seconds:.1f} s; {peak / 1e6:,.0f} MB; {output.stat().st_size / 1e6:.1f} MB"


def _versus(case, arguments, script, suffix=".cool"):
    """Race a job of ours with a script that writes `theirs` with the same suffix."""
    outputs, runs = [Path(name + suffix) for name in ("ours", "theirs")], []
    for _ in range(RUNS):
        outputs[1].unlink(missing_ok=True)
        runs.append((_ours(f"{arguments} -o {outputs[0]}"), _shell(script)))
    _check_equal(*outputs)
    best = [min(side) for side in zip(*runs, strict=True)]
    row(case, *map(_cell, best, outputs), times(best[1][0] / best[0][0]))


def _table(title):
    table(title, "Job", "Ours: time; peak; file", "Theirs: time; peak; file", "Speed-up")


def against_cooler(_device):
    _table("Hi-C, against cooler")
    with _workplace():
        simulate("in.pairs", 10**7, GENOME, seed=1)
        _ours("in.pairs --bin-size 10kb -o second.cool")
        simulate("in.pairs", 10**7, GENOME)
        subprocess.run(["gzip", "--keep", "--fast", "in.pairs"], check=True)
        lean = "--chunksize 1000000 --storage-options compression=gzip,compression_opts=1"
        for case, source, options in (
            ("10 M pairs to a 10 kb `.cool`", "in.pairs", ""),
            ("the same from gzip", "in.pairs.gz", ""),
            ("from text, with cooler at level 1 and in small chunks", "in.pairs", lean),
        ):
            theirs = f"{CLOAD} {options} sizes:10000 {source} theirs.cool"
            _versus(case, f"{source} --bin-size 10kb", theirs)
        Path("ours.cool").rename("first.cool")
        both = "first.cool second.cool"
        _versus("merging two of those", both, f"cooler merge theirs.cool {both}")


def against_the_chain(_device):
    if not (PEERS / "ready").exists():
        print("\nThe section `raw` is skipped, as it needs pairtools; run `make peers`.")
        return
    _table("Hi-C, against pairtools and cooler")
    with _workplace():
        simulate("raw.pairs.gz", 10**7, GENOME, raw=True)
        _versus("10 M raw pairs to a balanced `.mcool`", WHOLE_JOB, CHAIN, ".mcool")


def pairs_files(_device):
    _table("Sorted pairs without copies, and their statistics")
    job = "raw.pairs --dedup --max-mismatch 3 --pairs ours.pairs.gz --stats ours.stats"
    chain = """pairtools flip -c sizes raw.pairs | pairtools sort --nproc 2 |
        pairtools dedup --output-stats theirs.stats -o theirs.pairs.gz"""
    with _workplace():
        simulate("raw.pairs", 10**7, GENOME, raw=True)
        ours, theirs = min(_ours(job) for _ in range(RUNS)), _shell(chain)
        # pairtools misses a copy now and then, at the edge of a chunk.
        counts = [
            int(subprocess.getoutput(f"gzip -dc {one}.pairs.gz | grep -vc '^#'"))
            for one in ("ours", "theirs")
        ]
        assert 0 <= counts[1] - counts[0] < counts[0] / 10**4
        cells = _cell(ours, Path("ours.pairs.gz")), _cell(theirs, Path("theirs.pairs.gz"))
        row("10 M raw pairs", *cells, times(theirs[0] / ours[0]))
        for rows in (10**7, 10**8):
            simulate("raw.pairs", rows, GENOME, raw=True)
            cell = _cell(_ours(f"{job} --memory 1GB"), Path("ours.pairs.gz"))
            row(f"{rows // 10**6} M with `--memory 1GB`", cell, "", "")


def barcodes(_device):
    table("5,000 cells to an `.scool`", "Input", "Time; peak; file")
    job = "--dedup --cell-column barcode --min-cell-contacts 100 --bin-size 1Mb -o out.scool"
    with _workplace():
        simulate("all.pairs", 10**7, GENOME, raw=True, cells=5000)
        _shell("awk '/^#/ || substr($11, 3) + 0 < 5000' all.pairs > cells.pairs")
        for case, name in (
            ("their 7 M pairs", "cells"),
            ("with 3 M more, on 500,000 barcodes", "all"),
        ):
            row(
                case,
                _cell(min(_ours(f"{name}.pairs {job}") for _ in range(RUNS)), Path("out.scool")),
            )


def beyond_memory(_device):
    columns = "Rows", "`--memory`", "Seconds", "Peak, MB", "Time against the first"
    table("Raw pairs, deduplicated, to a 1 kb `.cool`", *columns)
    with _workplace():
        first = None
        for rows, budgets in ((10**7, ["1GB"]), (10**8, ["1GB", "1TB"])):
            simulate("raw.pairs", rows, GENOME, raw=True)
            for memory in budgets:
                job = f"raw.pairs --dedup --bin-size 1kb --memory {memory} -o {memory}.cool"
                seconds, peak = min(_ours(job) for _ in range(RUNS))
                first = first or seconds
                cells = f"{seconds:.1f}", f"{peak / 1e6:,.0f}", times(seconds / first)
                row(f"{rows // 10**6} M", memory, *cells)
        _check_equal("1GB.cool", "1TB.cool")
