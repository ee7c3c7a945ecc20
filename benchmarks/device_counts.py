"""Counts operations and waits on a stand-in device, beside the lines that a careful user writes.

Setting that device up changes torch for good, so this runs in a process of its own.
"""

import subprocess
import sys
from pathlib import Path


def main(_device):
    subprocess.run([sys.executable, __file__], check=True)


if __name__ == "__main__":
    sys.path.append(str(Path(__file__).parents[1] / "tests" / "helpers"))
    from counted import CASES, count
    from harness import row, table

    table("Operations; waits", "Call", "Ours", "By hand", "Ours, backward", "By hand, backward")
    for name, case in CASES.items():
        ours, theirs = (count(call, 10_000) for call in case[:2])
        counts = [one for both in zip(ours, theirs, strict=True) for one in both]
        row(name, *(f"{len(one.operations)}; {one.waits}" if one else "" for one in counts))
