"""Text formats, as they are specified and as people really save them."""

import gzip
import os
from pathlib import Path

import pyarrow as pa
import pytest
from hic_files import GENOME, HEADER, pixels_of, write

from coalesce.hic import read_contacts
from coalesce.hic._open import collect
from coalesce.hic._pipeline.options import Options
from coalesce.hic._read.text import lines

pytestmark = pytest.mark.usefixtures("here")

EXPECTED = [(0, 0, 1), (0, 3, 2), (1, 4, 1)]
CONTACTS = [("a", 10, "b", 11), ("b", 20, "a", 1), ("a", 1, "a", 10), ("a", 11, "b", 25)]


def rows(template):
    return ";".join(template.format(*contact) for contact in CONTACTS)


FORMATS = {
    "pairs": rows("r {} {} {} {} + - UU"),
    "bare pairs": rows("r {} {} {} {}"),
    "hicpro": rows("r {} {} + {} {} - 300 frag1 frag2 42 42"),
    "juicer short": rows("0 {} {} 0 16 {} {} 1"),
    "juicer score": "0 a 0 0 16 b 10 1 2; 0 a 1 0 0 a 9 1 1.0; 0 a 11 0 0 b 25 1 1",
    "juicer medium": rows("r 0 {} {} 0 16 {} {} 1 60 60"),
    "juicer long": rows("0 {} {} 0 16 {} {} 1 60 4M ACGT 60 4M ACGT r/1 r/2"),
    "bedpe": "a 7 12 b 8 13; b 19 20 a 0 1; a 0 1 a 9 10; a 10 11 b 24 25",
    "bg2": "a 0 10 b 10 20 2; a 0 10 a 0 10 1; b 20 25 a 10 20 1",
    "coo": "0 3 1; 3 0 1; 0 0 1; 1 4 1",
}
HABITS = {
    "clean": lambda text: text,
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "bom": lambda text: "\ufeff" + text,
    "blank lines": lambda text: "\n" + text.replace("\n", "\n \t\n\n"),
    "spaces": lambda text: text.replace("\t", " "),
    "aligned": lambda text: "  " + text.replace("\t", "   ").replace("\n", "\n "),
    "mixed": lambda text: text.replace("\t", " ", 2),
    "padded": lambda text: text.replace("\t", " \t ").replace("\n", "\t\n"),
    "no final newline": lambda text: text.rstrip(),
    "comments": lambda text: "# made by hand\n" + text.replace("\n", "\n# note: 1 2 3\n", 1),
    "quoted": lambda text: text.replace("a\t", '"a"\t').replace("b\t", '"b"\t'),
    "commas": lambda text: text.replace("\t", ","),
    "commas and spaces": lambda text: text.replace("\t", ", "),
    "semicolons": lambda text: text.replace("\t", ";").replace("1.0", "1,0"),
    "bars": lambda text: text.replace("\t", "|"),
    "empty rows": lambda text: ",,\n" + text.replace("\t", ",").replace("\n", '\n"",,\n'),
    "doubled tabs": lambda text: text.replace("\t", "\t\t"),
    "a title": lambda text: "Contacts of lane 3\n\n" + text,
    "floats": lambda text: text.replace("\t10\t", "\t1e+01\t").replace("\t11\t", "\t11.0\t"),
}


def read(path, **options):
    return read_contacts(path, **{"bin_size": 10, "chromsizes": GENOME, **options})


@pytest.fixture(params=[lines.BLOCK_BYTES, 7], ids=["one block", "tiny blocks"])
def block_bytes(request):
    return request.param


def read_in_blocks(block_bytes, path, **options):
    options = {"bin_size": 10, "chromsizes": GENOME, **options}
    return collect(path, Options(block_bytes=block_bytes, **options))


@pytest.mark.parametrize("habit", HABITS)
@pytest.mark.parametrize("format", FORMATS)
def test_formats_are_recognised_however_saved(block_bytes, format, habit):
    path = Path(write("in.txt", FORMATS[format]))
    path.write_bytes(HABITS[habit](path.read_text()).encode())
    contacts = read_in_blocks(block_bytes, path)
    assert pixels_of(contacts) == EXPECTED
    assert (contacts.counts.dtype, contacts.report["rows_dropped"]) == ("int64", {})


@pytest.mark.parametrize(
    ("format", "names"),
    [
        ("pairs", "readID chr1 pos1 chr2 pos2 strand1 strand2 pair_type"),
        ("pairs", "V1 V2 V3 V4 V5 V6 V7 V8"),
        ("juicer score", "str1 chr1 pos1 frag1 str2 chr2 pos2 frag2 score"),
        ("bedpe", "#chrom1 start1 end1 chrom2 start2 end2"),
        ("bg2", "chrom1 start1 end1 chrom2 start2 end2 value"),
        ("bg2", "chrom1 start1 end1 chrom2 start2 end2 count"),
        ("coo", "bin1_id bin2_id count"),
    ],
)
def test_a_row_of_column_names(block_bytes, format, names):
    twice = f"{names};{FORMATS[format]};" * 2
    assert pixels_of(read_in_blocks(block_bytes, write("in.txt", twice))) == [
        (i, j, 2 * n) for i, j, n in EXPECTED
    ]


