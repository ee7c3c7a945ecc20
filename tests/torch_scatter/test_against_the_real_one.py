"""Each function beside that of torch-scatter, which `make scatter` builds."""

import inspect

import pytest
import torch

from coalesce import torch_scatter as ours

theirs = pytest.importorskip("torch_scatter", reason="`make scatter` builds torch-scatter")

DTYPES = [torch.float64, torch.float32, torch.int64, torch.int32]
SCATTERS = [name for name in ours.__all__ if name.startswith("scatter_")]
FLOATS_ONLY = ("scatter_softmax", "scatter_log_softmax", "scatter_logsumexp", "scatter_std")
# The shapes of `src` and of the index, and `dim`.
SCATTER_SHAPES = [
    ((9,), (9,), -1),
    ((9, 3), (9,), 0),
    ((9, 3), (9, 1), 0),
    ((9, 3), (9, 3), 0),
    ((9, 3), (9, 3), 1),
    ((2, 9), (9,), -1),
    ((2, 9, 3), (9,), -2),
    ((2, 9, 3), (2, 9), 1),
    ((2, 9, 3), (1, 9, 3), 1),
    ((2, 3, 9, 2), (2, 1, 9, 2), 2),
    ((2, 1, 3), (2, 1), 1),
]
SEGMENT_SHAPES = [
    ((9,), ()),
    ((9, 3, 2), ()),
    ((2, 9), (2,)),
    ((2, 9, 3), (1,)),
    ((2, 3, 9, 2), (2, 1)),
]


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def values(shape, dtype, device):
    """Small non-zero integers, so that there are ties, in memory that is not contiguous."""
    numbers = torch.randint(1, 4, shape[::-1]) * (2 * torch.randint(2, shape[::-1]) - 1)
    return numbers.to(device, dtype).permute(*reversed(range(len(shape))))


def compare(name, src, index, *arguments, out=None, **options):
    def run(module):
        # Their backward passes fail on no values, and on a segment index that is broadcast.
        given = src.detach().requires_grad_(
            src.is_floating_point() and out is None and src.numel() > 0
        )
        is_expanded = module is theirs and "scatter" not in name
        full = (
            index.expand(*src.shape[: index.dim() - 1], -1).contiguous() if is_expanded else index
        )
        buffer = {} if out is None else {"out": out.clone(memory_format=torch.contiguous_format)}
        result = getattr(module, name)(given, full, *arguments, **buffer, **options)
        main = result[0] if isinstance(result, tuple) else result
        if given.requires_grad:
            main.backward(torch.arange(main.numel()).view(main.shape).to(main).cos())
        assert module is theirs or main.is_contiguous() or main.shape == src.shape
        return result, given.grad, buffer

    found, (result, gradient, buffer) = run(ours), run(theirs)
    if name == "scatter_std" and gradient is not None:
        gradient = gradient.nan_to_num(0)
    torch.testing.assert_close(found, (result, gradient, buffer))
    return result


def test_the_names_and_signatures_are_theirs():
    assert len(ours.__all__) == 25
    assert set(theirs.__all__) - {"__version__", "torch_scatter"} == set(ours.__all__)
    for name in ours.__all__:
        one, other = (
            [
                (p.name, p.kind, p.default)
                for p in inspect.signature(getattr(module, name)).parameters.values()
            ]
            for module in (ours, theirs)
        )
        assert one == other


@pytest.mark.parametrize("name", SCATTERS)
@pytest.mark.parametrize(("shape", "index_shape", "dim"), SCATTER_SHAPES)
def test_scatters(device, name, shape, index_shape, dim):
    for dtype in DTYPES[:2] if name in FLOATS_ONLY else DTYPES:
        src, index = values(shape, dtype, device), torch.randint(5, index_shape, device=device)
        compare(name, src, index, dim)
        result = compare(name, src, index, dim, dim_size=7)
        main = result[0] if isinstance(result, tuple) else result
        if "softmax" not in name:
            out = values(main.shape, dtype, device)
            # Theirs loses the `out` of an empty group.
            if name == "scatter_logsumexp":
                out[main == 0] = 0
            compare(name, src, index, dim, out=out.abs() if name == "scatter_std" else out)


