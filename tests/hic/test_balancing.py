"""Weights equal those of `cooler balance`."""

import cooler
import h5py
import numpy as np
import pytest
from hic_files import error_line, run
from support import data_file

from coalesce.hic import Bins, Contacts, read_contacts

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
SETTINGS = [
    {},
    {"cis_only": True},
    {"ignore_diags": 0, "mad_max": 0, "min_nnz": 0},
    {"ignore_diags": 5, "mad_max": 1, "min_nnz": 40, "tol": 1e-9},
]


def assert_as_cooler(uri, **settings):
    weights, stats = cooler.balance_cooler(cooler.Cooler(uri), **settings)
    path, _, group = uri.partition("::")
    with h5py.File(path) as file:
        ours = file[group or "/"]["bins/weight"]
        np.testing.assert_allclose(ours[:], weights, rtol=1e-9)
        assert ours.attrs.keys() == stats.keys()
        for key, value in stats.items():
            np.testing.assert_allclose(ours.attrs[key], value, rtol=1e-6, atol=1e-15, err_msg=key)


@pytest.mark.parametrize("settings", SETTINGS, ids=str)
def test_simulated(here, simulated, settings):
    if settings.get("ignore_diags") == 0:
        pytest.importorskip("cooler", "0.11", "older ones count the main diagonal twice")
    contacts = read_contacts(simulated, bin_size="200kb")
    contacts.balance(**settings).save("out.cool")
    assert not contacts.weights
    assert_as_cooler("out.cool", **settings)


@pytest.mark.filterwarnings("ignore:.*(converged|masked|Iteration)")
@pytest.mark.parametrize("settings", SETTINGS[:2], ids=str)
@pytest.mark.parametrize(
    "name", ["yeast.10kb.cool", "GM12878.2000kb.cool", "dm6.mcool::/resolutions/100000"]
)
@pytest.mark.slow
def test_real(here, name, settings):
    file, *group = name.split("::")
    read_contacts("::".join([str(data_file("hic") / file), *group])).balance(**settings).save(
        "out.cool"
    )
    assert_as_cooler("out.cool", **settings)


def test_every_resolution_at_any_budget(here, simulated):
    for memory in ("1GB", "200kB"):
        flags = f"--bin-size 100kb,250kb --balance --memory {memory} -o {memory}.mcool"
        assert run(simulated, *flags.split()).returncode == 0
    for size in (100_000, 250_000):
        uris = [f"{memory}.mcool::/resolutions/{size}" for memory in ("1GB", "200kB")]
        assert_as_cooler(uris[1])
        np.testing.assert_array_equal(*(read_contacts(uri).weights["weight"] for uri in uris))


def test_new_weights_replace_only_their_namesake(here, simulated):
    contacts = read_contacts(simulated, bin_size="1Mb")
    contacts.weights.update(KR=np.full(len(contacts.bins), 2.0), weight=np.ones(len(contacts.bins)))
    contacts.save("in.cool")
    assert run("in.cool", "--balance", "-o", "out.cool").returncode == 0
    assert_as_cooler("out.cool")
    assert set(read_contacts("out.cool").weights["KR"]) == {2}


def test_warnings(here, simulated):
    contacts = read_contacts(simulated, bin_size="1Mb")
    with pytest.warns(UserWarning, match="not converged in 1 iterations"):
        contacts.balance(max_iters=1).save("out.cool")
    with h5py.File("out.cool") as file:
        assert not file["bins/weight"].attrs["converged"]
    with pytest.warns(UserWarning, match="masked every bin"):
        assert np.isnan(contacts.balance(min_nnz=10**6).multipliers()).all()


@pytest.mark.parametrize(
    "settings", [{"ignore_diags": -1}, {"min_nnz": 1.5}, {"tol": np.nan}, {"max_iters": 0}], ids=str
)
def test_bad_settings_are_named(settings):
    contacts = Contacts([[0, 1]], [1], Bins({"a": 20}, 10), {})
    with pytest.raises(ValueError, match=next(iter(settings))):
        contacts.balance(**settings)


def test_what_cannot_be_balanced(here, simulated):
    with pytest.raises(ValueError, match="negative values"):
        Contacts([[0, 1]], [-0.5], Bins({"a": 20}, 10), {}).balance()
    assert ".cool" in error_line(simulated, "--bin-size", "1Mb", "--balance", "-o", "out.tsv")


def from_dense(upper):
    coords = np.argwhere(np.triu(upper))
    return Contacts.from_pixels(coords, upper[tuple(coords.T)], Bins({"a": len(upper)}, 1))


def row_sums(upper, balanced):
    weights = balanced.multipliers()
    matrix = np.triu(upper, 2) + np.triu(upper, 2).T
    return (matrix @ np.nan_to_num(weights) * weights)[~np.isnan(weights)]


@pytest.mark.parametrize("scale", [1e-4, 1e-30])
def test_small_counts_are_balanced_too(scale):
    rng = np.random.default_rng(0)
    bias = rng.uniform(0.5, 2, 100)
    upper = rng.poisson(20 * np.outer(bias, bias)) * scale
    np.testing.assert_allclose(row_sums(upper, from_dense(upper).balance()), 1, atol=0.01)


def unbalanceable():
    upper = np.zeros((42, 42))
    upper[:10, 12:] = 1
    return upper


def too_sparse():
    distance = abs(np.arange(1500) - np.arange(1500)[:, None])
    return np.random.default_rng(0).poisson(0.5 / (distance + 1))


@pytest.mark.parametrize(
    ("make", "settings"),
    [
        (unbalanceable, {}),
        (too_sparse, {"max_iters": 3000}),
        (too_sparse, {}),
    ],
)
def test_rows_that_cannot_be_balanced_are_masked(here, make, settings):
    with pytest.warns(UserWarning, match="has not converged") as caught:
        balanced = from_dense(upper := make()).balance(**settings)
    assert len(caught) == 1
    assert (balanced.weights["weight"] != 0).all()
    np.testing.assert_allclose(row_sums(upper, balanced), 1, atol=0.1001)
    balanced.save("out.cool")
    with h5py.File("out.cool") as file:
        assert not file["bins/weight"].attrs["converged"]


def test_too_many_bins_for_the_memory_are_refused_at_once(here):
    (here / "in.pairs").write_text("#chromsize: a 3100000000\nr a 1 a 1\n")
    flags = "in.pairs --balance --bin-size 100 --memory 200MB -o out.cool"
    assert "31,000,000 bins needs --memory 1984MB" in error_line(*flags.split())


def test_bins_whose_partners_are_all_masked():
    star = Contacts.from_pixels([[0, k] for k in range(2, 14)], [1] * 12, Bins({"a": 1400}, 100))
    with pytest.warns(UserWarning, match="masked every bin"):
        assert np.isnan(star.balance().multipliers()).all()
