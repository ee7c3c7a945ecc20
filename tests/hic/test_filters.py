"""Filters, deduplication, the assembly and the report's quality control."""

import json
from collections import Counter

import cooler
import numpy as np
import pytest
from hic_files import GENOME, HEADER, pixels_of, run, same_contacts, write, write_cool
from support import data_file

from coalesce.hic import read_contacts

NAMED = HEADER + "#columns: readID chrom1 pos1 chrom2 pos2 strand1 strand2 pair_type mapq1 mapq2\n"
FILTERS = {"dedup": True, "min_mapq": 30, "min_distance": 3, "pair_types": "UU,UR"}


def random_rows(seed, size):
    rng = np.random.default_rng(seed)
    choices = ["a", "b"] * 8 + ["!", "c"], range(1, 21), "+-", ["UU", "UR", "RU", "DD"], [0, 30, 60]
    chrom, position, strand, kind, quality = (
        rng.choice([*one], (size, 2)).tolist() for one in choices
    )
    return [
        ("r", c[0], p[0], c[1], p[1], *s, k[0], *q)
        for c, p, s, k, q in zip(chrom, position, strand, kind, quality, strict=True)
    ]


def by_hand(rows):
    dropped, seen, pixels = Counter(), set(), Counter()
    for _, chrom1, pos1, chrom2, pos2, strand1, strand2, kind, *qualities in rows:
        ends = (chrom1, pos1, strand1), (chrom2, pos2, strand2)
        ends = tuple(sorted(ends, key=lambda end: end[:2]))
        reasons = {
            "pcr_duplicate": kind == "DD",
            "unmapped": "!" in (chrom1, chrom2),
            "unlisted_chromosome": "c" in (chrom1, chrom2),
            "other_pair_type": kind == "RU",
            "low_mapq": min(qualities) < 30,
            "too_close": chrom1 == chrom2 and abs(pos1 - pos2) < 3,
            "duplicate": ends in seen,
        }
        if reason := next((name for name, applies in reasons.items() if applies), None):
            dropped[reason] += 1
        else:
            seen.add(ends)
            pixels[tuple(2 * (chrom == "b") + (at - 1) // 10 for chrom, at, _ in ends)] += 1
    return dropped, [(*pixel, count) for pixel, count in sorted(pixels.items())]


def save(name, rows):
    return write(name, ";".join(" ".join(map(str, row)) for row in rows), NAMED)


@pytest.mark.parametrize("how", [{}, {"memory": "20kB"}, {"scheduler": "local"}], ids=str)
def test_each_row_is_dropped_for_its_first_reason_across_inputs(here, how):
    rows = random_rows(0, 20_000)
    lanes = [save("0.pairs", rows[:9000]), save("1.pairs", rows[9000:])]
    contacts = read_contacts(lanes, bin_size=10, **FILTERS, **how)
    dropped, pixels = by_hand(rows)
    assert len(dropped) == 7
    assert (contacts.report["rows_dropped"], pixels_of(contacts)) == (dropped, pixels)
    assert contacts.report["rows_read"] == len(rows)
    assert contacts.report["contacts"] == contacts.report["rows_kept"] == contacts.counts.sum()


@pytest.mark.parametrize(
    "form",
    [
        "r {0} {1} {4} {2} {3} {5} 100 f1 f2 {8} {9}",
        "r {6} {0} {1} 0 {7} {2} {3} 1 {8} {9}",
        "{6} {0} {1} 0 {7} {2} {3} 1 {8} 9M ACGT {9} 9M ACGT r r",
    ],
    ids=["hicpro", "juicer-medium", "juicer-long"],
)
def test_other_formats_give_the_same(here, form):
    rows = [row for row in random_rows(1, 3000) if row[7] == "UU"]
    lines = (
        form.format(*row[1:7], *(16 * (strand == "-") for strand in row[5:7]), *row[8:])
        for row in rows
    )
    options = {**FILTERS, "pair_types": None, "chromsizes": GENOME, "bin_size": 10}
    assert pixels_of(read_contacts(write("in.txt", ";".join(lines)), **options)) == by_hand(rows)[1]


def test_real_qualities():
    options = {"chromsizes": data_file("hic/hg19.nochr.chrom.sizes"), "bin_size": "1Mb"}
    report = read_contacts(data_file("hic/juicer_long.txt"), min_mapq=1, **options).report
    assert (report["rows_dropped"]["low_mapq"], report["rows_kept"]) == (262, 975 - 262)


@pytest.mark.parametrize(
    ("row", "option", "message"),
    [
        ("r a 1 a 2", {"dedup": True}, "--dedup needs strand1, strand2"),
        ("r a 1 a 2 + + UU 60 60", {"min_mapq": 1}, "--min-mapq needs mapq1, mapq2"),
        ("r a 1 a 2 + +", {"pair_types": "UU"}, "--pair-types needs pair_type"),
        ("0 a 1 0 0 a 2 1", {"min_mapq": 1}, "needs mapq1, mapq2, which this juicer"),
        ("0 a 1 0 0 a 2 1 5", {"dedup": True}, "--dedup needs"),
        ("0 1 5", {"min_distance": 5}, "--min-distance needs pos1, pos2"),
        ("r a 1 a 2", {"min_mapq": -1}, "--min-mapq must"),
        ("r a 1 a 2", {"min_distance": "near"}, "--min-distance"),
        ("r a 1 a 2", {"pair_types": ""}, "--pair-types must"),
    ],
)
def test_missing_columns_and_bad_options_are_named(here, row, option, message):
    with pytest.raises(ValueError, match=message):
        read_contacts(write("in.txt", row), bin_size=10, chromsizes=GENOME, **option)


def test_a_matrix_cannot_be_deduplicated(here):
    with pytest.raises(ValueError, match=r"in\.cool: --dedup needs .* binned matrix"):
        read_contacts(write_cool("in.cool", [(0, 1, 2)]), dedup=True)


def test_a_bad_quality_matters_only_to_its_filter(here):
    write("in.pairs", "r a 1 a 2 + + UU 60 60;r a 1 a 2 + + UU 60 NA", NAMED)
    assert read_contacts("in.pairs", bin_size=10).counts.tolist() == [2]
    with pytest.raises(ValueError, match="line 6: mapq2 in column 10 is 'NA'"):
        read_contacts("in.pairs", bin_size=10, min_mapq=1)


def test_copies_on_a_genome_beyond_32_bits(here):
    rows = (
        f"r a 5 b {2**40} + -;r b {2**40} a 5 - +;r a 5 b {2**40 + 2**32} + -;r a 5 b {2**40} + +"
    )
    options = {"chromsizes": {"a": 2**50, "b": 2**50}, "bin_size": 2**45}
    assert pixels_of(read_contacts(write("in.pairs", rows), dedup=True, **options)) == [(0, 32, 3)]


def test_filters_that_leave_nothing_warn(here):
    with pytest.warns(UserWarning, match="left no row"):
        contacts = read_contacts(
            save("in.pairs", random_rows(0, 50)), bin_size=10, dedup=True, min_mapq=99
        )
    assert not len(contacts.coords)


@pytest.mark.parametrize("flags", [[], ["--dedup"]])
def test_quality_control(here, flags):
    header = "#chromsize: a 90000\n#chromsize: b 90000\n"
    write("0.pairs", "r a 1 a 1000 + +;r a 1 a 1001 + +;r a 1 b 1 + +;r ! 0 a 1 + +", header)
    write("1.pairs", "r a 1 a 1001 + +;r a 20001 a 1 + +", header)
    done = run("0.pairs", "1.pairs", "--bin-size", "50kb", "-o", "-", "--report", "qc.json", *flags)
    assert ("1 PCR copies removed" if flags else "not looked for") in done.stderr
    qc, copies = json.loads((here / "qc.json").read_text())["qc"], 0 if flags else 1
    assert [(one["name"], one["rows_kept"]) for one in qc["inputs"]] == [
        ("0.pairs", 3),
        ("1.pairs", 1 + copies),
    ]
    totals = [qc[key] for key in ("cis", "trans", "cis_beyond_1kb", "cis_beyond_20kb")]
    assert totals == [3 + copies, 1, 2 + copies, 1]
    steps = {step["from"]: step["contacts"] for step in qc["by_distance"]}
    assert steps == {500: 1, 1000: 1 + copies, 2000: 0, 5000: 0, 10_000: 0, 20_000: 1}


@pytest.mark.parametrize(
    ("stated", "flags", "stored", "warns"),
    [
        (["hg38", "unknown"], [], "hg38", False),
        (["hg38", "hg19"], [], None, True),
        (["unknown"], ["--assembly", "mm10"], "mm10", False),
        (["hg19"], ["--assembly", "mm10"], "mm10", True),
    ],
)
def test_the_assembly(here, stated, flags, stored, warns):
    inputs = [write(name, "r a 1 a 2", f"{HEADER}#genome_assembly: {name}\n") for name in stated]
    done = run(*inputs, "--bin-size", "10,20", "-o", "out.mcool", *flags)
    assert cooler.Cooler("out.mcool::/resolutions/20").info.get("genome-assembly") == stored
    assert ("assemblies differ" in done.stderr) == warns


def test_a_filter_of_zero_changes_nothing(here):
    path = save("in.pairs", random_rows(2, 500))
    filtered = read_contacts(path, bin_size=10, min_mapq=0, min_distance=0)
    assert same_contacts(filtered, read_contacts(path, bin_size=10))


@pytest.mark.parametrize("options", [{"dedup": True}, {"bin_size": 10}])
def test_a_later_header_cannot_move_rows_that_were_binned(tmp_path, options):
    bed, joined = tmp_path / "bins.bed", tmp_path / "joined.pairs"
    bed.write_text("a 0 10\nb 0 10\nb 10 20\nb 20 30\n")
    section = "#chromsize: b 30\nr b 15 b 25 + +\n"
    joined.write_text(section + "#chromsize: a 20\n" + section)
    with pytest.raises(ValueError, match=r"line 4: this header lengthens.*--chromsizes"):
        read_contacts(joined, bins=bed, **options)
    contacts = read_contacts(joined, bins=bed, chromsizes={"a": 20, "b": 30}, **options)
    assert contacts.fetch("b")[0].tolist() == [[1, 2], [2, 1]]
    assert read_contacts(joined, bins=bed).counts.tolist() == [2]


@pytest.mark.parametrize("strand", ["F", "n/a", "0.0"])
def test_an_unknown_strand_is_not_taken_for_the_reverse(here, strand):
    path = save("in.pairs", [("r", "a", 1, "a", 9, one, "+", "UU", 9, 9) for one in ("-", strand)])
    with pytest.raises(ValueError, match=f"line 6: the strand '{strand}' is not"):
        read_contacts(path, bin_size=10, dedup=True)
    contacts = read_contacts(path, bin_size=10, dedup=True, skip_invalid=True)
    assert contacts.report["rows_dropped"] == {"invalid": 1}
    assert read_contacts(path, bin_size=10).report["rows_kept"] == 2


def test_repeated_pair_types_add_up(here):
    path = save(
        "in.pairs", [("r", "a", 1, "a", 9, *"++", kind, 9, 9) for kind in ("UU", "UR", "RU")]
    )
    done = run(path, "--pair-types", "UU", "--pair-types", "UR", "--bin-size", 10, "-o", "-")
    assert done.stdout == "0\t0\t2\n"


def test_a_row_that_a_filter_drops_need_not_be_valid(here):
    write("in.pairs", "r a 1 a 2 + + UU 60 60;r a 1 a 99 + + UU 0 60;r a 0 a 9 x + NU 60 60", NAMED)
    report = read_contacts("in.pairs", bin_size=10, dedup=True, min_mapq=1, pair_types="UU").report
    assert report["rows_dropped"] == {"low_mapq": 1, "other_pair_type": 1}


def test_marked_copies_count_among_those_removed(here):
    write("in.pairs", "r a 1 a 2 + + UU;r a 1 a 2 + + DD;r a 1 a 2 + + UU;r a 1 a 3 + + UU", HEADER)
    done = run("in.pairs", "--dedup", "--bin-size", 10, "-o", "-")
    assert "2 PCR copies removed, 50.0%" in done.stderr


@pytest.mark.parametrize("binned", ["in.cool", "in.bg2"])
def test_the_report_of_a_map_has_only_figures_that_its_bins_give(here, binned):
    genome, pixels = {"a": 90_000}, [(0, 0, 1), (0, 1, 2), (0, 60, 4)]
    write_cool("in.cool", pixels, genome, 1000)
    rows = [f"a 0 1000 a {1000 * column} {1000 * column + 1000} {n}" for _, column, n in pixels]
    write("in.bg2", ";".join(rows))
    sizes = write("sizes", "a 90000")
    run(binned, "--chromsizes", sizes, "--bin-size", "1kb", "-o", "-", "--report", "qc.json")
    qc = json.loads((here / "qc.json").read_text())["qc"]
    assert [qc[key] for key in ("cis", "cis_beyond_1kb", "cis_beyond_20kb")] == [7, None, 4]
    ranges = [tuple(one.values()) for one in qc["by_distance"] if one["contacts"]]
    assert ranges == [(0, 2000, 3), (50_000, 100_000, 4)]


def test_assemblies_that_nothing_shows_to_be_one(here):
    paths = [write(name, "r a 1 a 2", f"#columns: x\n#genome_assembly: {name}\n") for name in "xy"]
    with pytest.raises(ValueError, match=r"x says x, y says y.*--assembly"):
        read_contacts(paths, bin_size=10, chromsizes=GENOME)
