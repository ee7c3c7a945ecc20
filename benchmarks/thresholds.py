"""Each strategy of the CPU kernels forced on and off, on both sides of its threshold."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from harness import race, row, table, times
from workloads import contacts

from coalesce._common.reductions import SUM
from coalesce._kernels import merge
from coalesce._kernels.folds.reduce import reduce_groups
from coalesce._kernels.labels import label_ids
from coalesce._kernels.runtime.threads import thread_limit
from coalesce._kernels.sorting.sort import as_runs
from coalesce._kernels.tuning import Tuning

ROWS = 1 << 22
ALWAYS = 1 << 40


def _merge(coords, values, tuning):
    return merge(coords, [(values, SUM)], tuning=tuning)[:2]


def _merge_without_team(coords, values, tuning):
    return _merge(coords, values, replace(tuning, max_few_team_rows=0))


def _merge_on_one_thread(coords, values, tuning):
    with thread_limit(1):
        return _merge(coords, values, tuning)


def _group(coords, _values, tuning):
    return merge(coords, wants_grouping=True, tuning=tuning).grouping.indices()


def _reduce_by_id(coords, values, tuning):
    return reduce_groups(label_ids(coords[:, 0], int(coords.max()) + 1, tuning), values, SUM)


def _sort_ids(coords, _values, tuning):
    return as_runs(label_ids(coords[:, 0], len(coords) // 10, tuning)).size


class Switch(NamedTuple):
    """A field of `Tuning`, its values with and without a strategy, and inputs to try."""

    field: str
    on: Any
    off: Any
    varied: str
    points: tuple[int, ...]
    make: Callable
    run: Callable = _merge


def _uniform(high, rows=ROWS, columns=2):
    return np.random.default_rng(0).integers(high, size=(rows, columns))


def _drawn(distinct, high, rows=ROWS):
    return np.random.default_rng(1).choice(_uniform(high, distinct), rows)


def _with(coords, dtype=np.float32, width=1):
    return coords, np.ones((len(coords), width), dtype)


def _sorted(rows):
    return _with(np.stack(np.divmod(np.arange(rows) * 9973, 300_000), axis=1))


def _spread_ids(saved_bits):
    return _with(_uniform(1 << 11) << saved_bits)


def _tied(tie_rows):
    coords = _uniform(1 << 62, ROWS // 4)
    # Leading values agree in their high bits only, so that they cannot be ranked.
    coords[:, 0] = coords[np.arange(len(coords)) // tie_rows, 0] ^ (coords[:, 1] & 0xFFF)
    return _with(np.random.default_rng(1).permutation(coords))


def _powers(*exponents):
    return tuple(1 << exponent for exponent in exponents)


def _rows(dtype):
    return lambda rows: _with(_uniform(100_000, rows), dtype)


# fmt: off
SWITCHES = {
    "`few_rows`": Switch(
        "max_few_rows", ALWAYS, 0, "rows", _powers(7, 13), _rows(np.float32)
    ),
    "`few_rows`, on one thread": Switch(
        "max_few_lone_rows", ALWAYS, 0, "rows", (160_000, *_powers(18, 19)), _rows(np.float32),
        _merge_on_one_thread,
    ),
    "`few_rows`, on torch's threads": Switch(
        "max_few_team_rows", ALWAYS, 0, "rows", _powers(18, 19, 20), _rows(np.float32), _group
    ),
    "Torch's threads in `few_rows`": Switch(
        "min_team_task_rows", 1 << 10, ALWAYS, "rows", _powers(13, 15, 16), _rows(np.float32)
    ),
    "`ordered`": Switch(
        "min_sampled_rows", 0, ALWAYS, "rows", _powers(14, 15, 16, 22), _sorted
    ),
    "`table`": Switch(
        "max_table_slots_per_row", ALWAYS, 0, "slots a row", (1, 4, 16),
        lambda slots: _with(_uniform(int((slots * ROWS) ** 0.5))),
    ),
    "`table`, unsplit": Switch(
        "max_unsplit_table_bits", ALWAYS, 0, "bits", (8, 12, 16, 18, 20),
        lambda bits: _with(_uniform(1 << bits // 2)),
    ),
    "`hashing`": Switch(
        "max_hashed_rows", ALWAYS, 0, "distinct rows", _powers(8, 12, 13, 14, 15, 16),
        lambda distinct: _with(_drawn(distinct, 100_000)),
    ),
    "`hashing`, 262,144 rows without torch's threads": Switch(
        "min_hashed_repeats", 1, ALWAYS, "repeats", (16, 32, 64, 256),
        lambda repeats: _with(_drawn((1 << 18) // repeats, 100_000, 1 << 18)), _merge_without_team,
    ),
    "`ranks`": Switch(
        "min_ranked_saving", 1, ALWAYS, "bits saved a column", (4, 8, 12, 16, 32), _spread_ids
    ),
    "`ranks`, 62-bit ids": Switch(
        "max_ranked_values", ALWAYS, 0, "ids a column", (1 << 12, 1 << 16, 200_000),
        lambda ids: _with(_uniform(1 << 62, ids, 1)[_uniform(ids), 0]),
    ),
    "`carried`": Switch(
        "disabled", (), ("carried",), "rows", _powers(20, 22),
        lambda rows: _with(_uniform(30_000, rows)),
    ),
    "`carried`, from int64": Switch(
        "min_converted_rows", 0, ALWAYS, "rows", _powers(20, 22), _rows(np.int64)
    ),
    "`table`, from int64": Switch(
        "min_converted_rows", 0, ALWAYS, "rows", _powers(18, 22),
        lambda rows: _with(_uniform(int(rows**0.5), rows), np.int64),
    ),
    "Digits of 14 bits, against 11": Switch(
        "max_digit_bits", 14, 11, "contacts", (10_000, 100_000, 10_000_000),
        lambda rows: _with(np.asarray(contacts(rows, 300_000))),
    ),
    "256 buckets at least": Switch(
        "cheap_bucket_bits", 8, 0, "rows", (700_000, 1_000_000),
        lambda rows: _with(_uniform(300_000, rows)),
    ),
    "Merge-sorting ties": Switch(
        "max_merge_sorted_tie", ALWAYS, 1, "rows a tie", _powers(8, 10, 11, 13), _tied
    ),
    "Ids folded unsorted": Switch(
        "max_unsorted_totals", ALWAYS, 0, "groups", _powers(10, 16, 18, 20),
        lambda size: _with(_uniform(size, 4 * size, 1)), _reduce_by_id,
    ),
    "Ids folded unsorted, 100,000 rows": Switch(
        "max_unsorted_width", ALWAYS, 0, "values a row", (8, 16, 24, 32, 64),
        lambda width: _with(_uniform(1000, 100_000, 1), width=width), _reduce_by_id,
    ),
    "Ids sorted by their counts": Switch(
        "max_counted_rows", ALWAYS, 0, "rows", _powers(13, 17, 18, 19, 20),
        lambda rows: _with(_uniform(rows // 10, rows, 1)), _sort_ids,
    ),
    "Threads": Switch(
        "min_task_rows", 1 << 15, ALWAYS, "rows", _powers(20, 22), _rows(np.float32)
    ),
    "Threads, 64 values a row": Switch(
        "min_team_task_rows", 1 << 10, ALWAYS, "rows", _powers(11, 13, 14),
        lambda rows: _with(_uniform(1000, rows), width=64),
    ),
}
# fmt: on


def _gain(switch, point):
    coords, values = switch.make(point)

    def merging(setting):
        tuning = Tuning(**{switch.field: setting})
        return lambda: switch.run(coords, values, tuning)

    best = race(merging(switch.on), {"off": merging(switch.off)}, np.testing.assert_equal)
    return best["off"] / best["ours"]


def main(_device):
    table("Speed-up from each strategy", "Strategy", "Varied", "Speed-up at each value")
    for name, switch in SWITCHES.items():
        gains = (f"{point:,}: {times(_gain(switch, point))}" for point in switch.points)
        row(name, switch.varied, "; ".join(gains))
