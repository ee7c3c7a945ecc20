"""What holds beyond torch-scatter's own behaviour, with or without it installed."""

from functools import partial

import numpy as np
import pytest
import torch
from modes import check_all_orders, compile_fresh, sample
from support import run_script
from torch import func

from coalesce import torch_scatter as ts

inf, nan = float("inf"), float("nan")
SRC, INDEX, INDPTR = torch.ones(4), torch.tensor([0, 0, 2, 1]), torch.tensor([0, 2, 4])
FUNCTIONS = [
    name
    for name in ts.__all__
    if "add" not in name and name.count("_") > name.startswith("segment")
]


def bound(name, batch, device):
    """Return a function of `(2, 4, 2)` values along dim 1, with one index or one for each."""
    if "csr" in name:
        index = (
            [[0, 1, 1, 3, 5], [1, 2, 2, 5, 5]] if "gather" in name else [[0, 1, 1, 3], [1, 1, 4, 4]]
        )
    else:
        index = [[0, 3, 3, 3], [1, 1, 0, 1]]
    options = {"dim_size": 5} if name.startswith("s") and "csr" not in name else {}
    options |= {"dim": 1} if "scatter" in name else {}
    index = torch.tensor(index[:batch], device=device)

    def run(src):
        out = {"out": src.new_zeros(2, 5, 2)} if name == "gather_csr" else {}
        result = getattr(ts, name)(src, index, **options, **out)
        return result[0] if isinstance(result, tuple) else result

    return run


