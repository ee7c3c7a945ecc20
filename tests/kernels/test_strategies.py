"""Sizes and shapes on both sides of every threshold at which a back end changes strategy."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support import assert_equal, needs_team, reference

from coalesce import coalesce, coalesce_edges, group
from coalesce._backends.torch_folds import MAX_SEGMENT_ROWS
from coalesce._common.reductions import REDUCTIONS, find_reduction
from coalesce._kernels import merge
from coalesce._kernels.folds import loops
from coalesce._kernels.folds.steps import FOLDS
from coalesce._kernels.labels import label_ids
from coalesce._kernels.plan import STRATEGIES, choose_strategy
from coalesce._kernels.problem import Problem
from coalesce._kernels.runtime import threads
from coalesce._kernels.sorting import buckets, payload, sampling
from coalesce._kernels.sorting.labelling import label_rows
from coalesce._kernels.sorting.sort import as_runs
from coalesce._kernels.tuning import DEFAULT_TUNING as TUNING
from coalesce._kernels.tuning import Tuning

ONLY_SORT = Tuning(disabled=tuple(strategy.name for strategy in STRATEGIES[:-1]))
SIZES = [
    size + step
    for size in (
        32,
        1023,
        TUNING.min_sampled_rows - 1,
        TUNING.max_unbucketed_rows,
        TUNING.max_few_rows,
    )
    for step in (0, 1)
]


@pytest.fixture(autouse=True)
def on_the_pool():
    """With torch's team, `few_rows` would take all these sizes."""
    with threads.thread_limit(2):
        yield


def problem_of(coords, values=None, reduce="sum"):
    pairs = [] if values is None else [(values, find_reduction(reduce))]
    return Problem(coords, pairs, "C", values is None, TUNING)


def chosen(*problem):
    return choose_strategy(problem_of(*problem)).name


def check(coords, backend="numba", device="cpu"):
    """Compare every payload (none, a carried value, a row number) with NumPy's stable sort."""
    order = np.lexsort(coords.T[::-1])
    starts = np.flatnonzero(np.r_[True, (coords[order][1:] != coords[order][:-1]).any(axis=1)])
    counts = np.diff(starts, append=len(coords))
    first, last, sums = (
        order[starts],
        order[starts + counts - 1],
        np.add.reduceat(order % 7, starts),
    )
    coords, first, last, sums, counts = (
        torch.from_numpy(array).to(device) for array in (coords, first, last, sums, counts)
    )
    rows, numbers = coords[first], torch.arange(len(coords), device=device)

    assert_equal(coalesce(coords, backend=backend)[0], rows)
    assert_equal(coalesce(coords, (numbers % 7).float(), backend=backend), (rows, sums.float()))
    edges = coalesce_edges(coords.T.contiguous(), numbers, reduce="last", backend=backend)
    assert_equal(edges, (rows.T, last))
    groups = group(coords, backend=backend)
    assert_equal((groups.first, groups.counts), (first, counts))
    assert_equal(groups.coords[groups.inverse], coords)


