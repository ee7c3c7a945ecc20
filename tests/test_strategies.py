"""Sizes and shapes on both sides of every threshold at which a back end changes strategy."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support import members, reference

from coalesce import coalesce, coalesce_edges, group
from coalesce._backends.torch_backend import MAX_SEGMENT_ROWS
from coalesce._kernels import buckets, radix, tables, threads, ties

SIZES = [
    size + step
    for size in (
        radix.MAX_INSERTION_WORDS,
        radix.MAX_NARROW_DIGIT_WORDS,
        buckets.MAX_UNBUCKETED_ROWS,
        2 * threads.MIN_TASK_ROWS - 1,
    )
    for step in (0, 1)
]


def check(coords, backend="numba", device="cpu"):
    """Compare every payload (none, a carried value, a row number) with a dictionary."""
    found = members(coords)
    rows = [list(row) for row in found]
    coords = torch.from_numpy(coords).to(device)
    numbers = torch.arange(len(coords), device=device)
    assert coalesce(coords, backend=backend)[0].tolist() == rows

    merged, sums = coalesce(coords, (numbers % 7).float(), backend=backend)
    assert merged.tolist() == rows
    assert sums.tolist() == [sum(i % 7 for i in positions) for positions in found.values()]

    merged, last = coalesce_edges(coords.T.contiguous(), numbers, reduce="last", backend=backend)
    assert merged.T.tolist() == rows
    assert last.tolist() == [positions[-1] for positions in found.values()]

    groups = group(coords, backend=backend)
    assert groups.first.tolist() == [positions[0] for positions in found.values()]
    assert groups.counts.tolist() == [len(positions) for positions in found.values()]
    assert torch.equal(groups.coords[groups.inverse], coords)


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


@pytest.mark.parametrize("size", [100, 2 * buckets.MAX_UNBUCKETED_ROWS])
@pytest.mark.parametrize("payload", ["none", "value", "row"])
@pytest.mark.parametrize("excess", [0, 1])
def test_keys_that_just_fit_a_word(size, payload, excess):
    payload_bits = {"none": 0, "value": buckets.CARRIED_BITS, "row": (size - 1).bit_length()}[
        payload
    ]
    check(keys_of_width(size, buckets.key_capacity(size, payload_bits) + excess, 2))


@pytest.mark.parametrize("excess", [0, 1])
@pytest.mark.parametrize("dtype", [np.float32, np.int32, np.uint32])
def test_tables_give_the_bits_that_sorting_gives(excess, dtype):
    size = 4 * threads.MIN_TASK_ROWS
    bits = (tables.MAX_SLOTS_PER_ROW * size).bit_length() - 1 + excess
    assert tables.pays(size, bits) != excess
    coords = keys_of_width(size, bits, 2)
    values = np.random.default_rng(0).integers(-(2**31), 2**31, size).astype(dtype)
    values[::3] = -0.0
    groups = group(coords)
    rows, sums = coalesce(coords, values)
    assert (rows.tobytes(), sums.tobytes()) == (
        groups.coords.tobytes(),
        groups.reduce(values).tobytes(),
    )


@pytest.mark.parametrize("bits", [8, 9, 15, 16, 31, 32, 62, 63, 64, 65, 127, 128])
def test_key_widths(backend, device, bits):
    check(keys_of_width(300, bits, 2), backend, device)


@pytest.mark.parametrize("tie", [2, ties.MAX_MERGED_ROWS, ties.MAX_MERGED_ROWS + 1])
def test_wide_rows_that_share_a_prefix(tie):
    rng = np.random.default_rng(0)
    ids = rng.integers(-(2**63), 2**63, 40)
    leading = np.repeat(ids[:3], tie)
    check(rng.permutation(np.stack([leading, *rng.choice(ids, (3, len(leading)))], axis=1)))


def test_ties_within_ties():
    coords = np.random.default_rng(0).integers(3, size=(3 * ties.MAX_MERGED_ROWS, 6))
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
    "one-swap-between-tasks": lambda rows: _swap(rows, threads.spans(len(rows))[1][0]),
    "last-row-repeated": lambda rows: _set(rows, -1, rows[-2]),
    "reversed-with-repeats": lambda rows: rows[np.arange(len(rows))[::-1] // 3],
    "sorted-with-a-long-run": lambda rows: _set(rows, slice(9, -9), rows[9]),
    "all-equal": lambda rows: rows * 0 - 5,
    "half-on-one-key": lambda rows: _set(rows, slice(None, None, 2), (3, 3)),
    "high-outlier": lambda rows: _set(rows, 12_345, (2**40, 2**41)),
    "low-outlier": lambda rows: _set(rows, 12_345, (5, -(2**63))),
    "near-outlier": lambda rows: _set(rows, 12_345, (5, 5000)),
    "few-keys": lambda rows: rows % 3,
}


@pytest.mark.parametrize("shape", SHAPES)
def test_awkward_shapes(shape):
    keys = 3 * np.arange(3 * threads.MIN_TASK_ROWS + 77)
    check(SHAPES[shape](np.stack(np.divmod(keys, 500), axis=1)))
