"""Tables as R, pandas and spreadsheets write them, and empty fields."""

from pathlib import Path

import pandas as pd
import pytest
from hic_files import pixels_of, write
from support import data_file

from coalesce.hic import read_contacts
from coalesce.hic._read.inputs import TextInput
from coalesce.hic._read.text.formats import Choice

pytestmark = [pytest.mark.usefixtures("here"), pytest.mark.filterwarnings("error::UserWarning")]
SIZES = {"a": 1000, "b": 450}
NAMES = "readID chrom1 pos1 chrom2 pos2 strand1 strand2 pair_type XA mapq1 mapq2 AS"
PAIRS = pd.DataFrame(
    [
        ["r 1", "a", 150, "b", 50, "+", "-", "UU", "", 60, 60, 0],
        ["r 2", "a", 250, "a", 50, "+", "-", "UU", "b,+1,5M;a,-2,5M;", 60, 60, 0],
        ["r 3", "a", 950, "a", 50, "+", "-", "UU", "", 0, 60, 60],
    ],
    columns=NAMES.split(),
)


def read(text=None, **options):
    if text is not None:
        Path("in.txt").write_text(text)
    return pixels_of(read_contacts("in.txt", **{"bin_size": 100, "chromsizes": SIZES, **options}))


def test_real_pairs_with_empty_fields():
    report = read_contacts(data_file("hic/yeast.raw.pairs.gz"), bin_size="10kb", min_mapq=30).report
    assert report["rows_kept"] == 7120


@pytest.mark.parametrize("title", ["", "Lane 3, read on 2 of 4 days\n\n", "Bin counts\nby Ann\n"])
@pytest.mark.parametrize("quoting", [0, 1, 2])
@pytest.mark.parametrize("index", [False, True])
@pytest.mark.parametrize("separator", "\t,;")
def test_what_pandas_writes(separator, index, quoting, title):
    text = title + PAIRS.to_csv(sep=separator, index=index, quoting=quoting)
    assert read(text, min_mapq=30) == [(0, 2, 1), (1, 10, 1)]


@pytest.mark.parametrize("index", [False, True])
def test_columns_that_pandas_has_numbered(index):
    assert len(read(pd.DataFrame(PAIRS.to_numpy()).to_csv(index=index))) == 3
    pd.DataFrame(SIZES.items()).to_csv("sizes", index=index)
    assert read_contacts("in.txt", bin_size=100, chromsizes="sizes").bins.chromsizes == SIZES


@pytest.mark.parametrize("first", [0, 200], ids=["at once", "beyond the first rows"])
def test_an_empty_field_between_single_spaces(first):
    rows = PAIRS.assign(readID="r").iloc[[1] * first + [0, 2]]
    assert read(rows.to_csv(sep=" ", index=False), min_mapq=30)[-1] == (1, 10, 1)
    assert len(read(min_mapq=30)) == 1 + bool(first)


@pytest.mark.parametrize(
    "text",
    [
        '"","V1","V2","V3"\n"1",0,1,2.5\n"2",1,1,1e+05\n',
        '"";"bin1_id";"bin2_id";"count"\n"1";0;1;2,5\n"2";1;1;1e+05\n',
        '"V1" "V2" "V3"\n"1" 0 1 2.5\n"2" 1 1 1e+05\n',
        "sep=;\n0;1;2,500\n1;1;1,0e+05\n",
    ],
    ids=["write.csv", "write.csv2", "write.table", "a spreadsheet"],
)
def test_what_r_writes(text):
    assert read(text) == [(0, 1, 2.5), (1, 1, 100_000)]


@pytest.mark.parametrize("text", ["0;1;1,234\n", "0;1;1.234\n", "0;0;0,5\n0;1;1.234\n"])
def test_thousands_are_not_taken_for_decimals(text):
    with pytest.raises(ValueError, match=r"count in column 3 is '1.234', which may have thousands"):
        read(text)


def test_a_header_that_a_spreadsheet_has_filled_up():
    header = (
        'Lane 3,,,,\n#chromsize: a 1000,,,,\n"#chromsize: b,450",,,,\n#genome_assembly: x,,,,\n'
    )
    assert read(header + "#r,a,150,b,50\n", chromsizes=None) == [(1, 10, 1)]


@pytest.mark.parametrize("first", ["r\ta\tx\tb\t5", "r\ta\t1\tb", "NA\tNA\tNA\tNA\tNA"])
def test_a_faulty_first_row_is_no_title(first):
    with pytest.raises(ValueError, match="line 1: "):
        read(first + "\nr\ta\t1\tb\t5" * 3)


