import cooler
import numpy as np
import pytest
from hic_files import HEADER, write
from support import data_file

from coalesce.hic import Bins, Contacts, open_contacts, read_contacts


def check_against_cooler(contacts, uri, one, other, balance=None):
    coords, values = contacts.fetch(one, other, balance=balance)
    expected = np.nan_to_num(cooler.Cooler(uri).matrix(balance=balance or False).fetch(one, other))
    assert coords.tolist() == np.argwhere(expected).tolist()
    np.testing.assert_allclose(values, expected[expected != 0], rtol=1e-12)


@pytest.mark.parametrize("opener", [open_contacts, read_contacts])
@pytest.mark.parametrize(
    ("name", "balance"),
    [
        ("yeast.10kb.cool", None),
        ("yeast.10kb.cool", True),
        ("dm6.mcool::/resolutions/100000", "KR"),
    ],
)
def test_any_two_regions_equal_coolers(opener, name, balance):
    uri, rng = str(data_file("hic") / name), np.random.default_rng(0)
    contacts = opener(uri)
    lengths = contacts.bins.chromsizes

    def region(chrom):
        start, end = np.sort(rng.choice(lengths[chrom] + 1, 2, replace=False))
        return f"{chrom}:{start:,}-{end}"

    for chrom in lengths:
        check_against_cooler(contacts, uri, chrom, None, balance)
        for other in (chrom, chrom, chrom, rng.choice(list(lengths))):
            check_against_cooler(contacts, uri, region(chrom), region(other), balance)


def test_uneven_bins_with_gaps(here):
    bed = write("bins.bed", "a 0 3;a 3 12;a 15 20;b 0 25")
    contacts = read_contacts(write("in.pairs", "r a 1 a 16;r a 5 b 1;r a 5 a 17", HEADER), bins=bed)
    assert contacts.fetch("a:11-16")[0].tolist() == [[0, 1], [1, 0]]
    assert contacts.fetch("b", "a:2-4")[0].tolist() == [[0, 1]]
    for regions in (["a:12-15"], ["a", "a:12-15"], ["a:12-15", "a"]):
        assert contacts.fetch(*regions)[0].shape == (0, 2)


MAP = Contacts.from_pixels([[1, 2], [3, 3]], [5, 7], Bins({"1": 3 * 10**6, "HLA:1-2": 9}, 10**6))


@pytest.mark.parametrize(
    "region", ["1:1Mb-3,000,000", "1:1.5M-", " 1 : 1,000kb - 2000001", "1:1e6-3e6"]
)
def test_regions_as_people_write_them(region):
    assert MAP.fetch(region)[0].tolist() == [[0, 1], [1, 0]]


@pytest.mark.parametrize("region", ["HLA:1-2", "HLA:1-2:0kb-5"])
def test_a_name_may_look_like_a_region(region):
    assert MAP.fetch(region)[1].tolist() == [7]


@pytest.mark.parametrize(
    ("region", "message"),
    [
        ("chr1", "names 'chr1'; the matrix has \\['1'"),
        ("1:5", "NAME:START-END"),
        ("1:", "NAME:START-END"),
        ("1:-5-9", "the start of"),
        ("1:1,5Mb-2Mb", "the start of"),
        ("1:0-x", "the end of"),
        ("1:9-9", "start before it ends"),
        ("1:0-4Mb", "has 3,000,000 bases"),
        (("1", 0, 5), "must be text"),
    ],
)
def test_a_malformed_region_is_named(region, message):
    with pytest.raises((TypeError, ValueError), match=message):
        MAP.fetch(region)
