"""Against a real cluster of worker processes on loopback."""

import gzip
import os
import signal
import socket
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster, SchedulerPlugin
from hic_files import HEADER, error_line, run, same_contacts, write
from support import DIFFERENTIABLE

from coalesce import coalesce
from coalesce._out_of_core import shuffle
from coalesce.dask import coalesce_frame
from coalesce.hic import read_contacts
from coalesce.hic._pipeline.cluster import connect

pytestmark = pytest.mark.xdist_group("cluster")


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    with LocalCluster(n_workers=2, **options) as cluster, Client(cluster) as client:
        yield client


class KillOneWorker(SchedulerPlugin):
    """Kills the first worker to finish a task of the exchange, with all that it holds."""

    name, victim = "kill", None

    def transition(self, key, start, finish, *args, worker=None, **kwargs):
        if finish == "memory" and "_cut" in str(key) and self.victim is None:
            self.victim = self.scheduler.workers[worker].pid
            os.kill(self.victim, signal.SIGKILL)

    def start(self, scheduler):
        self.scheduler = scheduler


@pytest.fixture(params=["calm", "worker killed"])
def cluster(request, client):
    """The cluster's address, with or without a death midway."""
    scheduler = client.cluster.scheduler
    if request.param == "calm":
        yield scheduler.address
        return
    killer = KillOneWorker()
    killer.start(scheduler)
    scheduler.add_plugin(killer)
    yield scheduler.address
    scheduler.remove_plugin(killer.name)
    assert killer.victim
    client.wait_for_workers(2, timeout=60)


def edges(rows=6000):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "w": rng.integers(1, 3, rows, np.int8),
            "source": rng.integers(-20, 20, rows, np.int32),
            "target": rng.choice(np.array([0, 5, 2**63, 2**64 - 1], np.uint64), rows),
            "x": rng.choice(np.array([0.5, 1, 2], np.float32), rows),
        }
    )
    table.loc[::2, ["source", "target"]] = 0
    return table


def check(table, frame, reduce):
    result = coalesce_frame(frame, ["source", "target"], reduce=reduce)
    found = result.compute().reset_index(drop=True)
    keys = table[["source", "target"]].drop_duplicates().sort_values(["source", "target"])
    ranks = table.groupby(["source", "target"]).ngroup().to_numpy()[:, None]
    _, values = coalesce(ranks, {name: table[name].to_numpy() for name in "wx"}, reduce=reduce)
    pd.testing.assert_frame_equal(found, keys.reset_index(drop=True).assign(**values))
    assert list(result.dtypes) == list(found.dtypes)


@pytest.mark.usefixtures("client")
@pytest.mark.parametrize("reduce", DIFFERENTIABLE)
def test_frames_equal_memory(reduce):
    table = edges(600)
    check(table, dd.from_pandas(table, npartitions=5), reduce)


@pytest.mark.usefixtures("cluster")
@pytest.mark.slow
def test_parquet_through_a_staged_exchange(tmp_path):
    table = edges()
    dd.from_pandas(table, npartitions=shuffle.MAX_FAN_OUT + 3).to_parquet(tmp_path)
    check(table, dd.read_parquet(tmp_path), {"w": "mean", "x": "last"})


@pytest.mark.usefixtures("client")
@pytest.mark.parametrize("rows", [0, 3])
def test_empty_partitions(rows):
    table = edges(100)
    frame = dd.from_pandas(table.assign(n=range(100)), npartitions=4)
    check(table[:rows], frame[frame.n < rows].drop(columns="n"), "sum")


@pytest.mark.parametrize(
    ("by", "reduce", "message"),
    [
        ("absent", "sum", "by must name"),
        ("x", "sum", "column 'x' has dtype float32; it must hold integers"),
        (["source", "target"], "mode", "'mode'"),
        ("source", {"w": "sum"}, "reduce has the keys"),
    ],
)
def test_bad_frames_fail_before_computing(by, reduce, message):
    with pytest.raises((TypeError, ValueError), match=message):
        coalesce_frame(dd.from_pandas(edges(9), npartitions=2), by, reduce=reduce)


@pytest.mark.usefixtures("here")
def test_contacts_equal_one_machine(cluster, simulated):
    Path("joined.pairs").write_bytes(simulated.read_bytes().replace(b"\n", b"\r\n") * 2)
    Path("in.pairs.gz").write_bytes(gzip.compress(simulated.read_bytes(), 1))
    read_contacts(simulated, bin_size="5kb").save("in.cool")
    inputs = ["joined.pairs", "in.pairs.gz", "in.cool", write("in.txt", "0 0 0.5")]
    alone = read_contacts(inputs, bin_size="10kb")
    together = read_contacts(inputs, bin_size="10kb", scheduler=cluster)
    assert same_contacts(together, alone)
    assert together.report == alone.report


@pytest.mark.usefixtures("here")
@pytest.mark.parametrize(
    ("tail", "message"),
    [
        ("r chr1 0 chr1 1\n", "line 150010: position 0"),
        (HEADER, "line 150012: this header differs"),
    ],
)
def test_a_fault_in_a_later_range_has_its_line(client, simulated, tail, message):
    Path("in.pairs").write_text(simulated.read_text() + tail)
    with pytest.raises(ValueError, match=f"in.pairs, {message}"):
        read_contacts("in.pairs", bin_size="1Mb", scheduler=client.cluster.scheduler.address)


def test_a_path_that_workers_cannot_see(client, simulated):
    # A descriptor's path means something only to the process that holds it.
    with (
        open(simulated) as file,
        pytest.raises(FileNotFoundError, match=r"worker at .* cannot see"),
    ):
        read_contacts(
            f"/dev/fd/{file.fileno()}", bin_size="1Mb", scheduler=client.cluster.scheduler.address
        )


def test_an_unreachable_scheduler(simulated):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{unused.getsockname()[1]}"
        line = error_line(simulated, "--bin-size", "1Mb", "-o", "-", "--scheduler", address)
    assert f"cannot reach a Dask scheduler at {address}" in line


@pytest.mark.slow
def test_a_local_cluster(simulated):
    arguments = [simulated, "--bin-size", "1Mb", "-o", "-"]
    local, alone = run(*arguments, "--scheduler", "local"), run(*arguments)
    assert (local.returncode, local.stdout, local.stderr) == (0, alone.stdout, alone.stderr)


def test_the_local_cluster_admits_no_stranger(monkeypatch):
    monkeypatch.setattr("dask.system.CPU_COUNT", 1)
    with connect("local", None, None) as local:
        addresses = [local.scheduler.address, *local.nthreads()]
        assert [address[:6] for address in addresses] == ["tls://"] * 2
        with pytest.raises((OSError, TypeError, RuntimeError)):
            Client(addresses[0], timeout=2, set_as_default=False)
