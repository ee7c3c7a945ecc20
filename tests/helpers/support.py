"""Plain references, and access to real data that is not part of the repository."""

import json
import math
import os
import subprocess
import sys
from collections import Counter
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
import torch

from coalesce._common.reductions import REDUCTIONS

ROOT = Path(__file__).parents[2]
DATA = Path(os.environ.get("COALESCE_TEST_DATA", ROOT.parent / "shared" / "data"))
NO_DATA = "the real data sets are absent; set COALESCE_TEST_DATA to their folder"
needs_team = pytest.mark.skipif(
    sys.platform != "linux" or torch.__version__ < "2.10", reason="torch cannot lend its threads"
)

REFERENCE = {
    "sum": sum,
    "mean": lambda items: float(sum(map(Fraction, items)) / len(items)),
    "arbitrary": lambda items: items[0],
    "first": lambda items: items[0],
    "last": lambda items: items[-1],
    "min": min,
    "max": max,
    "prod": math.prod,
    "mode": lambda items: min(Counter(items).items(), key=lambda pair: (-pair[1], pair[0]))[0],
}
DIFFERENTIABLE = {
    "sum": lambda rows: rows.sum(0),
    "mean": lambda rows: rows.mean(0),
    "arbitrary": lambda rows: rows[0],
    "first": lambda rows: rows[0],
    "last": lambda rows: rows[-1],
    "min": lambda rows: rows.amin(0),
    "max": lambda rows: rows.amax(0),
    "prod": lambda rows: rows.prod(0),
}
"""Those that take floats, in torch's own operations on the rows of one group."""
INTEGERS_GIVE = {"sum": torch.int64, "prod": torch.int64, "mean": torch.float64}


def takes(reduce, dtype):
    """Whether a reduction takes a NumPy dtype."""
    kinds = REDUCTIONS[reduce].takes
    return kinds is None or np.dtype(dtype).kind in kinds.letters


def data_file(name):
    if not (DATA / name).exists():
        pytest.skip(NO_DATA)
    return DATA / name


def json_cases(name, keep=lambda case: True):
    """Parameters for the cases in a JSON file, or one skipped parameter without it."""
    if not (DATA / name).exists():
        return [pytest.param(None, marks=pytest.mark.skip(reason=NO_DATA))]
    cases = [case for case in json.loads((DATA / name).read_text())["cases"] if keep(case)]
    return [pytest.param(case, id=case.get("id") or case["file"]) for case in cases]


def peer_cases(*operations):
    return json_cases("graphs/peer_cases.json", lambda case: case["op"] in operations)


def members(coords):
    """Map each distinct row, ascending, to the positions where it occurs."""
    found = {}
    for position, row in enumerate(coords.tolist()):
        found.setdefault(tuple(row), []).append(position)
    return dict(sorted(found.items()))


def reference(coords, values, reduce):
    """Merge with a dictionary. Returns nested lists, the values flattened to `(G, W)`."""
    rows = values.reshape(len(values), math.prod(values.shape[1:])).tolist()
    found = members(coords)
    reduced = [
        [REFERENCE[reduce](column) for column in zip(*(rows[i] for i in positions), strict=True)]
        for positions in found.values()
    ]
    return [list(row) for row in found], reduced


def lidar():
    """Integer points and class labels of the airborne scan."""
    record = np.dtype(
        {"names": ["xyz", "label"], "formats": ["3<i4", "u1"], "offsets": [0, 16], "itemsize": 30}
    )
    records = np.fromfile(data_file("graphs/airborne_classified.las"), record, 25_408, offset=1402)
    return records["xyz"], records["label"]


def assert_equal(actual, expected):
    """Equal values, dtypes and structure, with NaN equal to NaN."""
    torch.testing.assert_close(actual, expected, rtol=0, atol=0, equal_nan=True)


needs_unknown_lengths = pytest.mark.skipif(
    torch.__version__ < "2.13", reason="older compilers cannot pad or split by unknown lengths"
)


def odd_values(shape, dtype):
    """Normal floats, of which a tenth are zeros, infinities, NaN or near overflow."""
    odd = [0.0, -0.0, np.inf, -np.inf, np.nan, -np.nan, 3e38]
    random = np.random.default_rng(0)
    is_odd = random.random(shape) < 0.1
    return np.where(is_odd, random.choice(odd, shape), random.normal(size=shape)).astype(dtype)


def run_script(script, *arguments, **environment):
    done = subprocess.run(
        [sys.executable, "-c", script, *arguments],
        env={**os.environ, **environment},
        capture_output=True,
        text=True,
        timeout=200,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


def check_in_new_process(check, *cases, **environment):
    """Call a test file's function with each case, for settings that Numba reads only once."""
    script = f"""
import runpy, sys
sys.path.append({str(Path(__file__).parent)!r})
from coalesce._kernels.runtime import cold_start

cold_start.end()
check = runpy.run_path({check.__code__.co_filename!r})[{check.__name__!r}]
print(len([check(*case) for case in {cases!r}]))
"""
    assert run_script(script, **environment) == [str(len(cases))]
