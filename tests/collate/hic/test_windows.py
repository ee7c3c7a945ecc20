import pickle
import subprocess
import sys

import cooler
import h5py
import numpy as np
import pytest
import torch
from hic_files import write_cool
from support import assert_equal, data_file
from torch.utils.data import DataLoader

from coalesce.hic import ContactFile, open_contacts, read_contacts
from collate import sparse_collate_fn
from collate.hic import ContactWindows


@pytest.fixture(scope="module")
def cool(simulated, tmp_path_factory):
    path = str(tmp_path_factory.mktemp("windows") / "sample.cool")
    read_contacts(simulated, bin_size="500kb").save(path)
    cooler.balance_cooler(cooler.Cooler(path), store=True)
    with cooler.Cooler(path).open("r+") as root:
        root["bins/weight"][3:20] = np.nan
    return path


def dense(item, key="target", side=64):
    out = np.zeros((side, side))
    np.add.at(out, tuple(item["coords"].T.numpy()), item[key].flatten().numpy())
    return out


def check_against_cooler(windows, uri, balance):
    matrix = cooler.Cooler(uri).matrix(balance=balance or False)
    for item in windows:
        chrom, start, end, start2, end2, *_ = item["info"].values()
        expected = np.nan_to_num(matrix.fetch((chrom, start, end), (chrom, start2, end2)))
        padded = np.pad(expected, [(0, 64 - size) for size in expected.shape])
        np.testing.assert_allclose(dense(item), padded, rtol=1e-6)
        assert item["coords"].tolist() == sorted(item["coords"].tolist())
        assert_equal(item["features"], item["target"][:, None])


@pytest.mark.parametrize("balance", [None, True])
@pytest.mark.parametrize("source", [str, read_contacts])
def test_windows_equal_coolers_matrix(cool, source, balance):
    options = {"stride": 7, "max_distance": 21, "chroms": ["chr6", "chr1"], "balance": balance}
    windows = ContactWindows(source(cool), 12, **options)
    assert len(windows) == 3 + 22
    check_against_cooler(windows, cool, balance)


@pytest.mark.parametrize(
    ("name", "balance"), [("yeast.10kb.cool", "weight"), ("dm6.mcool::/resolutions/100000", "KR")]
)
def test_real_windows(name, balance):
    uri = str(data_file("hic") / name)
    chroms = cooler.Cooler(uri).chromnames[-4:]
    check_against_cooler(
        ContactWindows(uri, 64, max_distance=64, chroms=chroms, balance=balance), uri, balance
    )


def test_diagonal_windows_cover_each_chromosome(cool):
    spans = [
        tuple(item["info"].values())[:3]
        for item in ContactWindows(cool, 20, chroms=["chr5", "chr6"])
    ]
    assert spans == [("chr5", 0, 10**7), ("chr5", 10**7, 11 * 10**6), ("chr6", 0, 8 * 10**6)]


def test_downsampling(cool):
    windows = ContactWindows(cool, 48, downsample=0.25)
    item = windows[0]
    shallow, deep = dense(item, "features"), dense(item)
    assert (shallow == shallow.T).all()
    assert (shallow <= deep).all()
    assert shallow.sum() / deep.sum() == pytest.approx(0.25, abs=0.02)
    sparser = ContactWindows(cool, 48, downsample=0.25, coords="input")[0]
    assert len(sparser["coords"]) == np.count_nonzero(shallow) < len(item["coords"])
    assert (dense(sparser, "features") == shallow).all()
    assert (dense(pickle.loads(pickle.dumps(windows))[0], "features") == shallow).all()
    assert (
        dense(ContactWindows(cool, 48, downsample=0.25, seed=1)[0], "features") != shallow
    ).any()


@pytest.mark.parametrize("context", ["fork", "spawn"])
def test_epochs_reach_persistent_workers(cool, context):
    windows = ContactWindows(cool, 12, downsample=0.5, balance=True)
    options = {"batch_size": 4, "collate_fn": sparse_collate_fn}
    workers = DataLoader(
        windows, num_workers=2, persistent_workers=True, multiprocessing_context=context, **options
    )
    epochs = []
    for epoch in range(2):
        windows.set_epoch(epoch)
        epochs.append(torch.cat([batch["features"] for batch in workers]))
        assert_equal(
            epochs[-1], torch.cat([batch["features"] for batch in DataLoader(windows, **options)])
        )
    assert epochs[0].isfinite().all()
    assert not torch.equal(*epochs)


