"""`group(size=)`, `fill`, softmax and argmax."""

import io
import pickle

import numpy as np
import pytest
import torch
from modes import check_all_orders, compile_fresh, sample
from support import DIFFERENTIABLE, REFERENCE, assert_equal
from torch import func
from torch.utils._pytree import tree_map

from coalesce import Groups, group

IDS, SIZE = torch.tensor([1, 4, 1, 2, 4, 1]), 6
inf, nan = float("inf"), float("nan")
USES = {
    **{
        name: lambda groups, x, name=name: groups.reduce(x, name, fill=7) for name in DIFFERENTIABLE
    },
    "softmax": Groups.softmax,
    "expand": lambda groups, x: groups.expand(x * x),
}


def test_every_id_is_a_group(backend, device):
    ids = IDS.to(device)
    for given in (ids, ids[:, None], ids.to(torch.uint8)):
        groups = group(given, size=SIZE, backend=backend)
        assert groups.coords.tolist() == [[0], [1], [2], [3], [4], [5]]
        assert groups.counts.tolist() == [0, 3, 1, 0, 2, 0]
        assert groups.first.tolist() == [-1, 0, 3, -1, 1, -1]
        assert_equal(groups.inverse, ids)
        assert groups.inverse.data_ptr() != ids.data_ptr()


@pytest.mark.parametrize("reduce", REFERENCE)
@pytest.mark.parametrize(
    ("rows", "size"), [(0, 0), (0, 3), (40, 3), (40, 60), (3000, 4), (70_000, 900)]
)
@pytest.mark.parametrize("fill", [None, -3])
def test_reductions_match_a_loop(backend, device, reduce, rows, size, fill):
    generator = torch.Generator().manual_seed(rows)
    ids = torch.randint(max(size, 1), (rows,), generator=generator)
    ids[ids == 1] = 0
    values = torch.randint(-1, 2, (rows, 2), generator=generator)
    default = int(reduce == "prod") if fill is None else fill
    counts = ids.bincount(minlength=size).tolist()
    members = [part.T.tolist() for part in values[ids.argsort(stable=True)].split(counts)]
    expected = [[REFERENCE[reduce](one) if one else default for one in both] for both in members]
    groups = group(ids.to(device), size=size, backend=backend)
    for dtype in (torch.int16, torch.float64)[: 1 + (reduce in DIFFERENTIABLE)]:
        out = groups.reduce(values.to(device, dtype), reduce, fill=fill)
        assert (out.shape, out.tolist()) == ((size, 2), expected)


