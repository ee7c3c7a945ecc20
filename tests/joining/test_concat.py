import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support import assert_equal, needs_unknown_lengths
from torch import func
from torch.autograd import gradcheck, gradgradcheck

from coalesce import concat, offsets, split_at
from coalesce._joining import memory
from coalesce._joining.concat import MIN_SEPARATE_ELEMENTS

DTYPES = [
    "bool",
    "uint8",
    "int8",
    "int64",
    "float16",
    "bfloat16",
    "float32",
    "float64",
    "complex64",
    "complex128",
]


@st.composite
def joinable(draw):
    shape = draw(st.lists(st.sampled_from([1, 2, 3, 3, 3, 0]), min_size=1, max_size=5))
    dim = draw(st.integers(-len(shape), len(shape) - 1))
    channels_last = len(shape) > 3 and draw(st.booleans())
    tensors = []
    for _ in range(draw(st.integers(1, 4))):
        shape[dim] = draw(st.integers(0, 3))
        tensor = (torch.rand(shape) * 9).to(getattr(torch, draw(st.sampled_from(DTYPES))))
        form = draw(st.sampled_from(["plain"] * 3 + ["transposed", "strided", "repeat", "legacy"]))
        if channels_last:
            tensor = tensor.movedim(1, -1).contiguous().movedim(-1, 1)
        if form == "transposed":
            tensor = tensor.transpose(0, -1).contiguous().transpose(0, -1)
        elif form == "strided":
            tensor = tensor.repeat_interleave(2, 0)[::2]
        elif form == "legacy":
            tensor = tensor.new_empty(0)
        tensor.requires_grad_(tensor.is_floating_point() or tensor.is_complex())
        tensors += [tensor] * (2 if form == "repeat" else 1)
    return tensors, dim


# Shared results are allocated and filled by us, as huge ones are.
@pytest.mark.parametrize("shared", [False, True])
@settings(max_examples=300)
@given(joinable())
def test_equals_torch_cat(shared, case):
    tensors, dim = case
    ours, theirs = concat(tensors, dim, shared=shared), torch.cat(tensors, dim)
    assert_equal(ours, theirs)
    assert ours.stride() == theirs.stride() or not ours.numel()
    if inputs := [tensor for tensor in tensors if tensor.requires_grad]:
        upstream = torch.randn_like(theirs)
        assert_equal(*(torch.autograd.grad(out, inputs, upstream) for out in (ours, theirs)))
    for view, tensor in zip(
        split_at(ours, offsets(tensors, dim), dim if ours.dim() > 1 else 0), tensors, strict=True
    ):
        assert_equal(view.flatten(), tensor.to(ours.dtype).flatten())


