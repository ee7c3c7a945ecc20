"""The command as a process, and its output as cooler and hictkpy read it."""

import gzip
import json
import os
import pty
import resource
import shlex
import signal
import subprocess
import sys
import termios
from contextlib import suppress
from functools import partial
from pathlib import Path

import cooler
import numpy as np
import pytest
from hic_files import COMMAND, HEADER, ask_hictkpy, error_line, pixels_of, run, write, write_cool
from pyarrow import parquet

from coalesce.hic import read_contacts

pytestmark = pytest.mark.usefixtures("here")


def by_hictk(uri):
    table = ask_hictkpy(f"hictkpy.File({uri!r}).fetch(count_type='float').to_df()")
    return list(table.itertuples(index=False, name=None))


def cooler_command(*arguments):
    subprocess.run([Path(sys.executable).with_name("cooler"), *map(str, arguments)], check=True)


def test_equals_cooler_and_balances(simulated):
    done = run(simulated, "--bin-size", "100kb", "-o", "out.cool", "--report", "out.json")
    assert (done.returncode, done.stdout) == (0, "")
    sizes = ";".join(
        f"{name} {size}" for name, size in cooler.Cooler("out.cool").chromsizes.items()
    )
    columns = ["-c1", 2, "-p1", 3, "-c2", 4, "-p2", 5]
    cooler_command(
        "cload", "pairs", *columns, f"{write('sizes', sizes)}:100000", simulated, "theirs.cool"
    )
    expected = pixels_of("theirs.cool")
    assert pixels_of("out.cool") == by_hictk("out.cool") == expected
    for table in ("indexes/bin1_offset", "indexes/chrom_offset", "bins/end"):
        with (
            cooler.Cooler("out.cool").open() as ours,
            cooler.Cooler("theirs.cool").open() as theirs,
        ):
            assert np.array_equal(ours[table], theirs[table])
    assert json.loads(Path("out.json").read_text())["pixels"] == len(expected)
    cooler_command("balance", "-p", 1, "out.cool")
    assert cooler.Cooler("out.cool").bins()["weight"][:].notna().mean() > 0.5


@pytest.mark.parametrize("sizes", [(10_000, 100_000, 1_000_000), (200_000, 500_000)])
def test_mcool(simulated, sizes):
    listed = ",".join(f"{size // 1000}kb" for size in sizes)
    assert (
        run(simulated, "--bin-size", listed, "--memory", "2MB", "-o", "out.mcool").returncode == 0
    )
    assert tuple(ask_hictkpy("hictkpy.MultiResFile('out.mcool').resolutions()")) == sizes
    for size in sizes:
        uri = f"out.mcool::/resolutions/{size}"
        assert pixels_of(uri) == by_hictk(uri) == pixels_of(read_contacts(simulated, bin_size=size))


@pytest.mark.parametrize("rows", ["", "0 1 0.1; 0 1 0.2; 1 1 3e-300; 2 4 7"])
def test_every_output_reads_back_equal(rows):
    options = {"bin_size": 10, "chromsizes": write("sizes", "a 20; b 25"), "format": "coo"}
    contacts = read_contacts(write("in.txt", rows), **options)
    for name in ("out.tsv", "out.tsv.gz", "out.parquet", "out.cool"):
        contacts.save(name)
    expected = pixels_of(contacts)
    printed = run(
        "in.txt", "--bin-size", 10, "--chromsizes", "sizes", "--format", "coo", "-o", "-"
    ).stdout
    assert (
        printed
        == Path("out.tsv").read_text()
        == gzip.decompress(Path("out.tsv.gz").read_bytes()).decode()
    )
    assert [tuple(map(float, line.split("\t"))) for line in printed.splitlines()] == expected
    assert [
        tuple(row.values()) for row in parquet.read_table("out.parquet").to_pylist()
    ] == expected
    assert pixels_of("out.cool") == by_hictk("out.cool") == expected


@pytest.mark.parametrize(
    "genome",
    [
        {"a": 5 * 10**9, "b": 7},
        {"a": 7, **{f"scaffold_{i}": 9 for i in range(9000)}},
    ],
    ids=["long", "many"],
)
def test_unusual_genomes(genome):
    contacts = read_contacts(write("in.txt", "r a 1 a 7"), bin_size="1Mb", chromsizes=genome)
    contacts.save("out.cool")
    assert read_contacts("out.cool").bins == contacts.bins
    assert cooler.Cooler("out.cool").chromsizes.to_dict() == genome
    assert cooler.Cooler("out.cool").matrix(balance=False)[:1, :1] == 1


