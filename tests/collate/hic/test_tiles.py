"""Dense tiles, several and paired samples, and observed over expected."""

import pickle

import cooler
import numpy as np
import pytest
import torch
from hic_files import write_cool
from support import assert_equal, data_file
from torch.utils.data import DataLoader

from coalesce.hic import Bins, Contacts, open_cells, read_contacts
from collate.hic import ContactWindows

SIDE = 40
TILING = {"stride": 30, "max_distance": 60, "chroms": ["chrMito", "chrI", "chrXII"]}


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    """A real map and a shallow one, which masks other bins."""
    deep, shallow = (
        str(data_file("hic/yeast.10kb.cool")),
        tmp_path_factory.mktemp("pair") / "a.cool",
    )
    contacts = read_contacts(deep)
    contacts.downsample(contacts.counts.sum() // 16).balance(mad_max=2).save(shallow)
    return deep, str(shallow)


def coolers_tile(uri, info, balance, normalize):
    """Return a window with NaN on masked bins and padding."""
    source = cooler.Cooler(uri)
    whole = source.matrix(balance=balance).fetch(info["chrom"]).astype(float)
    for distance in range(len(whole)) if normalize else ():
        rows = np.arange(len(whole) - distance)
        values = whole[rows, rows + distance]
        if np.nansum(values):
            whole[rows, rows + distance] = whole[rows + distance, rows] = values / np.nanmean(
                values
            )
    top, left = (info[key] - source.offset(info["chrom"]) for key in ("bin1", "bin2"))
    return np.pad(whole, (0, SIDE), constant_values=np.nan)[top : top + SIDE, left : left + SIDE]


@pytest.mark.parametrize("normalize", [None, "oe"])
@pytest.mark.parametrize("balance", [False, True])
@pytest.mark.parametrize("source", [str, read_contacts])
def test_paired_tiles_equal_coolers(pair, source, balance, normalize):
    deep, shallow = map(source, pair)
    options = {"balance": balance, "normalize": normalize, **TILING}
    for item in ContactWindows(deep, SIDE, inputs=shallow, dense=True, **options):
        tiles = [coolers_tile(uri, item["info"], balance, normalize) for uri in pair]
        mask = ~np.isnan(sum(tiles))
        assert_equal(item["mask"], torch.from_numpy(mask)[None])
        for key, tile in zip(("target", "input"), tiles, strict=True):
            expected = torch.from_numpy(np.where(mask, tile, 0)).float()[None]
            torch.testing.assert_close(item[key], expected)


@pytest.mark.parametrize("coords", ["all", "target", "input"])
@pytest.mark.parametrize("is_paired", [False, True])
def test_sparse_items_are_parts_of_the_tiles(pair, coords, is_paired):
    options = {"inputs": pair[1]} if is_paired else {"downsample": 1 / 16}
    options |= {"balance": True, "normalize": "oe", **TILING}
    tiles = ContactWindows(pair[0], SIDE, dense=True, **options)
    for item, tile in zip(
        ContactWindows(pair[0], SIDE, coords=coords, **options), tiles, strict=True
    ):
        chosen = tile["mask" if coords == "all" else coords] != 0
        assert_equal(item["coords"], chosen[0].nonzero())
        assert_equal(item["features"], tile["input"][chosen][:, None])
        assert_equal(item["target"], tile["target"][chosen])
        assert len(item["info"]) == 8


def test_a_thinned_input_is_over_its_own_expected(pair):
    (item,) = ContactWindows(
        pair[0], 200, chroms="chrIV", downsample=0.25, normalize="oe", dense=True
    )
    assert item["input"][item["mask"]].mean() == pytest.approx(1, abs=0.05)


def test_samples_follow_one_another(pair):
    windows = ContactWindows([pair[0], read_contacts(pair[1])], SIDE, **TILING)
    alone = [item for path in pair for item in ContactWindows(path, SIDE, **TILING)]
    for items in (windows, pickle.loads(pickle.dumps(windows))):
        assert_equal([item["target"] for item in items], [item["target"] for item in alone])
    assert [windows[index]["info"]["sample"] for index in (0, len(alone) // 2, -1)] == [0, 1, 1]


def test_cells_are_samples():
    cells = open_cells(data_file("hic/cells.scool"))
    chrom = next(iter(next(iter(cells.values())).bins.chromsizes))
    windows = ContactWindows(cells, 10**6, chroms=chrom)
    assert [item["target"].tolist() for item in windows] == [
        cell.fetch(chrom)[1].tolist() for cell in cells.values()
    ]


def test_one_seed_gives_the_same_noise_in_any_number_of_workers(pair):
    windows = ContactWindows(
        [pair[0]] * 2, SIDE, downsample=0.5, dense=True, balance=True, **TILING
    )
    workers, epochs = DataLoader(windows, 4, num_workers=2, persistent_workers=True), []
    for epoch in range(2):
        windows.set_epoch(epoch)
        epochs.append(torch.cat([batch["input"] for batch in workers]))
        assert_equal(epochs[-1], torch.stack([item["input"] for item in windows]))
    assert epochs[0].isfinite().all()
    assert not torch.equal(*epochs)
    assert not torch.equal(*epochs[0].chunk(2))


@pytest.mark.parametrize("share", [0.9, 1])
def test_sparse_windows_are_left_out(pair, share):
    options = {"dense": True, "balance": True, "max_distance": 100, "chroms": "chrXII"}
    every = list(ContactWindows(list(pair), 8, **options))
    expected = [
        item["info"]
        for item in every
        if item["target"].count_nonzero() >= share * max(item["mask"].sum(), 1)
    ]
    kept = ContactWindows(list(pair), 8, min_nonzero=share, **options)
    assert [item["info"] for item in kept] == expected
    assert 0 < len(kept) < len(every)


def test_empty_windows_are_left_out():
    contacts = read_contacts(data_file("hic/test_4dn.pairs.gz"), bin_size="1Mb")
    filled = [item["info"] for item in ContactWindows(contacts, 32) if len(item["coords"])]
    assert [item["info"] for item in ContactWindows(contacts, 32, min_nonzero=1e-9)] == filled
    assert 0 < len(filled) < len(ContactWindows(contacts, 32))


@pytest.mark.parametrize(
    ("genome", "size", "message"),
    [
        ({"a": 20, "b": 25}, 5, "a bin size of 5 where .*a.cool.* a bin size of 10"),
        ({"b": 25, "a": 20}, 10, "'b' of 25 bp where .* 'a' of 20 bp"),
        ({"a": 20}, 10, "no more chromosomes where .* 'b'"),
    ],
)
def test_samples_on_other_bins_are_named(here, genome, size, message):
    path, other = (
        write_cool("a.cool", [(0, 1, 1)]),
        Contacts.from_pixels([], [], Bins(genome, size)),
    )
    with pytest.raises(ValueError, match=rf"contacts_or_path\[1\] has .*{message}"):
        ContactWindows([path, other], 2)
    with pytest.raises(ValueError, match=f"inputs has .*{message}"):
        ContactWindows(path, 2, inputs=other)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"inputs": ["a.cool"] * 2}, "inputs has 2 maps"),
        ({"inputs": "a.cool", "downsample": 0.5}, "only one"),
        ({"inputs": [5]}, r"inputs\[0\] must be Contacts or a path"),
        ({"normalize": "log"}, "None or 'oe'"),
        ({"min_nonzero": 5}, "a share"),
        ({"dense": True, "coords": "input"}, "cannot apply"),
        ({"balance": True}, r"\(a.cool\): there are no weights.*--balance"),
    ],
)
def test_errors_name_the_cause(here, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        ContactWindows(write_cool("a.cool", [(0, 1, 1)]), 2, **options)


def test_named_samples_meet_the_inputs_of_their_names():
    maps = {name: Contacts.from_pixels([[0, 0]], [ord(name)], Bins({"a": 2}, 1)) for name in "ab"}
    windows = ContactWindows(maps, 2, inputs=dict(reversed(maps.items())), dense=True)
    assert [item["input"].sum() for item in windows] == [ord("a"), ord("b")]
    with pytest.raises(ValueError, match="only one has 'b'"):
        ContactWindows(maps, 2, inputs={"a": maps["a"], "c": maps["b"]})


def test_a_side_in_base_pairs_is_refused():
    with pytest.raises(ValueError, match="window counts bins"):
        ContactWindows(Contacts.from_pixels([[0, 0]], [1], Bins({"a": 2}, 1)), 400_000, dense=True)


def test_coordinates_do_not_show_the_answer_by_default(pair):
    for options in ({"inputs": pair[1]}, {"downsample": 1 / 16}):
        item = ContactWindows(pair[0], 20, stride=50, max_distance=100, chroms="chrIV", **options)[
            2
        ]
        assert len(item["coords"]) == 400


def test_a_thinned_input_has_the_scale_of_a_shallow_map(pair):
    deep = read_contacts(pair[0]).balance()
    shallow = deep.downsample(deep.counts.sum() // 16).balance()
    thinned, real = (
        ContactWindows(deep, 200, chroms="chrIV", balance=True, dense=True, **options)[0]["input"]
        for options in ({"downsample": 1 / 16}, {"inputs": shallow})
    )
    assert thinned.sum().item() == pytest.approx(real.sum().item(), rel=0.02)


def test_juicers_weights_keep_the_depth():
    path = data_file("hic/dm6.mcool")
    item = ContactWindows(path, 99, bin_size="100kb", balance="KR", downsample=0.25, dense=True)[0]
    assert item["input"].sum().item() == pytest.approx(item["target"].sum().item() / 4, rel=0.02)


@pytest.mark.parametrize("share", [0.01, 1 / 16, 0.5, 0.9, 1])
@pytest.mark.parametrize("count", [1, 19, 170, 5000, 10**7])
def test_thinning_is_binomial(count, share):
    pixels = np.column_stack(np.triu_indices(400))
    deep = Contacts.from_pixels(pixels, np.full(len(pixels), count), Bins({"a": 400}, 1))
    tile = ContactWindows(deep, 400, downsample=share, dense=True)[0]["input"][0].double().numpy()
    drawn = tile[tuple(pixels.T)]
    expected = np.random.default_rng(0).binomial(count, share, len(drawn))
    steps = np.unique(expected)
    ours, theirs = (
        np.sort(one).searchsorted(steps, "right") / len(one) for one in (drawn, expected)
    )
    assert abs(ours - theirs).max() < 0.011
    assert abs((drawn[1:] - count * share) @ (drawn[:-1] - count * share)) <= 1500 * drawn.var()
