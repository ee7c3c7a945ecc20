"""Each strategy of the CPU kernels forced on and off, on both sides of its threshold."""

from collections.abc import Callable
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np
from harness import race, row, table, times

from coalesce import coalesce
from coalesce._kernels.folds import loops as folds
from coalesce._kernels.runtime import threads
from coalesce._kernels.sorting import buckets, keys, sort, ties
from coalesce._kernels.strategies import carried, hashing, one_table, ordered, ranks
from coalesce._kernels.strategies import few_rows as small
from coalesce._kernels.strategies import table as tables

ROWS = 1 << 22
ALWAYS = 1 << 40


class Switch(NamedTuple):
    """A module's attribute, its values with and without the strategy, and inputs to try."""

    module: Any
    name: str
    on: Any
    off: Any
    varied: str
    points: tuple[int, ...]
    make: Callable


def _uniform(high, rows=ROWS, columns=2):
    return np.random.default_rng(0).integers(high, size=(rows, columns))


def _drawn(distinct, high, rows=ROWS):
    return np.random.default_rng(1).choice(_uniform(high, distinct), rows)


def _with(coords, dtype=np.float32, width=1):
    return coords, np.ones((len(coords), width), dtype)


def _sorted(repeats, rows=ROWS):
    return _with(np.stack(np.divmod(np.arange(rows) // repeats * 9973, 300_000), axis=1))


def _spread_ids(saved_bits):
    return _with(_uniform(1 << 11) << saved_bits)


def _tied(tie_rows):
    coords = _uniform(1 << 62, ROWS // 4)
    # Leading values agree in their high bits only, so that they cannot be ranked.
    coords[:, 0] = coords[np.arange(len(coords)) // tie_rows, 0] ^ (coords[:, 1] & 0xFFF)
    return _with(np.random.default_rng(1).permutation(coords))


def _beside_outlier(bits):
    coords = _uniform(1 << bits)
    coords[0] = 1 << 40
    return _with(coords)


def _nothing(*_):
    return None


def _exact_census(coords, _guess):
    return buckets.Census(keys.find_layout(coords))


def _powers(*exponents):
    return tuple(1 << exponent for exponent in exponents)


def _rows(dtype):
    return lambda rows: _with(_uniform(100_000, rows), dtype)


# fmt: off
SWITCHES = {
    "Direct calls": Switch(
        small, "MAX_ROWS", ALWAYS, 0, "rows", _powers(7, 11, 13, 15),
        lambda rows: _with(_uniform(1000, rows)),
    ),
    "One bucket": Switch(
        buckets, "MAX_UNBUCKETED_ROWS", ALWAYS, 0, "rows", _powers(14, 16, 17, 18),
        _rows(np.float64),
    ),
    "Threads": Switch(
        threads, "MIN_TASK_ROWS", 1 << 15, ALWAYS, "rows", (70_000, *_powers(17, 18, 20)),
        _rows(np.float32),
    ),
    "Ordered": Switch(
        ordered, "find_order", ordered.find_order, _nothing, "repeats", (1, 3), _sorted
    ),
    "Ordered, few rows": Switch(
        ordered, "MIN_ROWS", 0, ALWAYS, "rows", _powers(11, 13, 14, 16),
        lambda rows: _sorted(1, rows),
    ),
    "Guessed layout": Switch(
        buckets, "survey", buckets.survey, _exact_census, "rows", _powers(17, 19, 22),
        _rows(np.float32),
    ),
    "Carried": Switch(
        carried, "coalesce", carried.coalesce, _nothing, "rows", _powers(14, 17, 22),
        lambda rows: _with(_uniform(30_000, rows)),
    ),
    "Carried, from int64": Switch(
        carried, "MIN_CONVERTED_ROWS", 0, ALWAYS, "rows", _powers(17, 18, 22), _rows(np.int64)
    ),
    "One table": Switch(
        one_table, "MAX_KEY_BITS", ALWAYS, 0, "bits", (8, 12, 16, 18, 20),
        lambda bits: _with(_uniform(1 << bits // 2)),
    ),
    "Tables": Switch(
        tables, "MAX_SLOTS_PER_ROW", ALWAYS, 0, "keys a row", (1, 4, 16, 64),
        lambda slots: _with(_uniform(int((slots * ROWS) ** 0.5))),
    ),
    "Hashing": Switch(
        hashing, "MAX_DISTINCT_ROWS", ALWAYS, 0, "distinct rows", _powers(8, 12, 15, 16, 17),
        lambda distinct: _with(_drawn(distinct, 100_000)),
    ),
    "Hashing, dense keys": Switch(
        hashing, "MAX_DISTINCT_DENSE_ROWS", ALWAYS, 0, "distinct rows", _powers(6, 10, 12, 14),
        lambda distinct: _with(_drawn(distinct, 1000)),
    ),
    "Hashing, 2**17 rows": Switch(
        hashing, "MIN_REPEATS", 1, ALWAYS, "repeats", (4, 8, 16, 64),
        lambda repeats: _with(_drawn((1 << 17) // repeats, 100_000, 1 << 17)),
    ),
    "Threads, 64 values a row": Switch(
        threads, "MIN_TASK_ROWS", 1 << 14, ALWAYS, "rows", _powers(13, 14, 15, 17),
        lambda rows: _with(_uniform(1000, rows), width=64),
    ),
    "Threads over columns": Switch(
        folds, "MIN_TASK_ROW_BYTES", 4, ALWAYS, "bytes a row", (64, 128, 256, 1024),
        lambda size: _with(_drawn(4096, 100_000, ROWS // 8), width=size // 4),
    ),
    "Ranks of 62-bit ids": Switch(
        ranks, "MAX_VALUES", ALWAYS, 0, "ids a column", (1 << 12, 1 << 16, 200_000),
        lambda ids: _with(_uniform(1 << 62, ids, 1)[_uniform(ids), 0]),
    ),
    "Ranks": Switch(
        ranks, "MIN_SAVED_BITS", 1, ALWAYS, "bits saved a column", (4, 8, 12, 16, 32), _spread_ids
    ),
    "Merging ties": Switch(
        ties, "MAX_MERGED_ROWS", ALWAYS, 1, "rows a tie", _powers(8, 10, 11, 13), _tied
    ),
    "Cluster split": Switch(
        sort, "MIN_CLUSTER_SHARE", 0, 1, "cluster's bits a column", (18, 24), _beside_outlier
    ),
}
# fmt: on


def _gain(switch, point):
    coords, values = switch.make(point)

    def merging(setting):
        def merge():
            with patch.object(switch.module, switch.name, setting):
                return coalesce(coords, values)

        return merge

    best = race(merging(switch.on), {"off": merging(switch.off)}, np.testing.assert_equal)
    return best["off"] / best["ours"]


def main(_device):
    table("Speed-up from each strategy", "Strategy", "Varied", "Speed-up at each value")
    for name, switch in SWITCHES.items():
        gains = (f"{point:,}: {times(_gain(switch, point))}" for point in switch.points)
        row(name, switch.varied, "; ".join(gains))
