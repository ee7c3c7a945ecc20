"""What a new process waits for, with Numba's cache empty and with it full."""

import tempfile
from statistics import median

from harness import row, script_numbers, table, times

RUNS = 5

_SMALL_RESULTS = """
import time
start = time.perf_counter()
import torch
imported = time.perf_counter() - start
edges, values, points = torch.randint(500, (2, 3000)), torch.rand(3000), torch.randn(3000, 3)
items = [{"coords": edges.T.contiguous(), "features": points, "target": values}] * 2
start = time.perf_counter()
import coalesce, collate
coalesce.coalesce_edges(edges, values)
coalesce.to_undirected(edges, values, reduce="sum")
coalesce.voxelize(points, 0.1).reduce(points, "mean")
collate.sparse_collate_fn(items, reduce="sum")
print(time.perf_counter() - start, imported)
"""

_SHORT_EPOCH = """
import functools, gc, time, torch, collate, joining
items = joining.make_items() * 16

def epoch(collate_fn):
    # Otherwise the workers of either side may inherit a full collection that is about due.
    gc.collect()
    start = time.perf_counter()
    for _ in torch.utils.data.DataLoader(items, 32, collate_fn=collate_fn, num_workers=2):
        pass
    return time.perf_counter() - start

epoch(len)
ours = functools.partial(collate.sparse_collate_fn, reduce="sum")
print(epoch(ours), epoch(joining.loop_and_merge))
"""

_MANY_ROWS = """
import time
start = time.perf_counter()
import torch
imported = time.perf_counter() - start
coords, values = torch.randint(1000, (1_000_000, 2)), torch.rand(1_000_000)
start = time.perf_counter()
import coalesce
coalesce.coalesce(coords, values)
print(time.perf_counter() - start, imported)
"""

CASES = {
    "four small results": (_SMALL_RESULTS, "`import torch`"),
    "32 batches in two new workers": (_SHORT_EPOCH, "the loop in torch"),
    "a merge of 1 M rows": (_MANY_ROWS, "`import torch`"),
}


def _cell(runs):
    ours, theirs = map(median, zip(*runs, strict=True))
    return f"{ours:.2f} s, {times(ours / theirs)}"


def main(_device):
    table("First calls: our time", "Case", "As a multiple of", "Empty cache", "Full cache")
    for case, (script, yardstick) in CASES.items():
        empty, full = [], []
        for _ in range(RUNS):
            with tempfile.TemporaryDirectory() as cache:
                for runs in (empty, full):
                    runs.append(script_numbers(script, NUMBA_CACHE_DIR=cache))
        row(case, yardstick, _cell(empty), _cell(full))
