"""Taking the heads first gives the bits of a fold in input order."""

import numpy as np
import pytest
from support import odd_values

from coalesce._common.reductions import find_reduction
from coalesce._kernels import merge
from coalesce._kernels.folds.steps import FOLDS
from coalesce._kernels.runtime.intrinsics import BLOCK
from coalesce._kernels.tuning import Tuning

# The strategies to disable, so that the one that is named runs.
STRATEGIES = {"few_rows": (), "carried": ("few_rows",), "sort": ("few_rows", "carried")}


def mostly_short_runs(dtype):
    """Runs end at every place in a block, and some fill whole blocks."""
    random = np.random.default_rng(0)
    lengths = random.geometric(0.7, 20 * BLOCK)
    # The second run's head is the last word of a block.
    lengths[[0, 1, 700, -1]] = BLOCK - 1, 2 * BLOCK + 1, 3 * BLOCK, 2 * BLOCK + 9
    keys = random.permutation(np.repeat(np.arange(len(lengths)), lengths))
    if np.dtype(dtype).kind == "f":
        # In the first two long runs, a NaN would hide a wrong total.
        values = np.where(keys > 1, odd_values(len(keys), dtype), random.normal(size=len(keys)))
    else:
        values = random.integers(-3, 4, len(keys))
    return np.stack(np.divmod(keys, 50), axis=1), values.astype(dtype)


def by_the_loop_over_rows(coords, values, reduce):
    pairs = np.stack([values, values], axis=1)
    return merge(coords, [(pairs, find_reduction(reduce))]).values[0][:, 0]


def check(strategy, dtype, reduce, **thresholds):
    coords, values = mostly_short_runs(dtype)
    tuning = Tuning(disabled=STRATEGIES[strategy], **thresholds)
    rows, (out,), _ = merge(coords, [(values, find_reduction(reduce))], tuning=tuning)
    np.testing.assert_array_equal(rows, np.unique(coords, axis=0))
    expected = by_the_loop_over_rows(coords, values, reduce)
    assert (out.dtype, out.tobytes()) == (expected.dtype, expected.tobytes())


@pytest.mark.parametrize("strategy", STRATEGIES)
@pytest.mark.parametrize("reduce", FOLDS)
def test_every_fold(strategy, reduce):
    check(strategy, "f4", reduce)


@pytest.mark.parametrize(
    ("strategy", "dtype"),
    [("few_rows", "?"), ("sort", "i1"), ("carried", "i4"), ("carried", "u4"), ("sort", "f8")],
)
@pytest.mark.parametrize("reduce", ["sum", "min"])
def test_other_dtypes(strategy, dtype, reduce):
    check(strategy, dtype, reduce)


@pytest.mark.parametrize("reduce", ["sum", "mean"])
@pytest.mark.parametrize("bucket_size_bits", [3, 8], ids=["some-empty", "several-blocks"])
@pytest.mark.parametrize("strategy", ["carried", "sort"])
def test_many_buckets(strategy, bucket_size_bits, reduce):
    thresholds = {"max_unbucketed_rows": 0, "min_task_rows": 500}
    check(strategy, "f4", reduce, min_bucket_size_bits=bucket_size_bits, **thresholds)


@pytest.mark.parametrize("reduce", ["sum", "mean"])
def test_a_column_that_is_folded_after_unpacking(reduce):
    coords, values = mostly_short_runs("f4")
    (out,) = merge(coords, [(values, find_reduction(reduce))], wants_grouping=True).values
    assert out.tobytes() == by_the_loop_over_rows(coords, values, reduce).tobytes()


@pytest.mark.parametrize("is_sorted", [False, True])
def test_indices(is_sorted):
    coords, _ = mostly_short_runs("f4")
    coords = coords[np.lexsort(coords.T[::-1])] if is_sorted else coords
    runs = merge(coords, wants_grouping=True, tuning=Tuning(min_sampled_rows=0)).grouping
    _, first, inverse, counts = np.unique(coords, True, True, True, axis=0)
    np.testing.assert_equal(runs.indices(), (inverse.ravel(), counts, first))
