"""Random inputs with every threshold shrunk, so that a few rows reach each strategy's edges."""

from dataclasses import replace
from itertools import product
from math import inf

import numpy as np
import pytest
from support import check_in_new_process, members, needs_team, reference

from coalesce._common.reductions import find_reduction
from coalesce._kernels import merge
from coalesce._kernels.plan import STRATEGIES, choose_strategy
from coalesce._kernels.problem import Problem
from coalesce._kernels.runtime import threads
from coalesce._kernels.tuning import Tuning

SHRUNK = Tuning(
    min_task_rows=16,
    max_few_rows=8,
    max_few_lone_rows=16,
    max_unbucketed_rows=32,
    bucket_size_bits=3,
    min_sampled_rows=4,
    min_hashed_repeats=4,
    min_ranked_repeats=4,
    max_hashed_rows=40,
    first_hash_slot_bits=4,
    max_cached_hash_slot_bits=4,
    max_unsplit_table_bits=5,
    min_converted_rows=0,
    max_merge_sorted_tie=6,
)


def _column(rng, size, dtype):
    limits = np.iinfo(dtype)
    extent = (1 << int(rng.choice([0, 1, 3, 4, 5, 9, 14, 20, limits.bits]))) - 1
    low = [0, limits.min, limits.max - extent][rng.integers(3)]
    low = min(low, limits.max - extent)
    values = rng.integers(low, low + extent, rng.choice([3, 20, size]), dtype, endpoint=True)
    column = rng.choice(values, size)
    if rng.random() < 0.2:
        column[rng.integers(size)] = rng.integers(limits.min, limits.max, dtype=dtype)
    return column


def _rearranged(rng, coords):
    ascending = coords[np.lexsort(coords.T[::-1])]
    distinct, cut = np.unique(coords, axis=0), rng.integers(len(coords))
    orders = [
        *[coords] * 5,
        ascending,
        ascending[::-1],
        distinct,
        distinct[::-1],
        np.concatenate([ascending, coords[:cut]]),
        np.concatenate([ascending[cut:], ascending[::-1]]),
    ]
    return orders[rng.integers(len(orders))]


def _rows(rng, dtype, columns, order):
    size = rng.integers(1, rng.choice([9, 700, 700, 700]))
    coords = np.stack([_column(rng, size, dtype) for _ in range(columns)], axis=1)
    return np.array(_rearranged(rng, coords), order=order)


@pytest.mark.parametrize(
    ("dtype", "columns", "order"),
    [
        (np.int64, 2, "C"),
        pytest.param(np.uint64, 2, "F", marks=pytest.mark.slow),
        pytest.param(np.int32, 5, "C", marks=pytest.mark.slow),
    ],
)
def test_random_inputs_match_a_dictionary(dtype, columns, order):
    chosen = set()
    for seed in range(300):
        rng = np.random.default_rng(seed)
        coords = _rows(rng, dtype, columns, order)
        values = rng.integers(
            -99, 99, (len(coords), rng.choice([1, 1, 3])), rng.choice(["i4", "i8"])
        )
        reduce = str(rng.choice(["sum", "sum", "max", "first", "last"]))
        expected, found = reference(coords, values, reduce), members(coords).values()
        pairs = [(values, find_reduction(reduce))]

        with threads.thread_limit(int(rng.integers(1, 5))):
            chosen.add(choose_strategy(Problem(coords, pairs, order, False, SHRUNK)).name)
            for wants_grouping in (False, True):
                rows, (out,), grouping = merge(
                    coords, pairs, order, wants_grouping=wants_grouping, tuning=SHRUNK
                )
                assert (rows.tolist(), out.tolist()) == expected, seed
            assert merge(coords, tuning=SHRUNK).coords.tolist() == expected[0], seed
            inverse, counts, first = grouping.indices()
        assert first.tolist() == [positions[0] for positions in found], seed
        assert counts.tolist() == [len(positions) for positions in found], seed
        assert (rows[inverse] == coords).all(), seed
    assert columns > 2 or chosen == {strategy.name for strategy in STRATEGIES}


@pytest.mark.slow
def test_no_kernel_indexes_out_of_bounds():
    case = "int64", 2, "C"
    check_in_new_process(test_random_inputs_match_a_dictionary, case, NUMBA_BOUNDSCHECK="1")


