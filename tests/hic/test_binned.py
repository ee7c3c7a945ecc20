"""Binned inputs and outputs, on files that cooler and hictkpy make for the test."""

import json
import subprocess
import sys
from pathlib import Path

import cooler
import h5py
import numpy as np
import pandas as pd
import pytest
from hic_files import (
    GENOME,
    error_line,
    pixels_of,
    run,
    same_contacts,
    write,
    write_cool,
    write_hic,
)
from pyarrow import parquet

from coalesce.hic import Bins, Contacts, open_contacts, read_contacts

pytestmark = pytest.mark.usefixtures("here")

LONG = {"a": 50_000, "b": 25}


def random_pixels(count, bins):
    rng = np.random.default_rng(0)
    coords = np.unique(np.sort(rng.integers(bins, size=(count, 2)), axis=1), axis=0)
    return [tuple(row) for row in np.c_[coords, rng.integers(1, 9, len(coords))].tolist()]


def test_a_hic_of_several_bands():
    pixels = random_pixels(3000, 5003)
    assert pixels_of(read_contacts(write_hic("in.hic", pixels, LONG))) == pixels


def test_one_helper_process_reads_a_hic_and_then_ends():
    write_hic("in.hic", [(0, 1, 2), (2, 4, 1)])
    script = (
        "import os, sys\n"
        "from coalesce.cli import main\n"
        "sys.addaudithook(lambda event, arguments: event == 'subprocess.Popen'\n"
        "    and sys.executable in arguments and print('started'))\n"
        "main('contacts in.hic --bin-size 10,20 -o out.mcool'.split(), standalone_mode=False)\n"
        "try: os.wait()\n"
        "except ChildProcessError: print('ended')"
    )
    output = subprocess.check_output([sys.executable, "-c", script], text=True, timeout=200)
    assert output.split() == ["started", "ended"]
    assert pixels_of("out.mcool::/resolutions/20") == [(0, 0, 2), (1, 2, 1)]


def test_a_damaged_hic_is_named():
    Path("cut.hic").write_bytes(Path(write_hic("in.hic", [(0, 1, 2)])).read_bytes()[:99])
    with pytest.raises(OSError, match=r"cut\.hic is not a readable \.hic file"):
        read_contacts(["in.hic", "cut.hic"])


def test_coarse_rows_that_span_chunks():
    write_cool("in.cool", random_pixels(20_000, 5003), LONG)
    done = run("in.cool", "--bin-size", "20,30,600,20kb", "--memory", "50KB", "-o", "out.mcool")
    assert done.returncode == 0, done.stderr
    for size in (20, 30, 600, 20_000):
        expected = pixels_of(read_contacts("in.cool", bin_size=size))
        assert pixels_of(f"out.mcool::/resolutions/{size}") == expected


def convert(*arguments):
    done = run(*arguments)
    assert done.returncode == 0, done.stderr


def attributes(name, item):
    with h5py.File(name) as file:
        return dict(file[item].attrs)


def saved_in_python(source, _, target):
    read_contacts(source).save(target)


@pytest.mark.parametrize("copy", [convert, saved_in_python])
def test_attributes_of_the_file_and_its_weights_survive(copy):
    path = write_cool(
        "in.cool", random_pixels(9000, 70), {"a": 700}, assembly="mm9", metadata={"k": 1}
    )
    weights, _ = cooler.balance_cooler(cooler.Cooler(path), store=True)
    with h5py.File(path, "r+") as file:
        file.attrs["lab"] = "ours"
    copy(path, "-o", "out.cool")
    assert attributes("out.cool", "bins/weight") == attributes(path, "bins/weight")
    written = cooler.Cooler("out.cool")
    np.testing.assert_array_equal(written.bins()["weight"][:], weights)
    assert [written.info[key] for key in ("genome-assembly", "metadata", "lab")] == [
        "mm9",
        {"k": 1},
        "ours",
    ]