@pytest.mark.parametrize("reduce", ["sum", "add", "mul", "mean", "min", "max"])
@pytest.mark.parametrize(
    "dtype", [torch.float16, torch.bfloat16, torch.uint8, torch.int8, torch.int16]
)
def test_narrow_dtypes_and_an_expanded_index(device, reduce, dtype):
    index = torch.tensor([0, 0, 3, 3, 1], device=device)[:, None].expand(5, 4)
    compare("scatter", values((5, 4), torch.int64, device).abs().to(dtype), index, 0, reduce=reduce)


def test_options(device):
    src, index = values((9,), torch.float64, device), torch.randint(3, (9,), device=device)
    compare("scatter_std", src, index, unbiased=False)
    compare("scatter_logsumexp", src, index, eps=0.5, out=src[:3])
    compare("scatter_log_softmax", src, index, eps=0.0)


@pytest.mark.parametrize("reduce", ["sum", "add", "mean", "min", "max"])
@pytest.mark.parametrize(("shape", "batch"), SEGMENT_SHAPES)
@pytest.mark.parametrize("dtype", DTYPES)
def test_segments(device, reduce, shape, batch, dtype):
    src, dim = values(shape, dtype, device), len(batch)
    index = torch.randint(6, (*batch, 9), device=device).sort().values
    indptr = torch.randint(10, (*batch, 8), device=device).sort().values
    out = values((*shape[:dim], 7, *shape[dim + 1 :]), dtype, device)
    compare("segment_coo", src, index, reduce=reduce)
    compare(f"segment_{reduce}_coo", src, index, dim_size=7)
    # Theirs starts the first group from the `out` of group 0, and misplaces an `out` that wins.
    index[..., 0] = 0
    compare("segment_coo", src, index, out=out, reduce=reduce)
    compare(f"segment_{reduce}_csr", src, indptr, out=out)
    # Theirs gives the rows outside the offsets whatever gradient was in memory.
    indptr[..., 0], indptr[..., -1] = 0, 9
    compare(f"segment_{reduce}_csr", src, indptr)
    compare("segment_csr", src, indptr, reduce=reduce)


@pytest.mark.parametrize(("shape", "batch"), SEGMENT_SHAPES)
@pytest.mark.parametrize("dtype", DTYPES)
def test_gathers(device, shape, batch, dtype):
    src, dim = values(shape, dtype, device), len(batch)
    index = torch.randint(9, (*shape[:dim], 12), device=device).sort().values
    indptr = torch.randint(13, (*batch, 10), device=device).sort().values
    out = values((*shape[:dim], 12, *shape[dim + 1 :]), dtype, device)
    compare("gather_coo", src, index)
    compare("gather_coo", src, index, out=out)
    compare("gather_csr", src, indptr, out=out)
    indptr[..., 0], indptr[..., -1] = 0, 12
    compare("gather_csr", src, indptr)


@pytest.mark.parametrize("reduce", ["sum", "mean", "min", "max"])
@pytest.mark.parametrize("shape", [(0,), (0, 3), (0, 0, 0, 4)])
def test_no_values(device, reduce, shape):
    src, nothing = (
        torch.ones(shape, device=device),
        torch.zeros(0, dtype=torch.int64, device=device),
    )
    for size in (None, 0, 2):
        compare("scatter", src, nothing, 0, dim_size=size, reduce=reduce)
        compare("segment_coo", src, nothing, dim_size=size, reduce=reduce)
    for offsets in (0, 1, 3):
        compare("segment_csr", src, nothing.new_zeros(offsets), reduce=reduce)
    compare("gather_coo", src, nothing)
    compare("gather_csr", src, nothing)
