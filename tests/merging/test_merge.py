"""One table of promises, for every back end."""

from collections import namedtuple

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import (
    DIFFERENTIABLE,
    INTEGERS_GIVE,
    REFERENCE,
    assert_equal,
    data_file,
    members,
    peer_cases,
    reference,
    takes,
)

from coalesce import coalesce, coalesce_edges, group, to_undirected

INTEGERS = ["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"]
inf, nan = float("inf"), float("nan")


@st.composite
def coordinates(draw):
    """Rows drawn from a few values per column, so that they repeat at any range."""
    dtype = np.dtype(draw(st.sampled_from(["int64", "int64", "int32", "uint64", "int8"])))
    limits = np.iinfo(dtype)
    ids = st.integers(max(limits.min, -3), 3) | st.integers(limits.min, limits.max)
    ids |= st.sampled_from([limits.min, limits.max])
    pools = [
        draw(st.lists(ids, min_size=1, max_size=6)) for _ in range(draw(st.sampled_from([1, 2, 6])))
    ]
    size = draw(st.sampled_from([0, 1, 2, 7, 32, 33, 200]))
    rng = np.random.default_rng(draw(st.integers(0, 99)))
    return np.stack([rng.choice(np.array(pool, dtype), size) for pool in pools], axis=1)


def one_group(values, reduce, backend, device):
    coords = torch.zeros(len(values), 1, dtype=torch.int64, device=device)
    return coalesce(coords, values.to(device), reduce=reduce, backend=backend)[1][0].cpu()


@pytest.mark.parametrize("reduce", REFERENCE)
@given(
    coords=coordinates(),
    trailing=st.sampled_from([(), (1,), (3,), (2, 2), (0,)]),
    dtype=st.sampled_from([torch.int32, torch.int64, torch.float32]),
)
def test_matches_a_dictionary(backend, device, reduce, coords, trailing, dtype):
    rng = np.random.default_rng(0)
    pool = [-1, 1, 1, 1, -1, 1, 1, 2] if reduce == "prod" else range(-3, 4)
    values = torch.tensor(rng.choice(pool, (len(coords), *trailing)))
    values = values.to(device, dtype if reduce in DIFFERENTIABLE else torch.int32)
    coords = torch.from_numpy(coords).to(device)
    expected_rows, expected = reference(coords, values, reduce)

    rows, reduced = coalesce(coords, values, reduce=reduce, backend=backend)
    assert (rows.tolist(), rows.dtype, rows.device.type) == (
        expected_rows,
        coords.dtype,
        device.type,
    )
    assert_equal(
        reduced,
        torch.tensor(expected, dtype=reduced.dtype, device=device).reshape(len(rows), *trailing),
    )
    assert_equal(group(coords, backend=backend).reduce(values, reduce), reduced)


@pytest.mark.parametrize("reduce", REFERENCE)
@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_values_at_the_ends_of_their_dtype(backend, device, reduce, dtype):
    if not takes(reduce, dtype):
        pytest.skip(f"{reduce} does not take {dtype}")
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    coords = torch.tensor([[0], [0], [1], [1], [2], [2]], device=device)
    values = torch.from_numpy(np.array([low, 5, high, high, high, low], dtype)).to(device)
    reduced = coalesce(coords, values, reduce=reduce, backend=backend)[1]
    assert reduced[:, None].tolist() == reference(coords, values, reduce)[1]


@given(coords=coordinates())
def test_group_indices(backend, device, coords):
    groups = group(torch.from_numpy(coords).to(device), backend=backend)
    found = members(coords)
    assert groups.coords.tolist() == [list(row) for row in found]
    assert groups.counts.tolist() == [len(positions) for positions in found.values()]
    assert groups.first.tolist() == [positions[0] for positions in found.values()]
    assert groups.expand(groups.coords).tolist() == coords.tolist()