@pytest.mark.parametrize(
    "text",
    [
        "a,1000\nb,450",
        "length,name\n1000,a\n450,b",
        "Sizes, of 2 chromosomes;\n;\nName;Length\na;1000\nb;450\n",
        ",name,length\n0,a,1000\n1,b,450\n",
        '"name" "length"\n"1" "a" 1000\n"2" "b" 450\n',
        "My own genome\na\t\t1000\nb\t450\n",
    ],
)
def test_sizes(text):
    Path("sizes").write_text(text)
    contacts = read_contacts(write("in.txt", "0 1 1"), bin_size=100, chromsizes="sizes")
    assert contacts.bins.chromsizes == SIZES


@pytest.mark.parametrize("separator", "\t ")
def test_thousands_in_sizes_are_refused(separator):
    Path("sizes").write_text(f"a{separator}248,956,422\n")
    with pytest.raises(ValueError, match="'248,956,422', not a whole number"):
        read("0 1 1", chromsizes="sizes")


def test_bins():
    bins = pd.DataFrame({"end": [300, 1000], "Chrom": ["a", "a"], "start": [0, 300]})
    Path("bins").write_text("My bins\n" + bins.to_csv(sep=";"))
    assert read("r a 1 a 301", bins="bins", bin_size=None) == [(0, 1, 1)]


def test_numbers_beyond_the_limits():
    with pytest.raises(ValueError, match=r"line 1: count .* beyond the limit of 2\*\*63 - 1"):
        read(f"0 1 {2**64}\n")
    limit = "line 1: a is longer than the limit of 1,000,000,000,000,000,000 bases"
    with pytest.raises(ValueError, match=limit):
        read(f"#chromsize: a {10**18 + 1}\n")
    with pytest.raises(ValueError, match=limit):
        read("0 1 1", chromsizes=write("sizes", f"a {10**30}"))


def test_equal_headers_are_held_once():
    header = "".join(f"#chromsize: scaffold{number} 10\n" for number in range(20_000))
    paths = [write(name, "r scaffold1 1 scaffold1 1", f"#{name}\n{header}") for name in "xy"]
    one, other = (TextInput(path, Choice(), 1000).chromsizes for path in paths)
    assert (one is other, len(one)) == (True, 20_000)


@pytest.mark.parametrize(
    ("text", "pixels"),
    [
        ("id chrom1 pos1 chrom2 pos2 strand1 strand2 count\nr\ta\t5\ta\t105\t+\t-\t3", [(0, 1, 3)]),
        ("count bin1 bin2\n5\t0\t1\n6\t1\t3", [(0, 1, 5), (1, 3, 6)]),
        ("count,bin1,bin2\n5\t0\t1", [(0, 1, 5)]),
        ("r a 5 a 105 + - UU x,b,7,b,300", [(0, 1, 1)]),
        ("12|34|AC a 5 a 105 + -", [(0, 1, 1)]),
        ("1 | 2 | 3", [(1, 2, 3)]),
    ],
)
def test_two_separators_in_a_file(text, pixels):
    assert read(text + "\n") == pixels


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("r\ta\tNA\ta\tNA\n" + "r\ta\t5\ta\t105\t+\t-\n" * 3, "line 1: pos1"),
        ("q,a,,a,\n" + "r,a,5,a,105,+,-\n" * 3, "line 1: pos1"),
        ("bin1_id bin2_id count\n0 1 5 0.5\n1 3 6 0.25\n", "name every column"),
        ("0,1,2\n0,1,5\n", "pandas.*--format coo"),
        ("name,chrom1,pos1,chrom2,pos2\nr,a,100,a,300\nr,a,200,a,400\n", "--zero-based"),
    ],
)
def test_tables_that_leave_a_doubt(text, message):
    with pytest.raises(ValueError, match=message):
        read(text)


@pytest.mark.parametrize(
    ("text", "pixels"),
    [
        ("0 1 0.123456\n1 0 0.123457\n1 2 4.5\n2 1 4.5\n", [(0, 1, 0.123456), (1, 2, 4.5)]),
        ("0 1 5\n1 0 5\n0 11 2\n", [(0, 1, 5), (0, 11, 2)]),
    ],
    ids=["rounded", "trans once"],
)
def test_triangles_that_nearly_mirror(text, pixels):
    with pytest.raises(ValueError, match="mirror each other"):
        read(text)
    assert read(text, mirrored=True) == pixels
