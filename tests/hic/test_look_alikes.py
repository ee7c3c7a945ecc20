"""Text that is easily misread."""

import subprocess
import sys
import zlib
from pathlib import Path

import cooler
import h5py
import numpy as np
import pytest
from hic_files import pixels_of, write, write_cool

from coalesce.hic import open_contacts, read_contacts
from coalesce.hic._read.text.formats import Choice
from coalesce.hic._read.text.sections import split_sections

pytestmark = [pytest.mark.usefixtures("here"), pytest.mark.filterwarnings("error::UserWarning")]

SIZES = {"a": 1000, "b": 450}


def read(rows, name="in.txt", **options):
    options = {"bin_size": 100, "chromsizes": SIZES, **options}
    return pixels_of(read_contacts(write(name, rows), **options))


@pytest.mark.parametrize(
    ("rows", "options"), [("0 a 100 0 0 a 300 1 2", {}), ("a 100 a 300 2", {"format": "juicer"})]
)
def test_juicers_scores_lie_where_juicer_puts_them(rows, options):
    assert read(rows, **options) == [(1, 3, 2)]
    assert read(rows, one_based=True, **options) == [(0, 2, 2)]
    assert read("0 a 0 0 0 a 1000 1 2; 0 a 100 0 0 a 299 1 1") == [(0, 9, 2), (1, 2, 1)]


@pytest.mark.parametrize(
    ("rows", "options"),
    [
        ("a 100 a 300 2", {"columns": "1,2,3,4,5"}),
        ("chrom1 pos1 chrom2 pos2 count; a 100 a 300 2", {}),
        ("0 a 100 0 0 a 300 1;" * 2, {}),
        ("a 100 a 300 2;" + "a 150 a 350 0;" * 8, {"columns": "1,2,3,4,5"}),
    ],
)
def test_positions_on_the_grid_need_an_origin(rows, options):
    with pytest.raises(ValueError, match=r"--zero-based.*--one-based.*one_based=True"):
        read(rows, **options)
    assert (1, 3, 2) in read(rows, zero_based=True, **options)
    assert (0, 2, 2) in read(rows, one_based=True, **options)


def test_positions_whose_origin_is_no_question():
    assert read("r a 100 a 300;" * 8) == read("r a 100 + a 300 -;" * 8) == [(0, 2, 8)]
    assert read("a 100 a 300;" * 99 + "a 100 a 299", columns="1,2,3,4") == [(0, 2, 100)]
    assert read("a 150 a 350;" * 9, columns="1,2,3,4") == [(1, 3, 9)]
    assert read("a 1 a 3", columns="1,2,3,4", bin_size=1) == [(0, 2, 1)]


@pytest.mark.parametrize(("score", "count"), [("", 1), ("2.5", 2.5)])
@pytest.mark.parametrize("name", ["a", "1"])
def test_juicers_shortest_form(score, count, name):
    rows, sizes = f"{name} 150 {name} 350 {score}", {name: 1000}
    assert read(rows, format="juicer", chromsizes=sizes) == [(1, 3, count)]
    with pytest.raises(ValueError, match=r"--format|no row is left|not a whole number"):
        read(rows, chromsizes=sizes)


def test_a_hicpro_matrix_that_counts_from_zero():
    bed = write("abs.bed", "a 0 100 1; a 100 200 2; a 200 300 3")
    options = {"bins": bed, "bin_size": None, "chromsizes": None}
    assert read("1 2 0.25", "in.matrix", **options) == [(0, 1, 0.25)]
    assert read("1 2 0.25; 0 0 1", "in.matrix", zero_based=True, **options) == [
        (0, 0, 1),
        (1, 2, 0.25),
    ]