@pytest.mark.parametrize("dtype", INTEGERS)
def test_coordinates_span_their_dtype(backend, device, dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    coords = torch.from_numpy(np.array([[high, low], [low, high], [high, low], [1, 1]], dtype))
    rows, _ = coalesce(coords.to(device), backend=backend)
    assert rows.dtype == coords.dtype
    assert rows.tolist() == [[low, high], [1, 1], [high, low]]
    edges, _ = to_undirected(coords.T.to(device), backend=backend)
    assert (edges.T.tolist(), edges.dtype) == (rows.tolist(), coords.dtype)


@pytest.mark.parametrize("dtype", [*INTEGERS, "bool", "float16", "bfloat16", "float32", "float64"])
@pytest.mark.parametrize("ids", [[], [5], [0, 1], [1, 1]])
def test_result_dtype_ignores_the_data(backend, device, dtype, ids):
    dtype = getattr(torch, dtype)
    coords = torch.tensor(ids, dtype=torch.int64, device=device)[:, None]
    for reduce in REFERENCE:
        if not takes(reduce, "f" if dtype.is_floating_point else str(dtype).removeprefix("torch.")):
            continue
        values = torch.ones(len(ids), device=device).to(dtype)
        _, out = coalesce(coords, values, reduce=reduce, backend=backend)
        assert out.dtype == (dtype if dtype.is_floating_point else INTEGERS_GIVE.get(reduce, dtype))
        assert out.tolist() == [2 if reduce == "sum" and ids == [1, 1] else 1] * len(set(ids))


@pytest.mark.parametrize(
    ("values", "reduce", "expected"),
    [
        (lambda: torch.full((70_000,), 0.5, dtype=torch.float16), "mean", 0.5),
        (lambda: torch.ones(20_000_000), "sum", 20_000_000),
        (lambda: torch.ones(3000, dtype=torch.float16), "sum", 3000),
        (lambda: torch.ones(1000, dtype=torch.bfloat16), "sum", 1000),
        (lambda: torch.ones(200, dtype=torch.int8), "mean", 1),
        (lambda: torch.tensor([200, 100], dtype=torch.uint8), "mean", 150),
        (lambda: torch.tensor([2**62] * 4), "mean", 2**62),
        (lambda: torch.tensor([2**62 + 1, -(2**62)]), "mean", 0.5),
        (lambda: torch.tensor([2**63, 2**63], dtype=torch.uint64), "mean", 2**63),
        (lambda: torch.tensor([2**63, 1], dtype=torch.uint64), "max", 2**63),
        (lambda: torch.tensor([2**62 + 1, 2]), "sum", 2**62 + 3),
        (lambda: torch.tensor([-(2**31)] * 2, dtype=torch.int32), "sum", -(2**32)),
        (lambda: torch.tensor([True, True, False]), "sum", 2),
        (lambda: torch.tensor([2, 2, 5]), "mode", 2),
        (lambda: torch.tensor([5, 5, -2, -2, -9]), "mode", -2),
        (lambda: torch.tensor([inf, inf]), "min", inf),
        (lambda: torch.tensor([-inf, -inf]), "max", -inf),
        (lambda: torch.tensor([1 + 2j, 3 - 1j]), "sum", 4 + 1j),
        (lambda: torch.tensor([1 + 2j, 3 - 1j]).conj(), "mean", 2 - 0.5j),
    ],
)
def test_accuracy(backend, device, values, reduce, expected):
    assert one_group(values(), reduce, backend, device).item() == expected


@pytest.mark.parametrize("reduce", ["min", "max"])
@pytest.mark.parametrize("width", [1, 3])
@pytest.mark.parametrize("position", range(3))
def test_nan_wins(backend, device, reduce, width, position):
    values = torch.tensor([-1.0, 0.0, inf])[:, None].repeat(1, width)
    values[position] = nan
    assert one_group(values, reduce, backend, device).isnan().all()


def test_values_keep_their_structure(backend, device):
    pair = namedtuple("Pair", "left right")
    coords = torch.tensor([[0, 1], [0, 1]], device=device)
    w, time = torch.tensor([[1, 2], [5, 9]], device=device)
    reduce = {"time": "max", "w": "sum"}
    _, out = coalesce(coords, {"w": w, "time": time}, reduce=reduce, backend=backend)
    assert {name: part.tolist() for name, part in out.items()} == {"w": [3], "time": [9]}
    _, out = coalesce(coords, [(w, None), pair(time, {})], backend=backend)
    assert out == [(3, None), pair(14, {})]
    assert type(out[1]) is pair


@pytest.mark.parametrize(
    "store",
    [
        np.asfortranarray,
        lambda array: array[::-1].copy()[::-1],
        lambda array: np.repeat(array, 2, axis=1)[:, ::2],
        lambda array: array.astype(array.dtype.newbyteorder()),
        lambda array: np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1).reshape(
            array.shape
        ),
    ],
    ids=["columns", "backwards", "strided", "byte-swapped", "unaligned-read-only"],
)
@pytest.mark.parametrize("width", [1, 2])
def test_numpy_in_any_layout_gives_numpy(backend, store, width):
    rng = np.random.default_rng(0)
    coords, values = rng.integers(-3, 3, (50, 2)), rng.integers(9, size=(50, width)).astype("f4")
    rows, reduced = coalesce(store(coords), store(values), backend=backend)
    assert type(rows) is type(reduced) is np.ndarray
    assert (rows.tolist(), reduced.tolist()) == reference(coords, values, "sum")
    groups = group(store(coords), backend=backend)
    assert type(groups.inverse) is np.ndarray
    assert np.array_equal(groups.expand(groups.reduce(store(values))), reduced[groups.inverse])


