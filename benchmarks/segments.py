"""Reductions into a fixed number of groups, and lookups. Our times include making the groups."""

import dataclasses
from functools import partial
from importlib import import_module
from importlib.util import find_spec

import numpy as np
import torch
import workloads
from harness import close, race, times, versus, versus_table
from torch_geometric import utils

import coalesce
from coalesce import torch_scatter as ours
from collate.minkowski import sparse_quantize

ROWS_PER_GROUP = 10
# What is computed, and on how many columns.
CASES = [("sum", 64), ("mean", 64), ("max", 64), ("softmax", 8), ("sum", 8), ("sum", 1)]


def _by_groups(name, src, index, size):
    groups = coalesce.group(index, size=size)
    return groups.softmax(src) if name == "softmax" else groups.reduce(src, name)


def _by_pyg(name, src, index, size):
    if name == "softmax":
        return utils.softmax(src, index, num_nodes=size)
    return utils.scatter(src, index, 0, size, name)


def _by_module(module):
    def run(name, src, index, size):
        if name == "softmax":
            return module.scatter_softmax(src, index, 0, size)
        return module.scatter(src, index, 0, dim_size=size, reduce=name)

    return run


def _race_step(name, rows, columns, device):
    size = rows // ROWS_PER_GROUP
    # Of tied maxima, torch-scatter gives one the whole gradient, so ties are left out.
    src = torch.stack([torch.randperm(rows, device=device) for _ in range(columns)], 1) / rows
    index = torch.randint(size, (rows,), device=device)
    upstream = torch.rand_like(_by_pyg(name, src.add_(1).requires_grad_(), index, size))

    def step(function):
        return lambda: torch.autograd.grad(function(name, src, index, size), src, upstream)

    peers = {"PyG": step(_by_pyg)}
    if find_spec("torch_scatter"):
        peers["torch-scatter"] = step(_by_module(import_module("torch_scatter")))
    best = race(step(_by_module(ours)), peers, close, {"groups": step(_by_groups)})
    lead = min(best[peer] for peer in peers) / best["groups"]
    versus(f"`{name}`, {rows:,} x {columns}", best, peers, times(lead))


def _race_find(case, known, queries):
    groups = coalesce.group(known)
    keys, wanted = (rows[:, 0] << 20 | rows[:, 1] for rows in (groups.coords, queries))

    def search_sorted():
        found = torch.searchsorted(keys, wanted).clamp_(max=len(keys) - 1)
        return found.masked_fill_(keys[found] != wanted, -1)

    peers = {"`torch.searchsorted`": search_sorted}
    # A copy has yet to build its table.
    best = race(
        lambda: dataclasses.replace(groups).find(queries), peers, torch.testing.assert_close
    )
    versus(case, best, peers)


def main(device):
    versus_table("Segments, forward and backward", "With `Groups`")
    for rows in (10_000, 1_000_000):
        for name, columns in CASES:
            _race_step(name, rows, columns, device)

    versus_table("`find`: 2 M rows among 2 M")
    _race_find("random edges", *torch.randint(2000, (2, 2_000_000, 2), device=device))
    contacts = torch.from_numpy(workloads.contacts(4_000_000, 300_000)).to(device)
    _race_find("Hi-C contacts", *contacts.chunk(2))


def _race_compiled(name, rows, device):
    size = rows // ROWS_PER_GROUP
    src = torch.stack([torch.randperm(rows, device=device) for _ in range(64)], 1) / rows + 1
    index, upstream = torch.randint(size, (rows,), device=device), torch.rand(size, 64).to(device)

    def step(function):
        run = torch.compile(lambda x: function(name, x, index, size), fullgraph=True, dynamic=False)
        return lambda: torch.autograd.grad(run(src.requires_grad_()), src, upstream)

    torch.compiler.reset()
    peers = {"compiled PyG": step(_by_pyg)}
    best = race(step(_by_module(ours)), peers, close, {"groups": step(_by_groups)})
    versus(f"`{name}`, {rows:,} x 64", best, peers, times(best["compiled PyG"] / best["groups"]))


def compiled(device):
    versus_table("Compiled, forward and backward", "With `Groups`")
    for rows in (5_000, 200_000):
        for name in ("sum", "mean", "max"):
            _race_compiled(name, rows, device)


def _quantized_by_numpy(points, features):
    """The bounds are found, and the rows packed into a key, as `np.unique` is slow on rows."""
    voxels = np.floor(points / 0.05).astype(np.int32)
    key = (voxels - voxels.min()).astype(np.int64) @ (1 << 42, 1 << 21, 1)
    index = np.sort(np.unique(key, return_index=True)[1])
    return voxels[index], features[index]


def small_calls(_device):
    versus_table("Quantizing, and sparse tensors")
    for rows in (300, 20_000):
        given = np.random.default_rng(0).normal(size=(2, rows, 3)).astype(np.float32)
        peers = {"`np.unique`": partial(_quantized_by_numpy, *given)}
        call = partial(sparse_quantize, *given, quantization_size=0.05)
        best = race(
            call,
            peers,
            lambda ours, theirs: np.testing.assert_equal([*map(np.asarray, ours)], [*theirs]),
        )
        versus(f"`sparse_quantize`, {rows:,} points", best, peers)
    for rows in (300, 20_000):
        indices = torch.randint(rows // 10, (2, rows))
        tensor = torch.sparse_coo_tensor(indices, torch.rand(rows), check_invariants=True)
        peers = {"torch": tensor.coalesce}
        best = race(partial(coalesce.coalesce_sparse, tensor), peers, close)
        versus(f"`coalesce_sparse`, {rows:,} entries", best, peers)
