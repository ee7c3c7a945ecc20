from functools import partial

import numpy as np
import pytest
import torch
from support import assert_equal, reference
from torch.utils.data import DataLoader, get_worker_info

from collate import batched_coordinates, sparse_collate_fn, sparse_uncollate


def item(rows, seed=0, ndim=2, **changes):
    rng = np.random.default_rng(seed)
    return {
        "coords": rng.integers(-2, 2, (rows, ndim), np.int32),
        "features": torch.from_numpy(rng.integers(9, size=(rows, 3))).float(),
        "target": rng.integers(9, size=rows),
        **changes,
    }


ITEMS = [item(30, info={"name": "a"}), item(0), item(20, seed=1), item(0)]


def test_items_are_numbered_and_joined():
    batch = sparse_collate_fn(ITEMS)
    assert set(batch) == {"coords", "features", "target", "infos"}
    assert batch["coords"].dtype == torch.int64
    assert batch["coords"].tolist() == [
        [number, *row] for number, one in enumerate(ITEMS) for row in one["coords"].tolist()
    ]
    assert batch["infos"] == [{"name": "a"}, {}, {}, {}]
    assert_equal(sparse_uncollate(batch, batch["features"]), [one["features"] for one in ITEMS])


@pytest.mark.parametrize("pad_to", [None, 40])
def test_duplicates_merge_within_each_item(pad_to):
    batch = sparse_collate_fn(ITEMS, reduce={"features": "sum", "target": "max"}, pad_to=pad_to)
    parts = [sparse_uncollate(batch, batch[key]) for key in ("coords", "features", "target")]
    for one, coords, features, target in zip(ITEMS, *parts, strict=True):
        assert (coords[:, 1:].tolist(), features.tolist()) == reference(
            one["coords"], one["features"], "sum"
        )
        assert target[:, None].tolist() == reference(one["coords"], one["target"], "max")[1]


@pytest.mark.parametrize("reduce", [None, "sum"])
@pytest.mark.parametrize("ndim", [1, 3])
@pytest.mark.parametrize("count", [0, 2])
def test_padding(reduce, ndim, count):
    items = [item(5, seed, ndim) for seed in range(count)]
    plain = sparse_collate_fn(items, reduce=reduce, ndim=ndim)
    batch = sparse_collate_fn(items, reduce=reduce, ndim=ndim, pad_to=16)
    mask, rows = batch["mask"], len(plain["coords"])
    assert mask.tolist() == [True] * rows + [False] * (16 - rows)
    for key in ("coords", "features", "target"):
        assert_equal(batch[key][mask], plain[key])
    assert batch["coords"][~mask, 0].eq(count).all()
    assert len(batch["coords"][~mask].unique(dim=0)) == 16 - rows
    assert not batch["features"][~mask].any()
    assert not batch["target"][~mask].any()


def test_the_empty_batch():
    batch = sparse_collate_fn([])
    assert batch.pop("infos") == []
    empty = {
        "coords": torch.empty(0, 3).long(),
        "features": torch.empty(0, 1),
        "target": torch.empty(0),
    }
    assert_equal(batch, empty)


def test_an_item_without_rows_changes_no_dtype():
    nothing = {"coords": np.empty((0, 2)), "features": np.array([]), "target": np.array([])}
    batch = sparse_collate_fn([nothing, item(2)])
    assert (batch["features"].dtype, batch["target"].dtype) == (torch.float32, torch.int64)
    assert batch["coords"][:, 0].tolist() == [1, 1]


@pytest.mark.parametrize("reduce", [None, "sum"])
@pytest.mark.parametrize("other", [np.int32, np.int8, np.uint8, np.uint32])
def test_narrow_coordinates_of_any_mix_give_int64(other, reduce):
    # More items than an int8 can number.
    rows = [np.empty((0, 2), np.int32), np.array([[127, 0]], other), *[np.ones((1, 2), "i1")] * 200]
    items = [{"coords": one} for one in rows]
    expected = [[1, 127, 0], *([number, 1, 1] for number in range(2, 202))]
    batch = sparse_collate_fn(items, reduce=reduce, row_keys=())
    assert_equal(batch["coords"], torch.tensor(expected))


