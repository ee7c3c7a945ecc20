"""Single cells: writing an .scool, and `open_cells`."""

import pickle

import cooler
import pytest
from hic_files import HEADER, error_line, pixels_of, run, same_contacts, write, write_cool
from support import data_file

from coalesce.hic import open_cells, read_contacts


def cells_of(path):
    return {
        group.removeprefix("/cells/"): pixels_of(f"{path}::{group}")
        for group in cooler.fileops.list_scool_cells(path)
    }


def convert(*arguments):
    done = run(*arguments, "-o", "out.scool")
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("flags", ["", "--memory 10kB", "--scheduler local"])
def test_each_cell_is_deduplicated_on_its_own(here, flags):
    rows = "r a 1 b 2 + - UU x;r b 2 a 1 - + UU x;r a 1 b 2 + - UU é;r a 11 a 12 + + UU x"
    write("in.pairs", ";".join([rows] * 100), HEADER)
    convert("in.pairs", "--bin-size", 10, "--cell-column", 9, "--dedup", *flags.split())
    assert cells_of("out.scool") == {"x": [(0, 2, 1), (1, 1, 1)], "é": [(0, 2, 1)]}
    assert cooler.Cooler("out.scool::/cells/x").matrix(balance=False).fetch("a", "b")[0, 0] == 1


def test_a_cell_for_each_input_even_an_empty_one(here):
    inputs = write("one.pairs", "r a 1 b 2", HEADER), write("none.pairs", "", HEADER)
    convert(*inputs, write_cool("two.v2.cool", [(0, 1, 5)]), "--bin-size", 10)
    assert cells_of("out.scool") == {"one": [(0, 2, 1)], "none": [], "two.v2": [(0, 1, 5)]}
    cells = pickle.loads(pickle.dumps(open_cells("out.scool")))
    assert list(cells) == ["none", "one", "two.v2"]
    assert [cell.block(range(5), range(5))[2].tolist() for cell in cells.values()] == [[], [1], [5]]
    assert cells.get("three") is None


def test_folders_tell_equal_names_apart(here):
    for name in "xy":
        (here / name).mkdir()
        write(f"{name}/contacts.pairs", "r a 1 b 2", HEADER)
    convert("x/contacts.pairs", "y/contacts.pairs", "--bin-size", 10)
    assert list(open_cells("out.scool")) == ["x_contacts", "y_contacts"]


def test_many_cells(here):
    write("in.pairs", ";".join(f"c{n} a {1 + n % 20} b 2" for n in range(1000)), HEADER)
    convert("in.pairs", "--bin-size", 1, "--cell-column", 1)
    cells = open_cells("out.scool")
    assert len(cells) == 1000
    for n in range(0, 1000, 37):
        assert pixels_of(f"out.scool::/cells/c{n}") == [(n % 20, 21, 1)]


def test_real_cells_are_coarsened_one_by_one(here):
    path = str(data_file("hic/cells.scool"))
    size = 2 * next(iter(open_cells(path).values())).bins.bin_size
    convert(path, "--bin-size", size)
    assert list(open_cells("out.scool")) == list(open_cells(path))
    for name in open_cells(path):
        ours, theirs = (f"{file}::/cells/{name}" for file in ("out.scool", path))
        assert same_contacts(read_contacts(ours), read_contacts(theirs).coarsen(2))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--cell-column 1 -o out.scool", "line 4: 'x/y' cannot name a cell"),
        ("--cell-column 3 -o out.scool", "that column holds pos1"),
        ("--cell-column 9 -o out.scool", "the rows have 5 fields"),
        ("--cell-column 0 -o out.scool", "--cell-column must"),
        ("--cell-column barcode -o out.cool", "have no names"),
        ("in.pairs -o out.scool", "would both be the cell"),
    ],
)
def test_errors(here, arguments, message):
    write("in.pairs", "x/y a 1 b 2", HEADER)
    assert message in error_line("in.pairs", "--bin-size", 10, *arguments.split())
    assert [path.name for path in here.iterdir()] == ["in.pairs"]


def test_a_file_without_cells(here):
    with pytest.raises(ValueError, match="has no cells"):
        open_cells(write_cool("in.cool", [(0, 1, 2)]))
