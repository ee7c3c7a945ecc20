"""`--pairs`, `--stats` and `--max-mismatch`, against plain Python."""

import gzip
import subprocess
from collections import Counter
from pathlib import Path

import numpy as np
import plain_pairs as plain
import pyarrow as pa
import pytest
from hic_files import COMMAND, HEADER, convert, error_line, pixels_of, run, write, write_cool

from coalesce.hic import read_contacts
from coalesce.hic._pipeline import kept_reads

ROWS = plain.raw_rows(3000)
SORTED = plain.flipped_and_sorted(ROWS)


@pytest.fixture(params=["2GB", "20kB"])
def memory(request, monkeypatch):
    if request.param != "2GB":
        monkeypatch.setattr(kept_reads, "_SLICE_ROWS", 37)
    return f"--memory {request.param}"


@pytest.mark.parametrize("mismatch", [None, 0, 1, 3, 100])
def test_all_outputs_of_one_reading(here, memory, mismatch):
    lanes = " ".join(plain.save(f"{n}.pairs", ROWS[n * 1000 :][:1000]) for n in range(3))
    dedup = "" if mismatch is None else f"--dedup --max-mismatch {mismatch}"
    report = convert(
        f"{lanes} {dedup} {memory} --pairs out.pairs.gz --stats stats --bin-size 500 -o out.cool"
    )
    kept = SORTED if mismatch is None else plain.deduplicated(SORTED, mismatch)
    assert plain.rows_of("out.pairs.gz") == kept
    assert pixels_of("out.cool") == plain.binned(kept)
    assert (report["rows_read"], report["rows_kept"]) == (len(ROWS), len(kept))
    stats, types = plain.stats_of("stats"), Counter(row[7] for row in kept)
    assert (stats["total"], stats["total_dups"]) == (len(ROWS), len(SORTED) - len(kept))
    assert {name: stats[f"pair_types/{name}"] for name in types} == types
    assert stats["cis"] == report["qc"]["cis"] == sum(row[1] == row[3] for row in kept)


def test_near_copies_in_python_and_on_dask(here):
    plain.save("in.pairs", ROWS)
    options = {"bin_size": 500, "dedup": True, "max_mismatch": 3}
    assert pixels_of(read_contacts("in.pairs", **options)) == plain.binned(
        plain.deduplicated(SORTED, 3)
    )
    command = ["in.pairs", "in.pairs", "--dedup", "--max-mismatch", 3, "--stats"]
    assert (
        run(*command, "one").returncode
        == run(*command, "other", "--scheduler", "local").returncode
        == 0
    )
    assert plain.stats_of("one") == plain.stats_of("other")


def test_a_pile_of_near_copies_is_one(here):
    places = np.random.default_rng(0).integers(1, 600, (300_000, 2)).tolist()
    write(
        "in.pairs", ";".join(f"r a {x} b {y} + -" for x, y in places), HEADER.replace(" 2", " 200")
    )
    assert pixels_of(read_contacts("in.pairs", bin_size=2000, dedup=True, max_mismatch=500)) == [
        (0, 1, 1)
    ]


@pytest.mark.parametrize("inputs", ["one.pairs two.pairs", "joined.pairs"])
def test_the_header(here, inputs):
    plain.save("one.pairs", ROWS[:9])
    plain.save("two.pairs", [], plain.HEADER.replace("PN:bwa", "PN:bwa\tCL:two"))
    Path("joined.pairs").write_text(Path("one.pairs").read_text() + Path("two.pairs").read_text())
    report = convert(f"{inputs} --pairs out.pairs")
    assert report["pixels"] is None
    assert Path("out.pairs").read_text().splitlines()[:10] == [
        "## pairs format v1.0.0",
        "#sorted: chr1-chr2-pos1-pos2",
        "#shape: upper triangle",
        "#genome_assembly: toy",
        *(f"#chromsize: {name} {length}" for name, length in plain.GENOME.items()),
        "#samheader: @PG\tID:bwa\tPN:bwa",
        "#samheader: @PG\tID:bwa-2\tPN:bwa\tCL:two",
        f"#columns: {plain.COLUMNS}",
    ]


@pytest.mark.parametrize(
    "rows",
    [
        "r\tb\t20\ta\t3\t+\t-\tUR\tx\n",
        "r b  20 a 3 + - UR x\r\n",
        '"r","b",2e+01,"a",3.0,"+","-","UR","x"',
        ",readID,chrom1,pos1,chrom2,pos2,strand1,strand2,pair_type,column9\n0,r,b,20,a,3,+,-,UR,x\n",
    ],
)
def test_rows_as_users_save_them(here, rows):
    Path("in.pairs").write_text(rows)
    convert(f"in.pairs --chromsizes {write('sizes', 'a 20;b 25')} --pairs out.pairs")
    assert (
        Path("out.pairs").read_text().endswith("pair_type column9\nr\ta\t3\tb\t20\t-\t+\tRU\tx\n")
    )


