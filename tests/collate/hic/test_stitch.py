import re
from collections import defaultdict
from itertools import product

import cooler
import numpy as np
import pytest
import torch
from hic_files import pixels_of, write_cool
from support import data_file
from torch.utils.data import DataLoader

from coalesce.hic import Bins, Contacts, read_contacts
from collate import sparse_collate_fn
from collate.hic import ContactWindows


@pytest.fixture(scope="module")
def small():
    """Two bins are masked, a chromosome is shorter than a window, and the last one is empty."""
    bins, rng = Bins({"a": 170, "b": 30, "c": 90}, 10), np.random.default_rng(0)
    contacts = Contacts.from_pixels(rng.integers(20, size=(150, 2)), np.ones(150), bins)
    contacts.weights["weight"] = np.where(np.isin(range(len(bins)), [3, 9]), np.nan, 1)
    return contacts


@pytest.mark.parametrize("options", [{"dense": True}, {"coords": "all"}, {}])
@pytest.mark.parametrize(("stride", "crop"), [(40, 0), (28, 6), (13, 6)])
def test_stitching_the_targets_gives_the_map_back(here, options, stride, crop):
    contacts = read_contacts(data_file("hic/yeast.10kb.cool"))
    windows = ContactWindows(contacts, 40, stride=stride, max_distance=1000, **options)
    loader = DataLoader(windows, 7, collate_fn=None if "dense" in options else sparse_collate_fn)
    stitched = windows.stitch((batch["target"] for batch in loader), crop=crop)
    is_cis = np.equal(*contacts.bins.intervals(contacts.coords.T)[0])
    stitched.save("out.cool")
    assert pixels_of("out.cool") == [
        pixel for pixel, wanted in zip(pixels_of(contacts), is_cis, strict=True) if wanted
    ]
    assert (stitched.counts.dtype, stitched.weights) == (np.int64, {})


@pytest.mark.parametrize("coords", ["all", "target", "input"])
@pytest.mark.parametrize("crop", [0, 2])
def test_each_vote_counts_once(small, coords, crop):
    options = {"stride": 2, "max_distance": 4, "balance": True, "downsample": 0.5}
    windows, rng = ContactWindows([small], 6, coords=coords, **options), np.random.default_rng(0)
    votes, predictions, ends = defaultdict(list), [], small.bins.offsets.tolist()
    for item in windows:
        corner = item["info"]["bin1"], item["info"]["bin2"]
        end = min(end for end in ends if end > corner[0])
        predictions.append(rng.integers(-1, 2, len(item["coords"])))
        for local, value in zip(item["coords"].tolist(), predictions[-1], strict=True):
            if all(
                (at >= crop or first in ends) and (at < 6 - crop or first + 6 >= end)
                for first, at in zip(corner, local, strict=True)
            ):
                votes[tuple(sorted(np.add(corner, local)))].append(value)
    expected = [(*pixel, np.mean(cast)) for pixel, cast in sorted(votes.items()) if sum(cast)]
    assert pixels_of(windows.stitch(predictions, crop=crop, ragged=True)) == expected


@pytest.mark.parametrize(
    "arrange",
    [
        lambda tiles: tiles,
        lambda tiles: tiles[:, 0].numpy(),
        lambda tiles: tiles.bfloat16().requires_grad_().split(3),
        lambda tiles: tiles[:, 0].split(3),
        lambda tiles: [list(tiles[:2]), tuple(tiles[2:])],
        lambda tiles: tiles.tolist(),
    ],
)
def test_tiles_come_in_any_arrangement_and_masked_pixels_do_not_vote(small, arrange):
    windows = ContactWindows(small, 6, dense=True, balance=True)
    tiles = torch.stack([item["target"].where(item["mask"], torch.nan) for item in windows])
    sparse = ContactWindows(small, 6, balance=True)
    expected = pixels_of(
        sparse.stitch(torch.cat([item["features"] for item in sparse]), ragged=True)
    )
    assert len(expected) > 10
    for kind in (windows, sparse):
        assert pixels_of(kind.stitch(arrange(tiles), ragged=True)) == expected