@pytest.mark.slow
def test_every_strategy_widens_the_distinct_rows():
    for seed in range(100):
        rng = np.random.default_rng(seed)
        coords = _rows(rng, np.int32, 2, "C")
        expected, ones = np.unique(coords, axis=0), np.ones(len(coords), np.int32)
        for tuning in _from_each_strategy_on(len(coords)):
            for values in ([], [(ones, find_reduction("sum"))], [(ones, find_reduction("mode"))]):
                rows = merge(coords, values, tuning=tuning, rows_dtype=np.dtype(np.int64)).coords
                np.testing.assert_array_equal(rows, expected.astype(np.int64), strict=True)


@pytest.mark.parametrize("count", [2, 5])
@needs_team
@pytest.mark.usefixtures("tireless_team")
def test_few_rows_on_the_team_match_a_dictionary(count, set_threads):
    set_threads(count)
    tuning, most_tasks = Tuning(min_team_task_rows=2, min_bucket_size_bits=2), 0
    for seed in range(150):
        rng = np.random.default_rng(seed)
        coords = _rows(rng, np.int64, 2, "C")
        values = rng.integers(-99, 99, (len(coords), 1))
        rows, (out,), runs = merge(coords, [(values, find_reduction("last"))], "C", True, tuning)
        assert (rows.tolist(), out.tolist()) == reference(coords, values, "last"), seed
        assert (rows[runs.indices()[0]] == coords).all(), seed
        most_tasks = max(most_tasks, len(runs.tasks))
    assert most_tasks == count


@pytest.mark.parametrize("items", [13, 5000])
@pytest.mark.parametrize("dtype", [np.int64, pytest.param(np.uint64, marks=pytest.mark.slow)])
@needs_team
@pytest.mark.usefixtures("tireless_team")
def test_a_batch_may_have_one_row_out_of_order_anywhere(dtype, items, set_threads):
    set_threads(2)
    size, tuning = 1400, Tuning(min_team_task_rows=2, min_bucket_size_bits=4)
    batch = np.random.default_rng(0).integers([items, 40], size=(size, 2)).astype(dtype)
    # Unsigned numbers cross the sign bit.
    batch[:, 0] = np.sort(batch[:, 0]) + dtype(np.iinfo(dtype).max // 2 - 5)
    for stray, like in product([0, 1, 511, 512, 699, 700, 701, 1212, size - 1], [0, size - 1]):
        coords = batch.copy()
        coords[stray] = batch[like]
        rows, _, runs = merge(coords, wants_grouping=True, tuning=tuning)
        expected = np.unique(coords, axis=0, return_index=True)
        np.testing.assert_equal((rows, runs.indices()[2]), expected, err_msg=str(stray))
        assert len(runs.tasks) == 2


def _layouts(size):
    rng, distinct = np.random.default_rng(0), np.arange(size)
    mostly_alone = rng.integers(20 * size, size=size)
    repeats = np.minimum(rng.geometric(0.25, size), 30)
    return distinct, distinct[::-1], distinct // 2, mostly_alone, mostly_alone // 16, repeats


def _from_each_strategy_on(size):
    names = [strategy.name for strategy in STRATEGIES]
    for first in range(len(names)):
        few = size if names[first] == "few_rows" else 0
        yield replace(SHRUNK, disabled=tuple(names[:first]), max_few_rows=few)


@pytest.mark.slow
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("reduce", ["sum", "mean", "max"])
@pytest.mark.parametrize(("dtype", "width"), [("f4", 1), ("f8", 1), ("f4", 4), ("f8", 5)])
def test_the_last_nan_keeps_its_sign_and_payload_in_every_strategy(dtype, width, reduce):
    size, words, reduction = 400, np.dtype(dtype.replace("f", "u")), find_reduction(reduce)
    rng, quiet = np.random.default_rng(0), words.type(1 << np.finfo(dtype).nmant - 1)
    bits = rng.choice([inf, -inf], (size, width)).astype(dtype).view(words)
    bits |= np.arange(1, size + 1, dtype=words)[:, None] | quiet * (rng.random(bits.shape) < 0.5)
    for ids in _layouts(size):
        expected = bits[size - 1 - np.unique(ids[::-1], return_index=True)[1]]
        # Arithmetic may make a signalling NaN quiet.
        allowed = expected, expected if reduction.picks_a_value else expected | quiet
        for tuning, count in product(_from_each_strategy_on(size), (1, 3)):
            with threads.thread_limit(count):
                (out,) = merge(ids[:, None], [(bits.view(dtype), reduction)], tuning=tuning).values
            assert (out.view(words) == allowed).any(axis=0).all(), tuning.disabled
