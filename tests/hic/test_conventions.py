"""Folding, merging, rebinning and accounting: the faults that other tools have."""

import h5py
import numpy as np
import pytest
from hic_files import GENOME, HEADER, pixels_of, same_contacts, write, write_cool

from coalesce.hic import read_contacts

pytestmark = pytest.mark.usefixtures("here")


def read(rows, **options):
    return read_contacts(write("in.txt", rows), **{"bin_size": 10, "chromsizes": GENOME, **options})


@pytest.mark.parametrize(
    ("rows", "options", "expected"),
    [
        ("0 1 2; 0 1 3", {}, [(0, 1, 5)]),
        ("0 1 2.7; 1 1 0.4", {}, [(0, 1, 2.7), (1, 1, 0.4)]),
        ("0 1 2; 1 0 2; 1 1 3", {"mirrored": True}, [(0, 1, 2), (1, 1, 3)]),
        ("r a 1 a 2; r a 2 a 1", {"mirrored": True}, [(0, 0, 1)]),
        (f"0 1 {2**53}; 0 1 1", {}, [(0, 1, 2**53 + 1)]),
        ("r a 1 a 1 + + DD; r a 1 a 1 + + CX", {}, [(0, 0, 1)]),
        ("r a 1 a 1 + + DD; r a 1 a 1 + + CX", {"keep_pcr_duplicates": True}, [(0, 0, 2)]),
        (
            "r a 1 a 2000000000",
            {"chromsizes": {"a": 2 * 10**9}, "bin_size": 1},
            [(0, 1_999_999_999, 1)],
        ),
        (
            "r a 1 a 5000000000",
            {"chromsizes": {"a": 5 * 10**9}, "bin_size": 1},
            [(0, 4_999_999_999, 1)],
        ),
    ],
)
def test_pixels(rows, options, expected):
    assert pixels_of(read(rows, **options)) == expected


def test_every_row_is_accounted_for():
    contacts = read("r ! 0 a 1; r a 1 ! 0; r b 1 a 1; r a 2 b 2; r z 1 a 1")
    assert pixels_of(contacts) == [(0, 2, 2)]
    assert contacts.report == {
        "rows_read": 5,
        "rows_kept": 2,
        "rows_dropped": {"unmapped": 2, "unlisted_chromosome": 1},
        "pixels": 1,
        "contacts": 2,
        "share_merged": 0.5,
    }


def test_nothing_left_shows_both_sets_of_names():
    with pytest.raises(ValueError, match="rows name chra, but the genome has a, b"):
        read("r chra 1 chra 1")
    with pytest.raises(ValueError, match=r"in\.txt: no row is left"):
        read_contacts(["in.txt", write("good", "r a 1 a 1", HEADER)], bin_size=10)


def test_a_header_alone_is_an_empty_matrix():
    contacts = read_contacts(write("in.pairs", "", HEADER), bin_size=10)
    assert (contacts.coords.shape, len(contacts.bins)) == ((0, 2), 5)
    assert pixels_of(contacts.coarsen(2)) == []


def test_duplicates_stored_in_a_cool_add_up():
    assert pixels_of(read_contacts(write_cool("in.cool", [(0, 1, 2), (0, 1, 3)]))) == [(0, 1, 5)]


def test_counts_never_saturate():
    path = write_cool("in.cool", [(0, 1, 2_000_000_000)])
    read_contacts([path, path]).save("out.cool")
    assert pixels_of("out.cool") == [(0, 1, 4_000_000_000)]
    unsigned = write_cool("big.cool", [(0, 1, 3 * 10**9)], dtypes={"count": "uint64"})
    assert pixels_of(read_contacts([unsigned, path])) == [(0, 1, 5 * 10**9)]
    with pytest.raises(ValueError, match="more than 64 bits"):
        read(f"0 1 {2**62}; 0 1 {2**62}")


def test_whole_and_fractional_inputs_merge():
    paths = [write_cool("in.cool", [(0, 1, 2), (4, 4, 1)]), write("in.txt", "0 1 0.5")]
    assert pixels_of(read_contacts(paths)) == [(0, 1, 2.5), (4, 4, 1)]


def test_square_storage():
    path = write_cool("in.cool", [(0, 1, 2), (1, 0, 2), (1, 1, 1)], symmetric_upper=False)
    assert pixels_of(read_contacts(path, mirrored=True)) == [(0, 1, 2), (1, 1, 1)]
    assert pixels_of(read_contacts(path)) == [(0, 1, 2), (1, 1, 1)]
    assert pixels_of(read_contacts(path, mirrored=False)) == [(0, 1, 4), (1, 1, 1)]
    lopsided = write_cool("other.cool", [(0, 1, 2), (1, 0, 3)], symmetric_upper=False)
    assert pixels_of(read_contacts([path, lopsided])) == [(0, 1, 7), (1, 1, 1)]


@pytest.mark.parametrize(
    "rows",
    [
        "0 1 2; 1 0 2",
        "a 0 10 a 10 20 2; a 10 20 a 0 10 2",
        "0 a 1 0 0 a 11 1 2; 0 a 11 0 0 a 1 1 2",
    ],
)
def test_text_whose_triangles_mirror_needs_a_flag(rows):
    with pytest.raises(ValueError, match=r"--mirrored .* --no-mirrored .*mirrored=False"):
        read(rows)
    assert [pixels_of(read(rows, mirrored=one)) for one in (True, False)] == [
        [(0, 1, 2)],
        [(0, 1, 4)],
    ]


