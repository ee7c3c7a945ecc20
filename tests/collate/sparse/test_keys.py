"""`row_keys`, `item_keys` and `inverse` of `sparse_collate_fn`."""

from functools import partial

import numpy as np
import pytest
import torch
from support import assert_equal
from torch.utils.data import DataLoader

from collate import sparse_collate_fn

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
ITEMS = [
    {
        "coords": np.array([[4, 5], [0, 0], [4, 5]]),
        "color": torch.tensor([1.0, 2, 5]),
        "mask": np.arange(3),
    },
    {"coords": np.zeros((0, 2), int), "color": torch.zeros(0), "mask": np.arange(0)},
    {"coords": np.array([[4, 5]]), "color": torch.tensor([7.0]), "mask": np.array([9]), "info": 1},
]
collate_items = partial(sparse_collate_fn, row_keys=("color", "mask"))


@pytest.mark.parametrize("inverse", [False, True])
def test_row_keys_are_joined_and_reduced(inverse):
    batch = collate_items(ITEMS, reduce={"color": "mean", "mask": "max"}, inverse=inverse)
    assert list(batch) == ["coords", "color", "mask", *["inverse"] * inverse, "infos"]
    assert (batch["color"].tolist(), batch["mask"].tolist()) == ([2, 3, 7], [1, 2, 9])


@pytest.mark.parametrize("options", [{}, {"reduce": "sum"}, {"reduce": "sum", "pad_to": 6}])
@pytest.mark.parametrize("workers", [0, 1])
def test_inverse_leads_back_to_each_input_row(options, workers):
    items = [{"coords": item["coords"]} for item in ITEMS]
    collate_fn = partial(sparse_collate_fn, row_keys=(), inverse=True, **options)
    (batch,) = DataLoader(items, 3, collate_fn=collate_fn, num_workers=workers)
    assert batch["coords"][batch["inverse"]].tolist() == [
        [0, 4, 5],
        [0, 0, 0],
        [0, 4, 5],
        [2, 4, 5],
    ]


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([1, 2, 3], torch.tensor([1, 2, 3])),
        ([1, 2.5, 3], torch.tensor([1, 2.5, 3]).double()),
        ([0.1, 1e300, 2**24 + 1], torch.tensor([0.1, 1e300, 2**24 + 1], dtype=torch.float64)),
        (list(np.arange(3.0)), torch.arange(3.0).double()),
        ([np.ones(2, "f4"), torch.ones(2), torch.ones(2)], torch.ones(3, 2)),
        (["a", np.str_("b"), "c"], None),
        ([1, None, (2, 3)], None),
    ],
)
def test_item_keys_have_a_value_for_each_item(values, expected):
    items = [{**item, "label": value} for item, value in zip(ITEMS, values, strict=True)]
    labels = collate_items(items, item_keys=["label"], reduce="sum")["label"]
    if expected is None:
        assert labels == values
    else:
        assert_equal(labels, expected)


def test_an_empty_batch_has_every_key():
    batch = collate_items([], item_keys=["label"], reduce="sum", inverse=True)
    assert {key: len(value) for key, value in batch.items()} == dict.fromkeys(
        ["coords", "color", "mask", "inverse", "label", "infos"], 0
    )


def test_other_keys_give_lists():
    batch = sparse_collate_fn([*ITEMS, {**ITEMS[0], "extra": 1}], row_keys=["color"])
    assert batch["extra"] == [None] * len(ITEMS) + [1]
    assert batch["mask"][0] is ITEMS[0]["mask"]
    with pytest.raises(ValueError, match="'mask' twice"):
        sparse_collate_fn(ITEMS, row_keys=["color"], pad_to=99)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"pad_to": 9}, ValueError, "'mask' twice"),
        ({"item_keys": ["color"]}, ValueError, "'color' twice"),
        ({"row_keys": "color"}, TypeError, "row_keys must be a list"),
        ({"item_keys": iter(["label"])}, TypeError, "item_keys must be a list"),
        ({"row_keys": ["target"]}, ValueError, "item 0 has no 'target'.*row_keys"),
        (
            {"row_keys": ["mask"], "item_keys": ["color"]},
            ValueError,
            r"item 1: color has shape \(0,\)",
        ),
        ({"reduce": {"color": "sum"}}, ValueError, "reduce has the keys"),
    ],
)
def test_bad_keys(options, error, message):
    with pytest.raises(error, match=message):
        collate_items(ITEMS, **options)