def keys_of_width(size, bits, columns, seed=0):
    """Repeating rows whose columns need exactly `bits` bits together."""
    rng = np.random.default_rng(seed)
    parts = []
    for column in range(columns):
        high = (1 << (bits + column) // columns) - 1
        part = rng.integers(0, high, size // 2, np.uint64, endpoint=True)
        part[:2] = 0, high
        parts.append(part.view(np.int64) - (high + 1) // 4)
    pool = np.stack(parts, axis=1)
    return rng.permutation(np.concatenate([pool, rng.choice(pool, size - len(pool))]))


@pytest.mark.parametrize("size", SIZES)
@settings(max_examples=4)
@given(bits=st.integers(1, 120), columns=st.sampled_from([2, 4, 5]), seed=st.integers(0, 99))
def test_sizes(size, bits, columns, seed):
    check(keys_of_width(size, bits, columns, seed))


@pytest.mark.parametrize("size", [100, TUNING.max_few_rows + 2])
@pytest.mark.parametrize("carries", ["none", "value", "row"])
@pytest.mark.parametrize("excess", [0, 1])
def test_keys_that_just_fit_a_word(size, carries, excess):
    payload_bits = {"none": 0, "value": payload.BITS, "row": (size - 1).bit_length()}[carries]
    check(keys_of_width(size, buckets.key_capacity(size, payload_bits, TUNING) + excess, 2))


@pytest.mark.parametrize("excess", [0, 1])
@pytest.mark.parametrize("dtype", [np.float32, np.int32, np.uint32])
def test_tables_give_the_bits_that_sorting_gives(excess, dtype):
    size = 2 * TUNING.min_task_rows
    bits = (TUNING.max_table_slots_per_row * size).bit_length() - 1 + excess
    coords = keys_of_width(size, bits, 2)
    coords -= coords.min(axis=0)
    values = np.random.default_rng(0).integers(-(2**31), 2**31, size).astype(dtype)
    values[::3] = -0.0
    assert (chosen(coords, values) == "table") != excess
    groups = group(coords)
    rows, sums = coalesce(coords, values)
    assert (rows.tobytes(), sums.tobytes()) == (
        groups.coords.tobytes(),
        groups.reduce(values).tobytes(),
    )


@pytest.mark.parametrize("bits", [8, 9, 15, 16, 31, 32, 62, 63, 64, 65, 127, 128])
def test_key_widths(backend, device, bits):
    check(keys_of_width(300, bits, 2), backend, device)


@pytest.mark.parametrize("tie", [2, TUNING.max_merge_sorted_tie, TUNING.max_merge_sorted_tie + 1])
def test_wide_rows_that_share_a_prefix(tie):
    rng = np.random.default_rng(0)
    ids = rng.integers(-(2**63), 2**63, 40)
    leading = np.repeat(ids[:3], tie)
    check(rng.permutation(np.stack([leading, *rng.choice(ids, (3, len(leading)))], axis=1)))


def test_ties_within_ties():
    coords = np.random.default_rng(0).integers(3, size=(3 * TUNING.max_merge_sorted_tie, 6))
    for column in range(4):
        coords[:, column] = 0
        coords[column, column] = 2**62
    check(coords)


@pytest.mark.parametrize("rows", [MAX_SEGMENT_ROWS, MAX_SEGMENT_ROWS + 1, 3 * MAX_SEGMENT_ROWS])
@pytest.mark.parametrize("reduce", ["sum", "mean", "min", "max", "prod"])
def test_long_groups(backend, device, rows, reduce):
    coords = torch.tensor([0] * MAX_SEGMENT_ROWS + [1] * rows + [2] * 3, device=device)[:, None]
    values = torch.tensor([[-1.0, 1.0], [1.0, 1.0]], device=device)[torch.arange(len(coords)) % 2]
    _, out = coalesce(coords, values.double(), reduce=reduce, backend=backend)
    assert out.tolist() == reference(coords, values, reduce)[1]


def _swap(coords, position):
    coords[[position - 1, position]] = coords[[position, position - 1]]
    return coords


def _set(coords, where, row):
    coords[where] = row
    return coords


SHAPES = {
    "sorted": lambda rows: rows,
    "reversed": lambda rows: rows[::-1].copy(),
    "sorted-with-repeats": lambda rows: rows[np.arange(len(rows)) // 3],
    "one-swap-between-tasks": lambda rows: _swap(rows, threads.tasks_for(len(rows), TUNING)[1, 0]),
    "last-row-repeated": lambda rows: _set(rows, -1, rows[-2]),
    "reversed-with-repeats": lambda rows: rows[np.arange(len(rows))[::-1] // 3],
    "sorted-with-a-long-run": lambda rows: _set(rows, slice(9, -9), rows[9]),
    "all-equal": lambda rows: rows * 0 - 5,
    "half-on-one-key": lambda rows: _set(rows, slice(None, None, 2), (3, 3)),
    "high-outlier": lambda rows: _set(rows, 12_345, (2**40, 2**41)),
    "low-outlier": lambda rows: _set(rows, 12_345, (5, -(2**63))),
    "near-outlier": lambda rows: _set(rows, 12_345, (5, 5000)),
    "few-keys": lambda rows: rows % 3,
    "two-sorted-halves": lambda rows: np.concatenate([rows[::2], rows[::3]]),
    "sorted-then-shuffled": lambda rows: np.concatenate([rows, rows[::-7], rows[::50]]),
    "sorted-then-reversed": lambda rows: np.concatenate([rows, rows[::-1], rows[:5]]),
    "two-clusters": lambda rows: rows + rows[:, 1:] % 2 * 2**50,
    "outlier-beside-many-values": lambda rows: _set(rows * 999 + rows[::-1, ::-1], 777, 2**60),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_awkward_shapes(shape):
    packed = 3 * np.arange(2 * TUNING.min_task_rows + 77)
    check(SHAPES[shape](np.stack(np.divmod(packed, 500), axis=1)))


ROWS = TUNING.max_few_rows + 1


def _drawn(ids, columns=2, size=ROWS):
    return np.random.default_rng(0).choice(ids, (size, columns))


def _wide_ids(count, dtype=np.int64):
    limits = np.iinfo(dtype)
    return np.random.default_rng(1).integers(limits.min, limits.max, count, dtype)


def _ranked_beside(low, dtype):
    dense = np.random.default_rng(3).integers(256, size=ROWS, dtype=dtype) + dtype(low)
    return np.c_[_drawn(_wide_ids(300, dtype), 1), dense]


def _sorted_rows(coords):
    return coords[np.lexsort(coords.T[::-1])]


INPUTS = {
    "ordered": ("ordered", lambda: _sorted_rows(_drawn(200))),
    "descending": ("ordered", lambda: _sorted_rows(_drawn(200))[::-1].copy()),
    "hashed": ("hashing", lambda: _drawn(_wide_ids(30))),
    "hashed-six-columns": ("hashing", lambda: _drawn(_wide_ids(3, np.int8), 6)),
    "hashed-by-column": ("hashing", lambda: np.asfortranarray(_drawn(20))),
    "ranked": ("ranks", lambda: _drawn(_wide_ids(300))),
    "ranked-unsigned": ("ranks", lambda: _drawn(_wide_ids(300, np.uint64))),
    "ranked-five-columns": ("ranks", lambda: _drawn(_wide_ids(10, np.int32), 5)),
    "ranked-beside-wide": ("ranks", lambda: np.c_[_drawn(_wide_ids(9), 1), _wide_ids(ROWS)]),
    "ranked-within-int32": ("ranks", lambda: _ranked_beside(2**31 - 256, np.int64)),
    "ranked-beyond-int32": ("ranks", lambda: _ranked_beside(2**31 - 255, np.int64)),
    "ranked-beside-huge": ("ranks", lambda: _ranked_beside(2**64 - 256, np.uint64)),
    "bucketed": ("sort", lambda: _drawn(300)),
}


@pytest.mark.parametrize("name", INPUTS)
def test_each_strategy_is_chosen_and_right(name):
    strategy, make = INPUTS[name]
    coords = make()
    assert chosen(coords) == strategy
    rows, first, inverse, counts = np.unique(coords, True, True, True, axis=0)
    groups = group(coords)
    for ours, theirs in zip(
        (groups.coords, groups.first, groups.inverse, groups.counts, coalesce(coords)[0]),
        (rows, first, inverse.ravel(), counts, rows),
        strict=True,
    ):
        np.testing.assert_array_equal(ours, theirs, strict=True)


def _odd_values(dtype, shape):
    rng = np.random.default_rng(2)
    if np.dtype(dtype).kind not in "fc":
        return rng.integers(-3, 4, shape).astype(dtype)
    values = (rng.normal(1, 0.1, shape) * rng.choice([1, 2**-9], shape)).astype(np.float32)
    values.flat[rng.integers(values.size, size=40)] = [np.nan, np.inf, -0.0, 0.0] * 10
    return values.astype(dtype)


def assert_bits_of_a_plain_sort(coords, values, reduce):
    rows, (expected,), _ = merge(coords, [(values, find_reduction(reduce))], tuning=ONLY_SORT)
    merged, out = coalesce(coords, values, reduce=reduce)
    np.testing.assert_array_equal(merged, rows, strict=True)
    np.testing.assert_array_equal(out, expected, strict=True)
    assert out.tobytes() == expected.tobytes()


@pytest.mark.parametrize("name", ["ordered", "descending", "hashed", "ranked"])
@pytest.mark.parametrize(
    ("dtype", "width", "reduces"),
    [
        (np.float32, 1, " ".join(FOLDS)),
        (np.float32, 3, "sum max"),
        (np.float32, 65, "mean max"),
        (np.complex64, 1, "mean"),
        (np.int64, 1, "sum mean min mode"),
        (np.bool_, 2, "sum max"),
    ],
)
def test_strategies_give_the_same_bits(name, dtype, width, reduces):
    coords, values = INPUTS[name][1](), _odd_values(dtype, (ROWS, width))
    for reduce in reduces.split():
        assert_bits_of_a_plain_sort(coords, values, reduce)


@pytest.mark.parametrize("bins", [500, 50_000], ids=["table", "sort"])
@pytest.mark.parametrize(
    ("dtype", "too_wide"),
    [
        (np.bool_, None),
        (np.int8, None),
        (np.uint16, None),
        (np.int64, 2**31),
        (np.uint64, 2**64 - 1),
        (np.float64, 0.1),
    ],
)
@pytest.mark.slow
def test_values_converted_to_be_carried(bins, dtype, too_wide):
    coords = _drawn(bins, size=TUNING.min_converted_rows)
    values = np.random.default_rng(2).integers(0, 2**31, len(coords))
    values = (values if np.dtype(dtype).kind != "f" else values % 999 / 8).astype(dtype)
    for reduce in ("sum", "max", "last"):
        assert chosen(coords, values, reduce) == ("table" if bins == 500 else "carried")
        assert_bits_of_a_plain_sort(coords, values, reduce)
    if too_wide is not None:
        values[-5] = too_wide
        assert_bits_of_a_plain_sort(coords, values, "sum")


@pytest.mark.parametrize(
    ("size", "bins", "tuning"),
    [
        (300, 20, TUNING),
        (300, 20, ONLY_SORT),
        (TUNING.min_sampled_rows, 200, TUNING),
        (300, 20, Tuning(disabled=("few_rows",), min_converted_rows=0)),
    ],
    ids=["few_rows", "sort", "table", "carried"],
)
@pytest.mark.parametrize("reduce", ["first", "last", "min", "max"])
def test_a_picked_bool_keeps_its_byte(size, bins, tuning, reduce):
    coords = _drawn(bins, size=size)
    mask = np.random.default_rng(2).choice(np.array([0, 1, 2, 255], np.uint8), size)
    expected, leaf = coalesce(coords, mask, reduce=reduce)[1], (mask.view(bool), REDUCTIONS[reduce])
    for leaves in ([leaf], [leaf, leaf]):
        out = merge(coords, leaves, tuning=tuning).values[0]
        assert (out.dtype, out.tobytes()) == (bool, expected.tobytes())


@pytest.mark.parametrize("width", [1, 2], ids=["whole-rows", "one-column"])
def test_a_sample_that_hides_most_values(width):
    coords = np.c_[_wide_ids(ROWS), np.arange(ROWS)][:, :width].copy()
    coords[sampling.positions(ROWS, TUNING), 0] = _drawn(_wide_ids(3), 1)[
        : len(sampling.positions(ROWS, TUNING)), 0
    ]
    sample = problem_of(coords).sample()[:1]
    assert sampling.estimate_distinct(sample, 3) == sampling.estimate_distinct(sample, ROWS) == 3
    assert sampling.estimate_distinct(sample, 1) > 1
    assert label_rows(coords[:, :1], sample, "C", TUNING) is None
    check(coords)


@pytest.mark.parametrize("dtype", [np.int16, np.int64, np.uint64])
@pytest.mark.parametrize("end", ["min", "max"])
@pytest.mark.parametrize("column", [0, 1])
def test_an_unsampled_row_at_the_other_end_of_the_range(dtype, end, column):
    limits = np.iinfo(dtype)
    near, far = (limits.min + 1, limits.max) if end == "min" else (limits.max - 300, limits.min)
    coords = _drawn(300).astype(dtype) + dtype(near)
    coords[np.setdiff1d(np.arange(ROWS), sampling.positions(ROWS, TUNING))[-1], column] = far
    rows, counts = np.unique(coords, return_counts=True, axis=0)
    merged, sums = coalesce(coords, np.ones(ROWS, np.float32))
    assert (merged.tolist(), sums.tolist()) == (rows.tolist(), counts.tolist())


@pytest.mark.parametrize("distinct", [1, 7, 5000])
def test_few_wide_rows_are_shared_between_threads(distinct):
    coords, values = _drawn(distinct, 1, 8192), np.arange(8192 * 256).reshape(8192, 256)
    assert threads.task_count(len(values), TUNING, values[0].nbytes) > 2
    groups, expected = group(coords), np.zeros((distinct, 256), np.int64)
    np.add.at(expected, coords[:, 0], values)
    sums = groups.reduce(values)
    np.testing.assert_array_equal(sums, expected[groups.coords[:, 0]])
    np.testing.assert_array_equal(groups.expand(sums), expected[coords[:, 0]])


@pytest.mark.parametrize(
    ("distinct", "gap"), [(20, 9999), (20, 1), (5000, 30)], ids=["hashed", "one-table", "tables"]
)
@pytest.mark.parametrize("width", [1, 9])
@pytest.mark.parametrize("reduce", ["sum", "mean", "prod"])
def test_mixed_nans_give_the_same_bits(distinct, gap, width, reduce):
    coords = _drawn(distinct, 1)
    coords[:50, 0] = distinct + np.arange(50)
    values = _drawn(np.array([0, 1, np.nan, -np.nan, np.inf, -np.inf], np.float32), width)
    assert_bits_of_a_plain_sort(coords * gap, values, reduce)


def test_ids_that_collide_are_sorted_instead():
    # Multiples of a large Fibonacci number hash to neighbouring slots.
    coords = _drawn(2000, 1) * 2_971_215_073
    assert label_rows(coords, problem_of(coords).sample(), "C", TUNING) is None
    check(coords)


def test_mostly_zero_rows():
    coords = _drawn([0] * 99 + [999], 20)
    np.testing.assert_array_equal(coalesce(coords)[0], np.unique(coords, axis=0))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("size", [10, TUNING.min_converted_rows])
def test_half_sums_overflow_without_a_warning(size):
    sums = coalesce(np.arange(size)[:, None] % (size // 2), np.full(size, 60_000, np.float16))[1]
    assert np.isposinf(sums).all()


@pytest.mark.parametrize(("outlier", "strategy"), [(0, "table"), (2**40, "hashing")])
def test_dense_sums_prefer_tables_unless_an_outlier_rules_them_out(outlier, strategy):
    coords = _drawn(60)
    coords[np.setdiff1d(np.arange(ROWS), sampling.positions(ROWS, TUNING))[0]] = outlier
    assert chosen(coords, np.ones(ROWS, np.float32)) == strategy
    assert_bits_of_a_plain_sort(coords, _odd_values(np.float32, ROWS), "sum")


@pytest.mark.parametrize("dtype", ["?", "i1", "u8", "f2", "f4", "f8", ">f4", "c8"])
def test_an_unsplit_table_gives_the_bits_that_sorting_gives(dtype):
    coords, values = _drawn(30) - 7, _odd_values(dtype, (ROWS, 1))
    assert (chosen(coords, values) == "table") == (dtype not in ("f2", ">f4", "c8"))
    assert_bits_of_a_plain_sort(coords, values, "sum")


@pytest.mark.parametrize("bins", [30, 400], ids=["unsplit", "split"])
@pytest.mark.parametrize("reduce", FOLDS)
def test_tables_serve_every_fold(bins, reduce):
    coords, values = _drawn(bins), _odd_values(np.float32, ROWS)
    assert chosen(coords, values, reduce) == "table"
    assert_bits_of_a_plain_sort(coords, values, reduce)


@pytest.mark.parametrize("reduce", ["sum", "mean"])
def test_few_keys_are_hashed_where_their_values_do_not_fit_a_word(reduce):
    coords = np.random.default_rng(1).choice(_drawn(500, size=2048), ROWS)
    assert chosen(coords, np.random.default_rng(2).random(ROWS), reduce) == "hashing"


@pytest.mark.parametrize("shape", [(1998,), (1998, 1)], ids=["vector", "matrix"])
@pytest.mark.parametrize("dtype", [np.float32, np.int32])
@pytest.mark.parametrize("reduce", ["sum", "mean", "prod", "min", "last"])
def test_few_rows_give_the_bits_that_sorting_gives(shape, dtype, reduce):
    coords, values = _drawn(25, size=999) - 7, _odd_values(dtype, shape)[::-2]
    assert chosen(coords, values, reduce) == "few_rows"
    assert_bits_of_a_plain_sort(coords, values, reduce)


@pytest.mark.parametrize(
    ("dtype", "width", "reduces"),
    [
        (np.float32, 1, "sum mean prod min max"),
        (np.float32, 3, "sum max"),
        (np.float32, 65, "mean max"),
        (np.int64, 1, "sum min"),
        (np.bool_, 2, "sum max"),
    ],
)
def test_ids_fold_unsorted_to_the_bits_that_sorting_gives(dtype, width, reduces):
    ids, values = _drawn(700, 1, 999), _odd_values(dtype, (999, width))
    for reduce in reduces.split():
        reduction = find_reduction(reduce)
        assert loops.is_quicker_unsorted(label_ids(ids[:, 0], 800, TUNING), values)
        used, (reduced,), _ = merge(ids, [(values, reduction)], tuning=ONLY_SORT)
        expected = np.full((800, width), reduction.default_fill, reduced.dtype)
        expected[used[:, 0]] = reduced
        assert group(ids, size=800).reduce(values, reduce).tobytes() == expected.tobytes()


@pytest.mark.parametrize("used", [[0], [799], [0, 400, 799], range(1, 700), range(800)], ids=len)
@pytest.mark.parametrize("way", ["counted", "sorted", "in place"])
def test_ids_become_runs(used, way):
    ids = np.random.default_rng(0).choice(used, 999)
    ids = np.sort(ids) if way == "in place" else ids
    runs = as_runs(label_ids(ids, 800, Tuning(max_counted_rows=999 * (way == "counted"))))
    order = runs.words & runs.row_mask if runs.row_mask else np.arange(999)
    np.testing.assert_equal(order, ids.argsort(kind="stable"))
    np.testing.assert_equal(np.diff(runs.offsets), np.bincount(ids, minlength=800))


@pytest.mark.parametrize("size", [2, 300, 5000, ROWS])
@pytest.mark.parametrize("clusters", [1, 40, 10**4, 10**6])
def test_keys_that_agree_in_their_top_bits(size, clusters):
    rng = np.random.default_rng(0)
    coords = np.c_[rng.choice(rng.integers(2**24, size=clusters), size), _drawn(2**20, 1, size)]
    coords[0], coords[size // 2 :] = 2**24, coords[: size - size // 2]
    check(coords)


@needs_team
@pytest.mark.usefixtures("tireless_team")
@pytest.mark.parametrize("count", [1, 2])
def test_the_team_or_one_thread_takes_more_rows_unless_one_is_common(count, set_threads):
    set_threads(count)
    spread, common = _drawn(100_000), _drawn(3) << 10
    with threads.thread_limit(None):
        assert [chosen(spread), chosen(common)] == ["few_rows", "hashing"]
        check(spread)


@pytest.mark.parametrize("reduce", ["sum", "mean", "max", "last"])
@pytest.mark.parametrize("odd_run", [0, 1, 150, 299])
@pytest.mark.parametrize("odd_length", [11, 100])
def test_runs_of_one_length_but_for_one(odd_length, odd_run, reduce):
    lengths = np.full(300, 3)
    lengths[odd_run] = odd_length
    coords = np.repeat(np.arange(300), lengths)[:, None]
    values = np.random.default_rng(0).integers(99, size=(len(coords), 1)).astype(float)
    rows, out = coalesce(coords, values, reduce=reduce)
    assert (rows.tolist(), out.tolist()) == reference(coords, values, reduce)


def test_the_strategy_is_logged(caplog):
    with caplog.at_level("DEBUG", "coalesce"):
        coalesce(_drawn(5, size=70))
    assert caplog.messages == ["merging 70 rows by the strategy few_rows"]