def test_the_assembly_survives_coarsening_and_merging():
    paths = [write_cool(f"{n}.cool", [(0, 1, 2)], assembly=name) for n, name in enumerate("xxy")]
    for contacts, expected in (
        (read_contacts(paths[0]).coarsen(2), "x"),
        (read_contacts(paths[:2], bin_size=20), "x"),
        (read_contacts(paths), None),
    ):
        contacts.save("out.cool", force=True)
        assert attributes("out.cool", "/").get("genome-assembly") == expected


@pytest.mark.parametrize("copy", [convert, saved_in_python])
@pytest.mark.parametrize(
    ("name", "divides", "factor"),
    [("KR", False, 0.25), ("KR", None, 4), ("SCALE", None, 4), ("weight", True, 4)],
)
def test_the_attribute_wins_over_the_name_of_a_weight(copy, name, divides, factor):
    with h5py.File(write_cool("in.cool", [(0, 1, 8)]), "r+") as file:
        file[f"bins/{name}"] = np.full(5, 0.25)
        file[f"bins/{name}"].attrs.update({} if divides is None else {"divisive_weights": divides})
    copy("in.cool", "-o", "out.cool")
    for contacts in (read_contacts("in.cool"), open_contacts("in.cool"), read_contacts("out.cool")):
        assert contacts.multipliers(name).tolist() == [factor] * 5
    assert attributes("out.cool", f"bins/{name}") == {"divisive_weights": name == "KR"}
    assert cooler.Cooler("out.cool").matrix(balance=name)[:][0, 1] == 8 * factor**2


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("count", [3, 1.5])
def test_counts_in_half_precision(count):
    path = write_cool("in.cool", [(0, 1, count)], dtypes={"count": np.float16})
    assert pixels_of(read_contacts(path)) == [(0, 1, count)]


@pytest.mark.parametrize("values", [(-1.5, 2.0), (-1.0, 2.0), (-1.0, -2.0)])
def test_log_ratios(values):
    pixels = [(0, 1, values[0]), (3, 4, values[1])]
    path = write_cool("in.cool", pixels, dtypes={"count": float})
    for name in ("out.cool", "out.parquet"):
        convert(path, "-o", name, "--plot", f"{name}.png")
        assert pixels_of(read_contacts(name)) == pixels
    assert open_contacts(path).block(range(5), range(5))[2].tolist() == list(values)
    assert "negative values" in error_line(path, "-o", "out.tsv")
    assert not Path("out.tsv").exists()
    with pytest.raises(ValueError, match="not negative"):
        read_contacts([path, write("in.txt", f"0 1 {values[0]}")])


@pytest.mark.parametrize("options", [{"bin_size": 10}, {"bins": "bins.bed"}])
def test_our_parquet_reads_back(options):
    write("bins.bed", "a 0 5; a 7 20; b 0 25")
    pairs = write("in.pairs", "r a 1 a 11; r b 1 a 20; r a 11 a 1")
    contacts = read_contacts(pairs, chromsizes=GENOME, **options)
    contacts.save("out.parquet")
    assert same_contacts(read_contacts("out.parquet"), contacts)
    assert read_contacts(["out.parquet"] * 2).counts.tolist() == [4, 2]


def test_other_parquet_is_refused():
    pd.DataFrame({"bin1_id": [0], "bin2_id": [1], "count": [2]}).to_parquet("in.parquet")
    with pytest.raises(ValueError, match=r"in\.parquet lacks.*metadata"):
        read_contacts("in.parquet")


@pytest.mark.parametrize(("count", "is_whole"), [(3_600_000, True), (4_200_000, False)])
@pytest.mark.slow
def test_parquet_with_millions_of_uneven_bins(count, is_whole):
    start = np.arange(count) * 800
    bins = Bins._from_table({"a": count * 800}, np.zeros(count, int), start, start + 799)
    Contacts(np.array([[0, count - 1]]), np.array([2]), bins, {}).save("out.parquet")
    table = parquet.read_table("out.parquet")
    assert table["count"].to_pylist() == [2]
    assert ("end" in json.loads(table.schema.metadata[b"bins"])) == is_whole
    assert read_contacts("out.parquet").bins == bins


