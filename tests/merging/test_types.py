"""What editors and type checkers are told."""

import subprocess
import sys

import pytest
from support import ROOT

PROGRAM = """
from typing import Any, assert_type

from numpy.typing import NDArray
from torch import Tensor

import coalesce

def merge(tensor: Tensor, array: NDArray[Any]) -> None:
    assert_type(coalesce.coalesce(tensor), tuple[Tensor, None])
    assert_type(coalesce.coalesce(array, array), tuple[NDArray[Any], NDArray[Any]])
    assert_type(coalesce.coalesce_edges(tensor, {"w": tensor})[1], dict[str, Tensor])
    assert_type(coalesce.group(array).counts, NDArray[Any])
    assert_type(coalesce.voxelize(tensor, 1).reduce(tensor, "max"), Tensor)
    coalesce.group(tensor, backend="cuda")  # type: ignore[arg-type]
    coalesce.group(tensor).reduce(tensor, "add")  # type: ignore[arg-type]
"""


@pytest.mark.slow
def test_results_are_typed_as_their_inputs():
    pytest.importorskip("mypy")
    options = ["--config-file=", "--warn-unused-ignores", "--follow-imports=silent"]
    command = [
        sys.executable,
        "-m",
        "mypy",
        *options,
        "--cache-dir=.mypy_cache/user",
        "-c",
        PROGRAM,
    ]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