def test_a_square_cool_is_not_doubled(here):
    path = write_cool("in.cool", [(0, 1, 3), (1, 0, 3)], symmetric_upper=False, triucheck=False)
    check_against_cooler(ContactWindows(path, 2), path, None)


def test_a_cool_is_read_only_where_needed(here):
    path = write_cool("in.cool", [(0, 1, 2), (0, 1, 3), (2, 3, -1)])
    assert isinstance(open_contacts(path), ContactFile)
    windows = ContactWindows(path, 2)
    assert (windows[0]["coords"].tolist(), windows[0]["target"].tolist()) == (
        [[0, 1], [1, 0]],
        [5, 5],
    )
    assert windows[2]["features"].shape == (0, 1)
    with pytest.raises(ValueError, match="invalid counts"):
        windows[1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"stride": 0}, "stride must be"),
        ({"chroms": ["1"]}, "chroms names '1'.*chr1"),
        ({"downsample": 16}, "such as 1 / 16"),
        ({"balance": "KR"}, r"no weights named 'KR', only \['weight'\]"),
        ({"bin_size": "1kb"}, "cannot give a bin size"),
    ],
)
def test_errors_name_the_cause(cool, options, message):
    with pytest.raises(ValueError, match=message):
        ContactWindows(cool, 8, **options)


def _reverse_pixels(file):
    for column in file["pixels"].values():
        column[:] = column[:][::-1]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (_reverse_pixels, "pixels out of order"),
        (lambda file: file.pop("indexes/bin1_offset"), "index that does not cover"),
        (lambda file: file["indexes/bin1_offset"].write_direct(np.zeros(6)), "does not cover"),
    ],
)
def test_a_cool_that_disagrees_with_its_index_is_refused_and_repairable(here, damage, message):
    write_cool("odd.cool", [(0, 1, 5), (2, 3, 7)])
    with h5py.File("odd.cool", "r+") as file:
        damage(file)
    with pytest.raises(ValueError, match=message):
        ContactWindows("odd.cool", 2)[0]
    read_contacts("odd.cool").save("repaired.cool")
    assert ContactWindows("repaired.cool", 2)[0]["target"].tolist() == [5, 5]


@pytest.mark.parametrize("opener", [open_contacts, read_contacts])
@pytest.mark.parametrize("side", [slice(0, 2), (0, 2), "a"])
def test_a_block_needs_ranges(here, opener, side):
    with pytest.raises(TypeError, match="must be ranges of bin ids"):
        opener(write_cool("a.cool", [(0, 1, 5)])).block(side, side)


def test_more_data_sets_than_open_files_allowed(here):
    write_cool("in.cool", [(0, 1, 5)])
    script = """
import resource, shutil, torch
from collate.hic import ContactWindows

resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128))
sets = [ContactWindows(shutil.copy("in.cool", f"{n}.cool"), 2) for n in range(200)]
sets.append(ContactWindows([f"{n}.cool" for n in range(200)], 2, chroms="a"))
print({tuple(item["target"].tolist()) for item in [*(one[0] for one in sets * 2), *sets[-1]]})
"""
    assert subprocess.check_output([sys.executable, "-c", script]) == b"{(5.0, 5.0)}\n"


def test_each_data_set_and_copy_has_its_own_epoch(here):
    path = write_cool("in.cool", [(0, 1, 10**6)])
    one, other = (ContactWindows(path, 2, downsample=0.5) for _ in range(2))
    start, copy = other[0]["features"], pickle.loads(pickle.dumps(one))
    one.set_epoch(1)
    assert_equal([other[0]["features"], copy[0]["features"]], [start, start])
    assert not torch.equal(one[0]["features"], start)


def test_negative_values_are_windows_but_cannot_be_downsampled(here):
    path = write_cool("in.cool", [(0, 1, -2.0)], dtypes={"count": float})
    assert ContactWindows(path, 2, coords="input")[0]["target"].tolist() == [-2, -2]
    for source in (path, read_contacts(path)):
        with pytest.raises(ValueError, match="negative values"):
            ContactWindows(source, 2, downsample=0.5)[0]


@pytest.mark.parametrize("integer", [np.int64, np.uint8, torch.tensor])
def test_any_kind_of_integer_draws_the_same_noise(cool, integer):
    expected = ContactWindows(cool, 12, downsample=0.5, seed=3)[1]
    item = ContactWindows(cool, 12, downsample=0.5, seed=integer(3))[integer(1)]
    assert torch.equal(item["features"], expected["features"])
