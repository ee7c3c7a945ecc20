"""What other tools keep beside the pixels, and what they make of ours."""

import cooler
import h5py
import numpy as np
import pandas as pd
import pytest
from hic_files import GENOME, ask_hictkpy, pixels_of, run, write_cool, write_hic
from support import data_file

from coalesce.hic import open_contacts, read_contacts

pytestmark = pytest.mark.usefixtures("here")


@pytest.mark.parametrize(("version", "value"), [("0.4.2", 1), ("0.5.0", 64), ("0.10.0", 64)])
def test_old_releases_of_hic2cool_stored_multipliers(version, value):
    with h5py.File(write_cool("in.cool", [(0, 1, 8)], {"a": 20}), "r+") as file:
        file["bins/KR"], file.attrs["generated-by"] = [0.5, 0.25], f"hic2cool-{version}"
    read_contacts("in.cool").save("out.cool")
    for path in ("in.cool", "out.cool"):
        assert open_contacts(path).fetch("a", balance="KR")[1].tolist() == [value] * 2
    assert cooler.Cooler("out.cool").matrix(balance="KR")[:][0, 1] == value


def test_juicers_weights_as_cooler_and_hictk_apply_them():
    for source, name in [("dm6.hic", "ICE"), ("dm6.mcool", "SCALE"), ("dm6.mcool", "KR")]:
        source = data_file(f"hic/{source}")
        read_contacts(source, bin_size="100kb").save("out.cool", force=True)
        original, by_hictk = ask_hictkpy(
            f"[hictkpy.File(path, 100_000).fetch('chr2L', normalization={name!r}).to_numpy() "
            f"for path in ({str(source)!r}, 'out.cool')]"
        )
        by_cooler = cooler.Cooler("out.cool").matrix(balance=name).fetch("chr2L")
        for found in (by_hictk, by_cooler):
            np.testing.assert_allclose(*map(np.nan_to_num, (found, original)), rtol=1e-5)


def test_hictks_name_for_the_assembly():
    write_hic("in.cool", [(0, 1, 2)], kind="cooler", assembly="toy1")
    for flags, name in (([], "toy1"), (["--assembly", "toy2"], "toy2")):
        run("in.cool", "-o", "out.cool", "--force", *flags)
        info = cooler.Cooler("out.cool").info
        assert (info["assembly"], info["genome-assembly"]) == (name, name)


def test_an_mcool_with_numbered_levels():
    write_cool("old.mcool::/0", [(0, 0, 7)], bin_size=20)
    write_cool("old.mcool::/1", [(0, 1, 2)], mode="a")
    assert pixels_of(read_contacts("old.mcool", bin_size=10)) == [(0, 1, 2)]
    assert pixels_of(read_contacts("old.mcool", bin_size=40)) == [(0, 0, 7)]
    run("old.mcool", "-o", "new.mcool")
    assert pixels_of("new.mcool::/resolutions/20") == [(0, 0, 7)]


def test_no_total_outlives_its_pixels():
    with h5py.File(write_cool("in.cool", [(0, 1, 155), (2, 2, 45)]), "r+") as file:
        file.attrs.update(cis=200, n_contacts=200, replicate=2)
    whole, edited = read_contacts("in.cool"), read_contacts("in.cool")
    edited.counts[0] = 1
    changed = whole.downsample(20), edited, read_contacts("in.cool", chromsizes={"a": 20})
    for contacts in (whole, whole.coarsen(2), *changed):
        contacts.save("out.cool", force=True)
        info, expected = cooler.Cooler("out.cool").info, None if contacts in changed else 200
        assert (info.get("cis"), info.get("n_contacts"), info["replicate"]) == (
            expected,
            expected,
            2,
        )


def test_further_columns():
    bins = cooler.binnify(pd.Series(GENOME), 10)
    bins = bins.assign(size=range(5), gc_content=np.linspace(0.3, 0.5, 5))
    pixels = pd.DataFrame({"bin1_id": [0], "bin2_id": [1], "count": [2], "fdr": [0.1]})
    cooler.create_cooler("in.cool", bins, pixels, columns=["count", "fdr"])
    with h5py.File("in.cool", "r+") as file:
        file["bins/state"] = list("ABBAB")
    assert "not copied: fdr" in run("in.cool", "-o", "out.cool").stderr
    (contacts := read_contacts("in.cool")).save("saved.cool")
    assert not contacts.weights
    assert contacts.multipliers("gc_content").tolist() == bins.gc_content.tolist()
    for path in ("out.cool", "saved.cool"):
        ours, theirs = (cooler.Cooler(one).bins()[:] for one in (path, "in.cool"))
        pd.testing.assert_frame_equal(ours, theirs)
    contacts.coarsen(2).save("coarse.cool")
    assert list(cooler.Cooler("coarse.cool").bins()[:]) == ["chrom", "start", "end"]