@pytest.mark.parametrize(
    "name", [b'"open', b"it's", b"r#1", b"#r1", b"two words", b"caf\xe9", b"NA"]
)
@pytest.mark.parametrize("header", [HEADER, ""])
def test_read_names_are_any_text(name, header):
    path = Path(write("in.pairs", FORMATS["pairs"].replace("r ", "@ "), header))
    path.write_bytes(path.read_bytes().replace(b"@", name))
    assert pixels_of(read(path)) == EXPECTED


@pytest.mark.parametrize("names", [("1", "01"), ("NA", "nan"), ("=1+1", "$x$"), ("é", "null")])
@pytest.mark.parametrize(
    "format", ["pairs", "hicpro", "juicer short", "juicer medium", "bedpe", "bg2"]
)
def test_chromosome_names_stay_text(names, format):
    text = f" {FORMATS[format]}".replace(" a ", f" {names[0]} ").replace(" b ", f" {names[1]} ")
    contacts = read(
        write("in.txt", text), chromsizes=write("sizes", f"{names[0]} 20;{names[1]} 25")
    )
    assert (pixels_of(contacts), tuple(contacts.bins.chromsizes)) == (EXPECTED, names)


@pytest.mark.parametrize(
    "text",
    [
        "a 20\nb 25",
        "a\t20\t3\t60\t61\nb\t25\t30\t60\t61\n",
        "\ufeffchrom\tsize\r\n\r\na\t20\r\n# note\r\nb\t25\r\n",
        "a\t0\t20\nb\t0\t25\n",
    ],
)
def test_sizes_files(text):
    Path("sizes").write_bytes(text.encode())
    assert read(write("in.txt", FORMATS["coo"]), chromsizes="sizes").bins.chromsizes == GENOME


@pytest.mark.parametrize(
    "size", [10_000, "10000", "10k", "10kb", "10Kb", "10 kbp", "0.01Mb", "1e4"]
)
def test_bin_sizes(size):
    assert read(write("in.pairs", "", HEADER), bin_size=size).bins.bin_size == 10_000


@pytest.mark.parametrize("size", [0, -5, "ten", "1.5", "10xb", True, "9" * 25])
def test_bad_bin_sizes(size):
    with pytest.raises(ValueError, match="bin size must be"):
        read("unread", bin_size=size)


@pytest.mark.parametrize(
    ("suffix", "codec"), [("gz", "gzip"), ("bgz", "gzip"), ("lz4", "lz4"), ("zst", "zstd")]
)
def test_compressed_files_of_several_members(suffix, codec):
    text = Path(write("in.txt", FORMATS["pairs"], HEADER)).read_bytes()
    packed = b"".join(pa.compress(part, codec, asbytes=True) for part in (text[:70], text[70:]))
    Path(f"in.{suffix}").write_bytes(packed)
    assert pixels_of(read(f"in.{suffix}")) == EXPECTED
    Path(f"in.{suffix}").write_bytes(packed[:-6])
    with pytest.raises(OSError, match=f"in.{suffix}: .*truncated"):
        read(f"in.{suffix}")


def test_a_pipe():
    reader, writer = os.pipe()
    os.write(writer, Path(write("in.txt", FORMATS["pairs"], HEADER)).read_bytes())
    os.close(writer)
    assert pixels_of(read_contacts(f"/dev/fd/{reader}", bin_size=10)) == EXPECTED
    os.close(reader)


def test_named_columns_may_come_in_any_order():
    Path("in.txt").write_text("\tcount\tbin1_id\tbin2_id\n0\t2\t0\t1\n")
    assert pixels_of(read("in.txt")) == [(0, 1, 2)]


@pytest.mark.parametrize(
    ("header", "options"),
    [("", {"columns": "2,3,4,5"}), ("#columns: id chr1 pos1 chr2 pos2\n", {})],
)
def test_an_unnamed_pair_type_still_marks_duplicates(header, options):
    path = write("in.txt", "r a 1 a 1 + + DD; r a 1 a 1 + + UU", header)
    assert read(path, **options).report["rows_dropped"] == {"pcr_duplicate": 1}


def test_any_layout_by_columns():
    path = write("in.txt", "2.5 9 a 0 b; 1 10 a 19 a")
    assert pixels_of(read(path, columns="3,2,5,4,1", zero_based=True)) == [(0, 2, 2.5), (1, 1, 1)]


