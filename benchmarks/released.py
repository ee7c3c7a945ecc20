"""The merging workloads on this checkout and on an earlier commit, taking turns."""

import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import workloads
from harness import ms, row, table, times

ROUNDS = 25
RELEASE = os.environ.get("RELEASE", "5c35ec2")
_HERE = Path(__file__).parent

# Both versions have one package name, so each runs in a process of its own.
_WORKER = """
import sys, time, zlib, torch, workloads, coalesce

name = None
for line in sys.stdin:
    if name != line.strip():
        name = line.strip()
        coords, values = map(torch.from_numpy, (workloads.MAIN | workloads.AWKWARD)[name]())
        merged = coalesce.coalesce(coords, values)
        checksum = sum(zlib.crc32(part.numpy()) for part in merged)
    best, until = 1e9, time.perf_counter() + 0.1
    while (start := time.perf_counter()) < until:
        merged = coalesce.coalesce(coords, values)
        best = min(best, time.perf_counter() - start)
        del merged
    print(best, checksum, flush=True)
"""


def _start(root):
    return subprocess.Popen(
        [sys.executable, "-c", _WORKER],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        cwd=_HERE,
        env={**os.environ, "PYTHONPATH": str(root)},
    )


def _ask(worker, name):
    print(name, file=worker.stdin, flush=True)
    return tuple(map(float, worker.stdout.readline().split()))


def main(_device):
    table(f"Beside {RELEASE}", "Workload", "Now, ms", "Then, ms", "Speed-up")
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        archive = subprocess.check_output(["git", "archive", RELEASE], cwd=_HERE.parent)
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
        workers = [stack.enter_context(_start(root)) for root in (_HERE.parent, folder)]
        for name in workloads.MAIN | workloads.AWKWARD:
            rounds = [[_ask(worker, name) for worker in workers] for _ in range(ROUNDS)]
            (now, ours), (then, theirs) = map(min, zip(*rounds, strict=True))
            assert ours == theirs, f"the results on {name} differ"
            row(f"`{name}`", ms(now), ms(then), times(then / now))
