"""Runs the snippets of the README and the manual, beside a simulated `sample.pairs.gz`."""

import doctest
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from simulate_pairs import simulate
from support import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCKS = re.compile(r"^```(\w+)\n(.*?)^```", re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_snippets_and_links(page, here):
    text = page.read_text()
    simulate("sample.pairs.gz", 20_000)
    blocks = BLOCKS.findall(text)
    assert all(code.startswith(">>>") for language, code in blocks if language == "python")
    assert not doctest.testfile(str(page), module_relative=False).failed

    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    for line in (
        line for language, code in blocks if language == "sh" for line in code.splitlines()
    ):
        # Commands that install software or need a cluster are covered elsewhere.
        if line.startswith("coalesce ") and "tcp://" not in line:
            subprocess.run(line, shell=True, check=True, env={**os.environ, "PATH": path})

    for target in re.findall(r"\]\(([^)#:]+)(?:#[^)]*)?\)", text):
        assert (page.parent / target).exists(), target