@pytest.mark.parametrize("options", [{}, {"increments": [1, 2], "pad_to": 9}, {"shared": True}])
@pytest.mark.parametrize("width", [2, memory.HUGE_BYTES // 16])
def test_backward_hands_out_views(options, width):
    tensors = [torch.ones(rows, width, requires_grad=True) for rows in (1, 3)]
    out = concat(tensors, **options)
    assert out.is_shared() == ("shared" in options)
    upstream = torch.ones_like(out)
    first, second = torch.autograd.grad(out.add_(1), tensors, upstream)
    assert (first.data_ptr(), second.data_ptr()) == (upstream.data_ptr(), upstream[1].data_ptr())


def with_options(a, b):
    return concat([a, b, a], -1, increments=[0, 0.1, 2], pad_to=9, fill=-1)


def by_hand(a, b):
    return torch.cat([a, b + 0.1, a + 2, -torch.ones_like(a[:, :1]).expand(-1, 2)], -1)


def numbered(a, b):
    return concat([a.T, b.T], numbered=True, pad_to=6)


def inputs(device="cpu"):
    return [
        torch.rand(2, n, dtype=torch.float64, device=device, requires_grad=True) for n in (2, 3)
    ]


@pytest.mark.parametrize("function", [with_options, numbered])
def test_options_keep_every_derivative(device, function):
    assert gradcheck(function, inputs(device), check_forward_ad=True, check_batched_grad=True)
    assert gradgradcheck(function, inputs(device), check_fwd_over_rev=True)


@pytest.mark.parametrize(
    "transform",
    [
        lambda f: f,
        lambda f: func.jacfwd(f, (0, 1)),
        lambda f: func.jacrev(f, (0, 1)),
        lambda f: lambda a, b: func.vmap(f, (0, None))(torch.stack([a, 2 * a]), b),
        lambda f: torch.compile(f, fullgraph=True, backend="aot_eager"),
        lambda f: torch.compile(f, fullgraph=True, backend="aot_eager", dynamic=True),
        torch.autocast("cpu", torch.bfloat16),
    ],
)
def test_transforms(device, transform):
    torch.compiler.reset()
    a, b = inputs(device)
    assert_equal(transform(with_options)(a, b), transform(by_hand)(a, b))
    assert_equal(
        transform(lambda *x: concat(x, 1))(a, b), transform(lambda *x: torch.cat(x, 1))(a, b)
    )


@needs_unknown_lengths
def test_round_trip_compiles():
    def round_trip(*tensors):
        return split_at(concat(tensors, 1, pad_to=7), offsets(tensors, 1), 1)

    tensors = inputs()
    assert_equal(torch.compile(round_trip, fullgraph=True, backend="aot_eager")(*tensors), tensors)


def test_autocast_promotes_as_torch_does():
    tensors = [torch.ones(2, dtype=torch.bfloat16), torch.ones(1)]
    with torch.autocast("cpu", torch.bfloat16):
        assert_equal(concat(tensors, pad_to=3), torch.cat(tensors))
        assert concat(tensors[:1], pad_to=3).dtype == torch.bfloat16


@pytest.mark.parametrize("length", [3, MIN_SEPARATE_ELEMENTS])
@pytest.mark.parametrize("dtype", [torch.int64, torch.int32, torch.uint16, torch.float32])
def test_increments_broadcast(device, length, dtype):
    edges = torch.ones(2, length, device=device).to(dtype)
    out = concat(
        [edges, edges[:, :0], edges],
        1,
        increments=torch.tensor([[0, 0], [9, 9], [5, 7]])[..., None],
    )
    assert out.dtype == dtype
    assert out.tolist() == [[1] * length + [6] * length, [1] * length + [8] * length]


@pytest.mark.parametrize("increments", [[0, 0.1], [[0], [0.1]], [torch.tensor(0.0), 0.1]])
def test_increments_keep_their_precision(increments):
    assert concat([torch.ones(1).double()] * 2, increments=increments).tolist() == [1, 1.1]


def test_increments_are_differentiable():
    steps = torch.zeros(2, requires_grad=True)
    concat([torch.ones(2), torch.ones(3)], increments=steps).sum().backward()
    assert steps.grad.tolist() == [2, 3]


@pytest.mark.parametrize("length", [1, 2 * MIN_SEPARATE_ELEMENTS])
@pytest.mark.parametrize(
    ("dtype", "value", "fits", "overflows"),
    [
        (torch.int8, -100, 227, 228),
        (torch.uint8, 5, -5, -6),
        (torch.int32, 2**31 - 2, 1, 2),
        (torch.int64, 2**63 - 2, 1, 2),
        (torch.int64, -(2**63) + 1, -1, -2),
        (torch.uint64, 5, -5, -6),
        (torch.float16, 32_768, 16_384, 32_768),
    ],
)
def test_increments_overflow_exactly_at_the_limit(device, length, dtype, value, fits, overflows):
    tensors = [torch.full((length,), n, dtype=dtype, device=device) for n in (1, value)]
    assert concat(tensors, increments=[0, fits])[-1].item() == value + fits
    with pytest.raises(ValueError, match=r"overflow.*tensors\[1\]"):
        concat(tensors, increments=[0, overflows])


def test_compiled_increments_are_checked_too():
    shift = torch.compile(
        lambda x: concat([x], increments=[100]), fullgraph=True, backend="aot_eager"
    )
    with pytest.raises(RuntimeError, match="overflow"):
        shift(torch.tensor([100], dtype=torch.int8))


@pytest.mark.parametrize("dtype", [torch.int64, torch.int16])
def test_numbered(device, dtype):
    rows = torch.tensor([[5, 7], [6, 8]], dtype=dtype, device=device).T
    out = concat([rows, rows[:0], rows[1:]], numbered=True, pad_to=4, fill=-1)
    assert out.tolist() == [[0, 5, 6], [0, 7, 8], [2, 7, 8], [3, -1, -1]]


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("width", [2, 5])
@pytest.mark.parametrize("last", [torch.int64, torch.float32])
def test_many_numbered_rows_of_mixed_dtypes_and_layouts(last, width, threads, set_threads):
    set_threads(threads)
    rows = torch.arange(150_000 * width).view(-1, width)
    parts = [
        torch.empty(0, dtype=torch.int32),
        rows[:70_001].int(),
        rows[:0],
        rows[1::2],
        rows[:9].to(torch.uint8),
        rows[:1].expand(40_000, width),
        rows.T.contiguous().T[7:].to(last),
    ]
    lengths = torch.tensor([len(part) for part in parts])
    expected = torch.cat([torch.repeat_interleave(lengths)[:, None], torch.cat(parts)], 1)
    assert_equal(concat(parts, numbered=True), expected)


INTEGERS = [getattr(torch, f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64)]


@pytest.mark.parametrize(
    "options", [{}, {"numbered": True, "pad_to": 4}, {"increments": [0, 0]}], ids=str
)
@pytest.mark.parametrize("source", INTEGERS)
def test_dtype_keeps_every_value_or_names_the_input(source, options):
    for target in INTEGERS if not options else (torch.int16, torch.int64, torch.uint8):
        given, held = torch.iinfo(source), torch.iinfo(target)
        for value in {given.min, given.max, held.min - 1, held.min, held.max, held.max + 1}:
            if not given.min <= value <= given.max:
                continue
            parts = [torch.tensor([[1]]), torch.tensor([[0], [value]], dtype=source)]
            if held.min <= value <= held.max:
                out = concat(parts, dtype=target, **options)
                assert (out.dtype, out[:3, -1].tolist()) == (target, [1, 0, value])
            else:
                with pytest.raises(ValueError, match=rf"tensors\[1\] overflows {target}"):
                    concat(parts, dtype=target, **options)


def test_the_first_overflow_among_many_numbered_rows_is_named(set_threads):
    set_threads(3)
    parts = [torch.zeros(40_000, 2, dtype=dtype) for dtype in [torch.int64, torch.int32] * 3]
    for number in (4, 3, 0):
        parts[number][-1, 1] = 1 << 15
        with pytest.raises(ValueError, match=rf"tensors\[{number}\] overflows"):
            concat(parts, numbered=True, dtype=torch.int16)


def test_dtype_joins_images_that_torch_cannot_promote():
    image = torch.arange(24).view(1, 2, 3, 4).contiguous(memory_format=torch.channels_last)
    out = concat([image, image.to(torch.uint16)], dtype=torch.int32)
    assert_equal(out, torch.cat([image, image]).int())
    assert out.is_contiguous(memory_format=torch.channels_last)


def test_a_wider_dtype_makes_room_for_increments_and_fill(device):
    ids = torch.tensor([100], dtype=torch.int8, device=device)
    out = concat([ids, ids], increments=[0, 100], pad_to=3, fill=-200, dtype=torch.int16)
    assert (out.dtype, out.tolist()) == (torch.int16, [100, 200, -200])


def test_dtype_is_checked_under_transforms_too():
    def narrow(ids):
        return concat([ids, ids.int()], dtype=torch.int8)

    compiled = torch.compile(narrow, fullgraph=True, backend="aot_eager")
    for function, error in ((compiled, RuntimeError), (torch.vmap(narrow), ValueError)):
        assert_equal(function(torch.tensor([[127]])).flatten(), torch.tensor([127, 127]).char())
        with pytest.raises(error, match="overflows"):
            function(torch.tensor([[128]]))


@pytest.mark.parametrize("kind", [complex, np.complex64, np.complex128, np.clongdouble])
def test_a_complex_fill_keeps_its_imaginary_part(device, kind):
    one = torch.ones(1, device=device)
    assert concat([one.cfloat()], pad_to=2, fill=kind(1 + 2j)).tolist() == [1, 1 + 2j]
    with pytest.raises(ValueError, match="fill must be"):
        concat([one], pad_to=2, fill=kind(1 + 2j))


ONE = torch.ones(5, 3)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: concat([]), ValueError, "tensors is empty"),
        (lambda: concat(ONE), TypeError, "list or a tuple"),
        (lambda: concat([ONE, ONE.numpy()]), TypeError, r"tensors\[1\] must be a tensor"),
        (
            lambda: concat([ONE] * 3 + [torch.ones(4, 2)]),
            ValueError,
            r"tensors\[3\] has shape \(4, 2\)",
        ),
        (lambda: offsets([ONE, torch.ones(0, 2)]), ValueError, r"tensors\[1\]"),
        (lambda: concat([ONE, ONE[0, 0]]), ValueError, r"tensors\[1\] has no dimensions"),
        (lambda: concat([ONE, ONE.to("meta")], pad_to=20), ValueError, r"tensors\[1\] is on"),
        (lambda: concat([ONE], 2), IndexError, "from -2 to 1"),
        (lambda: concat([ONE], pad_to=4), ValueError, "pad_to is 4.*5"),
        (lambda: concat([ONE.byte()], pad_to=6, fill=-1), ValueError, "fill must be"),
        (lambda: concat([ONE.long()], pad_to=6, fill=0.5), ValueError, "fill must be"),
        (lambda: concat([ONE], increments=[1, 2]), ValueError, "one per input"),
        (lambda: concat([ONE], increments=[ONE]), ValueError, r"broadcast to \(1, 3\)"),
        (lambda: concat([ONE.long()], increments=[0.5]), TypeError, "cannot be added"),
        (lambda: concat([ONE.long()], increments=[2**64]), ValueError, "overflow"),
        (lambda: concat([ONE.int(), ONE.half()], dtype=torch.int8), TypeError, r"tensors\[1\] has"),
        (lambda: concat([ONE.int()], dtype=torch.float32), TypeError, "integer dtypes"),
        (lambda: concat([ONE.int()], pad_to=9, fill=np.float32(2**31)), ValueError, "can hold"),
        (lambda: concat([ONE], 1, numbered=True), ValueError, "along dim 0"),
        (lambda: concat([ONE.char()] * 129, numbered=True), ValueError, "128 overflows"),
        (lambda: func.vmap(lambda x: concat([x], shared=True))(ONE), ValueError, "only in eager"),
        (lambda: split_at(ONE, [0, 6]), ValueError, "within 0 to 5"),
        (lambda: split_at(ONE, [0, 3, 2]), ValueError, "must ascend"),
    ],
)
def test_errors_name_the_cause(call, error, message):
    with pytest.raises(error, match=message):
        call()
