"""The merging workloads on this checkout and on a released commit, taking turns."""

import os
import re
import subprocess
import sys
import tempfile
import time
from importlib import import_module
from pathlib import Path
from statistics import median

import torch
import workloads
from harness import ms, row, seconds, table, times

import coalesce

RELEASE = os.environ.get("RELEASE", "5c35ec2")
MIN_TURNS, MIN_SECONDS = 30, 3


def _import_release(folder):
    """Import it as `earlier`. Two processes would differ by a fifth, with the same code."""
    archive = subprocess.check_output(
        ["git", "archive", "--prefix=earlier/", f"{RELEASE}:coalesce"],
        cwd=Path(__file__).parent.parent,
    )
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    for path in Path(folder).rglob("*.py*"):
        path.write_text(re.sub(r"\bcoalesce\b", "earlier", path.read_text()))
    sys.path.append(folder)
    return import_module("earlier").earlier


def _compare(name, earlier):
    inputs = [torch.from_numpy(part) for part in (workloads.MAIN | workloads.AWKWARD)[name]()]
    calls = [lambda: coalesce.coalesce(*inputs), lambda: earlier(*inputs)]
    torch.testing.assert_close(*(call() for call in calls), rtol=0, atol=0)
    turns, until = [], time.perf_counter() + MIN_SECONDS
    while len(turns) < MIN_TURNS or time.perf_counter() < until:
        turns.append([seconds(call) for call in calls])
    now, then = map(median, zip(*turns, strict=True))
    row(f"`{name}`", ms(now), ms(then), times(then / now))


def main(_device):
    table(f"Beside {RELEASE}, medians", "Workload", "Now, ms", "Then, ms", "Speed-up")
    with tempfile.TemporaryDirectory() as folder:
        earlier = _import_release(folder)
        for name in workloads.MAIN | workloads.AWKWARD:
            _compare(name, earlier)
