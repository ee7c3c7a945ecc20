"""What 6d93852 wrote must open whole, for good. Every map is `in.pairs`, deduplicated."""

import json
import shutil
from collections import Counter
from pathlib import Path

import cooler
import numpy as np
import pytest
import torch
from graphs import contents
from hic_files import pixels_of, run

import collate
from coalesce import EdgeSet, Graph, NodeSet
from coalesce.hic import Bins, open_cells, open_contacts, read_contacts

FOLDER = Path(__file__).with_name("6d93852")
GENOME = {"a": 300, "b": 200}


@pytest.fixture(autouse=True)
def beside_the_files(here):
    shutil.copytree(FOLDER, here, dirs_exist_ok=True)


@pytest.fixture(params=["as released", "saved again"])
def saved(request):
    if request.param == "saved again":
        torch.save(torch.load("objects.pt", weights_only=False), "objects.pt")
    return torch.load("objects.pt", weights_only=False)


def by_hand(size=10, cell=None):
    rows = [line.split() for line in Path("in.pairs").read_text().splitlines() if line[0] != "#"]
    reads = {
        tuple(
            sorted(
                [(row[1], int(row[2]), row[5]), (row[3], int(row[4]), row[6])],
                key=lambda end: end[:2],
            )
        )
        for row in rows
        if cell in (None, row[8])
    }
    pixels = Counter(
        tuple((300 * (chrom == "b") + at - 1) // size for chrom, at, _ in ends) for ends in reads
    )
    return [(*pixel, count) for pixel, count in sorted(pixels.items())]


def graph(people):
    features = {"name": ["p"] * people, "boss": torch.arange(people) - 1}
    index, hours = torch.tensor([[0, people - 1], [2, 1]]), torch.tensor([1.0, people])
    return Graph(
        {"person": NodeSet([people], features, {"boss": "person"}), "book": NodeSet([3])},
        {"reads": EdgeSet([2], index, ("person", "book"), {"hours": hours})},
        {"y": torch.tensor([people])},
    )


@pytest.mark.parametrize("name", ["out.cool", "out.mcool", "out.parquet", "out.tsv"])
def test_maps(name):
    contacts = read_contacts(name, bin_size=10, chromsizes=GENOME if name == "out.tsv" else None)
    assert (pixels_of(contacts), contacts.bins) == (by_hand(), Bins(GENOME, 10))


@pytest.mark.parametrize(("uri", "size"), [("out.cool", 10), ("out.mcool::/resolutions/20", 20)])
def test_weights_and_assembly(uri, size):
    read_contacts(uri).save("again.cool")
    old, new = map(cooler.Cooler, (uri, "again.cool"))
    assert (pixels_of("again.cool"), new.info["genome-assembly"]) == (by_hand(size), "toy1")
    for weights in (new.bins()["weight"][:], open_contacts(uri).multipliers()):
        np.testing.assert_array_equal(weights, old.bins()["weight"][:])


def test_cells():
    names = list(open_cells("out.scool"))
    assert names == sorted(
        {line.split()[8] for line in Path("in.pairs").read_text().splitlines() if line[0] != "#"}
    )
    for name in names:
        assert pixels_of(read_contacts(f"out.scool::/cells/{name}")) == by_hand(cell=name)


def test_the_report_is_still_written_alike():
    run("in.pairs", "--dedup", "--bin-size", 10, "-o", "-", "--report", "new.json")
    old, new = (json.loads(Path(name).read_text()) for name in ("report.json", "new.json"))
    assert (old.pop("qc") | {"version": new["qc"]["version"]}).items() <= new["qc"].items()
    assert old.items() <= new.items()


def test_graphs(saved):
    graphs = [contents(graph(people)) for people in (2, 3, 4)]
    assert contents(saved["graph"]) == graphs[0]
    for store in (saved["store"], collate.GraphStore.open("store.npz")):
        assert [contents(one) for one in store] == graphs
    assert saved["sizes"] == collate.SizeConstraints(3, {"person": 9, "book": 7}, {"reads": 4})
    assert list(saved["sampler"]) == list(saved["sampler"]) == [[0, 1], [2]]


def test_groups_and_labels(saved):
    assert saved["groups"].reduce(torch.tensor([1, 2, 4])).tolist() == [2, 5]
    assert saved["sized"].reduce(torch.tensor([1, 2, 4])).tolist() == [1, 0, 0, 6, 0]
    assert saved["labeled"].axes == [("row", ["A"]), ("col", ["id", "kg"])]


def test_contacts(saved):
    saved["contacts"].save("again.cool")
    old, new = map(cooler.Cooler, ("out.cool", "again.cool"))
    assert (pixels_of("again.cool"), new.info["genome-assembly"]) == (by_hand(), "toy1")
    np.testing.assert_array_equal(new.bins()["weight"][:], old.bins()["weight"][:])


def test_data_sets_keep_their_settings(saved):
    sums = [item["target"].sum().item() for item in saved["tiles"]]
    assert sums == pytest.approx([94.86347, 107.72652, 95.92738, 119.58482, 88.11259])
    # The coordinates are still the target's, which was the default.
    found = [
        (len(one["coords"]), one["features"].sum(), one["target"].sum()) for one in saved["windows"]
    ]
    assert found == [(68, 21, 131), (76, 13, 154), (75, 20, 140), (53, 23, 88), (46, 11, 65)] * 2