@pytest.mark.parametrize(
    ("rows", "options"),
    [
        ("0 1 2", {"zero_based": True}),
        ("a 0 100 a 100 200 2", {"zero_based": True}),
        ("r a 1 a 101 + -; r a 1 a 101 + -", {"keep_pcr_duplicates": True}),
        (None, {"zero_based": True}),
        (None, {"mirrored": True}),
        (None, {"format": "pairs"}),
        (None, {"columns": "1,2,3,4"}),
    ],
)
def test_a_flag_that_applies_to_no_input(rows, options):
    path = write("in.txt", rows) if rows else write_cool("in.cool", [(0, 1, 2)], SIZES, 100)
    flag = "--" + next(iter(options)).replace("_", "-")
    with pytest.warns(UserWarning, match=f"{flag} has no effect"):
        contacts = read_contacts(path, bin_size=100, chromsizes=SIZES, **options)
    assert pixels_of(contacts) == [(0, 1, 2)]


def test_a_flag_that_applies_to_one_input_draws_no_advice():
    paths = [write_cool("in.cool", [(0, 1, 2)], SIZES, 100), write("in.txt", "r a 0 a 101")]
    assert pixels_of(read_contacts(paths, zero_based=True)) == [(0, 1, 3)]


@pytest.mark.parametrize("more", ["", "0.25", "x y"])
def test_counts_in_a_file_named_bedpe(more):
    rows = f"a 0 100 a 200 300 7 {more}; b 400 450 b 400 450 2 {more}"
    with pytest.raises(ValueError, match=r"in\.bedpe.*--format bg2"):
        read(rows, "in.bedpe")
    assert read(rows, "in.bedpe", format="bedpe") == [(0, 2, 1), (14, 14, 1)]
    assert read(rows, "in.bedpe", format="bg2") == [(0, 2, 7), (14, 14, 2)]


@pytest.mark.parametrize(
    "other", [{"1": 200}, {"1": 199, "M": 90}, {"Chr1": 200}, {"NC_1": 200, "NC_2": 90}], ids=str
)
def test_inputs_that_name_chromosomes_differently(other):
    genomes = {"x.cool": {"chr1": 200, "M": 90}, "y.cool": other}
    paths = [write_cool(name, [(0, 1, 1)], genome) for name, genome in genomes.items()]
    for given in (None, genomes["x.cool"]):
        with pytest.raises(ValueError, match=r"y\.cool: .* seems to be .* calls chr1"):
            read_contacts(paths, chromsizes=given)
    assert len(read_contacts(paths, chromsizes=genomes["x.cool"] | other).counts) == 2


@pytest.mark.parametrize("other", [{"chr2": 200}, {"1": 90}], ids=str)
def test_inputs_with_chromosomes_of_their_own(other):
    paths = [
        write_cool(name, [(0, 1, 1)], one) for name, one in [("x", {"chr1": 200}), ("y", other)]
    ]
    assert list(read_contacts(paths).bins.chromsizes) == ["chr1", *other]


@pytest.mark.parametrize("scale", [1, 10**8, 0.1])
def test_triangles_that_differ_but_have_equal_totals(scale):
    def square(low, high):
        pixels = [(0, 1, 2 * scale), (0, 2, 3 * scale), (1, 0, low), (2, 0, high)]
        dtypes = {"count": type(scale)}
        return write_cool("in.cool", pixels, symmetric_upper=False, triucheck=False, dtypes=dtypes)

    assert len(open_contacts(square(2 * scale, 3 * scale)).coords) == 2
    step = min(scale, 1)
    with pytest.raises(ValueError, match="not the upper's mirror image"):
        open_contacts(square(2 * scale + step, 3 * scale - step))


def bgzip_block(data):
    body = zlib.compress(data, wbits=-15)
    header = bytes.fromhex("1f8b08040000000000ff060042430200")
    numbers = ((len(body) + 25, 2), (zlib.crc32(data), 4), (len(data), 4))
    size, *trailer = (number.to_bytes(width, "little") for number, width in numbers)
    return b"".join([header, size, body, *trailer])


