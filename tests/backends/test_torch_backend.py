"""The torch back end's long groups, and its products without a scatter."""

import pytest
import torch
from support import assert_equal
from torch.profiler import profile

from coalesce import coalesce, group

ROWS = 1 << 16


def inputs(groups, width=64):
    generator = torch.Generator().manual_seed(0)
    coords = torch.randint(groups, (ROWS, 1), generator=generator)
    return coords, 1 + torch.randn(ROWS, width, generator=generator) / 100


@pytest.mark.parametrize("reduce", ["sum", "mean", "prod", "min", "max"])
@pytest.mark.parametrize("groups", [1, 7, 5000, 10**9])
def test_groups_of_any_length(backend, device, reduce, groups):
    coords, values = inputs(groups)
    values[::9999, 0] = torch.nan
    expected = coalesce(coords, values, reduce=reduce)[1]
    found = coalesce(coords.to(device), values.to(device), reduce=reduce, backend=backend)[1]
    torch.testing.assert_close(found.cpu(), expected, rtol=2e-6, atol=0, equal_nan=True)


@pytest.mark.parametrize("reduce", ["sum", "mean", "max"])
@pytest.mark.parametrize("groups", [1, 5000, 10**9])
def test_wide_values_are_never_copied_whole(reduce, groups):
    coords, values = inputs(groups, 128)
    with profile(profile_memory=True) as recorded:
        out = coalesce(coords, values, reduce=reduce, backend="torch")
    events = [one for one in recorded.profiler.kineto_results.events() if one.name() == "[memory]"]
    held = torch.tensor([one.nbytes() for one in sorted(events, key=lambda one: one.start_ns())])
    extra = held.cumsum(0).max() - sum(part.nbytes for part in out)
    assert 0 < extra < values.nbytes / 2


@pytest.fixture
def deterministic():
    torch.use_deterministic_algorithms(True)
    yield
    torch.use_deterministic_algorithms(False)


@pytest.mark.usefixtures("deterministic")
@pytest.mark.parametrize("groups", [3, 5000])
def test_integer_products_in_deterministic_mode(device, groups):
    coords, values = inputs(groups, 2)
    odd = (values * 999).long() | 1
    expected = coalesce(coords, odd, reduce="prod")[1].to(device)
    grouped = group(coords.to(device), backend="torch")
    torch.compiler.reset()
    compiled = torch.compile(lambda x: grouped.reduce(x, "prod"), backend="eager", fullgraph=True)
    assert_equal([grouped.reduce(odd.to(device), "prod"), compiled(odd.to(device))], [expected] * 2)
