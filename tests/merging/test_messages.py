"""`propagate` and `edge_dot` against the unfused lines that define them."""

import tracemalloc

import numpy as np
import pytest
import torch
from modes import compile_fresh, sample
from support import assert_equal
from torch import func
from torch.autograd import gradcheck, gradgradcheck
from torch.profiler import profile
from torch.testing import assert_close

from coalesce import edge_dot, group, propagate, voxelize

REDUCES = ["sum", "mean", "max", "min"]


def bipartite(edges=40, backend="auto", device="cpu", sizes=(7, 9)):
    """The last node of each side has no edge, and target 0 is a hub."""
    generator = torch.Generator().manual_seed(0)
    ids = [torch.randint(size - 1, (edges,), generator=generator) for size in sizes]
    ids[1][::3] = 0
    return [
        group(one.to(device), size=size, backend=backend)
        for one, size in zip(ids, sizes, strict=True)
    ]


def unfused(values, sources, targets, weights=None, reduce="sum", fill=None):
    messages = sources.expand(values)
    if weights is not None:
        messages = messages * weights.view(*weights.shape, *[1] * (values.dim() - weights.dim()))
    return targets.reduce(messages, reduce, fill=fill)


def unfused_dot(a, sources, b, targets):
    return (sources.expand(a) * targets.expand(b)).sum(-1)


def with_gradients(out, *inputs):
    tracked = [one for one in inputs if one is not None]
    return out, torch.autograd.grad(out, tracked, out.detach().nan_to_num(1, 1, 1).cos())


def operands(shape, axes, edges=40, device="cpu", dtype=torch.float64, nodes=7):
    """Rounded, so that there are ties."""
    values = sample(device, nodes, *shape, dtype=dtype).mul(2).round().requires_grad_()
    weights = sample(device, edges, *shape[: axes - 1], dtype=dtype).round().requires_grad_()
    return values, weights if axes else None


@pytest.mark.parametrize("reduce", REDUCES)
@pytest.mark.parametrize(
    ("shape", "axes"),
    [((), 1), ((5,), 0), ((5,), 1), ((5,), 2), ((3, 4), 2), ((2, 5), 3), ((2, 5), 2)],
)
def test_propagate(backend, device, reduce, shape, axes):
    ends, (values, weights) = bipartite(40, backend, device), operands(shape, axes, device=device)
    ours, theirs = (
        with_gradients(one(values, *ends, weights=weights, reduce=reduce, fill=-3), values, weights)
        for one in (propagate, unfused)
    )
    assert_close(ours, theirs)


@pytest.mark.parametrize("shape", [(1,), (3,), (100,), (3, 1), (2, 3, 7), (0,)])
def test_edge_dot(backend, device, shape):
    sources, targets = bipartite(40, backend, device)
    a, b = (sample(device, nodes, *shape).requires_grad_() for nodes in (7, 9))
    assert_close(
        *(with_gradients(one(a, sources, b, targets), a, b) for one in (edge_dot, unfused_dot))
    )


@pytest.mark.parametrize("reduce", REDUCES)
def test_no_edges_and_merged_groups(backend, device, reduce):
    points = sample(device, 40, 2)
    voxels = [voxelize(points, size, backend=backend) for size in (0.5, 2.0)]
    for ends in (bipartite(0, backend, device), voxels, [voxels[0]] * 2):
        values, weights = operands((5,), 1, len(ends[0].inverse), device, nodes=len(ends[0].counts))
        ours, theirs = (
            one(values, *ends, weights=weights, reduce=reduce) for one in (propagate, unfused)
        )
        assert_close(with_gradients(ours, values, weights), with_gradients(theirs, values, weights))


@pytest.mark.parametrize("reduce", ["max", "min"])
def test_extremes_that_are_not_finite(reduce):
    ends, values = bipartite(), sample("cpu", 7, 5)
    values[0, 0], values[1, 1], values[2:, 2], values[:, 3] = (
        torch.nan,
        torch.inf,
        -torch.inf,
        1e308,
    )
    values.requires_grad_()
    ours, theirs = (
        with_gradients(one(values, *ends, reduce=reduce), values) for one in (propagate, unfused)
    )
    assert_close(ours, theirs, equal_nan=True)


CALLS = {
    **{
        reduce: lambda ends, x, w, reduce=reduce: propagate(x, *ends, weights=w, reduce=reduce)
        for reduce in REDUCES[:3]
    },
    "one weight": lambda ends, x, w: propagate(x, *ends, weights=w[:, 0]),
    "unweighted": lambda ends, x, w: propagate(x * w[0, 0], *ends, reduce="min"),
    "dot": lambda ends, x, w: edge_dot(x, ends[0], w[:9, :, None] * x[0], ends[1]),
}