@pytest.mark.parametrize(
    ("dense", "predictions", "message"),
    [
        (True, torch.ones(5, 1, 6, 6), "only 5 of the 6 windows"),
        (True, torch.ones(7, 1, 6, 6), "more predictions than the 6"),
        (True, torch.ones(6, 1, 4, 4), r"window 0 has shape \(1, 4, 4\)"),
        (True, [torch.ones(3, 2, 6, 6)], r"has shape \(3, 2, 6, 6\)"),
        (True, [torch.ones(36)], r"has shape \(36,\)"),
        (True, torch.full((6, 6, 6), torch.inf), "window 0 holds inf"),
        (True, [{"target": 1}], "must be a tensor"),
        (False, [torch.ones(35)], "35 rows, but window 0 has 36"),
        (False, [torch.ones(37)], "37 rows, but windows 0 to 1 have 72"),
        (False, [torch.ones(36)], "only 1 of the 6"),
    ],
)
def test_wrong_predictions_are_named(small, dense, predictions, message):
    with pytest.raises((TypeError, ValueError), match=message):
        ContactWindows(small, 6, dense=dense, coords="all").stitch(predictions, ragged=True)


@pytest.mark.parametrize(
    ("samples", "crop", "message"), [(2, 0, "2 samples"), (1, 3, "nothing"), (1, -1, "at least 0")]
)
def test_what_cannot_be_stitched(small, samples, crop, message):
    with pytest.raises(ValueError, match=message):
        ContactWindows([small] * samples, 6).stitch([], crop=crop)


@pytest.mark.parametrize("side", [2, 5, 6])
def test_a_stitched_map_is_the_widest_band_without_holes(small, side):
    usable = np.flatnonzero(~np.isnan(small.weights["weight"]))
    chrom = small.bins.intervals()[0]
    cis = {(i, j) for i, j in product(usable, usable) if i <= j and chrom[i] == chrom[j]}
    for stride, reach, crop in product([1, 2, 4, 6], [0, 4, 9], range((side + 1) // 2)):
        windows = ContactWindows(
            small, side, stride=stride, max_distance=reach, dense=True, balance=True
        )
        ones = torch.ones(len(windows), side, side)
        predicted = {pixel[:2] for pixel in pixels_of(windows.stitch(ones, crop=crop, ragged=True))}
        width = min((j - i for i, j in cis - predicted), default=99)
        band = {(i, j) for i, j in cis if j - i < width}
        if 2 * len(band) >= len(predicted):
            assert {pixel[:2] for pixel in pixels_of(windows.stitch(ones, crop=crop))} == band
            continue
        with pytest.raises(ValueError, match="ragged=True") as error:
            windows.stitch(ones, crop=crop)
        advice = {key: int(n) for key, n in re.findall(r"(\w+)=(\d+)", str(error.value))}
        windows = ContactWindows(small, side, dense=True, balance=True, **advice)
        assert len(windows.stitch(torch.ones(len(windows), side, side), crop=crop).counts)


def test_windows_that_min_nonzero_leaves_out_are_holes(small):
    windows = ContactWindows(small, 3, stride=2, dense=True, min_nonzero=0.6)
    with pytest.raises(ValueError, match="no min_nonzero"):
        windows.stitch(item["target"] for item in windows)


def test_overlapping_windows_do_not_restore_the_depth():
    deep = read_contacts(data_file("hic/yeast.10kb.cool"))
    options = {"chroms": "chrIV", "downsample": 1 / 16, "dense": True}
    overlapping = ContactWindows(deep, 40, stride=10, max_distance=200, **options)
    (whole,) = ContactWindows(deep, 200, **options)
    coords, values = overlapping.stitch(item["input"] for item in overlapping).fetch("chrIV")
    assert values.tolist() == whole["input"][0][tuple(coords.T)].tolist()
    assert len(values) == whole["input"].count_nonzero()


@pytest.mark.parametrize("open_map", [read_contacts, str])
def test_the_assembly_is_the_samples(here, open_map):
    windows = ContactWindows(open_map(write_cool("in.cool", [(0, 1, 2)], assembly="toy1")), 3)
    windows.stitch(item["target"] for item in windows).save("out.cool")
    assert cooler.Cooler("out.cool").info["genome-assembly"] == "toy1"