@pytest.mark.parametrize("dtype", ["Q", ">Q"])
def test_the_uint64_that_numpy_picks_for_huge_integers(backend, dtype):
    ids = np.array([2**63 + 1, 2**63, 2**63 + 1], dtype)
    rows, highest = coalesce(ids[:, None], ids, reduce="max", backend=backend)
    assert rows.ravel().tolist() == highest.tolist() == [2**63, 2**63 + 1]
    groups = group(ids[:, None], backend=backend)
    assert groups.inverse.tolist() == groups.find(ids).tolist() == [1, 0, 1]


@pytest.mark.parametrize("dtype", ["U3", "O", "datetime64[s]"])
def test_selections_take_any_numpy_dtype(dtype):
    values = np.array([10, 20, 30]).astype(dtype)
    _, last = coalesce(np.array([[1], [0], [1]]), values, reduce="last")
    assert np.array_equal(last, values[1:])


@pytest.mark.parametrize("size", [1, 5, 20_000])
@pytest.mark.parametrize("reduce", ["sum", "first", "max"])
def test_results_never_alias_inputs(backend, device, size, reduce):
    coords, values = torch.arange(size, device=device)[:, None], torch.ones(size, device=device)
    for out in coalesce(coords, values, reduce=reduce, backend=backend):
        out.fill_(-1)
    group(coords, backend=backend).coords.fill_(-1)
    assert coords[:, 0].tolist() == list(range(size))
    assert values.eq(1).all()


@pytest.mark.parametrize(
    ("edges", "expected"),
    [
        ([[0, 50000, 49999], [1, 2, 3]], [[0, 49999, 50000], [1, 3, 2]]),
        ([[1, 0], [-1, 1]], [[0, 1], [1, -1]]),
        ([[0, 0, 0], [1, 1, 1], [3, 2, 3]], [[0, 0], [1, 1], [2, 3]]),
    ],
)
def test_distinct_edges_survive(backend, device, edges, expected):
    merged, _ = coalesce_edges(
        torch.tensor(edges, dtype=torch.int32, device=device), backend=backend
    )
    assert merged.tolist() == expected
    assert merged.is_contiguous()


@pytest.mark.parametrize("reduce", REFERENCE)
@pytest.mark.parametrize("convert", [np.asarray, torch.from_numpy])
def test_to_undirected_counts_each_edge_once(backend, reduce, convert):
    rng = np.random.default_rng(0)
    edges, values = rng.integers(-2, 4, (2, 40)), rng.integers(1, 4, 40)
    pairs = zip(*reference(np.sort(edges.T), values, reduce), strict=True)
    expected = {edge: value for (a, b), (value,) in pairs for edge in [(a, b), (b, a)]}
    index, out = to_undirected(convert(edges), convert(values), reduce=reduce, backend=backend)
    assert type(index) is type(out) is type(convert(edges))
    assert list(zip(map(tuple, index.T.tolist()), out.tolist(), strict=True)) == sorted(
        expected.items()
    )


@pytest.mark.parametrize("case", peer_cases("coalesce", "to_undirected"))
def test_peer_cases(backend, device, case):
    given, expected = case["input"], case["expected"]
    merge = coalesce_edges if case["op"] == "coalesce" else to_undirected
    values = [torch.tensor(part, device=device) for part in given.get("values", [])]
    edges = torch.tensor(given["index"], device=device)
    index, out = merge(edges, values, reduce=given.get("reduce"), backend=backend)
    assert index.tolist() == expected["index"]
    assert [part.tolist() for part in out] == expected.get("values", [])


def test_college_messages(backend, device):
    table = torch.from_numpy(np.loadtxt(data_file("graphs/CollegeMsg.txt"), np.int64)).to(device)
    pairs, mean = coalesce(table[:, :2], table[:, 2], reduce="mean", backend=backend)
    assert len(pairs) == 20_296
    assert mean[:, None].tolist() == reference(table[:, :2], table[:, 2], "mean")[1]
    assert to_undirected(table[:, :2].T, backend=backend)[0].shape == (2, 2 * 13_838)


def test_strides_that_only_numpy_ignores():
    row = np.array([[1, 2]])[::-1]
    assert group(row).coords.tolist() == [[1, 2]]
    assert to_undirected(row.T)[0].tolist() == [[1, 2], [2, 1]]
    assert coalesce(row, row, backend="torch")[1].tolist() == [[1, 2]]
    field = np.zeros(1, [("a", "i8"), ("b", "i4")])["a"]
    assert group(field[:, None]).reduce(field).tolist() == [0]
