"""Rows of any width give the bits that their columns give one by one."""

import numpy as np
import pytest
import torch
from support import assert_equal, odd_values

from coalesce import group
from coalesce._common.reductions import MAX, MEAN, MIN, PROD, SUM
from coalesce._kernels import merge
from coalesce.torch_scatter import scatter_max

IDS = np.random.default_rng(1).geometric(0.02, 600)


@pytest.mark.parametrize(("width", "dtype"), [(3, "f4"), (8, "f8"), (7, "f4"), (150, "f4")])
@pytest.mark.parametrize("reduction", [SUM, MEAN, PROD, MIN, MAX], ids=lambda one: one.name)
def test_folds(width, dtype, reduction):
    values = odd_values((600, width), dtype)
    whole, *columns = merge(IDS[:, None], [(one, reduction) for one in (values, *values.T)]).values
    assert whole.tobytes() == np.stack(columns, axis=1).tobytes()


STEPS = {
    "softmax": lambda ids, values: group(ids, size=2000).softmax(values),
    "max": lambda ids, values: group(ids, size=2000).reduce(values, "max"),
    "located": lambda ids, values: scatter_max(values, ids, 0, dim_size=2000)[0],
    "prod": lambda ids, values: group(ids, size=2000).reduce(values.nan_to_num().sin(), "prod"),
}


@pytest.mark.parametrize("step", STEPS)
@pytest.mark.parametrize("is_sorted", [False, True])
def test_gradients(step, is_sorted):
    ids = torch.from_numpy(np.sort(IDS) if is_sorted else IDS)
    values = torch.from_numpy(odd_values((600, 7), "f4"))

    def forward_and_backward(given):
        out = STEPS[step](ids, given.requires_grad_())
        return out, *torch.autograd.grad(out, given, out.detach().nan_to_num().cos())

    parts = [forward_and_backward(part.clone()) for part in values.split(4, dim=1)]
    assert_equal(
        forward_and_backward(values), tuple(torch.cat(both, 1) for both in zip(*parts, strict=True))
    )


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("width", [1, 5, 32])
def test_every_half_is_read_as_it_is(dtype, width):
    values = torch.arange(1 << 16).short().view(dtype)[:, None].repeat(1, width)
    ids = torch.arange(1 << 16).flip(0) // 2
    for groups in (group(ids[:, None]), group(ids, size=len(ids))):
        for reduce in ("sum", "mean"):
            assert_equal(
                groups.reduce(values, reduce), groups.reduce(values.float(), reduce).to(dtype)
            )
