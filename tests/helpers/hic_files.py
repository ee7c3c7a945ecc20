"""Small Hi-C files, and the command run as users run it."""

import json
import pickle
import subprocess
import sys
from pathlib import Path

import cooler
import numpy as np
import pandas as pd
from click.testing import CliRunner

from coalesce.cli import main

GENOME = {"a": 20, "b": 25}
HEADER = "## pairs format v1.0\n#chromsize: a 20\n#chromsize: b 25\n"
COMMAND = [sys.executable, "-m", "coalesce", "contacts"]


def write(name, rows, header=""):
    """Write rows given with `;` between lines and spaces between fields, as tabs."""
    with open(name, "w") as file:
        file.write(
            header + "".join("\t".join(row.split()) + "\n" for row in rows.split(";") if row)
        )
    return name


def write_cool(name, pixels, genome=GENOME, bin_size=10, **options):
    bins = cooler.binnify(pd.Series(genome), bin_size)
    table = pd.DataFrame(pixels, columns=["bin1_id", "bin2_id", "count"])
    cooler.create_cooler(name, bins, table, dupcheck=False, ordered=True, **options)
    return name


def pixels_of(source):
    """List `(bin1, bin2, count)` of `Contacts`, or of a file as cooler reads it."""
    if isinstance(source, str):
        return list(cooler.Cooler(source).pixels()[:].itertuples(index=False, name=None))
    return list(zip(*source.coords.T.tolist(), source.counts.tolist(), strict=True))


def same_contacts(one, other):
    return (
        np.array_equal(one.coords, other.coords)
        and np.array_equal(one.counts, other.counts)
        and one.bins == other.bins
    )


def run(*arguments, **options):
    return subprocess.run(
        [*COMMAND, *map(str, arguments)], capture_output=True, text=True, timeout=200, **options
    )


def convert(command):
    """Run the command in this process, which is quicker, and return its report."""
    result = CliRunner().invoke(
        main, ["contacts", *command.split(), "--force", "--report", "report.json"]
    )
    if result.exit_code:
        raise ValueError(result.output) from result.exception
    return json.loads(Path("report.json").read_text())


def error_line(*arguments, **options):
    """Run a command that must fail with a single line, and return that line."""
    done = run(*arguments, **options)
    assert done.returncode == 1, done.stderr
    (line,) = done.stderr.splitlines()
    return line


def ask_hictkpy(expression):
    """Evaluate in another process: once hictkpy is loaded, forked workers can deadlock."""
    script = f"import hictkpy, pickle, sys; sys.stdout.buffer.write(pickle.dumps({expression}))"
    return pickle.loads(subprocess.check_output([sys.executable, "-c", script]))


def write_hic(name, pixels, genome=GENOME, bin_size=10, kind="hic", **options):
    """Write with hictkpy, in another process. `bin_size` may be a list, and `kind` `cooler`."""
    table = pd.DataFrame(pixels, columns=["bin1_id", "bin2_id", "count"]).to_dict("list")
    script = (
        "import hictkpy, pandas, pickle, sys\n"
        f"writer = hictkpy.{kind}.FileWriter({name!r}, {genome!r}, {bin_size}, **{options})\n"
        "writer.add_pixels(pandas.DataFrame(pickle.load(sys.stdin.buffer)))\n"
        "writer.finalize()"
    )
    subprocess.run([sys.executable, "-c", script], input=pickle.dumps(table), check=True)
    return name