@pytest.mark.parametrize("options", [{}, {"pad_to": 4}, {"inverse": True}], ids=str)
@pytest.mark.parametrize("far", [-(2**15) - 1, -(2**15), 2**15 - 1, 2**15, 2**16 + 1, 2**62])
def test_merged_coordinates_of_any_size_stay_exact(far, options):
    items = [{"coords": torch.tensor(rows)} for rows in ([[1, 1]], [[1, far], [1, 1], [1, far]])]
    batch = sparse_collate_fn(items, reduce="sum", row_keys=(), **options)
    assert_equal(batch["coords"][:3], torch.tensor(sorted([[0, 1, 1], [1, 1, 1], [1, 1, far]])))


def test_more_items_than_int16_can_number():
    items = [{"coords": torch.ones(1, 2, dtype=torch.int16)}] * (2**15 + 1)
    numbers = sparse_collate_fn(items, reduce="sum", row_keys=())["coords"][:, 0]
    assert_equal(numbers, torch.arange(len(items)))


@pytest.mark.slow
def test_merging_inside_compiled_code():
    def merged(coords, target):
        items = [{"coords": coords, "target": target}] * 2
        batch = sparse_collate_fn(items, reduce="sum", row_keys=["target"])
        return batch["coords"], batch["target"]

    given = torch.arange(18).view(9, 2) % 6 << 20, torch.arange(9.0)
    assert_equal(torch.compile(merged, dynamic=True, backend="aot_eager")(*given), merged(*given))


def test_gradients_reach_the_items():
    features = torch.ones(2, 1, requires_grad=True)
    one = item(2, coords=np.zeros((2, 2), int), features=features)
    sparse_collate_fn([one], reduce="mean", pad_to=3)["features"].sum().backward()
    assert features.grad.tolist() == [[0.5], [0.5]]


@pytest.mark.parametrize(
    ("bad", "error", "message"),
    [
        (item(2, ndim=3), ValueError, r"coords has shape \(2, 3\); it must be \(N, 2\)"),
        (item(2, coords=np.ones((2, 2))), TypeError, "integer dtype"),
        (item(2, coords=np.full((2, 2), 2**63, np.uint64)), ValueError, "overflows"),
        (item(2, target=np.ones(3)), ValueError, "target.*2 rows"),
        (item(2, features=np.ones((2, 4))), ValueError, r"features has shape \(2, 4\)"),
        (item(2, features=[1, 2]), TypeError, "features must be a tensor"),
        ({"coords": np.ones((2, 2))}, ValueError, "has no 'features'"),
        ((1, 2), TypeError, "must be a dict"),
    ],
)
def test_errors_name_the_item(bad, error, message):
    with pytest.raises(error, match=f"item 1.*{message}"):
        sparse_collate_fn([item(2), bad])


def test_too_many_rows_to_pad():
    with pytest.raises(ValueError, match=r"pad_to is 49.*50"):
        sparse_collate_fn(ITEMS, pad_to=49)


@pytest.mark.filterwarnings("ignore:.*pin_memory")
@pytest.mark.parametrize("context", ["fork", "spawn"])
def test_workers(context):
    collate_fn = partial(sparse_collate_fn, reduce="sum", pad_to=40)
    loader = DataLoader(
        ITEMS,
        2,
        collate_fn=collate_fn,
        num_workers=2,
        multiprocessing_context=context,
        pin_memory=True,
    )
    for batch, start in zip(loader, (0, 2), strict=True):
        expected = collate_fn(ITEMS[start : start + 2])
        assert batch.pop("infos") == expected.pop("infos")
        assert_equal(batch, expected)
        assert batch["coords"].is_pinned() == torch.cuda.is_available()


