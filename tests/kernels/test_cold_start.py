"""Small work runs on NumPy until Numba is worth loading, and gives the same bits."""

from contextlib import nullcontext
from math import inf

import numpy as np
import pytest
from support import run_script, takes

from coalesce import group
from coalesce._common.reductions import REDUCTIONS
from coalesce._kernels import merge
from coalesce._kernels.labels import label_ids
from coalesce._kernels.tuning import Tuning

ODD_FLOATS = {
    "ordinary": [0.1, 1e-8, 3.0, -7.7, 1e4, 0.0],
    "zeros": [0.0, -0.0, -1.0, 1.0],
    "infinite": [inf, 1.0, 0.5, 6e4],
    "NaN": [np.nan, -np.nan, inf, -inf, 0.0, 2.0],
}


def _described(arrays):
    return [(one.dtype, one.shape, one.flags.f_contiguous, one.tobytes()) for one in arrays]


def assert_same_bits(cold, coords, values, order="C"):
    def merged():
        rows, reduced, groups = merge(coords, values, order, wants_grouping=True)
        return _described([rows, *reduced, *groups.indices()])

    with cold():
        in_numpy = merged()
    assert in_numpy == merged()


@pytest.mark.parametrize("dtype", ["i1", "i8", "u8"])
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("size", [1, 2, 300])
def test_rows_sort_alike(cold, dtype, order, size):
    rng, limits = np.random.default_rng(0), np.iinfo(dtype)
    ends = [limits.min, limits.min + 1, limits.max - 3, limits.max]
    for ids in (ends[:2], ends[2:], ends):
        assert_same_bits(cold, rng.choice(np.array(ids, dtype), (size, 2)), [], order)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("dtype", ["?", "i1", "i8", "u8", "f2", "f4", "f8", "c8"])
@pytest.mark.parametrize("width", [1, 3])
def test_values_fold_alike(cold, dtype, width):
    rng = np.random.default_rng(0)
    coords = rng.geometric(0.05, (400, 1)).repeat(2, axis=1)
    pools = ODD_FLOATS.values() if np.dtype(dtype).kind in "fc" else [[0, 1, -3, 2**62 + 77]]
    for pool in pools:
        values = rng.choice(pool, (400, width)).astype(dtype)
        assert_same_bits(
            cold, coords, [(values, one) for name, one in REDUCTIONS.items() if takes(name, dtype)]
        )


@pytest.mark.parametrize("is_cold", [True, False])
def test_ids_are_checked_and_indexed_alike(cold, is_cold):
    with cold() if is_cold else nullcontext():
        check_ids(Tuning())


@pytest.mark.parametrize("reduce", REDUCTIONS)
def test_empty_groups_reduce_alike(cold, reduce):
    ids, values = np.array([3, 1, 3, 1, 3]), np.array([[4, -1], [2, 2], [4, 7], [1, 0], [9, 7]])
    with cold():
        in_numpy = group(ids, size=5).reduce(values, reduce)
    assert _described([in_numpy]) == _described([group(ids, size=5).reduce(values, reduce)])


def check_ids(tuning):
    ids = np.array([3, 9, 0, 9, 3, 9])[::2]
    expected = [3, 0, 3], [1, 0, 0, 2, 0], [1, -1, -1, 0, -1]
    assert _described(label_ids(ids, 5, tuning).indices()) == _described(map(np.array, expected))
    assert label_ids(ids[:0], 0, tuning).size == 0
    for bad in (-1, 5, 2**32 + 1, -(2**63)):
        assert label_ids(np.array([0, bad, 1]), 5, tuning) is None


SMALL_CALLS = """
import sys, torch, coalesce, collate
from hashlib import sha256
from torch.utils._pytree import tree_leaves

def digest():
    torch.manual_seed(0)
    edges, values = torch.randint(40, (2, 3000)), torch.randn(3000, 3).relu().requires_grad_()
    item = {"coords": edges.T, "features": values.detach(), "target": edges[0]}
    voxels = coalesce.voxelize(torch.randn(3000, 3), 0.5, batch=edges[0])
    results = [
        coalesce.to_undirected(edges, values, reduce="mean"),
        voxels.expand(voxels.reduce(edges[1], "mode")),
        collate.sparse_collate_fn([item, item], reduce="sum"),
        collate.sparse_collate_fn([item, {**item, "coords": edges.T << 12}], reduce="sum"),
    ]
    nodes = coalesce.group(edges[0], size=50)
    results += [nodes.softmax(values), nodes.argmax(values), voxels.find(voxels.coords + 1)]
    out = coalesce.torch_scatter.scatter_min(values, edges[0], 0, dim_size=50)
    results += [out, torch.autograd.grad(out[0], values, torch.randn_like(out[0]))]
    for reduce in ("sum", "mean", "max", "last"):
        out = coalesce.coalesce_edges(edges, values, reduce=reduce)[1]
        results += [out, torch.autograd.grad(out, values, torch.randn_like(out))]
    return sha256(b"".join(one.detach().numpy().tobytes() for one in tree_leaves(results))).digest()

cold = digest()
print("numba" in sys.modules)
coalesce.coalesce(torch.randint(99, (1_000_000, 2)))
print("numba" in sys.modules, digest() == cold)
"""


def test_small_calls_leave_numba_unloaded_and_give_its_bits():
    # A busy machine must not use up the allowance.
    stopped_clock = "import time; time.perf_counter = float"
    assert run_script(stopped_clock + SMALL_CALLS) == ["False", "True", "True"]


@pytest.mark.parametrize("rows", [40, 1_000_000], ids=["NumPy", "kernels"])
def test_a_first_call_in_compiled_code_with_graph_breaks(rows):
    script = """
import sys, torch, coalesce

def model(coords, values):
    merged = coalesce.coalesce(coords, values)[1]
    return merged * 2, coalesce.group(coords).find(coords[:9] + 1)

inputs = torch.randint(5, (int(sys.argv[1]), 2)), torch.rand(int(sys.argv[1]))
found = torch.compile(model, backend="aot_eager")(*inputs)
print("numba" in sys.modules, all(map(torch.equal, found, model(*inputs))))
"""
    assert run_script(script, str(rows)) == [str(rows > 40), "True"]


def test_enough_small_calls_load_numba():
    script = """
import sys, numpy
from coalesce.stream import coalesce_chunks

calls = 0
while "numba" not in sys.modules:
    list(coalesce_chunks([(numpy.arange(20_000).reshape(-1, 2) % 77, None)]))
    calls += 1
print(calls > 1)
"""
    assert run_script(script) == ["True"]
