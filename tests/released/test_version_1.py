"""What 5c35ec2 wrote must open whole, for good. Every map is `in.pairs` at bin size 10."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from graphs import contents
from hic_files import pixels_of, run
from pyarrow import parquet

import collate
from coalesce import EdgeSet, Graph, NodeSet
from coalesce.hic import Bins, read_contacts

FOLDER = Path(__file__).with_name("5c35ec2")
GENOME = {"a": 40, "b": 25}
PIXELS = [(0, 1, 2), (3, 6, 1), (4, 4, 1)]
GRAPH = Graph(
    {
        "person": NodeSet(
            [2], {"name": ["a", "b"], "boss": torch.tensor([-1, 0])}, {"boss": "person"}
        ),
        "book": NodeSet([3]),
    },
    {
        "reads": EdgeSet(
            [3],
            torch.tensor([[0, 0, 1], [2, 2, 0]]),
            ("person", "book"),
            {"hours": torch.tensor([1.0, 2.0, 4.0])},
        )
    },
    {"y": torch.tensor([7])},
)


@pytest.fixture(autouse=True)
def beside_the_files(here):
    shutil.copytree(FOLDER, here, dirs_exist_ok=True)


@pytest.fixture(params=["as released", "saved again"])
def load(request):
    def loaded(name):
        if request.param == "saved again":
            torch.save(torch.load(name, weights_only=False), name)
        return torch.load(name, weights_only=False)

    return loaded


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("in.pairs", {}),
        ("out.cool", {}),
        ("out.mcool", {}),
        ("out.parquet", {}),
        ("out.tsv", {"chromsizes": GENOME}),
    ],
)
def test_maps(name, options):
    contacts = read_contacts(name, bin_size=10, **options)
    assert (pixels_of(contacts), contacts.bins) == (PIXELS, Bins(GENOME, 10))


def test_the_coarser_resolution():
    assert pixels_of(read_contacts("out.mcool::/resolutions/20")) == [
        (0, 0, 2),
        (1, 3, 1),
        (2, 2, 1),
    ]


def test_the_table_and_the_report_are_still_written_alike():
    done = run("in.pairs", "--bin-size", 10, "-o", "new.parquet", "--report", "new.json")
    assert done.returncode == 0, done.stderr
    old, new = map(parquet.read_table, ("out.parquet", "new.parquet"))
    assert [tuple(row.values()) for row in old.to_pylist()] == PIXELS
    assert new.equals(old)
    assert new.schema.metadata[b"bins"] == old.schema.metadata[b"bins"]
    old, new = (json.loads(Path(name).read_text()) for name in ("report.json", "new.json"))
    assert old.items() <= new.items()


def test_graphs_and_their_batches(load):
    saved = load("objects.pt")
    assert contents(saved["graph"]) == contents(GRAPH)
    assert contents(saved["store"].take([2, 0, 1])) == contents(collate.batch([GRAPH] * 3))
    assert saved["sizes"] == collate.SizeConstraints(3, {"person": 5, "book": 7}, {"reads": 6})
    assert list(collate.BudgetBatchSampler(saved["store"], saved["sizes"])) == [[0, 1], [2]]
    assert list(saved["sampler"]) == [[0, 1], [2]]
    saved["sampler"].set_epoch(1)
    assert list(saved["sampler"]) == [[0, 1], [2]]


def test_groups_and_labels(load):
    saved = load("objects.pt")
    groups, labeled = saved["groups"], saved["labeled"]
    assert groups.coords[groups.inverse].tolist() == [[7], [3], [7]]
    assert groups.reduce(torch.tensor([1, 2, 4])).tolist() == [2, 5]
    assert (labeled.name, labeled.axes) == ("a", [("row", ["A"]), ("col", ["id", "kg"])])
    assert labeled.select("col", "kg").tensor.tolist() == [[1.0]]


def test_contacts(load):
    contacts, file = load("objects.pt")["contacts"], load("on_disk.pt")["file"]
    assert contacts.report == json.loads(Path("report.json").read_text())
    contacts.save("again.cool")
    assert pixels_of(contacts) == pixels_of("again.cool") == PIXELS
    assert contacts.bins == file.bins == Bins(GENOME, 10)
    assert file.block(range(7), range(7))[2].tolist() == [2, 1, 1]


@pytest.mark.parametrize("name", ["objects.pt", "on_disk.pt"])
def test_windows(load, name):
    windows = load(name)["windows"]
    windows.set_epoch(1)
    assert [item["target"].tolist() for item in windows] == [[2, 2], [], [1], []]


def test_pickles_load_before_anything_is_imported():
    script = (
        "import torch\n"
        "for name in 'objects.pt', 'on_disk.pt': print(len(torch.load(name, weights_only=False)))"
    )
    assert subprocess.check_output([sys.executable, "-c", script]) == b"8\n2\n"
