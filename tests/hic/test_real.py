"""Real files, with the answers of cooler and hictkpy."""

import hashlib
import shutil
import sys

import cooler
import numpy as np
import pytest
from hic_files import ask_hictkpy, pixels_of, run, same_contacts
from support import data_file, json_cases

from coalesce.hic import read_contacts


@pytest.mark.parametrize("case", json_cases("hic/expected.json"))
def test_expected(case, tmp_path):
    folder, options = data_file("hic"), {"bin_size": case["bin_size"]}
    if case.get("chromsizes", "#").endswith(".sizes"):
        options["chromsizes"] = folder / case["chromsizes"]
    if case["file"] == "GM12878.pairs.txt.gz":
        options |= {"columns": case["columns_1based"], "zero_based": not case["position_base"]}
    options["keep_pcr_duplicates"] = "counts the DD" in case.get("note", "")
    if "coarsen" in case.get("operation", ""):
        fine = folder / "dm6.mcool::/resolutions/100000"
        contacts = read_contacts(fine).coarsen(10)
        assert same_contacts(contacts, read_contacts(fine, **options))
    else:
        contacts = read_contacts(folder / case.get("uri", case["file"]), **options)

    contacts.save(tmp_path / "out.tsv")
    assert hashlib.sha256((tmp_path / "out.tsv").read_bytes()).hexdigest() == case["sha256"]
    report, dropped = contacts.report, contacts.report["rows_dropped"]
    assert (report["pixels"], report["contacts"]) == (case["nnz"], case["total"])
    assert len(contacts.bins) == case.get("nbins", len(contacts.bins))
    if "rows" in case:
        assert report["rows_read"] - dropped.pop("pcr_duplicate", 0) == case["rows"]
        assert sum(dropped.values()) == case.get("dropped_unknown_chrom", 0)


def test_the_command_on_4dn_pairs():
    done = run(data_file("hic/test_4dn.pairs.gz"), "--bin-size", "1Mb", "-o", "-")
    assert hashlib.sha256(done.stdout.encode()).hexdigest().startswith("98cbe85c77f301ca")
    assert "32,481 pixels, 60,106 contacts" in done.stderr


def test_any_mix_merges():
    names = ["GM12878.2000kb.coo.txt", "GM12878.2000kb.bg2.gz", "GM12878.2000kb.cool"]
    paths = [data_file(f"hic/{name}") for name in names]
    assert np.array_equal(read_contacts(paths).counts, 3 * read_contacts(paths[-1]).counts)


@pytest.mark.parametrize(
    ("name", "size", "weight"),
    [("yeast.10kb.cool", 10_000, "weight"), ("dm6.mcool", 100_000, "KR")],
)
def test_weights_survive_only_a_plain_conversion(here, name, size, weight):
    path = data_file(f"hic/{name}")
    contacts = read_contacts(path, bin_size=size)
    contacts.save("out.cool")
    theirs = cooler.Cooler(f"{path}::/resolutions/{size}" if "mcool" in name else str(path))
    last = theirs.chromnames[-3]
    expected = theirs.matrix(balance=weight).fetch(last)
    np.testing.assert_array_equal(
        cooler.Cooler("out.cool").matrix(balance=weight).fetch(last), expected
    )

    backwards = dict(reversed(contacts.bins.chromsizes.items()))
    read_contacts(path, bin_size=size, chromsizes=backwards).save("backwards.cool")
    np.testing.assert_array_equal(
        cooler.Cooler("backwards.cool").matrix(balance=weight).fetch(last), expected
    )
    assert not read_contacts([path, path], bin_size=size).weights
    assert not read_contacts(path, bin_size=2 * size).weights
    assert not contacts.coarsen(2).weights


def test_weights_of_a_hic_file(here):
    path = data_file("hic/dm6.hic")
    contacts = read_contacts(path)
    assert same_contacts(contacts, read_contacts(data_file("hic/dm6.mcool"), bin_size="100kb"))
    contacts.save("out.cool")
    # Loading it would put every later fork at risk of a deadlock.
    assert "hictkpy" not in sys.modules
    query = "fetch('chr2L', normalization='ICE').to_numpy()"
    expected = ask_hictkpy(f"hictkpy.File({str(path)!r}, 100_000).{query}")
    found = cooler.Cooler("out.cool").matrix(balance="ICE").fetch("chr2L")
    np.testing.assert_allclose(np.nan_to_num(found), np.nan_to_num(expected), rtol=1e-5)


def test_each_resolution_keeps_its_weights(here):
    shutil.copyfile(data_file("hic/dm6.mcool"), "in.mcool")
    ours, theirs = (f"{name}.mcool::/resolutions/1000000" for name in ("out", "in"))
    weights, _ = cooler.balance_cooler(cooler.Cooler(theirs), store=True)
    assert run("in.mcool", "--bin-size", "100kb,1Mb", "-o", "out.mcool").returncode == 0
    assert pixels_of(ours) == pixels_of(theirs)
    np.testing.assert_array_equal(cooler.Cooler(ours).bins()["weight"][:], weights)


@pytest.mark.parametrize(
    ("name", "size", "message"),
    [
        ("dm6.mcool", None, "resolutions 100000, 1000000; choose with --bin-size"),
        ("dm6.mcool", "150kb", "cannot give a bin size of 150000.*100000, 1000000"),
        ("dm6.hic", "10kb", "cannot give a bin size of 10000.*100000"),
        ("dm6.mcool::/resolutions/5", None, "no matrix at /resolutions/5.*/resolutions/100000"),
        ("GM12878.pairs.txt.gz", "1Mb", "line 1: no known format.*--format or --columns"),
        ("juicer_short.txt", "1Mb", "pass --chromsizes"),
    ],
)
def test_errors_give_the_remedy(name, size, message):
    with pytest.raises(ValueError, match=message):
        read_contacts(data_file("hic") / name, bin_size=size)