@pytest.mark.parametrize(("suffix", "codec"), [("gz", "gzip"), ("lz4", "lz4"), ("zst", "zstd")])
@pytest.mark.parametrize("count", [0, 3000])
def test_compression_follows_the_name(here, suffix, codec, count):
    plain.save("in.pairs", ROWS[:count])
    convert("in.pairs --pairs out.pairs"), convert(f"in.pairs --pairs out.pairs.{suffix}")
    with pa.input_stream(f"out.pairs.{suffix}", codec) as file:
        assert file.read() == Path("out.pairs").read_bytes()


def test_quotes_between_tabs_are_text(here):
    row = ["r", "a", "1", "b", "2", "+", "-", "UU", "'AB'", '"FF:F"', " a "]
    convert(f"{plain.save('in.pairs', [row], HEADER)} --pairs out")
    assert plain.rows_of("out") == [row]


def test_a_lane_that_has_failed_has_statistics(here):
    done = run(write("in.pairs", "r ! 0 ! 0 - - NN", HEADER), "--stats", "stats", "--pairs", "out")
    assert "Warning: in.pairs: no row is left" in done.stderr
    assert (plain.stats_of("stats")["total_unmapped"], plain.rows_of("out")) == (1, [])


def test_text_that_does_not_compress(here):
    name = np.random.default_rng(0).integers(48, 239, 200_000, np.uint8).tobytes()
    Path("in.pairs").write_bytes(HEADER.encode() + name + b"\ta\t1\tb\t2\n")
    convert("in.pairs --pairs out.pairs.gz")
    assert name in gzip.decompress(Path("out.pairs.gz").read_bytes())


def test_from_a_pipe_to_a_reader_that_stops(here):
    plain.save("in.pairs", ROWS)
    script = f"cat in.pairs | {' '.join(COMMAND)} - --pairs - --stats stats | head -n 10"
    shown = subprocess.check_output(["bash", "-o", "pipefail", "-c", script], text=True)
    assert shown.splitlines()[-1].split("\t") == SORTED[0]
    assert plain.stats_of("stats")["total"] == len(ROWS)


def test_filters_and_marked_copies_in_the_statistics(here):
    rows = "r a 1 b 2 + - UU;r a 1 b 2 + - DD;r a 1 ! 0 + - UN;r ! 0 ! 0 - - WW;r a 1 a 2 + + RR"
    write("in.pairs", rows, HEADER)
    convert("in.pairs --stats stats --min-distance 5")
    found = {
        key: value for key, value in plain.stats_of("stats").items() if value and "summ" not in key
    }
    ones = ["total_single_sided_mapped", "total_dups", "total_nodups", "trans", "chrom_freq/a/b"]
    ones += [f"pair_types/{name}" for name in ("UU", "NU", "DD")]
    assert found == {"total": 3, "total_mapped": 2, **dict.fromkeys(ones, 1)}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("in.cool --pairs out", "--pairs needs rows in the pairs format, and this is a binned"),
        ("in.cool --stats out", "--stats needs pos1"),
        ("in.pairs --stats out", "--stats needs strand1, strand2"),
        ("in.pairs wide.pairs --pairs out", "wide.pairs: --pairs needs the same columns"),
        ("in.pairs --columns 4,5,2,3 --pairs out", "in columns 2 to 5"),
        ("in.pairs --pairs out --zero-based", "pairs count from 1"),
        ("in.pairs --pairs out --scheduler local", "leave out --scheduler"),
        ("in.pairs --pairs out --max-mismatch 3", "needs --dedup"),
        ("in.pairs --pairs in.pairs --force", "is also an input"),
        ("in.cool -o out.cool --cis-only", "--cis-only needs --balance"),
        ("in.cool -o out.cool --bin-size 10N", "not a ladder"),
        ("in.pairs bad.pairs --pairs out --bin-size 10 -o out.cool", "bad.pairs, line 4"),
    ],
)
def test_what_cannot_be_served_is_refused(here, arguments, message):
    write_cool("in.cool", [(0, 1, 2)])
    for name, row in (("in", "r a 1 b 2"), ("wide", "r a 1 b 2 + -"), ("bad", "r a 99 b 2")):
        write(f"{name}.pairs", row, HEADER)
    assert message in error_line(*arguments.split())
    assert len([*here.iterdir()]) == 4
