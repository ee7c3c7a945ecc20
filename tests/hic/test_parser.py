import os
import subprocess
import sys

import parser_fuzz

CHECKED = {**os.environ, "NUMBA_BOUNDSCHECK": "1"}


def test_random_lines_are_read_as_plain_python_reads_them():
    command = [sys.executable, parser_fuzz.__file__, "0", "1000"]
    sound, faulty = map(int, subprocess.check_output(command, env=CHECKED).split())
    assert sound > 10_000
    assert faulty > 1000


def test_the_bounds_checks_see_a_load_beyond_the_text():
    script = (
        "import numpy; from coalesce.hic._read.text import spans\n"
        "spans.as_names(numpy.ones(4, 'u1'), numpy.array([2]))"
    )
    done = subprocess.run([sys.executable, "-c", script], env=CHECKED, capture_output=True)
    assert b"IndexError" in done.stderr
