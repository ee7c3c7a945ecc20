"""Ladders of resolutions, the flags of balancing, and `.bg2`, beside cooler's own commands."""

import gzip
from pathlib import Path

import cooler
import numpy as np
import pytest
from click.testing import CliRunner
from cooler.cli import cli
from hic_files import convert, write
from simulate_pairs import simulate

from coalesce.hic import read_contacts


def by_cooler(command):
    result = CliRunner().invoke(cli, command.split(), catch_exceptions=False)
    assert result.exit_code == 0, result.output


@pytest.fixture
def sample(here):
    simulate("in.pairs", 20_000, {"a": 5_000_000, "b": 8_000_000})
    return lambda size: convert(f"in.pairs --bin-size {size} -o in.cool")


@pytest.mark.parametrize(
    ("ours", "theirs"), [("1kbN", "1000N"), ("4DN", "4DN"), ("1kb,3kbn", "3000N")]
)
def test_ladders(sample, ours, theirs):
    sample("1kb")
    convert(f"in.pairs --bin-size {ours} -o ours.mcool")
    by_cooler(f"zoomify -r {theirs} -o theirs.mcool in.cool")
    levels = cooler.fileops.list_coolers("theirs.mcool")
    assert cooler.fileops.list_coolers("ours.mcool") == levels
    one, other = (
        cooler.Cooler(f"{name}.mcool::{levels[-1]}").pixels()[:] for name in ("ours", "theirs")
    )
    assert one.equals(other)


@pytest.mark.parametrize(
    "flags", ["--cis-only", "--blacklist bad.bed", "--cis-only --blacklist bad.bed"]
)
def test_balancing(sample, flags):
    sample("100kb")
    write("bad.bed", "a 150000 300000;a 250000 300001;b 7999999 8000000")
    convert(f"in.cool --balance {flags} -o ours.cool")
    by_cooler(f"balance {flags} -p 1 in.cool")
    ours, theirs = (cooler.Cooler(name).bins()["weight"][:] for name in ("ours.cool", "in.cool"))
    np.testing.assert_allclose(ours, theirs, rtol=1e-6)


def test_blacklists_in_python(sample):
    sample("100kb")
    contacts = read_contacts("in.cool")

    def masked(blacklist):
        return np.flatnonzero(
            np.isnan(contacts.balance(mad_max=0, blacklist=blacklist).multipliers())
        ).tolist()

    assert (
        masked(["a:150kb-300kb"]) == masked(write("bad.bed", "a 150000 300000;chrY 0 5")) == [1, 2]
    )
    assert masked(write("bad.bed", "")) == []
    for rows, message in (
        ("a 0 5;chrB 0 5", "names 'chrB'"),
        ("x 0 5", "names 'x'"),
        ("a 0 5000001", "beyond a"),
    ):
        with pytest.raises(ValueError, match=message):
            masked(write("bad.bed", rows))


def test_pixels_with_their_coordinates(sample):
    sample("300kb")
    convert("in.cool -o ours.bg2.gz")
    read_contacts("in.cool").save("ours.bg2")
    by_cooler("dump --join -o theirs.bg2 in.cool")
    expected = Path("theirs.bg2").read_bytes()
    assert (
        gzip.decompress(Path("ours.bg2.gz").read_bytes())
        == Path("ours.bg2").read_bytes()
        == expected
    )
