"""Times contenders in turns, measures whole processes, and prints Markdown tables."""

import os
import subprocess
import sys
import time

import torch

# Short rounds let every contender meet the same spells of noise on a shared host.
ROUND_SECONDS, RACE_SECONDS = 0.05, 2
MIN_ROUNDS, MAX_ROUNDS = 3, 30


def _wait_for_device():
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()


def seconds(function):
    start = time.perf_counter()
    result = function()
    _wait_for_device()
    elapsed = time.perf_counter() - start
    del result
    return elapsed


def race(ours, peers, check, extras=None, always_twice=False):
    """Return the best seconds of `ours`, each of `peers` and each of `extras`.

    After a warm-up, in which `check(ours(), peer())` must pass for each peer, all contenders take
    turns and run equally often. A turn has two calls or more, unless the race is slow.
    """
    expected = ours()
    for peer in peers.values():
        check(expected, peer())
    del expected
    for extra in (extras or {}).values():
        extra()
    contenders = {"ours": ours, **peers, **(extras or {})}
    best = {name: seconds(function) for name, function in contenders.items()}
    together = sum(best.values())
    # A turn's first call pays for what the last contender left, such as spinning threads.
    is_slow = together > RACE_SECONDS / 2 and not always_twice
    repeats = 1 if is_slow else max(2, int(ROUND_SECONDS / together))
    rounds = min(max(int(RACE_SECONDS / (repeats * together)), MIN_ROUNDS), MAX_ROUNDS)
    for _ in range(rounds - (repeats == 1)):
        for name, function in contenders.items():
            best[name] = min(best[name], *(seconds(function) for _ in range(repeats)))
    return best


def close(ours, theirs):
    # Peers add up in float32, which drifts on long groups.
    torch.testing.assert_close(ours, theirs, rtol=2e-3, atol=1e-4, check_dtype=False)


_MEASURE = """
import os, subprocess, sys, time
start = time.perf_counter()
child = subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL)
_, status, usage = os.wait4(child.pid, 0)
print(time.perf_counter() - start, usage.ru_maxrss * 1024)
sys.exit(os.waitstatus_to_exitcode(status))
"""


def process(*command):
    """Return a command's seconds and peak resident bytes."""
    # Through a small parent, since a child's peak starts at the size of its parent.
    done = subprocess.run(
        [sys.executable, "-c", _MEASURE, *map(str, command)], capture_output=True, text=True
    )
    if done.returncode:
        raise RuntimeError(done.stderr)
    elapsed, peak = map(float, done.stdout.split())
    return elapsed, peak


def script_numbers(script, *arguments, **environment):
    """Run Python source in a new process, and return the numbers that it prints."""
    output = subprocess.check_output(
        [sys.executable, "-c", script, *arguments],
        # An installed package has bytecode, and a checkout gets it only if Python may write it.
        env={**os.environ, "PYTHONDONTWRITEBYTECODE": "", **environment},
        cwd=os.path.dirname(__file__),
    )
    return [float(word) for word in output.split()]


def ms(elapsed):
    return f"{elapsed * 1e3:.3g}" if elapsed < 0.1 else f"{elapsed * 1e3:.0f}"


def times(ratio):
    return f"{ratio:.1f}x" if ratio >= 2 else f"{ratio:.2f}x"


def table(title, *columns):
    print(f"\n### {title}\n")
    row(*columns)
    print("|" + "---|" * len(columns))


def row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def versus_table(title, *more):
    table(title, "Case", "Ours, ms", "Fastest peer", "Its ms", "Speed-up", *more)


def versus(case, best, peers, *more):
    """Print a row of a `versus_table`, and return the speed-up over the fastest peer."""
    fastest = min(peers, key=best.get)
    ratio = best[fastest] / best["ours"]
    row(case, ms(best["ours"]), fastest, ms(best[fastest]), times(ratio), *more)
    return ratio
