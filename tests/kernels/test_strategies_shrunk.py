"""Random inputs with every threshold shrunk, so that a few rows reach each strategy's edges."""

import numpy as np
import pytest
from support import members, reference

from coalesce import coalesce, group
from coalesce._kernels.runtime import threads
from coalesce._kernels.sorting import buckets, ties
from coalesce._kernels.strategies import carried, hashing, one_table, ordered

SHRUNK = [
    (threads, "MIN_TASK_ROWS", 16),
    (buckets, "MAX_UNBUCKETED_ROWS", 32),
    (buckets, "_BUCKET_SIZE_BITS", 3),
    (ordered, "MIN_ROWS", 4),
    (hashing, "MIN_REPEATS", 4),
    (hashing, "MAX_DISTINCT_ROWS", 40),
    (hashing, "MAX_DISTINCT_DENSE_ROWS", 10),
    (hashing, "_FIRST_SLOT_BITS", 4),
    (one_table, "MAX_KEY_BITS", 5),
    (carried, "MIN_CONVERTED_ROWS", 0),
    (ties, "MAX_MERGED_ROWS", 6),
]


@pytest.fixture(autouse=True)
def shrunk(monkeypatch):
    for module, name, value in SHRUNK:
        monkeypatch.setattr(module, name, value)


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


@pytest.mark.parametrize(
    ("dtype", "columns", "order"), [(np.int64, 2, "C"), (np.uint64, 2, "F"), (np.int32, 5, "C")]
)
def test_random_inputs_match_a_dictionary(dtype, columns, order):
    for seed in range(200):
        rng = np.random.default_rng(seed)
        size = rng.integers(1, 700)
        coords = np.stack([_column(rng, size, dtype) for _ in range(columns)], axis=1)
        coords = np.array(_rearranged(rng, coords), order=order)
        values = rng.integers(-99, 99, (len(coords), rng.choice([1, 1, 3])))
        reduce = str(rng.choice(["sum", "sum", "max", "first", "last"]))
        expected, found = reference(coords, values, reduce), members(coords).values()

        with threads.thread_limit(int(rng.integers(1, 5))):
            merged, out = coalesce(coords, values, reduce=reduce)
            groups = group(coords)
            assert (merged.tolist(), out.tolist()) == expected, seed
            assert (groups.coords.tolist(), groups.reduce(values, reduce).tolist()) == expected, (
                seed
            )
            assert coalesce(coords)[0].tolist() == expected[0], seed
        assert groups.first.tolist() == [positions[0] for positions in found], seed
        assert groups.counts.tolist() == [len(positions) for positions in found], seed
        assert (groups.coords[groups.inverse] == coords).all(), seed
