"""Windows on chosen regions, which must act as if each region were a chromosome."""

import pickle
from pathlib import Path

import numpy as np
import pytest
from torch.testing import assert_close

from coalesce.hic import Bins, Contacts
from collate.hic import ContactWindows

BINS = Bins({"a": 395, "b": 200}, 10)
PIXELS = np.column_stack(np.triu_indices(len(BINS)))
MAP = Contacts.from_pixels(PIXELS, 1 + np.arange(len(PIXELS)), BINS)
REGIONS = ["b", "a:15-145", "a:145-395"]
SPANS = [range(40, 60), range(2, 14), range(15, 40)]


def alone(span):
    inside = ((span.start <= PIXELS) & (span.stop > PIXELS)).all(axis=1)
    return Contacts.from_pixels(
        PIXELS[inside] - span.start, MAP.counts[inside], Bins({"c": 10 * len(span)}, 10)
    )


@pytest.mark.parametrize("dense", [False, True])
def test_items(dense):
    options = {"stride": 5, "max_distance": 10, "dense": dense}
    ours = pickle.loads(pickle.dumps(ContactWindows([MAP, MAP], 8, regions=REGIONS, **options)))
    theirs = [(span, item) for span in SPANS for item in ContactWindows(alone(span), 8, **options)]
    for item, (span, other) in zip(ours, theirs * 2, strict=True):
        assert item.pop("info")["bin2"] == span.start + other["info"]["bin2"]
        assert_close(item, {key: other[key] for key in item})


def test_stitch_crops_all_but_the_ends_of_a_region():
    def stitched(contacts, **options):
        windows = ContactWindows(contacts, 8, stride=4, max_distance=4, dense=True, **options)
        return windows.stitch((item["target"] for item in windows), crop=2, ragged=True)

    ours = stitched(MAP, regions=REGIONS)
    parts = [(span, stitched(alone(span))) for span in sorted(SPANS, key=min)]
    assert np.array_equal(
        ours.coords, np.concatenate([one.coords + span.start for span, one in parts])
    )
    assert np.array_equal(ours.counts, np.concatenate([one.counts for _, one in parts]))


def test_a_bed_file_with_chroms(here):
    Path("arms.bed").write_text("Arms\nchrom,start,end\nb,0,80\na,100,180\nchrY,0,5\na,0,3\n")
    windows = ContactWindows(MAP, 8, regions="arms.bed", chroms="a")
    assert [(item["info"]["start"], item["info"]["end"]) for item in windows] == [(100, 180)]


@pytest.mark.parametrize(
    ("regions", "message"),
    [
        (["a:0-100", "b", "a:99-200"], "'a:0-100' overlaps the region 'a:99-200'"),
        (["a", "chrB"], "names 'chrB'"),
        (["b:0-201"], "'b:0-201' ends beyond b"),
        (["b:1-19"], "none of the 1 regions holds a whole bin"),
    ],
)
def test_errors(regions, message):
    with pytest.raises(ValueError, match=message):
        ContactWindows(MAP, 8, regions=regions)


def test_the_gap_between_regions_is_no_hole():
    windows = ContactWindows(MAP, 8, regions=["a:0-80", "a:100-180"], dense=True)
    assert len(windows.stitch(item["target"] for item in windows).counts) == 2 * 36
