"""The merging engine against its peers."""

from importlib.util import find_spec

import merge_peers
import torch
import workloads
from harness import close, ms, race, row, script_numbers, table, times, versus, versus_table

import coalesce

PEERS = ("torch.sparse", "PyG", "torch.unique", "SciPy", "NumPy", "Polars", "DuckDB")


def load(name, device):
    make = (workloads.MAIN | workloads.AWKWARD)[name]
    return (torch.from_numpy(array).to(device) for array in make())


def copying(*tensors):
    """The floor: one NumPy copy of the input on one thread, or a clone on a GPU."""
    if tensors[0].is_cpu:
        arrays = [tensor.detach().numpy() for tensor in tensors]
        return {"copy": lambda: [array.copy() for array in arrays]}
    return {"copy": lambda: [tensor.detach().clone() for tensor in tensors]}


def same_merge(ours, theirs):
    (coords, values), (their_coords, their_values) = map(merge_peers.as_tensors, (ours, theirs))
    # Most peers take only coordinates that start at 0.
    assert torch.equal(coords - coords.amin(0), their_coords - their_coords.amin(0))
    close(values, their_values)


def _race_merge(name, device):
    coords, values = load(name, device)
    peers = merge_peers.peers(coords, values)
    best = race(
        lambda: coalesce.coalesce(coords, values), peers, same_merge, copying(coords, values)
    )
    return best, peers


def main(device):
    table("Merging, ms", "Workload", "Ours", *PEERS, "Speed-up", "Copies")
    for name in workloads.MAIN:
        best, peers = _race_merge(name, device)
        cells = [ms(best[peer]) if peer in best else "" for peer in ("ours", *PEERS)]
        lead = min(map(best.get, peers)) / best["ours"]
        row(f"`{name}`", *cells, times(lead), times(best["ours"] / best["copy"]))


def awkward(device):
    versus_table("Awkward shapes", "Copies")
    for name in workloads.AWKWARD:
        best, peers = _race_merge(name, device)
        versus(f"`{name}`", best, peers, times(best["ours"] / best["copy"]))


def _report(case, ours, peers, check, *inputs):
    best = race(ours, peers, check, copying(*inputs))
    versus(case, best, peers, times(best["ours"] / best["copy"]))


def _backward(device):
    coords, values = load("graph", device)
    values.requires_grad_()
    upstream = torch.rand_like(coalesce.coalesce(coords, values)[1])

    def through(merge):
        return lambda: torch.autograd.grad(merge()[1], values, upstream)

    peers = {name: through(peer) for name, peer in merge_peers.peers(coords, values).items()}
    peers = {name: peer for name, peer in peers.items() if name.startswith(("torch", "PyG"))}
    ours = through(lambda: coalesce.coalesce(coords, values))
    _report("forward and backward, `graph`", ours, peers, close, coords, values)


def _grouping(name, device):
    coords, values = load(name, device)
    lows, extents = merge_peers.bounds(coords)
    index = (coords - lows).T.contiguous()

    def unique():
        key = merge_peers.pack(index, extents)
        return torch.unique(key, return_inverse=True, return_counts=True)

    def check(groups, theirs):
        assert torch.equal(groups.inverse, theirs[1])
        assert torch.equal(groups.counts, theirs[2])

    _report(
        f"`group`, `{name}`",
        lambda: coalesce.group(coords),
        {"torch.unique": unique},
        check,
        coords,
    )

    groups = coalesce.group(coords)
    shape = (len(groups.counts), *values.shape[1:])
    spread = groups.inverse.view(-1, *[1] * (values.dim() - 1)).expand_as(values)
    peers = {"scatter_add": lambda: values.new_zeros(shape).scatter_add_(0, spread, values)}
    if find_spec("torch_scatter"):
        from torch_scatter import segment_csr

        ordered = values[groups.inverse.argsort(stable=True)]
        pointers = torch.nn.functional.pad(groups.counts.cumsum(0), (1, 0))
        peers["segment_csr"] = lambda: segment_csr(ordered, pointers)
    _report(f"`Groups.reduce`, `{name}`", lambda: groups.reduce(values), peers, close, values)


def reuse(device):
    versus_table("Gradients and reused groupings", "Copies")
    _backward(device)
    for name in ("hic", "hic-dense", "graph", "voxel"):
        _grouping(name, device)


_MEMORY = """
import sys, time, numpy, torch, workloads, coalesce
from coalesce._kernels.runtime import cold_start

cold_start.end()

def resident(field):
    return next(int(s.split()[1]) * 1024 for s in open("/proc/self/status") if field in s)

if sys.argv[1].isdigit():
    parts = range(int(sys.argv[1]) // 10**7)
    coords = numpy.concatenate([workloads.contacts(10**7, 300_000, seed) for seed in parts])
    values = numpy.ones(len(coords), numpy.float32)
else:
    coords, values = workloads.MAIN[sys.argv[1]]()
coords, values = torch.from_numpy(coords), torch.from_numpy(values)
coalesce.coalesce(coords[::50].contiguous(), values[::50].contiguous())
open("/proc/self/clear_refs", "w").write("5")
before = resident("VmRSS")
output = sum(part.nbytes for part in coalesce.coalesce(coords, values))
extra = resident("VmHWM") - before - output
seconds = []
for _ in range(7):
    start = time.perf_counter()
    merged = coalesce.coalesce(coords, values)
    seconds.append(time.perf_counter() - start)
    del merged
print(extra, len(coords), min(seconds), coords.nbytes + values.nbytes + output + extra)
"""


def _scaling():
    coords, values = load("hic", "cpu")
    before = torch.get_num_threads()

    def on_threads(count):
        def merge():
            torch.set_num_threads(count)
            return coalesce.coalesce(coords, values)

        return merge

    best = race(on_threads(2), {"one": on_threads(1)}, same_merge)
    torch.set_num_threads(before)
    row("two threads against one, `hic`", times(best["one"] / best["ours"]))
    small, large = (script_numbers(_MEMORY, str(rows)) for rows in (10**7, 10**8))
    row("time, 100 M rows against 10 M", f"{times(large[2] / small[2])} ({ms(large[2])} ms)")
    row("peak memory, 100 M rows against 10 M", times(large[3] / small[3]))


def costs(_device):
    """Memory and scaling of the CPU kernels. Needs Linux."""
    table("Memory and scaling", "Measure", "Result")
    for name in ("hic", "hic-dense", "graph", "voxel"):
        # Freed blocks go back to the system, so that none is reused unseen.
        extra, rows, *_ = script_numbers(_MEMORY, name, MALLOC_MMAP_THRESHOLD_="65536")
        row(f"peak beyond input and output, `{name}`", f"{extra / rows:.1f} bytes a row")
    _scaling()
