"""`Bins` and `Contacts`, however they are built or edited."""

from contextlib import suppress

import numpy as np
import pytest
import torch
from hic_files import pixels_of, same_contacts, write
from hypothesis import given, settings
from hypothesis import strategies as st

from coalesce.hic import Bins, Contacts, read_contacts

pytestmark = pytest.mark.usefixtures("here")

SIZES = {"a": 1000, "b": 450}


def contacts(coords=((0, 1), (2, 3)), counts=(1, 2), **fields):
    fields = {"bins": Bins(SIZES, 100), "report": {}, **fields}
    return Contacts(np.array(coords), np.array(counts), **fields)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"coords": [[2, 3], [0, 1]]}, r"coords\[1\] is \[0, 1\].*ascending"),
        ({"coords": [[0, 1], [0, 1]]}, "distinct"),
        ({"coords": [[1, 0], [2, 3]]}, "upper triangle"),
        ({"coords": [[-1, 0], [2, 3]]}, "ids from 0 to 14"),
        ({"coords": [[0, 1], [2, 15]]}, "ids from 0 to 14"),
        ({"coords": [[0.5, 1], [2, 3]]}, "coords must hold integers"),
        ({"coords": [0, 1]}, r"shape \(N, 2\)"),
        ({"counts": [1]}, r"counts has shape \(1,\)"),
        ({"counts": [1, -2]}, "not be negative"),
        ({"counts": [1, np.nan]}, "be finite"),
        ({"counts": [2**62, 2**62]}, "more than 64 bits"),
        ({"counts": [1e308, 1e308]}, "more than 64 bits"),
        ({"counts": ["1", "2"]}, "counts must hold real numbers"),
        ({"bins": SIZES}, "bins must be Bins"),
        ({"weights": {"weight": np.ones(14)}}, "one per bin"),
        ({"weights": {"start": np.ones(15)}}, "cannot be named 'start'"),
    ],
)
def test_contacts_that_break_their_rules_are_refused(fields, message):
    with pytest.raises((TypeError, ValueError), match=message):
        contacts(**fields)


def test_order_is_checked_between_slices():
    coords = np.arange(70_000).repeat(2).reshape(-1, 2)
    coords[1 << 16] = coords[(1 << 16) - 1]
    with pytest.raises(ValueError, match=r"coords\[65536\]"):
        contacts(coords, np.ones(len(coords)), bins=Bins({"a": 70_000}, 1))


def test_tensors_and_narrow_dtypes_are_taken():
    built = Contacts(torch.tensor([[0, 1]]).int(), torch.tensor([True]), Bins(SIZES, 100), {})
    assert (pixels_of(built), built.coords.dtype, built.counts.dtype) == ([(0, 1, 1)], "i8", "i8")


def test_edits_are_caught_where_they_matter():
    edited = contacts([[0, 1], [0, 3]])
    edited.coords[:] = edited.coords[::-1].copy()
    for use in (
        lambda: edited.save("out.cool"),
        lambda: edited.coarsen(2),
        lambda: edited.block(range(4), range(4)),
    ):
        with pytest.raises(ValueError, match="ascending"):
            use()


def test_a_pixel_moved_to_a_later_row_does_not_cut_a_block_short():
    pixels = np.argwhere(np.triu(np.ones((6, 6)))).copy()
    edited = Contacts(pixels, np.ones(len(pixels), int), Bins({"a": 60}, 10), {})
    edited.coords[2, 0] = 5
    with pytest.raises(ValueError, match="ascending"):
        edited.block(range(4), range(4))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Bins(SIZES, 0), "bin_size must be a whole number from 1"),
        (lambda: Bins(SIZES, 2.5), "bin_size must be"),
        (lambda: Bins(SIZES, "1kb"), "bin_size must be"),
        (lambda: Bins({"a": -5}, 10), r"chromsizes\['a'\] must be"),
        (lambda: Bins({}, 10), "must list a chromosome"),
        (lambda: Bins(SIZES, 100).intervals([-1]), "no bin has the id -1"),
        (lambda: Bins(SIZES, 100).intervals([15]), "no bin has the id 15"),
        (lambda: Bins(SIZES, 100).intervals([0.5]), "must be integers"),
    ],
)
def test_bad_bins(call, message):
    with pytest.raises((ValueError, IndexError, TypeError), match=message):
        call()


def test_reading_onto_the_bins_of_other_contacts():
    pairs = write("in.pairs", "r a 150 b 20; r a 999 a 1")
    bed = write("bins.bed", "a 0 300; a 300 1000; b 10 450")
    for options in ({"bin_size": 100}, {"bins": bed}):
        model = read_contacts(pairs, chromsizes=SIZES, **options)
        assert same_contacts(read_contacts(pairs, bins=model.bins), model)
    coarse = read_contacts(write("in.coo", "1 3 2"), bins=Bins(SIZES, 100), bin_size=200)
    assert pixels_of(coarse) == [(0, 1, 2)]


NUMBERS = st.sampled_from([-1, 0, 1, 3, 14, 15, 10**8, 2**62, -(2**63)])
COUNTS = NUMBERS | st.sampled_from([0.5, -2.0, 1e308, np.nan, np.inf])
EDITS = [
    lambda record, number: record.coords.put(number % 4, number, mode="clip"),
    lambda record, number: record.coords.put(1, number, mode="clip"),
    lambda record, number: record.counts.put(0, number, mode="clip"),
    lambda record, number: vars(record).update(counts=record.counts[: number % 2]),
    lambda record, number: vars(record).update(coords=record.coords[:, : number % 2]),
    lambda record, number: record.weights.update(weight=np.ones(number % 17)),
    lambda record, number: record.bins.chromsizes.update(a=number),
    lambda record, number: record.bins.chromsizes.update({number: 5}),
    lambda record, number: record.bins.offsets.put(1, number),
    lambda record, number: setattr(record.bins, "bin_size", number or None),
]


@settings(max_examples=300)
@given(
    st.lists(st.tuples(st.integers(0, 14) | NUMBERS, st.integers(0, 14), COUNTS), max_size=3),
    st.lists(st.tuples(st.sampled_from(EDITS), NUMBERS), max_size=2),
    st.sampled_from([".cool", ".mcool", ".parquet", ".tsv"]),
)
def test_no_record_crashes_or_writes_what_cannot_be_read(rows, edits, suffix):
    pixels = sorted((min(row[:2]), max(row[:2]), row[2]) for row in rows) or [(0, 1, 1), (0, 3, 2)]
    try:
        record = contacts([pixel[:2] for pixel in pixels], [pixel[2] for pixel in pixels])
    except ValueError:
        return
    for edit, number in edits:
        with suppress(IndexError):
            edit(record, number)
    with suppress(ValueError):
        coords, sources, counts = record.block(range(15), range(15))
        assert set(zip(*coords.T, counts[sources], strict=True)) >= set(pixels_of(record)) or edits
    with suppress(ValueError):
        record.coarsen(2)
    try:
        record.save(f"out{suffix}", force=True)
    except ValueError:
        assert edits or (suffix == ".tsv" and record.counts.min() < 0)
    else:
        options = {"bins": record.bins} if suffix == ".tsv" else {}
        assert same_contacts(read_contacts(f"out{suffix}", **options), record)
