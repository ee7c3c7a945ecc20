"""The loops for common widths give the bits of those for any width."""

import numpy as np
import pytest
import torch
from support import assert_equal, odd_values

from coalesce import group
from coalesce._common.reductions import MAX, MEAN, MIN, PROD, SUM
from coalesce._kernels import merge
from coalesce._kernels.tuning import Tuning


@pytest.mark.parametrize(("width", "dtype"), [(3, "f4"), (8, "f8"), (128, "f4")])
def test_folds(width, dtype):
    coords = np.random.default_rng(1).geometric(0.02, (600, 1))
    values = [(odd_values((600, width), dtype), one) for one in (SUM, MEAN, PROD, MIN, MAX)]
    ours, general = (
        [out.tobytes() for out in merge(coords, values, tuning=tuning).values]
        for tuning in (Tuning(), Tuning(register_widths=()))
    )
    assert ours == general
    # A lone array is folded by the kernel that unpacks the rows.
    for one, expected in zip(values, general, strict=True):
        distinct, (out,), grouping = merge(coords, [one])
        assert (out.tobytes(), grouping) == (expected, None)
        np.testing.assert_array_equal(distinct, np.unique(coords, axis=0))


@pytest.mark.parametrize(("width", "dtype"), [(1, "f4"), (4, "f8")])
def test_softmax(width, dtype):
    groups = group(torch.from_numpy(np.random.default_rng(1).geometric(0.01, 600)), size=2000)
    values = torch.from_numpy(odd_values((600, 5), dtype))

    def first_columns(given):
        weights = groups.softmax(given.requires_grad_())
        (gradient,) = torch.autograd.grad(weights, given, given.detach().nan_to_num().cos())
        return weights[:, :width], gradient[:, :width]

    assert_equal(first_columns(values[:, :width].clone()), first_columns(values))
