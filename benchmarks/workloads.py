"""Seeded inputs for the merging benchmarks: int64 coordinates and float32 values."""

import numpy as np

AWKWARD_ROWS = 5_000_000


def _with_values(coords, width=None):
    shape = len(coords) if width is None else (len(coords), width)
    values = np.random.default_rng(1).random(shape, dtype=np.float32)
    return np.ascontiguousarray(coords, dtype=np.int64), values


def contacts(rows, bins, seed=0):
    """One end uniform; the other log-uniformly near it, or uniform for a fifth of the rows."""
    rng = np.random.default_rng(seed)
    one = rng.integers(bins, size=rows)
    other = np.exp(rng.uniform(0, np.log(bins / 15), rows)).astype(np.int64)
    other = np.minimum(one + other, bins - 1)
    far = rng.random(rows) < 0.2
    other[far] = rng.integers(bins, size=far.sum())
    return np.stack([np.minimum(one, other), np.maximum(one, other)], axis=1)


def rmat(rows, scale=18):
    """R-MAT edges with quadrant odds (0.57, 0.19, 0.19, 0.05) and permuted node ids."""
    rng = np.random.default_rng(0)
    source, target = np.zeros((2, rows), np.int64)
    for _ in range(scale):
        draw = rng.random(rows, dtype=np.float32)
        source = 2 * source + (draw >= 0.76)
        target = 2 * target + (((draw >= 0.57) & (draw < 0.76)) | (draw >= 0.95))
    return rng.permutation(1 << scale)[np.stack([source, target], axis=1)]


def voxels(rows, items=16):
    """LiDAR-like rings in 0.1 m voxels, as (item, x, y, z)."""
    rng = np.random.default_rng(0)
    radius = np.exp(rng.uniform(np.log(2), np.log(60), rows))
    angle = rng.uniform(0, 2 * np.pi, rows)
    points = np.stack([radius * np.cos(angle), radius * np.sin(angle), rng.normal(0, 0.15, rows)])
    return np.column_stack([np.arange(rows) * items // rows, np.floor(points.T / 0.1)])


def _uniform(high, columns=2, low=0):
    return np.random.default_rng(0).integers(low, high, (AWKWARD_ROWS, columns))


def _ascending():
    keys = np.cumsum(np.random.default_rng(0).integers(1, 20_000, AWKWARD_ROWS))
    return np.stack(np.divmod(keys, 300_000), axis=1)


def _half_on_one_key():
    coords = _uniform(300_000)
    coords[np.random.default_rng(2).random(AWKWARD_ROWS) < 0.5] = 1234
    return coords


def _outlier(cluster):
    coords = _uniform(cluster)
    coords[AWKWARD_ROWS // 3] = 2_000_000_011
    return coords


def _two_clusters():
    return _uniform(3000) + _uniform(2, columns=1) * 1_000_000_000


def _sorted_then_appended():
    coords = _ascending()
    appended = AWKWARD_ROWS // 100
    coords[-appended:] = np.random.default_rng(2).choice(coords, appended)
    return coords


def _two_sorted_halves():
    coords = _ascending()
    return np.concatenate([coords[::2], coords[1::2]])


def _sorted_by_source():
    coords = _uniform(300_000)
    coords[:, 0].sort()
    return coords


def _zipf():
    return np.random.default_rng(0).zipf(1.5, (AWKWARD_ROWS, 2)) % 300_000


def _few_wide_keys():
    rng = np.random.default_rng(0)
    return rng.choice(rng.integers(-(2**63), 2**63, (1000, 2)), AWKWARD_ROWS)


def _hashed_graph():
    ids = np.random.default_rng(3).integers(-(2**63), 2**63, 50_000)
    return ids[_uniform(len(ids))]


MAIN = {
    "hic": lambda: _with_values(contacts(10_000_000, 300_000)),
    "hic-dense": lambda: _with_values(contacts(10_000_000, 3_000)),
    "graph": lambda: _with_values(rmat(4_000_000), 16),
    "voxel": lambda: _with_values(voxels(2_000_000), 4),
    "small": lambda: _with_values(contacts(2_000, 256)),
}

AWKWARD = {
    "sorted": lambda: _with_values(_ascending()),
    "reversed": lambda: _with_values(_ascending()[::-1]),
    "all-equal": lambda: _with_values(np.full((AWKWARD_ROWS, 2), 7)),
    "half-on-one-key": lambda: _with_values(_half_on_one_key()),
    "outlier": lambda: _with_values(_outlier(1000)),
    "random-64-bit": lambda: _with_values(_uniform(2**63, low=-(2**63))),
    "eight-columns": lambda: _with_values(_uniform(1000, columns=8)),
    "sorted-with-repeats": lambda: _with_values(_ascending()[np.arange(AWKWARD_ROWS) // 3]),
    "hashed-graph": lambda: _with_values(_hashed_graph()),
    "few-keys": lambda: _with_values(_uniform(10)),
    "few-wide-keys": lambda: _with_values(_few_wide_keys()),
    "outlier-beside-few-keys": lambda: _with_values(_outlier(100)),
    "two-clusters": lambda: _with_values(_two_clusters()),
    "zipf": lambda: _with_values(_zipf()),
    "sorted-then-appended": lambda: _with_values(_sorted_then_appended()),
    "two-sorted-halves": lambda: _with_values(_two_sorted_halves()),
    "sorted-by-source": lambda: _with_values(_sorted_by_source()),
    "reversed-with-repeats": lambda: _with_values(_ascending()[np.arange(AWKWARD_ROWS)[::-1] // 3]),
}
