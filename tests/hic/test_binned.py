"""Binned inputs and outputs, on files that cooler and hictkpy make for the test."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hic_files import pixels_of, run, write_cool, write_hic

from coalesce.hic import read_contacts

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
