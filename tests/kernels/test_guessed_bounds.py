"""The bounds that a sample suggests. Rows beyond them are counted a second time."""

import numpy as np
import pytest

from coalesce import coalesce
from coalesce._common.reductions import find_reduction
from coalesce._kernels.plan import choose_strategy
from coalesce._kernels.problem import Problem
from coalesce._kernels.tuning import DEFAULT_TUNING as TUNING

ROWS = 2 * TUNING.max_few_team_rows


def bell(deviation, columns=3, seed=0):
    return np.floor(np.random.default_rng(seed).normal(0, deviation, (ROWS, columns))).astype(int)


def summing(coords):
    values = [(np.ones(len(coords), np.float32), find_reduction("sum"))]
    return Problem(coords, values, "C", False, TUNING)


@pytest.mark.parametrize("deviation", [33, 50, 56, 60])
def test_the_tails_of_a_bell_curve_are_foreseen(deviation):
    assert summing(bell(deviation)).histogram().counts is not None


def test_ids_from_zero_take_no_spare_bit():
    coords = np.random.default_rng(0).integers(1000, size=(ROWS, 2))
    assert summing(coords).histogram().layout.widths == (10, 10)


def test_room_for_tails_never_rules_out_a_table():
    coords = np.clip(bell(12), -50, 50)
    assert summing(coords).histogram().layout.bits > 21
    assert choose_strategy(summing(coords)).name == "table"


@pytest.mark.parametrize("dtype", [np.int8, np.int16, np.uint16, np.int64, np.uint64])
@pytest.mark.parametrize("place", [0.1, 0.5, 0.9])
def test_room_for_tails_stays_within_the_dtype(dtype, place):
    limits = np.iinfo(dtype)
    span = float(limits.max) - limits.min
    spread = np.random.default_rng(0).normal(place, 0.12, (ROWS, 1)).clip(0, 0.999)
    coords = (limits.min + spread * span).astype(dtype)
    rows, counts = np.unique(coords, return_counts=True)
    merged, sums = coalesce(coords, np.ones(ROWS, np.float32))
    np.testing.assert_array_equal(merged[:, 0], rows)
    np.testing.assert_array_equal(sums, counts)