@pytest.mark.parametrize("output", ["out.cool", "out.scool"])
def test_a_name_that_cooler_cannot_read_is_refused(output):
    pairs = write("in.pairs", "r a 1 a 1", HEADER + "#chromsize: é 7\n")
    assert "not 'é'" in error_line(pairs, "--bin-size", 10, "-o", output)
    assert os.listdir() == ["in.pairs"]


def test_standard_input_summary_and_plot():
    text = "#chromsize: $\\bad{$ 20\nr $\\bad{$ 1 $\\bad{$ 11\nr ! 0 ! 0\n"
    done = run("-", "--bin-size", 10, "-o", "-", "--plot", "map.png", input=text)
    assert done.stdout == "0\t1\t1\n"
    assert done.stderr.endswith(
        "2 rows read, 1 kept, 1 dropped (1 unmapped)\n"
        "1 pixels, 1 contacts, 0.0% of kept rows merged\n"
    )
    assert Path("map.png").read_bytes().startswith(b"\x89PNG")


def test_a_terminal_gets_a_progress_bar(simulated):
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, 80))
    process = subprocess.Popen(
        [*COMMAND, simulated, "--bin-size", "1Mb", "-o", "out.tsv"], stderr=theirs
    )
    os.close(theirs)
    shown = b""
    with suppress(OSError), open(ours, "rb", 0) as terminal:
        while more := terminal.read(4096):
            shown += more
    assert process.wait() == 0
    assert b"reading:   0%" in shown


def test_nothing_is_overwritten_without_force():
    arguments = [write("in.pairs", "r a 1 a 1", HEADER), "--bin-size", 10, "-o", "out.tsv"]
    Path("kept.json").write_text("mine")
    assert "kept.json exists; pass --force" in error_line(*arguments, "--report", "kept.json")
    assert (sorted(os.listdir()), Path("kept.json").read_text()) == (
        ["in.pairs", "kept.json"],
        "mine",
    )
    assert run(*arguments, "--report", "kept.json", "--force").returncode == 0
    assert json.loads(Path("kept.json").read_text())["rows_read"] == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("in.pairs --bin-size 10 -o out.cool", "in.pairs, line 5: position 21"),
        ("absent.pairs --bin-size 10 -o out.cool", "absent.pairs does not exist"),
        ("in.pairs --bin-size 10 --chromsizes absent -o -", "absent: No such file"),
        ("in.pairs -o out.cool", "pass --bin-size"),
        ("in.pairs --bin-size 10,20 -o out.cool", "write a .mcool"),
        ("in.pairs --bin-size 10 -o out.xlsx", "cannot tell the format"),
        ("in.pairs --bin-size 10 -o absent/out.cool", "cannot write absent/out.cool"),
        ("in.pairs --bin-size 10 -o out.cool --tmpdir absent", "tmpdir absent is not a folder"),
        ("in.pairs --bin-size 10 -o out.cool --memory lots", "memory must be a size"),
        ("bad.cool -o out.cool", "bad.cool is not a readable .cool"),
        ("bad.hic -o out.cool", "bad.hic is not a readable .hic"),
    ],
)
def test_errors_are_one_line_and_leave_nothing(arguments, message):
    inputs = [
        write(name, "r a 1 a 1; r a 21 a 1", HEADER) for name in ("bad.cool", "bad.hic", "in.pairs")
    ]
    assert message in error_line(*arguments.split())
    assert sorted(os.listdir()) == inputs


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("-o out.cool", "cannot write out.cool"),
        ("-o out.mcool", "cannot write out.mcool"),
        ("-o out.parquet", "cannot write out.parquet"),
        ("-o out.tsv.gz", "cannot write out.tsv.gz"),
        ("-o out.cool --memory 1MB --tmpdir {here}", "{here}: cannot spill"),
    ],
)
def test_a_full_disk_leaves_nothing(simulated, here, arguments, message):
    # Compiled now, since the limit would stop Numba from saving its cache.
    read_contacts(simulated, bin_size="1kb", memory="1MB")

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000))

    line = error_line(
        simulated, "--bin-size", "1kb", *arguments.format(here=here).split(), preexec_fn=limit
    )
    assert message.format(here=here) in line
    assert not os.listdir()


