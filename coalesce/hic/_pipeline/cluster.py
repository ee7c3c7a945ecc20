"""Runs a job on Dask: workers read their own files or byte ranges."""

import logging
import os
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np

from coalesce._common.extras import require
from coalesce._common.reductions import REDUCTIONS
from coalesce._common.types import Array
from coalesce._kernels.runtime import threads
from coalesce._out_of_core import shuffle
from coalesce._out_of_core.parts import Part, concatenate
from coalesce.hic._pipeline.chunks import Task, read_chunks
from coalesce.hic._pipeline.genome import Genome
from coalesce.hic._pipeline.reads import Reads
from coalesce.hic._pipeline.row_filter import Origin
from coalesce.hic._pipeline.rules import Rules
from coalesce.hic._pipeline.tally import Tally
from coalesce.hic._read.inputs import Advance, Input, MatrixInput
from coalesce.hic._read.text.lines import LineError, codec_of
from coalesce.stream import coalesce_chunks

distributed = require("distributed", "dask")

CONNECT_SECONDS = 5
WORKER_SECONDS = 30
# Text per task: enough to dwarf Dask's overhead, and little enough for any worker.
_MIN_TASK_BYTES, _MAX_TASK_BYTES = 1 << 20, 256 << 20
_MATRIX_PARTS_PER_TASK = 8


@contextmanager
def connect(address: str, tmpdir: Any, workers: int | None) -> Iterator[Any]:
    """Connect to a scheduler that has workers, or with `local`, start one on this machine."""
    with ExitStack() as stack:
        target: Any = address
        if address == "local":
            require("cryptography", "dask")
            target = distributed.LocalCluster(
                # Dask's count knows of CPU quotas.
                n_workers=workers or require("dask.system", "dask").CPU_COUNT,
                # Temporary certificates, or any user of this machine could run code as ours.
                security=True,
                threads_per_worker=1,
                host="127.0.0.1",
                dashboard_address=None,
                scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
                local_directory=tmpdir and os.fspath(tmpdir),
                silence_logs=logging.CRITICAL,
            )
            stack.enter_context(target)
        try:
            client = distributed.Client(target, timeout=CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            raise ConnectionError(
                f"cannot reach a Dask scheduler at {address} ({error}); "
                "check the address, or use --scheduler local"
            ) from None
        stack.enter_context(client)
        try:
            client.wait_for_workers(1, timeout=WORKER_SECONDS)
        except TimeoutError:
            raise ConnectionError(
                f"the scheduler has no workers; start one with `dask worker {address}`"
            ) from None
        try:
            yield client
        except distributed.KilledWorker:
            raise OSError(
                "workers kept dying on one task; give them more memory, or split compressed inputs"
            ) from None
        except distributed.client.FutureCancelledError:
            raise ConnectionError(f"lost the Dask scheduler at {address}; run again") from None


def _spans(source: Input, task_bytes: int) -> list[Any]:
    if isinstance(source, MatrixInput):
        if not source.path:
            raise ValueError(
                f"workers cannot read {source.name}; save it to a file that they share"
            )
        parts, step = source.matrix.parts(), _MATRIX_PARTS_PER_TASK
        return [parts[first : first + step] for first in range(0, len(parts) or 1, step)]
    if source.bytes is None:
        raise ValueError(f"workers cannot read {source.name}; save it to a file that they share")
    if codec_of(source.path):
        return [None]
    return [
        (start, min(start + task_bytes, source.bytes))
        for start in range(0, source.bytes or 1, task_bytes)
    ]


def _no_rows(rules: Rules) -> tuple[Array, Any]:
    none = np.empty(0, np.int32)
    if rules.by_reads:
        return rules.packing.pack(Reads(*[none] * 8), [none] * 2 * rules.has_intervals)
    return np.empty((0, 2 + bool(rules.cells and rules.cells.has_matrices)), np.int32), none


def _as_part(coords: Array, values: Any) -> Part:
    return Part(coords, [[one] for one in (values if isinstance(values, list) else [values])])


def _read(
    source: Input, origin: Origin, size: int, span: Any, genome: Genome, rules: Rules, memory: int
) -> tuple[Part, Tally, LineError | None]:
    """Bin and merge one span. A fault is returned, as its line depends on the spans before."""
    worker = distributed.get_worker()
    if not os.access(source.path, os.R_OK) or os.path.getsize(source.path) != size:
        raise FileNotFoundError(
            f"the worker at {worker.address} cannot see {source.path} as this machine does; "
            "put the inputs on a file system that all workers share"
        )
    tally, fault = Tally(), None
    parts = [_as_part(*_no_rows(rules))]

    def chunks() -> Iterator[tuple[Array, Array]]:
        for chunk in read_chunks(source, origin, genome, rules, None, Task(span)):
            tally.add(chunk.tally)
            yield chunk.coords, chunk.counts

    try:
        with threads.thread_limit(1):
            merged = coalesce_chunks(
                chunks(), reduce=rules.reduce, memory=memory, tmpdir=worker.local_directory
            )
            parts += [_as_part(*chunk) for chunk in merged]
    except LineError as error:
        fault = error
    return concatenate(parts), tally, fault


def merge(
    client: Any,
    inputs: list[Input],
    origins: list[Origin],
    genome: Genome,
    rules: Rules,
    memory: int,
    account: Callable[[Input, Tally], None],
    advance: Advance | None,
) -> Generator[tuple[Array, Any], None, None]:
    """Yield the merged pixels a range of keys at a time. `account` is told of each input first."""
    cores = sum(client.nthreads().values()) or 1
    task_bytes = sum(source.bytes or 0 for source in inputs) // (4 * cores)
    task_bytes = min(max(task_bytes, _MIN_TASK_BYTES), _MAX_TASK_BYTES)
    delayed = shuffle.dask.delayed
    shared_genome, shared_rules = (delayed(one, traverse=False) for one in (genome, rules))
    spans = [_spans(source, task_bytes) for source in inputs]
    reads = [
        delayed(_read)(
            shared,
            delayed(origin, traverse=False),
            os.path.getsize(source.path),
            span,
            shared_genome,
            shared_rules,
            memory,
        )
        for source, origin, own in zip(inputs, origins, spans, strict=True)
        for shared in [delayed(source, traverse=False)]
        for span in own
    ]
    reductions = [REDUCTIONS[rules.reduce]] * len(_as_part(*_no_rows(rules)).states)
    merged = shuffle.merge_parts([read[0] for read in reads], reductions)
    futures = client.compute([*(read[1:] for read in reads), *merged])[::-1]

    for source, own in zip(inputs, spans, strict=True):
        total = Tally()
        for _ in own:
            tally, fault = futures.pop().result()
            total.add(tally)
            if fault:
                raise fault.within(source.name, total.lines)
            if advance:
                advance((source.bytes or 0) // len(own))
        account(source, total)
    while futures:
        coords, states = futures.pop().result()
        if len(coords):
            yield coords, [one for (one,) in states] if rules.by_reads else states[0][0]