@pytest.mark.parametrize("options", [{}, {"reduce": "sum"}, {"pad_to": 99}])
def test_workers_build_in_shared_memory(options):
    def sharing(items):
        batch = sparse_collate_fn(items, **options)
        return {batch[key].is_shared() for key in batch if key != "infos"}, bool(get_worker_info())

    loader = DataLoader(ITEMS, 4, collate_fn=sharing, num_workers=1, multiprocessing_context="fork")
    assert [tuple(result) for result in loader] == [({True}, True)]
    assert sharing(ITEMS) == ({False}, False)


@pytest.mark.parametrize(
    ("coords", "dtype", "expected"),
    [
        (
            [np.array([[-0.5, 1.5]]), np.empty((0, 2)), torch.tensor([[2**24 + 1, 0]])],
            torch.int32,
            [[0, -1, 1], [2, 2**24 + 1, 0]],
        ),
        ([torch.tensor([[-0.5]], dtype=torch.float16)], torch.int32, [[0, -1]]),
        ([torch.tensor([[-0.5]])], torch.float32, [[0, -0.5]]),
        (np.arange(4).reshape(2, 2, 1), torch.int32, [[0, 0], [0, 1], [1, 2], [1, 3]]),
        ([torch.tensor([[2**32 + 5]])], torch.int64, [[0, 2**32 + 5]]),
    ],
)
def test_batched_coordinates(device, coords, dtype, expected):
    assert_equal(
        batched_coordinates(coords, dtype, device),
        torch.tensor(expected, dtype=dtype, device=device),
    )


@pytest.mark.parametrize(
    ("bad", "dtype"),
    [
        ([[2**32 + 5]], torch.int32),
        ([[2.0**31]], torch.int32),
        ([[float("nan")]], torch.int64),
        ([[2**24 + 1]], torch.float32),
        ([[1, 2]], torch.int32),
        ([1], torch.int32),
    ],
)
def test_batched_coordinates_refuses(bad, dtype):
    with pytest.raises(ValueError, match=r"coords\[1\]"):
        batched_coordinates([torch.ones(1, 1), torch.tensor(bad)], dtype)


@pytest.mark.parametrize("value", [2**31, -(2**31) - 1])
@pytest.mark.parametrize("other", [torch.int8, torch.int64, torch.uint8, torch.float32])
def test_batched_coordinates_names_the_integer_that_overflows(device, value, other):
    fitting = torch.tensor([[2**31 - 1, -(2**31)]])
    coords = [torch.ones(1, 2, dtype=other), fitting, torch.tensor([[0, 1], [2, value]])]
    expected = torch.tensor([[0, 1, 1], [1, *fitting[0]]], dtype=torch.int32, device=device)
    assert_equal(batched_coordinates(coords[:2], device=device), expected)
    with pytest.raises(ValueError, match=rf"coords\[2\] holds {value}, which overflows") as caught:
        batched_coordinates(coords, device=device)
    assert caught.value.__context__ is None


@pytest.mark.slow
def test_batched_coordinates_names_an_overflow_inside_compiled_code():
    compiled = torch.compile(lambda one: batched_coordinates([one]), backend="aot_eager")
    assert compiled(torch.tensor([[5, 6]])).tolist() == [[0, 5, 6]]
    with pytest.raises(ValueError, match=r"coords\[0\] holds 2147483648"):
        compiled(torch.tensor([[2**31, 0]]))


def test_batched_coordinates_checks_before_it_moves():
    moved = batched_coordinates([torch.tensor([[1, 2]])], device="meta")
    assert (moved.shape, moved.dtype, moved.is_meta) == ((1, 3), torch.int32, True)
    with pytest.raises(ValueError, match=r"coords\[0\] holds 4294967296"):
        batched_coordinates([torch.tensor([[1, 2**32]])], device="meta")


def test_the_uint64_that_numpy_picks_for_huge_integers():
    ids = np.array([2**63], np.ulonglong)
    item = {"coords": np.array([[1, 2]], np.ulonglong), "features": np.ones((1, 1)), "target": ids}
    batch = sparse_collate_fn([item, item])
    assert batch["coords"].tolist() == [[0, 1, 2], [1, 1, 2]]
    assert batch["target"].tolist() == [2**63] * 2
