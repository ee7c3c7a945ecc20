"""Every public tensor function on a stand-in device. `test_devices.py` runs this file."""

import pytest
import torch
from calls import CALLS, COORDS, EVERY_CALL, VALUES, check_call, joined_with_gradient
from counted import CASES, WIDTH
from counted import count as count_call
from standin import DEVICE, STATE, Factories, counting
from support import DIFFERENTIABLE, REFERENCE

import coalesce
import collate
from coalesce import torch_scatter
from coalesce._merging.autograd import shared_evenly


@pytest.fixture(autouse=True, params=["like CUDA", "like MPS"])
def device_rules(request):
    STATE.is_like_mps = request.param == "like MPS"
    with Factories():
        yield


@pytest.mark.parametrize("call", EVERY_CALL)
def test_results_are_on_the_device(call):
    check_call(call, DEVICE, check_dtype=not STATE.is_like_mps)


def test_no_public_function_is_left_out():
    others = {"offsets", "coalesce_sparse", "SizeConstraints", "dask", "graph", "hic", "stream"}
    assert {*coalesce.__all__, *collate.__all__} - others <= CALLS.keys()


@pytest.mark.parametrize("value", [-1, -100, -1000, 1000, -(2**31) - 1, 2**31, -(2**62)])
def test_the_mean_of_equal_integers_is_that_integer(value):
    coords, values = torch.zeros(2, 1, dtype=torch.int64), torch.full((2,), value)
    mean = coalesce.coalesce(coords.to(DEVICE), values.to(DEVICE), reduce="mean")[1].cpu()
    assert torch.equal(mean, values[:1].to(mean.dtype))


def test_the_gradient_of_a_sparse_mean():
    # The stand-in has no sparse tensors, so this is the arithmetic of that backward pass alone.
    shares = shared_evenly(VALUES.to(DEVICE), torch.full((6,), 4, device=DEVICE))
    assert shares.tolist() == (VALUES / 4).tolist()


def test_offsets_are_on_the_cpu_as_promised():
    assert coalesce.offsets([VALUES.to(DEVICE)]).is_cpu


@pytest.mark.parametrize("reduce", REFERENCE)
@pytest.mark.parametrize("rows", [6, 3000], ids=["short groups", "long groups"])
def test_waits_for_the_host_in_merging(reduce, rows):
    coords = COORDS.repeat(rows // 6, 1).to(DEVICE)
    floats = [coords.float().requires_grad_()] if reduce in DIFFERENTIABLE else []
    with counting() as merging:
        coalesce.coalesce(coords, [coords, *floats], reduce=reduce)
    made, moved = coalesce.group(coords), coalesce.group(coords.cpu()).to(DEVICE)
    moved.expand(moved.counts)
    with counting() as reusing:
        for groups in (made, moved):
            _, *spread = groups.expand(groups.reduce([coords, *floats], reduce))
            for values in spread:
                values.sum().backward()
    assert (merging.waits, reusing.waits) == (2, 0)


@pytest.mark.parametrize("reduce", DIFFERENTIABLE)
def test_ids_below_a_size_never_wait(reduce):
    ids, values = COORDS[:, 0].to(DEVICE), VALUES.to(DEVICE).requires_grad_()
    with counting() as count:
        groups = coalesce.group(ids, size=5)
        groups.reduce(groups.softmax(values), reduce, fill=2).sum().backward()
        groups.argmax(values)
    assert count.waits == 0


@pytest.mark.parametrize("options", [{}, {"pad_to": 15}, {"numbered": True, "pad_to": 15}])
def test_concat_never_waits_without_increments(options):
    with counting() as count:
        joined_with_gradient(lambda tensor: tensor.to(DEVICE), **options)
    assert count.waits == 0


def test_the_device_keeps_its_rules():
    values = VALUES.to(DEVICE)
    with pytest.raises(RuntimeError, match="two devices"):
        values + VALUES
    with counting() as count:
        values.sum().item(), values.tolist(), values[values > 0]
    assert count.waits == 3


@pytest.mark.parametrize("rows", [10_000, 500_000])
@pytest.mark.parametrize("name", CASES)
def test_budgets(name, rows):
    case = CASES[name]
    forward, backward = count_call(case.ours, rows)
    assert len(forward.operations) <= case.operations, forward.operations
    assert forward.waits <= case.waits
    assert torch.float64 not in dict(forward.made)
    if backward:
        by_hand = count_call(case.by_hand, 10_000)[1]
        assert len(backward.operations) <= len(by_hand.operations) + 4, backward.operations
        assert not backward.waits


@pytest.mark.parametrize("name", ["`scatter_sum`", "`segment_csr`", "`coalesce`"])
def test_a_sum_makes_no_copy_of_its_values(name):
    assert (
        max(size for _, size in count_call(CASES[name].ours, 10_000)[0].made) < 10_000 * WIDTH / 2
    )


def test_twenty_million_ones_in_one_merged_group():
    coords, ones = torch.zeros(20_000_000, 1, dtype=torch.int8), torch.ones(20_000_000)
    assert coalesce.coalesce(coords.to(DEVICE), ones.to(DEVICE))[1].item() == 20_000_000


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("rows", [1000, 5000])
def test_half_precision_neither_stalls_nor_overflows(dtype, rows):
    ids, values = (
        torch.zeros(rows, dtype=torch.int64).to(DEVICE),
        torch.full((rows, 2), 128, dtype=dtype).to(DEVICE),
    )
    means = [
        torch_scatter.scatter_mean(values, ids, 0, dim_size=1),
        torch_scatter.segment_mean_csr(values, torch.tensor([0, rows]).to(DEVICE)),
        coalesce.group(ids, size=1).reduce(values, "mean"),
        coalesce.coalesce(ids[:, None], values, reduce="mean")[1],
    ]
    assert [mean.tolist() for mean in means] == [[[128, 128]]] * 4
    assert coalesce.coalesce(ids[:, None], values / 128)[1][0, 0].item() == torch.tensor(
        rows, dtype=dtype
    )


@pytest.mark.parametrize("reduce", ["sum", "prod", "min", "max", "last", "mode"])
@pytest.mark.parametrize("is_deterministic", [False, True])
def test_wide_integers_are_exact(reduce, is_deterministic, monkeypatch):
    monkeypatch.setattr(torch, "are_deterministic_algorithms_enabled", lambda: is_deterministic)
    ids, values = COORDS[:, 0] * 2, (COORDS.flip(0) - 1 << 40) + VALUES.long()
    found = coalesce.group(ids.to(DEVICE), size=6).reduce(values.to(DEVICE), reduce)
    assert torch.equal(found.cpu(), coalesce.group(ids, size=6).reduce(values, reduce))


@pytest.mark.parametrize(
    "call",
    [
        lambda values, bad: coalesce.group(bad, size=3),
        lambda values, bad: torch_scatter.scatter_sum(values, bad, dim_size=3),
        lambda values, bad: torch_scatter.scatter_max(
            values[None].repeat(2, 1), bad.repeat(2, 1), dim_size=3
        ),
        lambda values, bad: torch_scatter.gather_coo(values, bad),
        lambda values, bad: torch_scatter.segment_csr(values, bad),
    ],
)
@pytest.mark.parametrize("bad", [[0, 1, 4], [-1, 1, 2], [0, 3, 2]])
def test_bad_ids_and_offsets_meet_an_assertion(call, bad):
    with pytest.raises((RuntimeError, IndexError), match=r"out of (bounds|range)"):
        call(torch.ones(3).to(DEVICE), torch.tensor(bad).to(DEVICE))
