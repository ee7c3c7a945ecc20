"""Runs each page's code from top to bottom, in a folder with a simulated `sample.pairs.gz`."""

import doctest
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from simulate_pairs import simulate
from support import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
BLOCKS = re.compile(r"^```(python|sh|console)\n(.*?)^```", re.MULTILINE | re.DOTALL)
# These install software or need a cluster, and are covered elsewhere.
NOT_RUN = re.compile(r"^make |tls://", re.MULTILINE)


def shell(script):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(
        ["bash", "-ec", script], capture_output=True, text=True, env={**os.environ, "PATH": path}
    )
    assert done.returncode == 0, done.stderr
    return done.stdout + done.stderr


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if BLOCKS.search(page.read_text())],
    ids=lambda page: str(page.relative_to(ROOT)),
)
def test_the_code_gives_what_is_shown(page, here):
    simulate("sample.pairs.gz", 50_000, raw=True)
    (here / "examples").symlink_to(ROOT / "examples")
    names = {"__name__": "__main__"}
    for language, code in BLOCKS.findall(page.read_text()):
        if code.startswith(">>>"):
            examples = doctest.DocTestParser().get_doctest(code, names, page.name, None, 0)
            report = []
            doctest.DocTestRunner().run(examples, out=report.append, clear_globs=False)
            assert not report, "".join(report)
            names = examples.globs
        elif language == "python":
            exec(code, names)
        elif language == "console":
            command, shown = re.split(r"(?<!\\)\n", code.removeprefix("$ "), maxsplit=1)
            assert shell(command) == shown
        elif not NOT_RUN.search(code):
            shell(code)