def test_joined_files_may_differ_in_header(block_bytes):
    first = Path(write("1", "r a 1 b 1", HEADER)).read_text()
    header = "#chromsize: c 5\n#chromsize: a 20\n#columns: chr2 pos2 chr1 pos1 pair_type\n"
    second = Path(write("2", "c 5 a 1 UU; c 5 a 1 DD", header)).read_text()
    Path("in.pairs").write_text(first + second + first)
    contacts = read_in_blocks(block_bytes, "in.pairs", chromsizes=None)
    assert (pixels_of(contacts), list(contacts.bins.chromsizes)) == (
        [(0, 2, 2), (0, 5, 1)],
        list("abc"),
    )


@pytest.mark.parametrize(
    ("good", "bad", "message"),
    [
        ("r a 1 a 1 + +", "r a 1 a", "short, with 4 of 5 fields"),
        ("r a 1 a 1 + +", "r a x a 1 + +", "pos1 in column 3 is 'x'"),
        ("r a 1 a 1 + +", "r a 1 a 1.5 + +", "pos2 in column 5 is '1.5'"),
        ("r a 1 a 1 + +", "r a 0 a 1 + +", "position 0 is outside a.*--zero-based"),
        ("r a 1 a 1 + +", "r a 21 a 1 + +", "position 21 is outside a, which runs from 1 to 20"),
        ("r a 1 a 1 + +", f"r a 1 b {10**30} + +", "is outside b"),
        ("a 0 1 a 0 1", "a 5 2 a 0 1", "interval 5-2"),
        ("0 0 1", "0 1 -2", "count is -2"),
        ("0 0 1", "0 1 nan", "count.* is '?nan"),
        ("0 0 1", "0 1 1,5", "count in column 3 is '1,5'"),
        ("0 0 1", "#REF! 1 1", "bin1 in column 1 is '#REF!'"),
        ("0 0 1", "0 1 21 1 3", "more fields than the others"),
        ("a 0 10 a 0 10 1", "a 0 10 a 0 10 NA", "count in column 7 is 'NA'"),
        ("0 a 1 0 0 a 2 1 1", "0 a 1 0 0 a 2 1", "short, with 8 of 9"),
        ("0 0 1", "0 5 1", "none of the 5 bins has the id 5"),
    ],
)
def test_faults_give_file_line_and_remedy(block_bytes, good, bad, message):
    path = write("in.txt", f"{good}; ;{good};{bad};{good};{bad}", "# one\n")
    with pytest.raises(ValueError, match=f"^in.txt, line 5: .*{message}.*--skip-invalid"):
        read_in_blocks(block_bytes, path)
    skipped = read_in_blocks(block_bytes, path, skip_invalid=True)
    assert (pixels_of(skipped), skipped.report["rows_dropped"]) == ([(0, 0, 3)], {"invalid": 2})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (b"", "no header and no row"),
        (b"r\ta\t1\tb\t12\t+\t+\nr\ta\t1\tb\t1", "line 2: the row is short, with 5 of 7"),
        (b"r\ta\t1\tb\t2\t+\t+\t9\nr\ta\t\t2\tb\t7\t7\t9\n", "line 2: pos1 in column 3 is ''"),
        (b"#chromsize: a twenty\n", "line 1: write this as"),
        (b"#chromsize: a 21\n", "a has length 21, but 20 in --chromsizes"),
        (b"a 0 10 a 0 10 5 7\n", "bedpe and bg2 both fit; choose with --format, or give --columns"),
        (b"a 0 4 b 2 6 101\n", "bedpe and bg2 both fit"),
        (b"a 0 20 a 0 20 5\n", "line 1: the bin a:0-20 straddles"),
        ("0 0 1\n".encode("utf-16"), "not UTF-8 text"),
        (gzip.compress(b"0 0 1\n"), "if it is compressed"),
        (b"0 0 1\n" + b"x" * (lines.MAX_LINE_BYTES + 1) + b"\n", "line 2: longer than the limit"),
        (b"x" * (20 * lines.MAX_LINE_BYTES), "line 1: longer than the limit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_unusable_files_are_refused(text, message):
    Path("in.txt").write_bytes(text)
    with pytest.raises(ValueError, match=f"^in.txt.*{message}"):
        read("in.txt")


@pytest.mark.parametrize(
    ("option", "text", "message"),
    [
        ("chromsizes", "a 20; b", "line 2: the row is short"),
        ("chromsizes", "a 20; a 25", "line 2: a has two lengths"),
        ("chromsizes", "a 20; b -1", "line 2: .*must be positive"),
        ("bins", "a 0 10; a 5 20", "line 2: this bin overlaps"),
        ("bins", "a 0 10; a 10 10", "line 2: .*start < end"),
        ("bins", "a 0 30", "run past its length"),
    ],
)
def test_bad_genome_files(option, text, message):
    with pytest.raises(ValueError, match=f"genome.*{message}"):
        read(write("in.txt", FORMATS["pairs"]), **{option: write("genome", text)})