@pytest.mark.parametrize("rows", ["0 1 2; 1 0 3", "0 1 2; 2 0 2", "1 0 2", "r a 1 a 11; r b 1 a 1"])
def test_triangles_that_differ_are_never_halved(rows):
    with pytest.raises(ValueError, match="not the upper's mirror image"):
        read(rows, mirrored=True)
    assert not read(rows).report["rows_dropped"]


def test_inputs_merge_by_chromosome_name():
    x = write_cool("x.cool", [(0, 2, 1)])
    z = write_cool("z.cool", [(0, 3, 1), (5, 5, 7)], {"b": 25, "a": 20, "c": 5})
    merged = read_contacts([x, z])
    assert (pixels_of(merged), list(merged.bins.chromsizes)) == (
        [(0, 2, 2), (5, 5, 7)],
        list("abc"),
    )
    assert read_contacts(z, chromsizes=GENOME).report["rows_dropped"] == {"unlisted_chromosome": 1}
    with pytest.raises(ValueError, match=r"y.cool: a has length 21, but 20 in x\.cool"):
        read_contacts([x, write_cool("y.cool", [(0, 0, 1)], {"a": 21})])


def test_coarsening_goes_chromosome_by_chromosome():
    path = write_cool("in.cool", [(0, 2, 4), (2, 3, 1), (3, 3, 1)], {"a": 25, "b": 20})
    coarse = read_contacts(path).coarsen(2)
    assert pixels_of(coarse) == [(0, 1, 4), (1, 2, 1), (2, 2, 1)]
    assert same_contacts(coarse, read_contacts(path, bin_size=20))
    with pytest.raises(ValueError, match=r"in\.cool cannot give a bin size of 15"):
        read_contacts(path, bin_size=15)


def test_a_matrix_in_a_group_of_a_version_2_file():
    uri = write_cool("in.h5::/deep/inside", [(0, 1, 2)])
    with h5py.File("in.h5", "r+") as file:
        for name in ("format", "storage-mode"):
            del file["deep/inside"].attrs[name]
    assert pixels_of(read_contacts(uri)) == [(0, 1, 2)]


@pytest.mark.parametrize(("column", "value"), [("count", -1), ("bin2_id", 5)])
def test_a_corrupt_cool_is_refused(column, value):
    with h5py.File(write_cool("in.cool", [(0, 1, 2)]), "r+") as file:
        file[f"pixels/{column}"][0] = value
    with pytest.raises(ValueError, match=r"in\.cool, pixel \(0, \d\)"):
        read_contacts("in.cool")


def test_uneven_bins_with_gaps():
    bed = write("bins.bed", "b 0 25; a 12 20; a 2 5")
    pairs = write("in.pairs", "r a 3 a 13; r a 2 a 3; r a 6 b 1; r b 25 a 20", HEADER)
    contacts = read_contacts(pairs, bins=bed)
    assert pixels_of(contacts) == [(0, 2, 1), (1, 2, 1)]
    assert contacts.report["rows_dropped"] == {"outside_bins": 2}
    assert pixels_of(contacts.coarsen(2)) == [(0, 1, 1), (1, 1, 1)]
    contacts.save("out.cool")
    assert pixels_of("out.cool") == pixels_of(contacts)
    assert same_contacts(read_contacts("out.cool"), contacts)
    assert pixels_of(read_contacts(pairs, bins=bed, chromsizes=GENOME)) == [(0, 1, 1), (1, 2, 1)]


def test_a_hicpro_matrix_uses_the_ids_of_its_bed():
    bed = write("abs.bed", "a 0 10 1; a 10 20 2; b 0 10 3; b 10 20 4; b 20 25 5")
    contacts = read_contacts(write("in.matrix", "1 2 1.5; 5 3 2"), bins=bed)
    assert (pixels_of(contacts), contacts.bins.bin_size) == ([(0, 1, 1.5), (2, 4, 2)], 10)
    assert pixels_of(read_contacts("in.matrix", bins=bed, bin_size=20)) == [(0, 0, 1.5), (1, 2, 2)]
    for options in ({"bins": bed}, {"bin_size": 10, "chromsizes": GENOME}):
        with pytest.raises(ValueError, match="coo and hicpro-matrix both fit"):
            read_contacts(write("in.txt" if "bins" in options else "in.matrix", "1 2 1"), **options)
    assert pixels_of(read_contacts("in.txt", bins=bed, format="coo")) == [(1, 2, 1)]


def test_too_many_bins_are_refused():
    with pytest.raises(ValueError, match="the limit is 1,000,000,000,000"):
        read("r a 1 a 1", chromsizes={"a": 10**13}, bin_size=1)
    with pytest.raises(ValueError, match="limit of 500,000,000 for a"):
        read("r a 1 a 1", chromsizes={"a": 2 * 10**9}, bin_size=1).save("out.cool")


def test_spilling_changes_nothing(simulated):
    whole = read_contacts(simulated, bin_size="10kb")
    assert same_contacts(
        read_contacts(simulated, bin_size="10kb", memory="200KB", threads=1), whole
    )
    assert np.sum(whole.counts) == 150_000