@pytest.mark.parametrize("name", ["in.pairs.gz", "in.bgz"])
def test_bgzip_cut_between_two_blocks(name):
    blocks = [bgzip_block(data) for data in (b"r a 1 a 1\n", b"r a 1 a 1\n", b"")]
    Path(name).write_bytes(b"".join(blocks))
    assert pixels_of(read_contacts(name, bin_size=100, chromsizes=SIZES)) == [(0, 0, 2)]
    for kept in (1, 2):
        Path(name).write_bytes(b"".join(blocks[:kept]))
        with pytest.raises(OSError, match=f"{name}: .*bgzip.*truncated"):
            read_contacts(name, bin_size=100, chromsizes=SIZES)


def test_hickits_header():
    header = (
        "## pairs format v1.0\n#chromosome: a 1000\n#chromosome: b 450\n#chromosome: only two\n"
        "#columns: readID chr1 pos1 chr2 pos2 strand1 strand2 phase0 phase1\n"
    )
    contacts = read_contacts(write("in.pairs", ". a 150 b 1 + + . 1", header), bin_size=100)
    assert (pixels_of(contacts), contacts.bins.chromsizes) == ([(1, 10, 1)], SIZES)


@pytest.mark.parametrize("name", ["in.hic", "in.cool", "in.parquet"])
def test_text_under_a_binary_name(name):
    assert read("r a 150 a 350", name, format="pairs") == [(1, 3, 1)]
    with pytest.raises(OSError, match=f"{name} is not a readable"):
        read("r a 150 a 350", name)


@pytest.mark.parametrize("masked", [[2], [0, 1]], ids=["later rows", "the first 100 rows"])
@pytest.mark.parametrize("flags", ["", "--header", "--join", "--join --header"])
def test_what_cooler_dumps_with_balanced_values(flags, masked):
    pixels = [(row, column, 1 + row) for row in range(4) for column in range(row, 145)]
    path = write_cool("in.cool", pixels, SIZES, 10)
    with h5py.File(path, "r+") as file:
        file["bins/weight"] = np.where(np.isin(np.arange(145), masked), np.nan, 0.3)
    command = [sys.executable, "-m", "cooler", "dump", "-b", *flags.split(), "-o", "in.txt", path]
    subprocess.run(command, check=True)
    assert "\t\n" in Path("in.txt").read_text()
    sizes = cooler.Cooler(path).chromsizes.to_dict()
    assert pixels_of(read_contacts("in.txt", bin_size=10, chromsizes=sizes)) == pixels


def test_commas_within_a_field():
    assert read("a 1 a 1 x,y,z,1,2,3", columns="1,2,3,4") == [(0, 0, 1)]


def test_comments_do_not_split_the_rows():
    text = b"r a 1 a 1\n# note\n#another one, 1 2\n" * 1000
    assert len(list(split_sections([text], "in.txt", Choice()))) == 1
    Path("in.txt").write_bytes(text + b"r a 1 a x\n# end")
    with pytest.raises(ValueError, match="line 3001: pos2"):
        read_contacts("in.txt", bin_size=100, chromsizes=SIZES)


def test_a_small_memory_without_a_unit():
    for memory in (4000, "64000"):
        with pytest.raises(ValueError, match="--memory has no unit"):
            read("r a 1 a 1", memory=memory)
    assert read("r a 1 a 1", memory="4000B") == read("r a 1 a 1", memory=2 * 10**9)


def test_messages_in_python_name_keywords():
    contacts = read_contacts(write_cool("in.cool", [(0, 1, 2)]))
    with pytest.raises(FileExistsError, match=r"pass force=True to overwrite it$"):
        contacts.save("in.cool")
    with pytest.raises(ValueError, match="skip_invalid=True"):
        read("r a 1 a 1; r a x a 1")


@pytest.mark.parametrize(
    "rows", ["a 1 100 a 101 200 5", "a 0 300 a 300 400 5; a 0 300 a 400 999 7"]
)
def test_other_bins_in_a_file_named_bedpe(rows):
    with pytest.raises(ValueError, match="--format bg2"):
        read(rows, "in.bedpe")
    assert read("a 5 55 a 330 380 1; a 20 70 a 380 430 2", "in.bedpe") == [(0, 3, 1), (0, 4, 1)]
