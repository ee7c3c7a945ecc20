"""From barcodes to filtered cells and pooled maps, against plain Python."""

import json
from collections import Counter, defaultdict
from pathlib import Path

import cooler
import plain_pairs as plain
import pytest
from hic_files import HEADER, convert, pixels_of, run, same_contacts, write

from coalesce.hic import open_cells, read_contacts
from coalesce.hic._pipeline import kept_reads, tally

ROWS = plain.raw_rows(3000, cells=40)
SORTED = plain.flipped_and_sorted(ROWS)
GROUPS = {f"{cell:03}": ["T cell", "007", "NA"][cell % 3] for cell in range(1, 45)}
MINIMUM = 35


def matrices_of(path):
    groups = cooler.fileops.list_scool_cells(path)
    return {group.removeprefix("/cells/"): pixels_of(f"{path}::{group}") for group in groups}


def pooled(rows, name_of=lambda cell: cell):
    found = defaultdict(list)
    for row in rows:
        found[name_of(row[12])].append(row)
    return {name: plain.binned(own) for name, own in found.items()}


def expected(mismatch):
    """Return the rows that stay, the dropped ones by reason, and each listed cell's figures."""
    listed = [row for row in SORTED if row[12] in GROUPS]
    distinct = listed if mismatch is None else plain.deduplicated(listed, mismatch, by_cell=True)
    before, sizes = (Counter(row[12] for row in rows) for rows in (listed, distinct))
    cis = Counter(row[12] for row in distinct if row[1] == row[3])
    kept = [row for row in distinct if sizes[row[12]] >= MINIMUM]
    dropped = Counter(
        unmapped=len(ROWS) - len(SORTED),
        unlisted_cell=len(SORTED) - len(listed),
        duplicate=len(listed) - len(distinct),
        small_cell=len(distinct) - len(kept),
    )
    cells = [
        {"name": name, "contacts": size, "duplicates": before[name] - size, "cis": cis[name]}
        for name, size in sorted(sizes.items())
    ]
    assert 0 < len(kept) < len(distinct)
    return kept, dict(+dropped), cells


def check_report(report, kept, dropped, cells):
    assert (report["rows_read"], report["rows_kept"], report["contacts"]) == (
        len(ROWS),
        len(kept),
        len(kept),
    )
    assert report["rows_dropped"] == dropped
    assert sum(one["rows_kept"] for one in report["qc"]["inputs"]) == len(kept)
    assert report["qc"]["cis"] == sum(row[1] == row[3] for row in kept)
    assert sorted(report["qc"]["cells"], key=lambda one: one["name"]) == cells


@pytest.fixture
def lanes(here):
    Path("groups").write_text("".join(f"{cell}\t{group}\n" for cell, group in GROUPS.items()))
    Path("cells").write_text("\n".join(GROUPS))
    plain.save("one.pairs", ROWS[:1000]), plain.save("two.pairs", ROWS[1000:])
    return f"one.pairs two.pairs --cell-column barcode --bin-size 500 --min-cell-contacts {MINIMUM}"


@pytest.mark.parametrize("memory", ["2GB", "20kB"])
@pytest.mark.parametrize("mismatch", [None, 0, 3])
def test_cells_groups_and_one_map(lanes, mismatch, memory, monkeypatch):
    if memory != "2GB":
        monkeypatch.setattr(kept_reads, "_SLICE_ROWS", 17)
        monkeypatch.setattr(tally, "_MAX_LOOSE_PARTS", 0)
    command = f"{lanes} --memory {memory}" + f" --dedup --max-mismatch {mismatch}" * (
        mismatch is not None
    )
    kept, *counts = expected(mismatch)
    check_report(convert(f"{command} --cells cells -o out.scool"), kept, *counts)
    assert matrices_of("out.scool") == pooled(kept)
    check_report(convert(f"{command} --cells groups -o out.scool"), kept, *counts)
    assert matrices_of("out.scool") == pooled(kept, GROUPS.get)
    convert(f"{command} --cells groups -o out.cool --pairs out.pairs --stats stats")
    assert pixels_of("out.cool") == plain.binned(kept)
    assert plain.rows_of("out.pairs") == kept
    assert plain.stats_of("stats")["total_nodups"] == len(kept)


@pytest.mark.parametrize("mismatch", [None, 3])
def test_on_dask(lanes, mismatch):
    command = (
        f"{lanes} --cells groups -o out.scool --report out.json --plot out.png --scheduler local"
    )
    done = run(*command.split(), *(["--dedup", "--max-mismatch", 3] if mismatch else []))
    assert done.returncode == 0, done.stderr
    kept, *counts = expected(mismatch)
    check_report(json.loads(Path("out.json").read_text()), kept, *counts)
    assert matrices_of("out.scool") == pooled(kept, GROUPS.get)


