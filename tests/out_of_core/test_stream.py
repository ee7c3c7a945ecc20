import os
import tracemalloc
from itertools import pairwise

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support import DIFFERENTIABLE, assert_equal, takes

from coalesce import coalesce
from coalesce.stream import coalesce_chunks


def joined(chunks):
    coords, values = zip(*chunks, strict=True)
    return np.concatenate(coords), {
        key: np.concatenate([part[key] for part in values]) for key in values[0]
    }


def skewed(count, rows=5000):
    """Half the rows on one key, in a buffer that is reused."""
    rng = np.random.default_rng(0)
    coords = np.empty((rows, 2), np.int64)
    for _ in range(count):
        coords[:] = rng.integers(10**6, size=(rows, 2))
        coords[::2] = 500_000
        yield coords, np.ones(rows, np.float32)


def spill_files(folder):
    if not os.path.isdir("/proc/self/fd"):
        pytest.skip("seeing nameless files needs /proc")
    links = (f"/proc/self/fd/{fd}" for fd in os.listdir("/proc/self/fd"))
    return [link for link in links if os.path.realpath(link).startswith(str(folder))]


@pytest.mark.parametrize("reduce", DIFFERENTIABLE)
@settings(max_examples=8)
@given(
    memory=st.sampled_from(["30KB", "300KB", "1GB"]),
    keys=st.sampled_from([3, 40, 2**62]),
    cuts=st.lists(st.integers(0, 2000), max_size=6),
)
def test_agrees_with_memory(reduce, memory, keys, cuts):
    rng = np.random.default_rng(0)
    coords = rng.choice(rng.integers(-keys, keys, 40), (2000, 2))
    exact = {
        "int64": rng.integers(-(2**62), 2**62, 2000),
        "uint64": rng.integers(2**64, size=2000, dtype=np.uint64),
        "bool": rng.random((2000, 2)) < 0.5,
        "int8": rng.integers(-128, 128, 2000, np.int8),
    }
    exact = {key: array for key, array in exact.items() if takes(reduce, key)}
    floats = {
        "float32": rng.random((2000, 2, 2), np.float32),
        "float16": rng.random(2000).astype("f2"),
    }
    edges = [0, *sorted(cuts), 2000]
    chunks = (
        (coords[a:b], {key: array[a:b] for key, array in (exact | floats).items()})
        for a, b in pairwise(edges)
    )
    rows, values = joined(coalesce_chunks(chunks, reduce=reduce, memory=memory))
    assert_equal(
        (rows, {key: values[key] for key in exact}), coalesce(coords, exact, reduce=reduce)
    )
    torch.testing.assert_close(
        {key: values[key] for key in floats}, coalesce(coords, floats, reduce=reduce)[1]
    )


def test_a_reduction_per_value_and_none_at_all():
    coords = np.arange(400)[:, None] % 200
    values = {
        "n": np.ones(400, int),
        "tag": np.arange(400).astype("U3"),
        "t": np.arange(400).astype("M8[s]"),
    }
    reduce = {"n": "sum", "tag": "last", "t": "first"}
    chunks = [(coords[:150], {key: values[key][:150] for key in ("t", "n", "tag")})]
    chunks += [(coords[150:], {key: array[150:] for key, array in values.items()})]
    _, out = joined(coalesce_chunks(chunks, reduce=reduce, memory="1KB"))
    assert set(out["n"]) == {2}
    assert np.array_equal(out["tag"], values["tag"][200:])
    assert np.array_equal(out["t"], values["t"][:200])
    assert [(len(rows), rest) for rows, rest in coalesce_chunks([(coords, None)])] == [(200, None)]
    assert list(coalesce_chunks([])) == []


def test_the_budget_holds_under_skew_with_one_open_file(tmp_path):
    list(coalesce_chunks(skewed(10), memory="2MB"))
    tracemalloc.start()
    total = 0
    for _, sums in coalesce_chunks(skewed(400), memory="2MB", tmpdir=tmp_path):
        total += int(sums.sum())
        assert len(spill_files(tmp_path)) == 1
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (total, spill_files(tmp_path)) == (2_000_000, [])
    assert peak < 2_000_000


def test_what_fits_never_touches_the_disk(tmp_path):
    few_keys = ((coords % 9, values) for coords, values in skewed(100))
    merged = coalesce_chunks(few_keys, memory="2MB", tmpdir=tmp_path)
    assert (len(next(merged)[0]), spill_files(tmp_path)) == (81, [])


def test_the_spill_file_goes_with_an_error_or_an_abandoned_iterator(tmp_path):
    merged = coalesce_chunks(skewed(20), memory="500KB", tmpdir=tmp_path)
    next(merged)
    assert spill_files(tmp_path)
    assert not os.listdir(tmp_path)
    del merged
    assert not spill_files(tmp_path)
    with pytest.raises(TypeError, match="chunk 20 must be a pair"):
        list(coalesce_chunks([*skewed(20), None], memory="500KB", tmpdir=tmp_path))
    assert not spill_files(tmp_path)


ROW = np.zeros((1, 2), int)


@pytest.mark.parametrize(
    ("chunk", "options", "message"),
    [
        ((ROW, ROW), {"reduce": "mode"}, "'mode' cannot merge"),
        ((ROW, ROW), {"reduce": "add"}, "reduce must be one of"),
        ((ROW * 0.5, ROW), {}, "chunk 1: coords must have an integer"),
        ((ROW.astype(np.uint64), ROW), {}, "chunk 1: coords has dtype uint64"),
        ((ROW, ROW.T), {}, "chunk 1: values has shape"),
        ((ROW[:, :1], ROW), {}, "chunk 1 has rows of shapes"),
        ((ROW, None), {}, "chunk 1 has rows of shapes"),
        ((ROW, ROW.astype(object)), {"reduce": "first"}, "fixed-size dtypes"),
        ((ROW, ROW * 0.5), {"reduce": "mean"}, "chunk 1: values has dtype float64"),
    ],
)
def test_errors_name_the_chunk(chunk, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        list(coalesce_chunks([(ROW, ROW), chunk], **options))


@pytest.mark.parametrize(
    ("reduce", "message"),
    [(None, "got None"), (["sum"], "must be one of"), ({"a": {"b": "mode"}}, "cannot merge")],
)
def test_a_bad_reduction_is_refused_at_the_call(reduce, message):
    with pytest.raises(ValueError, match=message):
        coalesce_chunks([], reduce=reduce)


@pytest.mark.parametrize("spread", [1, 300, 3000])
def test_runs_that_barely_overlap_merge_in_large_steps(spread):
    numbers = np.arange(800_000)
    coords = (numbers // 2 + np.random.default_rng(0).integers(spread, size=len(numbers)))[:, None]
    rows, last = zip(
        *coalesce_chunks([(coords, numbers)], reduce="last", memory="4MB"), strict=True
    )
    keys, from_the_end = np.unique(coords[::-1, 0], return_index=True)
    assert np.concatenate(rows)[:, 0].tolist() == keys.tolist()
    assert np.concatenate(last).tolist() == numbers[::-1][from_the_end].tolist()
    assert len(rows) < 50
