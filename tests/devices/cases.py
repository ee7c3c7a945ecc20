"""Every public tensor function on a stand-in device. `test_devices.py` runs this file."""

import pytest
import torch
from calls import CALLS, COORDS, EVERY_CALL, VALUES, check_call, joined_with_gradient
from standin import DEVICE, STATE, Factories, counting_waits
from support import DIFFERENTIABLE, REFERENCE

import coalesce
import collate
from coalesce._merging.autograd import shared_evenly


@pytest.fixture(autouse=True, params=["with float64", "without"])
def device_rules(request):
    STATE.has_float64 = request.param == "with float64"
    with Factories():
        yield


@pytest.mark.parametrize("call", EVERY_CALL)
def test_results_are_on_the_device(call):
    check_call(call, DEVICE, check_dtype=STATE.has_float64)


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
    with counting_waits() as merging:
        coalesce.coalesce(coords, [coords, *floats], reduce=reduce)
    made, moved = coalesce.group(coords), coalesce.group(coords.cpu()).to(DEVICE)
    moved.expand(moved.counts)
    with counting_waits() as reusing:
        for groups in (made, moved):
            _, *spread = groups.expand(groups.reduce([coords, *floats], reduce))
            for values in spread:
                values.sum().backward()
    assert (merging, reusing) == ([2], [0])


@pytest.mark.parametrize("reduce", DIFFERENTIABLE)
def test_ids_below_a_size_wait_once(reduce):
    ids, values = COORDS[:, 0].to(DEVICE), VALUES.to(DEVICE).requires_grad_()
    with counting_waits() as waits:
        groups = coalesce.group(ids, size=5)
        groups.reduce(groups.softmax(values), reduce, fill=2).sum().backward()
        groups.argmax(values)
    assert waits == [1]


@pytest.mark.parametrize("options", [{}, {"pad_to": 15}, {"numbered": True, "pad_to": 15}])
def test_concat_never_waits_without_increments(options):
    with counting_waits() as waits:
        joined_with_gradient(lambda tensor: tensor.to(DEVICE), **options)
    assert waits == [0]


def test_the_device_keeps_its_rules():
    values = VALUES.to(DEVICE)
    with pytest.raises(RuntimeError, match="two devices"):
        values + VALUES
    with counting_waits() as waits:
        values.sum().item(), values.tolist(), values[values > 0]
    assert waits == [3]