def test_from_an_scool(lanes):
    command = "one.pairs two.pairs --cell-column 13 --bin-size 500"
    assert run(*command.split(), "-o", "all.scool").returncode == 0
    assert run("all.scool", "--cells", "groups", "-o", "out.scool").returncode == 0
    assert matrices_of("out.scool") == pooled(
        [row for row in SORTED if row[12] in GROUPS], GROUPS.get
    )
    report = convert(f"all.scool --cells groups --min-cell-contacts {MINIMUM} -o out.scool")
    assert matrices_of("out.scool") == pooled(expected(None)[0], GROUPS.get)
    assert report["contacts"] == len(expected(None)[0])

    cells = open_cells("all.scool")
    some = [cells["001"], read_contacts(cells["002"]), "all.scool::/cells/003"]
    rows = [row for row in SORTED if row[12] in ("001", "002", "003")]
    assert pixels_of(read_contacts(some, bin_size=1000)) == plain.binned(rows, 1000)
    assert same_contacts(read_contacts(cells.values()), read_contacts("all.scool"))


@pytest.mark.parametrize(
    "table",
    [
        "x\tT cell\ny\t1\n",
        "barcode,type\r\nx,T cell\r\n\r\ny,1",
        "Our cells\n\nx;T cell\ny;1\nx;T cell\n",
        '"","x"\n"x","T cell"\n"y","1"\n',
        '"","cell","type"\n"1","x","T cell"\n"2","y",1\n',
        '"cell"\t"type"\n"1"\t"x"\t"T cell"\n"2"\t"y"\t1\n',
        '"barcode" "type"\n"3" "x" "T cell"\n"7" "y" 1\n'.replace('" ', '"\t'),
        "x,T cell\nbarcode,type\ny,1\n",
        "w,cell\nv,BC\nu,cell\nx,T cell\ny,1\n",
        "\ufeffCLUSTER\tBARCODE\nT cell\tx\n1\ty\n",
    ],
)
def test_tables_as_users_save_them(here, table):
    write("in.pairs", "x a 1 b 2;y a 1 a 2;z b 1 b 2", HEADER)
    Path("table").write_text(table)
    convert("in.pairs --cell-column 1 --cells table --bin-size 10 -o out.scool")
    assert matrices_of("out.scool") == {"T cell": [(0, 2, 1)], "1": [(0, 0, 1)]}


@pytest.mark.parametrize(
    "table", ["x\nBC\ny", "My cells\nx\ny\nw", '"","x"\n"3","x"\n"7","y"', ",0\n3,x\n7,y"]
)
def test_lists_as_users_save_them(here, table):
    write("in.pairs", "x a 1 b 2;y a 1 a 2;z b 1 b 2", HEADER)
    Path("table").write_text(table)
    convert("in.pairs --cell-column 1 --cells table --bin-size 10 -o out.scool")
    assert [*open_cells("out.scool")] == ["x", "y"]


def test_flipping_leaves_the_columns_of_a_cell_in_place(here):
    columns = "#columns: readID chrom1 pos1 chrom2 pos2 bc1 bc2 q1 q2\n"
    write("in.pairs", "r b 1 a 2 A C 1 2", HEADER + columns)
    convert("in.pairs --cell-column bc1,bc2 --pairs out")
    assert plain.rows_of("out") == [[*"ra2b1AC21"]]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("x T;y B;x B", "the cell 'x' in two groups, 'T' and 'B'"),
        ("x-1;y-1", "like 'y-1', and the inputs have names like 'x'"),
        ("x;y B;z B", "the cell 'x' has no group"),
        ("x T/NK", "the group 'T/NK'"),
        ("", "lists no cells"),
    ],
)
def test_faulty_tables(here, table, message):
    write("in.pairs", "x a 1 b 2", HEADER), write("table", table)
    with pytest.raises(ValueError, match=message):
        convert("in.pairs --cell-column 1 --cells table --bin-size 10 -o out.scool")


@pytest.mark.parametrize(("scores", "columns"), [("60 60", "12,13"), (".", "11,12")])
def test_bedpe_with_two_barcodes(here, scores, columns):
    rows = [
        "a 2 6 b 0 5 r @ + - A C",
        "b 0 5 a 2 6 r @ - + A C",
        "a 3 5 b 0 5 r @ + - A C",
        "a 2 6 b 0 5 r @ + + A C",
        "a 2 6 b 0 5 r @ + - A G",
    ]
    write("in.bedpe", ";".join(rows).replace("@", scores)), write("sizes", "a 20;b 25")
    convert(
        f"in.bedpe --chromsizes sizes --dedup --cell-column {columns} --bin-size 10 -o out.scool"
    )
    assert matrices_of("out.scool") == {"A_C": [(0, 2, 3)], "A_G": [(0, 2, 1)]}