@pytest.mark.parametrize("name", CALLS)
def test_every_mode(backend, device, name):
    ends = bipartite(12, backend, device)
    inputs = sample(device, 7, 2, 3).requires_grad_(), sample(device, 12, 2).requires_grad_()

    def call(values, weights):
        return CALLS[name](ends, values, weights)

    batched = {"check_batched_grad": True, "nondet_tol": 1e-12}
    assert gradcheck(
        call, inputs, check_forward_ad=True, check_batched_forward_grad=True, **batched
    )
    assert gradgradcheck(call, inputs, check_fwd_over_rev=True, **batched)
    expected = torch.autograd.functional.jacobian(call, inputs)
    assert_close([one(call, (0, 1))(*inputs) for one in (func.jacrev, func.jacfwd)], [expected] * 2)

    def second_derivative(outer):
        return outer(func.jacfwd(lambda x: call(x * x, inputs[1] * x.sum()).sum()))(inputs[0])

    assert_close(second_derivative(func.jacfwd), second_derivative(func.jacrev))
    empty = func.vmap(call, (0, None))(inputs[0].new_ones(0, 7, 2, 3), inputs[1])
    assert empty.shape == (0, *call(*inputs).shape)
    stacked = torch.stack([inputs[1], -2 * inputs[1]], 1)
    looped = torch.stack([call(inputs[0], one) for one in stacked.unbind(1)])
    assert_close(func.vmap(call, (None, 1))(inputs[0], stacked), looped)
    assert_close(
        with_gradients(compile_fresh(call)(*inputs), *inputs),
        with_gradients(call(*inputs), *inputs),
    )


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
def test_dtypes_under_autocast(backend, device, dtype):
    ends, (values, weights) = bipartite(40, backend, device), operands((8,), 1, 40, device, dtype)
    with torch.autocast(device.type):
        for given in (weights, weights.float(), weights.long()):
            assert_close(propagate(values, *ends, weights=given), unfused(values, *ends, given))
        assert edge_dot(values, ends[0], values, ends[0]).dtype == dtype


def test_numpy_arrays():
    ends = [group(np.array(ids), size=3) for ids in ([0, 1], [2, 2])]
    assert_equal(
        propagate(np.ones((3, 2)), *ends, weights=np.array([1, 2]))[2].tolist(), [3.0, 3.0]
    )


@pytest.mark.parametrize("reduce", REDUCES)
def test_results_and_unweighted_values_may_be_edited(reduce):
    ends, (values, _) = bipartite(), operands((5,), 0)
    ours, theirs = (one(values * 1, *ends, reduce=reduce).relu_() for one in (propagate, unfused))
    assert_close(with_gradients(ours, values), with_gradients(theirs, values))


def large_step(reduce):
    ends = bipartite(60_000, sizes=(500, 600))
    values = sample("cpu", 500, 100, dtype=torch.float32).requires_grad_()
    weights = sample("cpu", 60_000, dtype=torch.float32).requires_grad_()
    return with_gradients(propagate(values, *ends, weights=weights, reduce=reduce), values, weights)


@pytest.mark.parametrize("reduce", ["sum", "max"])
def test_the_same_bits_at_any_thread_count(reduce, set_threads):
    results = [(set_threads(count), large_step(reduce))[1] for count in (1, 2, 5)]
    assert_equal(results[1:], results[:-1])


@pytest.mark.parametrize("reduce", ["mean", "max"])
def test_nothing_has_a_row_for_each_edge(reduce):
    large_step(reduce)
    tracemalloc.start()
    with profile(profile_memory=True) as recorded:
        large_step(reduce)
    by_numpy = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert max(by_numpy, *(one.cpu_memory_usage for one in recorded.events())) < 60_000 * 100 * 2


def test_errors_name_both_sizes():
    (sources, targets), values = bipartite(), torch.ones(7, 2, 3)
    for call, message in (
        (lambda: propagate(values[:6], sources, targets), r"\(6, 2, 3\).*7 rows"),
        (lambda: propagate(values, sources, bipartite(41)[1]), "40 edges and targets 41"),
        (
            lambda: propagate(values, sources, targets, weights=torch.ones(40, 3)),
            r"\(40, 3\).*\(40, 2, 3\)",
        ),
        (
            lambda: propagate(values, sources, targets, weights=torch.ones(39)),
            r"\(39,\).*\(40, 2, 3\)",
        ),
        (lambda: propagate(values, sources, targets, reduce="prod"), "sum, mean, max, min"),
        (lambda: edge_dot(values, sources, values, targets), r"\(7, 2, 3\).*9 rows"),
        (lambda: edge_dot(values, sources, torch.ones(9, 6), targets), r"\(7, 2, 3\).*\(9, 6\)"),
    ):
        with pytest.raises(ValueError, match=message):
            call()
    with pytest.raises(TypeError, match="sources must be Groups"):
        propagate(values, sources.inverse, targets)
