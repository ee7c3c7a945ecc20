"""All of torch_scatter's functions, forward and backward, on ten rows a group."""

from collections import defaultdict
from importlib import import_module
from statistics import geometric_mean
from typing import NamedTuple

import torch
from harness import race, row, table, times
from torch.utils._pytree import tree_leaves
from torch_geometric import typing, utils

from coalesce import torch_scatter as ours

SIZES = (5_000, 200_000)
_TORCH_NAMES = {"sum": "sum", "mean": "mean", "min": "amin", "max": "amax", "mul": "prod"}


class Case(NamedTuple):
    """`shape` has a `None` along the axis. The index `varies` along any further axes."""

    function: str
    shape: tuple = (None, 32)
    dtype: torch.dtype = torch.float32
    varies: tuple = ()

    def __str__(self):
        shape = ", ".join(str(length or "N") for length in self.shape)
        dtype = "" if self.dtype == torch.float32 else f", {str(self.dtype)[6:]}"
        index = f", an index for each of axes {list(self.varies)}" if self.varies else ""
        return f"`{self.function}` of ({shape}){dtype}{index}"


CASES = [
    *map(Case, ours.__all__),
    *(Case("scatter_sum", (None, width)) for width in (1, 3, 8, 16, 64, 100, 300)),
    *(Case(name, (None,)) for name in ("scatter_sum", "scatter_mean", "scatter_max")),
    *(Case(name, (None,)) for name in ("scatter_softmax", "segment_csr", "gather_csr")),
    *(Case("scatter_sum", dtype=dtype) for dtype in (torch.bfloat16, torch.float16, torch.float64)),
    Case("scatter_sum", dtype=torch.int64),
    Case("scatter_mean", (None, 64), torch.bfloat16),
    Case("segment_mean_csr", (None, 100), torch.bfloat16),
    Case("scatter_mean", (None, 4, 12)),
    *(Case(name, (16, None)) for name in ("scatter_sum", "scatter_mean", "scatter_max")),
    Case("scatter_sum", (4, None, 24)),
    Case("scatter_mean", (4, 16, None), varies=(0,)),
    Case("scatter_max", (4, 16, None), varies=(0,)),
    Case("scatter_sum", (None, 16), varies=(1,)),
    Case("scatter_max", (None, 4), varies=(1,)),
]


def _inputs(case, rows, device):
    dim, size = case.shape.index(None), rows // 10
    length = size if case.function.startswith("gather") else rows
    shape = [length if one is None else one for one in case.shape]
    src = (torch.rand(shape, dtype=torch.float64) + 0.5).to(device, case.dtype)
    lengths = [rows if n == dim else one if n in case.varies else 1 for n, one in enumerate(shape)]
    index = torch.randint(size, lengths if case.varies else (rows,), device=device)
    index = index if case.function.startswith("scatter") else index.sort().values
    return src.requires_grad_(src.is_floating_point()), index, dim, size


def _contenders(case, src, index, dim, size):
    """Return our call, and those of the peers that can do the same."""
    name, words = case.function, case.function.replace("add", "sum").split("_")
    offsets = torch.searchsorted(index, torch.arange(size + 1)) if "csr" in words else None
    given = (index, dim) if words[0] == "scatter" else (index if offsets is None else offsets,)
    options = {} if {"csr", "gather"} & set(words) else {"dim_size": size}

    def by_module(module):
        return lambda: getattr(module, name)(src, *given, **options)

    peers = {"torch-scatter": by_module(import_module("torch_scatter"))}
    reduce = next((word for word in words if word in _TORCH_NAMES), None)
    reduce = "sum" if name in ("scatter", "segment_coo", "segment_csr") else reduce
    if words[0] == "gather":
        peers["torch"] = lambda: src.index_select(0, index)
        if offsets is not None:
            peers["torch"] = lambda: src.repeat_interleave(
                offsets.diff(), 0, output_size=len(index)
            )
    elif reduce and offsets is not None and src.is_floating_point():
        peers["torch"] = lambda: torch.segment_reduce(src, reduce, offsets=offsets)
    elif reduce and index.dim() == 1:
        peers["PyG"] = lambda: utils.scatter(src, index, dim, size, reduce)
        shape = [size if n == dim else length for n, length in enumerate(src.shape)]
        if reduce == "sum":
            peers["torch"] = lambda: src.new_zeros(shape).index_add_(dim, index, src)
    elif name == "scatter_softmax":
        peers["PyG"] = lambda: utils.softmax(src, index, None, size, dim)
    return by_module(ours), peers


def measure(case, rows, device="cpu"):
    """Return our seconds, the fastest peer, and the speed-up."""
    src, *rest = _inputs(case, rows, device)
    call, peers = _contenders(case, src, *rest)
    upstream = torch.ones_like(tree_leaves(call())[0])

    def step(function):
        def run():
            out = result[0] if isinstance(result := function(), tuple) else result
            return out, src.requires_grad and torch.autograd.grad(out, src, upstream)

        return run

    def agree(one, other):
        # Peers differ on empty groups, and in half precision they may round otherwise.
        is_close = torch.isclose(one[0].double(), other[0].double(), rtol=0.05, atol=1e-4)
        assert is_close.double().mean() > 0.99

    best = race(step(call), {name: step(one) for name, one in peers.items()}, agree)
    fastest = min(peers, key=best.get)
    return best["ours"], fastest, best[fastest] / best["ours"]


def main(device):
    typing.WITH_TORCH_SCATTER = False  # So that PyG is another peer, and not the same one again.
    table("Speed-up over the fastest peer", "Case", *(f"{rows:,} rows" for rows in SIZES))
    leads = defaultdict(list)
    for case in CASES:
        found = [measure(case, rows, device) for rows in SIZES]
        row(case, *(f"{times(lead)} {peer}" for _, peer, lead in found))
        words = set(case.function.split("_"))
        is_sum = bool(words & {"sum", "add", "mean"}) or words <= {
            "scatter",
            "segment",
            "coo",
            "csr",
        }
        for kind in ("all cases", "sums and means")[: 1 + is_sum]:
            leads[kind].append([lead for *_, lead in found])
    for kind, rows in leads.items():
        row(
            f"Geometric mean of {kind}",
            *(times(geometric_mean(one)) for one in zip(*rows, strict=True)),
        )
