"""`Contacts.from_pixels` and `Contacts.downsample`."""

import numpy as np
import pytest
import torch
from hic_files import GENOME, pixels_of, same_contacts
from scipy import stats
from support import REFERENCE, data_file, reference

from coalesce.hic import Bins, Contacts, read_contacts

BINS = Bins(GENOME, 10)


@pytest.mark.parametrize("reduce", REFERENCE)
def test_pixels_in_any_order_are_folded_and_merged(here, reduce):
    rng = np.random.default_rng(0)
    coords, values = rng.integers(5, size=(40, 2)), rng.integers(1, 4, size=40)
    contacts = Contacts.from_pixels(coords, values, BINS, reduce=reduce)
    pixels, reduced = reference(np.sort(coords), values, reduce)
    assert pixels_of(contacts) == [
        (*one, *value) for one, value in zip(pixels, reduced, strict=True)
    ]
    assert (contacts.report["rows_read"], contacts.report["pixels"]) == (40, len(pixels))
    contacts.save("out.cool")
    assert pixels_of("out.cool") == pixels_of(contacts)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_a_models_output_makes_a_map(dtype):
    values = torch.tensor([[0.5], [1.5], [-2]], dtype=dtype, requires_grad=True)
    coords = torch.tensor([[4, 1, 3], [1, 4, 3]], dtype=torch.int32).T
    contacts = Contacts.from_pixels(coords, values, BINS, reduce="mean")
    assert pixels_of(contacts) == [(1, 4, 1), (3, 3, -2)]


@pytest.mark.parametrize(
    ("values", "dtype"),
    [([2.0], np.int64), ([True], np.int64), ([0.5], float), ([-1], float), ([], np.int64)],
)
def test_counts_are_integers_where_they_can_be(values, dtype):
    contacts = Contacts.from_pixels([[0, 1]] * len(values), values, BINS)
    assert (contacts.counts.tolist(), contacts.counts.dtype) == (values, dtype)


@pytest.mark.parametrize(
    ("coords", "values", "message"),
    [
        ([[0, 1], [5, 0]], [1, 1], r"coords\[1\] is \[5, 0\].* 0 to 4"),
        ([[0, -1]], [1], r"coords\[0\]"),
        ([[0, 2**32]], [1], r"coords\[0\]"),
        ([[0, 1], [0, 0]], [1, np.nan], r"values\[1\] is nan"),
        ([[0, 1]], [1, 2], r"values has shape \(2,\)"),
        ([[0, 0, 1]], [1], r"shape \(N, 2\)"),
        ([[0.5, 1]], [1], "must hold integers"),
        ([[0, 1], [1, 0]], [2**62, 2**62], "64 bits"),
    ],
)
def test_bad_pixels_are_named(coords, values, message):
    with pytest.raises((TypeError, ValueError), match=message):
        Contacts.from_pixels(coords, values, BINS)


@pytest.mark.parametrize("share", [0, 1e-4, 1 / 16, 0.9, 1])
def test_downsampling_keeps_exactly_so_many(share):
    deep = read_contacts(data_file("hic/yeast.10kb.cool"))
    total = int(share * deep.counts.sum())
    shallow = deep.downsample(total)
    assert shallow.counts.sum() == shallow.report["contacts"] == total
    assert shallow.report["share_merged"] == (1 - len(shallow.coords) / total if total else 0)
    assert (shallow.weights, shallow.bins, shallow.counts.all()) == ({}, deep.bins, True)
    places = np.searchsorted(*(one.coords @ [len(deep.bins), 1] for one in (deep, shallow)))
    assert (shallow.coords == deep.coords[places]).all()
    assert (shallow.counts <= deep.counts[places]).all()
    assert same_contacts(shallow, deep.downsample(total))
    assert same_contacts(shallow, deep.downsample(total, seed=1)) == (share in (0, 1))


@pytest.mark.parametrize("scale", [100, 10**6, 10**14])
def test_downsampling_has_the_spread_of_drawing_without_replacement(scale):
    deep = Contacts.from_pixels([[0, 0], [0, 1]], [scale, 3 * scale], BINS)
    drawn = np.array([deep.downsample(3 * scale, seed=seed).counts for seed in range(400)])
    assert (drawn.sum(axis=1) == 3 * scale).all()
    scores = (drawn[:, 0] - 0.75 * scale) / np.sqrt(3 * scale * 0.25 * 0.75 * 0.25)
    assert stats.kstest(scores, "norm").statistic < 0.1


@pytest.mark.parametrize(
    ("count", "total", "message"),
    [(5, 6, "the map's 5"), (5, -1, "from 0"), (5, 0.5, "whole number"), (1.5, 1, "fractions")],
)
def test_what_cannot_be_downsampled(count, total, message):
    with pytest.raises(ValueError, match=message):
        Contacts.from_pixels([[0, 1]], [count], BINS).downsample(total)


def test_a_numpy_seed_draws_as_the_same_int_does():
    deep = Contacts.from_pixels([[0, 0], [0, 1]], [300, 500], BINS)
    assert same_contacts(deep.downsample(400, seed=np.int64(3)), deep.downsample(400, seed=3))