@pytest.mark.parametrize("output", ["m.mcool", "m.scool"])
@pytest.mark.parametrize("room", [50, 3000, 8000, 20_000, 32_000])
def test_a_disk_that_fills_anywhere_in_a_cool(output, room):
    pairs = write("in.pairs", "r a 1 a 1", HEADER)
    flags = ["--bin-size", "1,2", "--balance"] if output == "m.mcool" else ["--bin-size", 1]
    limit = partial(resource.setrlimit, resource.RLIMIT_FSIZE, (room, room))
    assert f"cannot write {output}" in error_line(pairs, *flags, "-o", output, preexec_fn=limit)
    assert os.listdir() == ["in.pairs"]


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_an_interruption_leaves_nothing(simulated, stop):
    process = subprocess.Popen(
        [*COMMAND, "-", "--bin-size", "1kb", "-o", "out.cool", "--memory", "1MB", "--tmpdir", "."],
        stdin=subprocess.PIPE,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(stop, signal.SIG_DFL),
    )
    # The pipe holds little, so once this returns the command is well under way.
    process.stdin.write(simulated.read_bytes() * 5)
    assert os.listdir()
    process.send_signal(stop)
    assert b"Traceback" not in process.communicate(timeout=100)[1]
    assert process.returncode != 0
    assert not os.listdir()


def test_a_closed_pipe_ends_quietly(simulated):
    command = [*COMMAND, simulated, "--bin-size", "1kb", "-o", "-"]
    process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    assert process.stdout.readline().count(b"\t") == 2
    process.stdout.close()
    assert (process.stderr.read(), process.wait()) == (b"", 0)


@pytest.mark.parametrize(
    "arguments",
    [
        "in.pairs -o out.cool --report in.pairs",
        "in.pairs -o out.cool --plot link.png",
        "in.pairs -o out.cool --report ./sizes",
        "in.cool::/ -o in.cool",
        "- -o out.cool --report in.pairs",
    ],
)
def test_no_output_replaces_an_input(arguments):
    before = Path(write("in.pairs", "r a 1 a 1", HEADER)).read_bytes()
    Path("link.png").symlink_to("in.pairs")
    write_cool("in.cool", [(0, 1, 2)])
    options = ["--bin-size", 10, "--force", "--chromsizes", write("sizes", "a 20; b 25")]
    with open("in.pairs") as stdin:
        assert "is also an input" in error_line(*arguments.split(), *options, stdin=stdin)
    assert Path("in.pairs").read_bytes() == before


@pytest.mark.parametrize(("name", "start"), [("m.pdf", b"%PDF"), ("m.SVG", b"<?xml")])
def test_a_plot_has_the_format_of_its_name(name, start):
    pairs = write("in.pairs", "r a 1 a 1", HEADER)
    run(pairs, "--bin-size", 10, "-o", "out.cool", "--plot", name)
    assert Path(name).read_bytes().startswith(start)
    refused = error_line(pairs, "--bin-size", 10, "-o", "-", "--plot", "m.jpg")
    assert "m.jpg; end its name in .png" in refused


def test_gzip_on_standard_input_gets_advice_that_works():
    Path("in.gz").write_bytes(gzip.compress(f"{HEADER}r a 1 a 1\n".encode()))
    with open("in.gz") as stdin:
        assert "gzip -dc FILE |" in error_line("-", "--bin-size", 10, "-o", "-", stdin=stdin)
    command = f"gzip -dc in.gz | {shlex.join(COMMAND)} - --bin-size 10 -o -"
    assert subprocess.check_output(command, shell=True) == b"0\t0\t1\n"


def test_no_room_for_a_thread_gives_no_traceback(simulated):
    script = (
        "import threading; from coalesce.cli import main; threading.stack_size(1 << 62); main()"
    )
    arguments = ["contacts", simulated, "--bin-size", "1Mb", "-o", "out.cool", "--threads", "2"]
    done = subprocess.run(
        [sys.executable, "-c", script, *arguments], capture_output=True, text=True
    )
    assert (done.returncode, len(done.stderr.splitlines())) == (0, 3), done.stderr