@pytest.mark.parametrize("reduce", DIFFERENTIABLE)
@pytest.mark.parametrize("compiled", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_no_rows_still_give_a_gradient(backend, device, reduce, compiled):
    def run(ids, values):
        return group(ids, size=2, backend=backend).reduce(values, reduce, fill=5)

    values = torch.ones(0, 1, device=device, requires_grad=True)
    out = (compile_fresh(run) if compiled else run)(IDS[:0].to(device), values)
    out.sum().backward()
    assert (out.tolist(), values.grad.shape) == ([[5], [5]], (0, 1))


@pytest.mark.parametrize(
    ("values", "reduce", "fill", "expected"),
    [
        (torch.tensor([2.0]), "max", -inf, [-inf, 2]),
        (torch.tensor([2.0], dtype=torch.bfloat16), "sum", nan, [nan, 2]),
        (torch.tensor([2]), "mean", 2**70, [2.0**70, 2]),
        (torch.tensor([2]), "mean", 0.5, [0.5, 2]),
        (torch.tensor([2], dtype=torch.uint8), "sum", -1, [-1, 2]),
        (torch.tensor([2], dtype=torch.uint64), "max", None, [0, 2]),
        (torch.tensor([2], dtype=torch.uint64), "min", 2**64 - 1, [2**64 - 1, 2]),
        (torch.tensor([False]), "first", True, [True, False]),
        (torch.tensor([2j]), "mean", 1j, [1j, 2j]),
        (np.array([2], np.float16), "prod", np.float32(3), [3, 2]),
    ],
)
def test_fill_in_each_dtype(backend, values, reduce, fill, expected):
    out = group(torch.tensor([1]), size=2, backend=backend).reduce(values, reduce, fill=fill)
    assert type(out) is type(values)
    np.testing.assert_equal(out.tolist(), expected)


def test_numpy_in_gives_numpy_out():
    groups = group(np.array([2, 0, 2]), size=3)
    assert groups.reduce(np.array(["a", "b", "c"]), "last", fill="-").tolist() == ["b", "-", "c"]
    values = {"x": np.array([1.0, 2.0, 1.0])}
    results = [groups.counts, groups.softmax(values)["x"], groups.argmax(values)["x"]]
    assert [type(one) for one in results] == [np.ndarray] * 3
    assert [one.tolist() for one in results] == [[1, 0, 2], [0.5, 1, 0.5], [1, -1, 0]]


@pytest.mark.parametrize("use", USES)
def test_every_derivative(backend, device, use):
    groups = group(IDS.to(device), size=SIZE, backend=backend)
    check_all_orders(lambda values: USES[use](groups, values), sample(device))


@pytest.mark.parametrize("use", USES)
def test_every_mode_gives_the_same(backend, device, use):
    def run(ids, values):
        return USES[use](group(ids, size=SIZE, backend=backend), values)

    def with_gradient(function, ids):
        tracked = values.clone().requires_grad_()
        out = function(ids, tracked).mul_(1)
        return out, *torch.autograd.grad(out.sin().sum(), tracked)

    ids, values = IDS.to(device), sample(device)
    out, gradient = with_gradient(run, ids)
    assert_equal(out, run(ids, values))
    torch.testing.assert_close(func.grad(lambda x: run(ids, x).sin().sum())(values), gradient)
    torch.testing.assert_close(func.vmap(run, (None, 1), 1)(ids, values), out)
    compiled = compile_fresh(run)
    for given in (ids, ids // 2):
        torch.testing.assert_close(with_gradient(compiled, given), with_gradient(run, given))


class Attention(torch.nn.Module):
    def forward(self, ids, values):
        groups = group(ids, size=values.shape[0])
        weighted = groups.reduce(groups.softmax(values) * values)
        return weighted, groups.argmax(values), groups.first, groups.find(ids + 2)


def test_exported_shapes_are_static(device):
    inputs = IDS.to(device), sample(device)
    program = torch.export.export(Attention(), inputs)
    assert not program.range_constraints
    torch.testing.assert_close(program.module()(*inputs), Attention()(*inputs))


def test_inductor_takes_sizes_that_vary_and_names_a_bad_id(device):
    torch.compiler.reset()
    compiled = torch.compile(Attention(), fullgraph=True, dynamic=True)
    for rows in (6, 5):
        inputs = IDS[:rows].to(device), sample(device, rows, 2)
        torch.testing.assert_close(compiled(*inputs), Attention()(*inputs))
    with pytest.raises(ValueError, match=r"coords\[1\] is 40"):
        compiled(inputs[0].masked_fill(inputs[0] == 4, 40), inputs[1])


def test_empty_groups_survive_every_journey(backend, device):
    groups, file = group(IDS.to(device), size=SIZE, backend=backend), io.BytesIO()
    groups.find(groups.coords)
    torch.save(groups, file)
    copies = [
        pickle.loads(pickle.dumps(groups)),
        torch.load(io.BytesIO(file.getvalue())),
        groups.to("cpu").to(device),
        tree_map(torch.clone, groups),
    ]
    values = torch.full((6,), 2.0, device=device)
    compiled = compile_fresh(lambda given: given.reduce(values, "prod"))
    for copy in copies:
        assert copy.reduce(values, "prod").tolist() == compiled(copy).tolist() == [1, 8, 2, 1, 4, 1]


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
@pytest.mark.parametrize("size", [None, 9])
def test_softmax_matches_torch(backend, device, dtype, size):
    ids = torch.arange(9000, device=device) ** 2 % 7
    values = (5 * sample(device, 9000, 2, 3)).to(dtype)
    expected = torch.empty_like(values)
    for id in range(7):
        expected[ids == id] = values[ids == id].double().softmax(0).to(dtype)
    out = group(ids[:, None], size=size, backend=backend).softmax(values)
    torch.testing.assert_close(out, expected, rtol=40 * torch.finfo(dtype).eps, atol=1e-7)


@pytest.mark.parametrize(
    ("values", "weights", "gradient"),
    [
        ([3e38, 3e38, -3e38], [0.5, 0.5, 0], [0.25, -0.25, 0]),
        ([-1e9, -1e9, -inf], [0.5, 0.5, 0], [0.25, -0.25, 0]),
        ([-inf, -inf, -inf], [0, 0, 0], [0, 0, 0]),
        ([1, nan, 2], [nan] * 3, [nan] * 3),
    ],
)
def test_softmax_at_the_edges(backend, device, values, weights, gradient):
    values = torch.tensor([*values, 1.0], device=device, requires_grad=True)
    out = group(torch.tensor([0, 0, 0, 2], device=device), size=3, backend=backend).softmax(values)
    out[0].backward()
    np.testing.assert_array_equal(
        [out.tolist(), values.grad.tolist()], [[*weights, 1], [*gradient, 0]]
    )


@pytest.mark.parametrize("name", ["argmax", "argmin"])
@pytest.mark.parametrize("dtype", ["?", "i1", "u8", "f2", "f4", "f8"])
@pytest.mark.parametrize("shape", [(0, 2), (200,), (200, 0), (200, 3, 7)])
def test_arg_extremes_match_numpy(backend, device, name, dtype, shape):
    random = np.random.default_rng(0)
    ids, values = random.integers(0, 40, shape[0]), random.integers(-2, 3, shape).astype(dtype)
    if dtype[0] == "f":
        values = np.where(
            random.random(shape) < 0.2, random.choice([nan, inf, -inf, -0.0], shape), values
        ).astype(dtype)
    expected = np.full((45, *shape[1:]), -1)
    for id in set(ids):
        expected[id] = np.flatnonzero(ids == id)[getattr(np, name)(values[ids == id], axis=0)]
    groups = group(torch.tensor(ids, device=device), size=45, backend=backend)
    assert_equal(
        getattr(groups, name)(torch.tensor(values, device=device)).cpu(), torch.tensor(expected)
    )


def test_argmax_under_vmap(backend, device):
    groups, values = group(IDS.to(device), size=SIZE, backend=backend), sample(device, 6, 4)
    assert_equal(func.vmap(groups.argmax, 1, 1)(values), groups.argmax(values))


@pytest.mark.parametrize("size", [50, 40_000])
def test_bits_do_not_depend_on_threads(size):
    ids, values = torch.arange(200_003) ** 2 % size, sample("cpu", 200_003, 5, dtype=torch.float32)

    def run(count):
        before = torch.get_num_threads()
        torch.set_num_threads(count)
        try:
            groups, tracked = group(ids, size=size), values.clone().requires_grad_()
            out = [groups.softmax(tracked), groups.reduce(tracked, "mean"), groups.argmin(tracked)]
            return out, torch.autograd.grad(out[0], tracked, values)
        finally:
            torch.set_num_threads(before)

    assert_equal(run(1), run(3))


@pytest.mark.parametrize("bad", [-1, 6, 10**12, -(2**63), 2**63 - 1])
@pytest.mark.parametrize("rows", [6, 70_000])
def test_an_id_out_of_range_is_named(backend, device, bad, rows):
    ids = torch.arange(rows, device=device) % 6
    ids[4] = bad
    with pytest.raises(ValueError, match=rf"coords\[4\] is {bad}; .* \[0, 6\)"):
        group(ids, size=6, backend=backend)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: group(IDS, size=0), ValueError, r"coords\[0\] is 1"),
        (lambda: group(np.array([2**63], "u8"), size=2), ValueError, f"is {2**63}"),
        (lambda: group(IDS, size=-1), ValueError, "size must be between 0"),
        (lambda: group(IDS, size=10**12), ValueError, "2,147,483,647; got 1,000"),
        (lambda: group(IDS, size=6.0), TypeError, "size must be an integer"),
        (lambda: group(IDS.view(3, 2), size=6), ValueError, r"\(N, 1\) with size=; got \(3, 2\)"),
        (lambda: group(IDS.float(), size=6), TypeError, "integer dtype"),
        (lambda: group(IDS, size=6).reduce(IDS, fill=0.5), ValueError, "fill=0.5 does not fit"),
        (lambda: group(IDS, size=6).reduce(IDS, "max", fill=-inf), ValueError, "torch.int64"),
        (lambda: group(IDS, size=6).reduce(IDS.half(), fill=1e9), ValueError, "torch.float16"),
        (lambda: group(IDS, size=6).reduce(IDS, fill="0"), TypeError, "fill must be a number"),
        (
            lambda: group(IDS, size=6).reduce(np.full(6, "a"), "first", fill="no"),
            ValueError,
            "longer",
        ),
        (lambda: group(IDS, size=6).softmax(IDS), TypeError, "softmax needs real floats"),
        (lambda: group(IDS, size=6).softmax(torch.ones(5)), ValueError, "must have 6 rows"),
        (lambda: group(IDS, size=6).argmin(IDS * 1j), TypeError, "argmin needs real numbers"),
        (
            lambda: func.vmap(lambda ids: group(ids, size=6).counts)(IDS.view(2, 3)),
            ValueError,
            "vmap",
        ),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize("rows", [0, 40])
def test_compiled_code_gives_the_bits_of_eager_code(use, rows):
    ids = torch.arange(rows) * 7 % (SIZE - 1)
    values = sample("cpu", SIZE if use == "expand" else rows, 5, dtype=torch.float32)

    def run(given):
        return USES[use](group(ids, size=SIZE), given)

    def with_gradient(function):
        out = function(values.requires_grad_())
        return out, torch.autograd.grad(out, values, out.detach().cos())

    exactly = {} if use == "prod" else {"rtol": 0, "atol": 0}
    torch.testing.assert_close(with_gradient(compile_fresh(run)), with_gradient(run), **exactly)