def test_every_resolution_of_an_mcool_is_converted():
    for size in (10, 25):
        write_cool(f"in.mcool::/resolutions/{size}", [(0, 1, size)], bin_size=size, mode="a")
    with h5py.File("in.mcool", "r+") as file:
        file.attrs["software"], file["resolutions/25/bins/weight"] = "theirs", [0.5, 2.0]
    for flags in ([], ["--bin-size", "10,25"]):
        convert("in.mcool", "-o", "out.mcool", "--force", *flags)
        assert cooler.fileops.is_multires_file("out.mcool")
        found = [pixels_of(f"out.mcool::/resolutions/{size}") for size in (10, 25)]
        assert found == [[(0, 1, 10)], [(0, 1, 25)]]
        assert read_contacts("out.mcool", bin_size=25).multipliers().tolist() == [0.5, 2]
        assert attributes("out.mcool", "/")["software"] == "theirs"


def test_an_mcool_of_uneven_bins_has_factors():
    ends = np.array([3, 10, 12, 20, 21, 30, 37, 40])
    bins = pd.DataFrame({"chrom": "a", "start": [0, *ends[:-1]], "end": ends})
    cooler.create_cooler(
        "in.cool", bins, pd.DataFrame({"bin1_id": [1], "bin2_id": [6], "count": [5]})
    )
    cooler.zoomify_cooler("in.cool", "in.mcool", [1, 2, 4], chunksize=100)
    convert("in.mcool", "-o", "out.mcool")
    for name in ("in.mcool", "out.mcool"):
        for factor in (1, 2, 4):
            expected = read_contacts("in.cool").coarsen(factor)
            assert same_contacts(read_contacts(name, bin_size=factor), expected)
    assert pixels_of(read_contacts("in.mcool", bin_size=10)) == [(0, 3, 5)]


def test_sizes_with_a_tiny_common_divisor():
    header = "#chromsize: a 2000000000\n#chromsize: b 1000000000\n"
    pairs = write("in.pairs", "r a 1000001 b 999999999; r a 1000002 a 7", header)
    convert(pairs, "--bin-size", "1000000,1000001", "-o", "out.mcool")
    assert pixels_of("out.mcool::/resolutions/1000000") == [(0, 1, 1), (1, 2999, 1)]
    assert pixels_of("out.mcool::/resolutions/1000001") == [(0, 1, 1), (0, 2999, 1)]


def test_the_cells_of_an_scool_are_pooled():
    bins = cooler.binnify(pd.Series(GENOME), 10)
    cells = {
        name: pd.DataFrame({"bin1_id": [0], "bin2_id": [n], "count": [2]})
        for n, name in enumerate("xy")
    }
    cooler.create_scool("in.scool", bins, cells)
    assert pixels_of(read_contacts("in.scool")) == [(0, 0, 2), (0, 1, 2)]
    assert pixels_of(read_contacts("in.scool::/cells/y")) == [(0, 1, 2)]


@pytest.mark.slow
def test_a_hic_of_several_resolutions():
    path = write_hic("in.hic", [(0, 1, 2), (2, 4, 1)], bin_size=[10, 20], assembly="mm9")
    with pytest.raises(ValueError, match="resolutions 10, 20; choose with --bin-size"):
        read_contacts(path)
    convert(path, "-o", "out.mcool")
    convert(path, "--bin-size", 40, "-o", "out.cool", "--scheduler", "local", "--threads", 1)
    assert pixels_of("out.mcool::/resolutions/10") == [(0, 1, 2), (2, 4, 1)]
    assert pixels_of("out.mcool::/resolutions/20") == [(0, 0, 2), (1, 2, 1)]
    assert pixels_of("out.cool") == [(0, 0, 2), (1, 1, 1)]
    assert cooler.Cooler("out.cool").info["genome-assembly"] == "mm9"


def test_a_cool_that_hictkpy_wrote():
    pixels = [(0, 1, 2), (2, 4, 1)]
    convert(write_hic("in.cool", pixels, kind="cooler"), "-o", "out.cool")
    assert pixels_of(read_contacts("in.cool")) == pixels_of("out.cool") == pixels
