"""A reduction must be in every table that it needs, and keep the rules of each."""

from typing import get_args

import pytest
from support import DIFFERENTIABLE, REFERENCE, takes

from coalesce._backends.torch_folds import REDUCERS
from coalesce._common.reductions import REDUCTIONS, ReductionName
from coalesce._kernels.folds.reduce import COMPOSED
from coalesce._kernels.folds.steps import FOLDS
from coalesce._merging.derivatives import DERIVATIVES


@pytest.mark.parametrize("reduce", REDUCTIONS)
def test_no_table_lacks_it(reduce):
    name = REDUCTIONS[reduce].name
    assert reduce in get_args(ReductionName)
    assert name in FOLDS | COMPOSED
    assert name in REDUCERS
    assert reduce in REFERENCE
    assert (name in DERIVATIVES) == (reduce in DIFFERENTIABLE) == takes(reduce, float)


@pytest.mark.parametrize("reduce", FOLDS)
@pytest.mark.parametrize("value", [-3.0, 0.5])
def test_a_fold_starts_as_its_first_value(reduce, value):
    reduction = REDUCTIONS[reduce]
    start = value if reduction.picks_a_value else reduction.identity
    assert start is not None, "a fold needs `picks_a_value` or an `identity`"
    assert REFERENCE[reduce]([value]) == value, "this belongs in COMPOSED"
