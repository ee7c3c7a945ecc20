"""`coalesce_frame` against Dask's own group-by and sort, on one local cluster."""

import hashlib
import logging
import tempfile
import time

import dask.dataframe as dd
import numpy as np
import pandas as pd
import workloads
from distributed import Client, LocalCluster, wait
from harness import versus, versus_table

from coalesce.dask import coalesce_frame

PARTITIONS, ROWS = 20, 500_000
BY = ["source", "target"]


def _ours(frame):
    return coalesce_frame(frame, BY)


def _theirs(frame):
    return frame.groupby(BY).sum(split_out=True).reset_index().sort_values(BY)


def _time(merge, folder):
    """Return the seconds until the result is in the workers' memory, and the result."""
    start = time.perf_counter()
    result = merge(dd.read_parquet(folder)).persist()
    wait(result)
    return time.perf_counter() - start, result


def _digest(result):
    digest = hashlib.sha256()
    for partition in result.to_delayed():
        digest.update(np.ascontiguousarray(partition.compute(), np.float64))
    return digest.hexdigest()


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
        best, digests = {}, set()
        # The peer is slow, so it runs once, between our two runs.
        for name, merge in (("ours", _ours), ("`groupby().sum()`, sort", _theirs), ("ours", _ours)):
            seconds, result = _time(merge, folder)
            best[name] = min(seconds, best.get(name, seconds))
            digests.add(_digest(result))
            del result
        assert len(digests) == 1
    versus(f"{PARTITIONS * ROWS // 10**6} M edges from Parquet", best, list(best)[1:])
