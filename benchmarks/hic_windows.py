"""Training windows in shuffled order, of a file that cooler wrote."""

from collections import deque
from tempfile import TemporaryDirectory

import cooler
import hictkpy
import numpy as np
import torch
from harness import race, versus, versus_table
from hic_jobs import GENOME, simulate

from coalesce.hic import read_contacts
from collate.hic import ContactWindows

# cooler takes milliseconds for each, so it is not asked for a whole epoch.
WINDOWS_FROM_COOLER = 200


def _as_matrix(item, shape):
    if "coords" in item:
        return torch.zeros(shape).index_put_(tuple(item["coords"].T), item["target"])
    return item["target"][0, : shape[0], : shape[1]]


def _race(case, windows, name, fetch, count=None):
    chosen = np.random.default_rng(0).permutation(len(windows))[:count].tolist()
    regions = ["{chrom}:{start}-{end}".format(**windows[index]["info"]) for index in chosen]

    def check(items, matrices):
        for item, matrix in zip(items, matrices, strict=True):
            np.testing.assert_allclose(_as_matrix(item, matrix.shape), np.nan_to_num(matrix), 1e-6)

    check((windows[index] for index in chosen), map(fetch, regions))
    # As in training, a window is dropped before the next is made.
    peers = {name: lambda: deque(map(fetch, regions), 1)}
    best = race(lambda: deque(map(windows.__getitem__, chosen), 1), peers, check)
    versus(f"{len(chosen):,} of {case}", best, peers)


def _race_all(path):
    file, theirs, contacts = hictkpy.File(path), cooler.Cooler(path), read_contacts(path)
    by_hictk = "hictkpy", lambda region: file.fetch(region).to_numpy()
    # So few that hictkpy's small cache holds them all, which is its best case.
    _race("64 bins, sparse, from the file", ContactWindows(path, 64), *by_hictk, 200)
    for size in (64, 256):
        for form, dense in (("sparse", False), ("dense", True)):
            for place, source in (("the file", path), ("memory", contacts)):
                windows = ContactWindows(source, size, dense=dense)
                _race(f"{size} bins, {form}, from {place}", windows, *by_hictk)
        for form, balance in (("dense", False), ("balanced", True)):
            tiles = ContactWindows(contacts, size, dense=True, balance=balance)
            by_cooler = "cooler", theirs.matrix(balance=balance).fetch, WINDOWS_FROM_COOLER
            _race(f"{size} bins, {form}, from memory", tiles, *by_cooler)


def main(_device):
    versus_table("Windows at 10 kb, in shuffled order")
    with TemporaryDirectory() as folder:
        pairs, ours, theirs = (f"{folder}/{name}" for name in ("in.pairs", "a.cool", "b.cool"))
        simulate(pairs, 10**7, GENOME)
        read_contacts(pairs, bin_size="10kb").balance().save(ours)
        source = cooler.Cooler(ours)
        cooler.create_cooler(theirs, source.bins()[:], source.pixels()[:], ordered=True)
        _race_all(theirs)
