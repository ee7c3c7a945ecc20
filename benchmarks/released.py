"""Workloads on this checkout and on a released commit, taking turns."""

import os
import re
import runpy
import subprocess
import sys
import tempfile
import time
from functools import partial
from importlib import import_module
from pathlib import Path
from statistics import median

import torch
import workloads
from graph_batches import molecule
from harness import ms, row, seconds, table, times
from torch.utils._pytree import tree_leaves

import coalesce
import collate

RELEASE = os.environ.get("RELEASE", "6d93852")
MIN_TURNS, MIN_SECONDS = 30, 3
_PACKAGE_NAME = r"(?<!_utils\.)\b(coalesce|collate)\b"  # Torch has a `_utils.collate` too.


def _import_release(folder):
    """Import it under other names. Two processes would differ by a fifth, with the same code."""
    for package in ("coalesce", "collate"):
        archive = subprocess.check_output(
            ["git", "archive", f"--prefix=old_{package}/", f"{RELEASE}:{package}"],
            cwd=Path(__file__).parent.parent,
        )
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    for path in Path(folder).rglob("*.py*"):
        path.write_text(re.sub(_PACKAGE_NAME, r"old_\1", path.read_text()))
    sys.path.append(folder)
    old = import_module("old_coalesce")
    import_module("old_coalesce._kernels.runtime.cold_start").end()
    old.coalesce = old.old_coalesce
    return old, import_module("old_collate")


def _compare(name, *calls):
    torch.testing.assert_close(*(tree_leaves(call()) for call in calls), rtol=0, atol=0)
    turns, until = [], time.perf_counter() + MIN_SECONDS
    while len(turns) < MIN_TURNS or time.perf_counter() < until:
        turns.append([seconds(call) for call in calls])
    now, then = map(median, zip(*turns, strict=True))
    row(name, ms(now), ms(then), times(then / now))


def _backward(function, values):
    out = function(values)
    return torch.autograd.grad(out, values, out.detach())


def _sized_jobs(coalesce, rows):
    torch.manual_seed(0)
    spread, close = (
        torch.from_numpy(workloads.contacts(rows, bins)) for bins in (300_000, round(rows**0.75))
    )
    one, points, ids = torch.rand(rows), torch.randn(rows, 3), torch.randint(rows // 10, (rows,))
    doubles, ascending, scatter = one.double() / 3, ids.sort().values, coalesce.torch_scatter
    wide = {width: torch.rand(rows, width, requires_grad=True) for width in (1, 8, 16, 100)}

    def merging(reduce):
        return partial(_backward, lambda x: coalesce.coalesce(close, x, reduce=reduce)[1], wide[16])

    def segments(function, width, index=ids):
        return partial(_backward, lambda x: tree_leaves(function(x, index, 0))[0], wide[width])

    return {
        "`coalesce`": partial(coalesce.coalesce, spread, one),
        "`coalesce`, dense": partial(coalesce.coalesce, close, one),
        "`coalesce`, float64": partial(coalesce.coalesce, spread, doubles),
        "`coalesce`, 3 values": partial(coalesce.coalesce, close, points),
        "`coalesce`, 16 values": partial(coalesce.coalesce, spread, wide[16].detach()),
        "`coalesce`, 3 integers": partial(coalesce.coalesce, close, points.int()),
        "`group`": partial(coalesce.group, spread),
        "`voxelize`": partial(coalesce.voxelize, points, 0.02),
        **{f"`{name}` and back": merging(name) for name in ("sum", "max", "prod")},
        **{f"`scatter_sum` of {n} and back": segments(scatter.scatter_sum, n) for n in wide},
        "`scatter_mean`, sorted, and back": segments(scatter.scatter_mean, 1, ascending),
        "`scatter_max` and back": segments(scatter.scatter_max, 16),
        "`scatter_softmax` and back": segments(scatter.scatter_softmax, 8),
    }


def _graph_jobs(coalesce, collate, count):
    torch.manual_seed(0)
    molecules = [molecule() for _ in range(count)]
    graphs = [coalesce.pyg.from_pyg(data) for data in molecules]
    store, joined = collate.GraphStore(graphs), collate.batch(graphs)
    sizes = collate.find_tight_size_constraints(store, batch_size=count)
    indices = list(range(count))
    return {
        "`from_pyg`": lambda: [coalesce.pyg.from_pyg(data) for data in molecules],
        "`to_pyg`": lambda: coalesce.pyg.to_pyg(joined).edge_index,
        "`batch`": lambda: collate.batch(graphs),
        "`unbatch`": lambda: collate.unbatch(joined),
        "`GraphStore`": lambda: len(collate.GraphStore(graphs)),
        "`GraphStore.take`": lambda: store.take(indices),
        "`pad_to_total_sizes`": lambda: collate.pad_to_total_sizes(joined, sizes),
        "`to_simple`": lambda: coalesce.to_simple(joined, reduce="sum"),
    }


def _other_jobs(coalesce, collate, pairs):
    torch.manual_seed(0)
    item = {"coords": torch.randint(256, (5000, 2)), "features": torch.rand(5000, 1)}
    items, parts = [{**item, "target": torch.rand(5000)}] * 64, [torch.rand(30, 8)] * 4
    contacts = coalesce.hic.read_contacts(pairs, bin_size="10kb")
    windows = collate.hic.ContactWindows(contacts, 64)
    return {
        "the torch back end": lambda: coalesce.coalesce(*item.values(), backend="torch"),
        "`concat`, 4 of 30 x 8": lambda: coalesce.concat(parts),
        "`sparse_collate_fn`": lambda: collate.sparse_collate_fn(items),
        "`read_contacts`": lambda: coalesce.hic.read_contacts(pairs, bin_size="10kb").coords,
        "windows": lambda: [window["coords"] for window in windows],
    }


def main(_device):
    table(f"Beside {RELEASE}, medians", "Workload", "Now, ms", "Then, ms", "Speed-up")
    with tempfile.TemporaryDirectory() as folder:
        versions, pairs = [(coalesce, collate), _import_release(folder)], f"{folder}/in.pairs"
        for name, make in (workloads.MAIN | workloads.AWKWARD).items():
            inputs = list(map(torch.from_numpy, make()))
            _compare(f"`{name}`", *(partial(one.coalesce, *inputs) for one, _ in versions))
        for rows in (1_000, 10_000, 100_000, 1_000_000):
            now, then = (_sized_jobs(one, rows) for one, _ in versions)
            for name in now:
                _compare(f"{name}, {rows:,} rows", now[name], then[name])
        simulator = Path(__file__).parents[1] / "examples" / "simulate_pairs.py"
        runpy.run_path(str(simulator))["simulate"](pairs, 2_000_000)
        for count in (32, 256):
            now, then = (_graph_jobs(*version, count) for version in versions)
            for name in now:
                _compare(f"{name}, {count} graphs", now[name], then[name])
        now, then = (_other_jobs(*version, pairs) for version in versions)
        for name in now:
            _compare(name, now[name], then[name])