def check_every_mode(run, src):
    check_all_orders(run, src)
    expected = run(src), *torch.autograd.grad(run(src).sin().sum(), src)
    out = compile_fresh(run)(src)
    torch.testing.assert_close((out, *torch.autograd.grad(out.sin().sum(), src)), expected)
    torch.testing.assert_close(func.grad(lambda x: run(x).sin().sum())(src), expected[1])
    torch.testing.assert_close(func.vmap(run)(src[None])[0], expected[0])


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize("batch", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_every_mode(device, name, batch):
    check_every_mode(bound(name, batch, device), sample(device, 2, 4, 2))


def test_every_mode_with_an_index_of_full_shape(device):
    index = (torch.arange(24, device=device) ** 2 // 5 % 3).view(2, 4, 3)

    def run(src):
        peaks, positions = ts.scatter_max(src, index, 1, dim_size=3)
        return torch.cat([peaks + positions, ts.scatter_softmax(src, index, 1, 3)], 1)

    check_every_mode(run, sample(device, 2, 4, 3))


@pytest.mark.skipif(
    torch.__version__ < "2.13", reason="older compilers cannot read a size from data"
)
def test_tracing_with_sizes_from_data(device):
    class Layer(torch.nn.Module):
        def forward(self, src, index, indptr):
            sums = ts.scatter_sum(src, index, dim_size=index.max() + 2)
            return ts.scatter_max(src, index), sums, ts.gather_csr(src[:2], indptr)

    inputs = [tensor.to(device) for tensor in (SRC, INDEX, INDPTR)]
    others = inputs[0], 2 * inputs[1], 2 * inputs[2]
    for traced in (compile_fresh(Layer()), torch.export.export(Layer(), tuple(inputs)).module()):
        for given in (inputs, others):
            torch.testing.assert_close(traced(*given), Layer()(*given))


def test_gradients_reach_out(device):
    for name in ("scatter_sum", "scatter_mul", "scatter_mean", "scatter_logsumexp", "scatter"):
        options = {"reduce": "max"} if name == "scatter" else {}
        run = partial(getattr(ts, name), index=INDEX.to(device), **options)
        check_all_orders(
            lambda both, run=run: run(both[0], out=both[1].clone()), sample(device, 2, 4)
        )


@pytest.mark.parametrize(
    ("name", "src", "result", "gradient"),
    [
        ("scatter_max", [3, 1, 3], 3, [1, 0, 0]),
        ("scatter_max", [-inf, -inf], -inf, [1, 0]),
        ("scatter_min", [1, nan, nan], nan, [0, 1, 0]),
        ("scatter_mul", [2, 0, 3], 0, [0, 6, 0]),
        ("scatter_std", [2], 0, [0]),
        ("scatter_logsumexp", [-inf, -inf], -inf, [0, 0]),
        ("scatter_logsumexp", [1, inf], inf, [0, 0]),
        ("scatter_logsumexp", [-inf, 1e30], 1e30, [0, 1]),
        ("scatter_log_softmax", [-2000, 0], -2000, [1, -1]),
    ],
)
def test_edge_values(device, name, src, result, gradient):
    src = torch.tensor(src, dtype=torch.float64, device=device, requires_grad=True)
    out = getattr(ts, name)(src, torch.zeros_like(src, dtype=torch.int64))[0].flatten()[0]
    out.backward()
    np.testing.assert_allclose([out.item(), *src.grad.tolist()], [result, *gradient], atol=1e-9)


def test_narrow_dtypes_neither_stall_nor_wrap(device):
    index = torch.zeros(5000, dtype=torch.int32, device=device)
    ones = torch.ones(5000, device=device)
    assert ts.scatter_sum(ones.half(), index).tolist() == [5000]
    assert ts.scatter_mean(ones.to(torch.int8) * 100, index).tolist() == [100]
    assert ts.segment_mean_coo(ones.bfloat16(), index).tolist() == [1]
    assert ts.scatter_max(ones.to(torch.uint8) - 1, index)[1].tolist() == [0]


@pytest.mark.parametrize("width", [2, 20])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_rows_in_half_precision_round_once(device, dtype, width):
    src, index = sample(device, 4000, width).to(dtype), torch.arange(4000, device=device) % 5
    groups = src.double().view(-1, 5, width)
    torch.testing.assert_close(ts.scatter_sum(src, index, 0), groups.sum(0).to(dtype))
    torch.testing.assert_close(ts.scatter_mean(src, index, 0), groups.mean(0).to(dtype))


@pytest.mark.parametrize("length", [5, 50_000])
@pytest.mark.parametrize("first", [0, 2])
def test_short_and_long_gathers_agree_with_indexing(device, length, first):
    src = sample(device, 100, 3).requires_grad_()
    index = (torch.arange(length, device=device) * 99 // length).clamp(min=1)
    indptr = torch.searchsorted(index, torch.arange(101, device=device)) + first
    expected = src[index], *torch.autograd.grad(src[index].sin().sum(), src)
    for out in (ts.gather_coo(src, index), ts.gather_csr(src, indptr)[first:]):
        torch.testing.assert_close((out, *torch.autograd.grad(out.sin().sum(), src)), expected)


@pytest.mark.parametrize(("dtype", "length"), [(torch.float16, 4000), (torch.float32, 8000)])
def test_the_gradient_of_a_long_gather_does_not_drift(dtype, length):
    src = torch.ones(1, dtype=dtype, requires_grad=True)
    index, upstream = torch.zeros(length, dtype=torch.int64), torch.full((length,), 0.1).to(dtype)
    for out in (ts.gather_coo(src, index), ts.gather_csr(src, torch.tensor([0, length]))):
        (gradient,) = torch.autograd.grad(out, src, upstream)
        torch.testing.assert_close(gradient[0], upstream.double().sum().to(dtype))


def test_out_is_filled_in_place_whatever_its_layout(device):
    src, index, indptr = (tensor.to(device) for tensor in (SRC, INDEX, INDPTR))
    buffer = torch.full((3, 3), 5.0, device=device)
    assert ts.segment_coo(src, index + 1 - index // 2, out=buffer[:, 0]).tolist() == [5, 7, 7]
    ts.segment_csr(src, indptr, out=buffer[1:, 1])
    ts.scatter_logsumexp(src[:0], index[:0], out=buffer[:, 2])
    assert buffer.T.tolist() == [[5, 7, 7], [5, 2, 2], [5, 5, 5]]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: ts.scatter(SRC, INDEX, dim_size=2), ValueError, r"index\[2\] is 2; .* \[0, 2\)"),
        (lambda: ts.scatter_max(SRC, INDEX - 1), ValueError, r"index\[0\] is -1"),
        (lambda: ts.scatter(SRC, INDEX - 9), ValueError, r"index\[0\] is -9"),
        (lambda: ts.scatter(SRC, INDEX * 10**12), ValueError, "largest index"),
        (lambda: ts.scatter(SRC, INDEX, out=torch.zeros(2)), ValueError, r"index\[2\] is 2"),
        (
            lambda: ts.scatter(SRC.view(2, 2), INDEX.flip(0).view(2, 2), dim_size=2),
            ValueError,
            r"index\[0, 1\] is 2",
        ),
        (lambda: ts.scatter(SRC, INDEX[:3]), ValueError, r"index has shape \(3,\).* \(4,\)"),
        (lambda: ts.scatter(SRC, INDEX[None]), ValueError, "no more dimensions"),
        (lambda: ts.scatter(SRC, INDEX, 1), IndexError, "dim is 1"),
        (lambda: ts.scatter(SRC, INDEX, dim_size=-1), ValueError, "dim_size must be"),
        (lambda: ts.scatter(SRC, INDEX, reduce="amax"), ValueError, "one of sum, .*'amax'"),
        (lambda: ts.scatter(SRC, INDEX, out=torch.zeros(3, 1)), ValueError, "out has shape"),
        (lambda: ts.scatter(SRC, INDEX, out=INDEX.clone()), TypeError, "out has dtype"),
        (lambda: ts.scatter(SRC, SRC), TypeError, "index must have an integer dtype"),
        (lambda: ts.scatter(SRC, INDEX.numpy()), TypeError, "index must be a tensor"),
        (lambda: ts.scatter(SRC, INDEX.to("meta")), ValueError, "index is on meta"),
        (lambda: ts.scatter_max(SRC * 1j, INDEX), TypeError, "real numbers"),
        (lambda: ts.scatter_softmax(INDEX, INDEX), ValueError, "needs real floats"),
        (lambda: ts.segment_coo(SRC, INDEX, reduce="mul"), ValueError, "'mul'"),
        (lambda: ts.segment_coo(SRC, INDEX[0]), ValueError, "at least one dimension"),
        (lambda: ts.segment_csr(SRC, INDPTR.flip(0)), ValueError, r"indptr\[1\] is 2; .* descend"),
        (lambda: ts.segment_csr(SRC, INDPTR + 1), ValueError, r"indptr\[2\] is 5; .* \[0, 4\]"),
        (lambda: ts.segment_csr(SRC, INDPTR - 1), ValueError, r"indptr\[0\] is -1"),
        (lambda: ts.segment_csr(SRC, INDPTR, out=SRC.clone()), ValueError, "out has length 4"),
        (
            lambda: ts.segment_csr(torch.ones(3, 4), INDPTR.repeat(2, 1)),
            ValueError,
            "indptr has shape \\(2, 3\\)",
        ),
        (lambda: ts.gather_coo(SRC[:2], INDEX), ValueError, r"index\[2\] is 2"),
        (lambda: ts.gather_coo(SRC, INDEX - 1), ValueError, r"index\[0\] is -1"),
        (lambda: ts.gather_coo(SRC.to_sparse(), INDEX), TypeError, "dense"),
        (lambda: ts.gather_csr(SRC, INDPTR), ValueError, "src has length 4"),
        (lambda: ts.gather_csr(SRC[:3], INDEX), ValueError, r"indptr\[3\] is 1; .* descend"),
        (
            lambda: ts.gather_csr(SRC, torch.tensor([0, 1, -(2**63), -1, 2])),
            ValueError,
            r"indptr\[2\] is -9",
        ),
        (
            lambda: ts.gather_csr(SRC[:2], INDPTR, out=torch.ones(3)),
            ValueError,
            r"indptr\[2\] is 4",
        ),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_it_needs_no_torch_scatter():
    script = """
import sys, torch
sys.modules["torch_scatter"] = None
from coalesce.torch_scatter import scatter
out = scatter(torch.ones(5), torch.tensor([0, 0, 3, 3, 1]), dim_size=5)
print(*out.tolist(), "numba" in sys.modules)
"""
    assert run_script(script) == ["2.0", "1.0", "0.0", "2.0", "0.0", "False"]
