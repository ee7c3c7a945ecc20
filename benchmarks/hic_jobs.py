"""Hi-C jobs as whole processes, beside cooler and hictkpy. Writes about 6 GB of temporary files."""

import subprocess
import sys
import tempfile
from pathlib import Path

import cooler
import h5py
import hictkpy
import numpy as np
import torch
from harness import process, race, row, table, times, versus, versus_table

from coalesce.hic import read_contacts
from collate.hic import ContactWindows

sys.path.append(str(Path(__file__).parent.parent / "examples"))
from simulate_pairs import simulate

# About the size and shape of the human genome.
GENOME = {f"chr{n + 1}": (240 - 10 * n) * 10**6 for n in range(23)}
OURS = [sys.executable, "-m", "coalesce", "contacts", "--force"]
COOLER = Path(sys.executable).with_name("cooler")
RUNS = 3
WINDOWS = 200


def _check_equal(*paths):
    with h5py.File(paths[0]) as one, h5py.File(paths[1]) as other:
        for name in ("bin1_id", "bin2_id", "count"):
            assert np.array_equal(one["pixels"][name], other["pixels"][name])


def _versus_cooler(case, ours, theirs, outputs):
    """Ours runs before and after cooler; the best time and the highest peak count."""
    mine = [process(*OURS, *ours)]
    their_seconds, their_peak = process(COOLER, *theirs)
    mine += [process(*OURS, *ours) for _ in range(RUNS - 1)]
    _check_equal(*outputs)
    seconds, peak = min(run[0] for run in mine), max(run[1] for run in mine)
    cells = (
        f"{s:.1f} s, {b / 1e6:.0f} MB" for s, b in ((seconds, peak), (their_seconds, their_peak))
    )
    row(case, *cells, times(their_seconds / seconds), f"{peak / their_peak:.0%}")


def windows(_device):
    """Windows in shuffled order, as training asks for them, of a file that cooler wrote."""
    versus_table(f"{WINDOWS} random 64-bin windows at 10 kb")
    with tempfile.TemporaryDirectory() as name:
        pairs, ours, theirs = (
            f"{name}/{file}" for file in ("in.pairs", "ours.cool", "theirs.cool")
        )
        simulate(pairs, 10**7, GENOME)
        read_contacts(pairs, bin_size="10kb").save(ours)
        source = cooler.Cooler(ours)
        cooler.create_cooler(theirs, source.bins()[:], source.pixels()[:], ordered=True)
        _race_windows(theirs)


def _race_windows(path):
    in_memory, on_disk = ContactWindows(read_contacts(path), 64), ContactWindows(path, 64)
    chosen = np.random.default_rng(0).permutation(len(in_memory))[:WINDOWS].tolist()
    regions = ["{chrom}:{start}-{end}".format(**in_memory[index]["info"]) for index in chosen]
    file = hictkpy.File(path)

    def check(items, matrices):
        for item, matrix in zip(items, matrices, strict=True):
            dense = torch.zeros(matrix.shape).index_put_(tuple(item["coords"].T), item["target"])
            assert np.array_equal(dense, matrix)

    peers = {"hictkpy": lambda: [file.fetch(region).to_numpy() for region in regions]}
    versus("from memory", race(lambda: [in_memory[i] for i in chosen], peers, check), peers)
    versus("from the file", race(lambda: [on_disk[i] for i in chosen], peers, check), peers)


def against_cooler(_device):
    table("Hi-C, whole processes", "Job", "Ours", "cooler", "Speed-up", "Memory")
    with tempfile.TemporaryDirectory() as name:
        pairs, sizes, ours, theirs, second = (
            Path(name, file) for file in ("a.pairs", "sizes", "ours.cool", "theirs.cool", "b.cool")
        )
        sizes.write_text("".join(f"{chrom}\t{length}\n" for chrom, length in GENOME.items()))
        simulate(pairs, 10**7, GENOME, seed=1)
        process(*OURS, pairs, "--bin-size", "10kb", "-o", second)
        simulate(pairs, 10**7, GENOME)
        subprocess.run(["gzip", "--keep", "--fast", pairs], check=True)
        cload = ["cload", "pairs", "-c1", 2, "-p1", 3, "-c2", 4, "-p2", 5, f"{sizes}:10000"]
        for case, source in (
            ("10 M pairs to a 10 kb `.cool`", pairs),
            ("the same from gzip", f"{pairs}.gz"),
        ):
            _versus_cooler(
                case,
                [source, "--bin-size", "10kb", "-o", ours],
                [*cload, source, theirs],
                (ours, theirs),
            )
        merged = Path(name, "ours-merged.cool"), Path(name, "theirs-merged.cool")
        _versus_cooler(
            "merge two of those",
            [ours, second, "-o", merged[0]],
            ["merge", merged[1], ours, second],
            merged,
        )


def beyond_memory(_device):
    table(
        "Pairs to a 1 kb `.cool`",
        "Rows",
        "`--memory`",
        "Seconds",
        "Peak, MB",
        "Time against the first",
    )
    with tempfile.TemporaryDirectory() as name:
        pairs, first = Path(name, "in.pairs"), None
        for rows, budgets in ((10**7, ["500MB"]), (10**8, ["500MB", "1TB"])):
            simulate(pairs, rows, GENOME)
            for memory in budgets:
                command = [
                    *OURS,
                    pairs,
                    "--bin-size",
                    "1kb",
                    "--memory",
                    memory,
                    "-o",
                    Path(name, f"{memory}.cool"),
                ]
                seconds, peak = min(process(*command) for _ in range(1 if first else RUNS))
                first = first or seconds
                row(
                    f"{rows // 10**6} M",
                    memory,
                    f"{seconds:.1f}",
                    f"{peak / 1e6:.0f}",
                    times(seconds / first),
                )
        _check_equal(Path(name, "500MB.cool"), Path(name, "1TB.cool"))
