"""`coalesce_frame` against Dask's own sort and group-by, on one local cluster."""

import hashlib
import logging
import tempfile

import dask.dataframe as dd
import numpy as np
import pandas as pd
import workloads
from distributed import Client, LocalCluster, wait
from harness import race, versus, versus_table

from coalesce.dask import coalesce_frame

PARTITIONS, ROWS = 20, 500_000
BY = ["source", "target"]


def _ours(frame):
    return coalesce_frame(frame, BY)


def _sum_groups(partition, **_):
    return partition.groupby(BY, as_index=False).sum()


def _theirs(frame):
    """One shuffle by key range, after which pandas adds up and sorts each partition."""
    return frame.sort_values(BY, sort_function=_sum_groups)


def _persisted(merge, folder):
    """Return once the result is in the workers' memory."""
    result = merge(dd.read_parquet(folder)).persist()
    wait(result)
    return result


def _digest(result):
    digest = hashlib.sha256()
    for partition in result.to_delayed():
        digest.update(np.ascontiguousarray(partition.compute(), np.float64))
    return digest.hexdigest()


def _check_equal(ours, theirs):
    assert _digest(ours) == _digest(theirs)


def main(_device):
    versus_table("Dask, two worker processes")
    options = {
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
        "silence_logs": logging.ERROR,
    }
    with (
        tempfile.TemporaryDirectory() as folder,
        LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        Client(cluster),
    ):
        for number in range(PARTITIONS):
            edges = pd.DataFrame(workloads.contacts(ROWS, 300_000, seed=number), columns=BY)
            edges.assign(weight=1.0).to_parquet(f"{folder}/{number:02}.parquet")
        peers = {"Dask's sort, then `groupby`": lambda: _persisted(_theirs, folder)}
        best = race(lambda: _persisted(_ours, folder), peers, _check_equal)
    versus(f"{PARTITIONS * ROWS // 10**6} M edges from Parquet", best, peers)
