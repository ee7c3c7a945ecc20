import signal
import sys
import time
from _thread import interrupt_main
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from support import assert_equal, needs_team, run_script
from torch.utils.data import DataLoader

from coalesce import coalesce
from coalesce._kernels.runtime import threads


def merge(seed, backend="auto", device="cpu"):
    """Enough rows for several threads, and sums whose bits depend on their order."""
    generator = torch.Generator().manual_seed(seed)
    coords = torch.randint(300, (200_000, 2), generator=generator).to(device)
    values = (torch.randn(200_000, 2, generator=generator, dtype=torch.float64) ** 9).to(device)
    return [
        coalesce(rows, part, backend=backend)
        for rows in (coords, coords % 30, coords << 40)
        for part in (values, values[:, 0].float())
    ]


def merge_on_two_threads(seeds):
    with threads.thread_limit(2):
        return merge(seeds[0])


def test_same_bits_at_any_thread_count(backend, device, set_threads):
    results = []
    for count in (1, 2, 5, 2):
        set_threads(count)
        assert threads.thread_count() == count
        results.append(merge(0, backend, device))
    assert_equal(results[1:], results[:-1])


def test_calls_from_several_threads():
    with ThreadPoolExecutor(4) as pool:
        assert_equal(list(pool.map(merge, range(8))), [merge(seed) for seed in range(8)])


def test_workers_forked_after_threaded_kernels(set_threads):
    set_threads(2)
    expected = [merge(seed) for seed in range(4)]
    loader = DataLoader(
        range(4),
        collate_fn=merge_on_two_threads,
        num_workers=2,
        multiprocessing_context="fork",
        timeout=120,
    )
    assert_equal(list(loader), expected)


@pytest.mark.parametrize("limit", [None, 3])
def test_an_error_on_any_thread_reaches_the_caller(limit, set_threads):
    set_threads(3)
    with threads.thread_limit(limit), pytest.raises(ZeroDivisionError):
        threads.run(lambda task: 1 / task, [3, 2, 0, 1])


WARM = "from coalesce._kernels.runtime import cold_start; cold_start.end()\n"


@needs_team
def test_tasks_run_on_the_threads_of_torch():
    script = """
import threading, torch
from coalesce._kernels.runtime import cold_start, threads

cold_start.end()

def meet(_task):
    both.wait(60)
    return threading.current_thread().name

torch.set_num_threads(2)
both = threading.Barrier(2)
print(*sorted(threads.run(meet, range(2))))
"""
    assert run_script(script) == ["Dummy-1", "MainThread"]


@needs_team
def test_the_team_rests_once_it_has_kept_this_thread_waiting():
    script = """
import time, torch
from coalesce._kernels.runtime import torch_team

print(bool(torch_team.address()))
torch_team.run_with_backoff(time.sleep, 0.05)
print(bool(torch_team.address()))
time.sleep(2)
print(bool(torch_team.address()))
"""
    assert run_script(script) == ["True", "False", "True"]


FORK_BETWEEN = f"""
import os, signal, sys, numpy, torch

def merge():
    {WARM}
    import coalesce
    return len(coalesce.coalesce(numpy.arange(600_000)[:, None] * 7 % 1000)[0])

def add():
    return int(torch.ones(1000, 1000).sum()) // 1000

torch.set_num_threads(2)
before, *after = map(globals().get, sys.argv[1:])
before()
if not os.fork():
    signal.alarm(100)
    print(*[call() for call in after], flush=True)
    os._exit(0)
os.wait()
print(before())
"""


@pytest.mark.parametrize("calls", ["merge add merge", "add merge"])
def test_a_child_never_waits_for_the_threads_of_its_parent(calls):
    found = run_script(FORK_BETWEEN, *calls.split())
    assert found == ["1000"] * len(calls.split())


@pytest.mark.slow
def test_works_where_no_cache_is_writable():
    script = "import coalesce, numpy; print(coalesce.coalesce(numpy.array([[2], [1], [2]]))[0].T)"
    # This locator serves only notebooks, which leaves Numba as it is without a writable folder.
    found = run_script(WARM + script, NUMBA_CACHE_LOCATOR_CLASSES="IPythonCacheLocator")
    assert found == ["[[1", "2]]"]


FORK_DURING_A_CALL = """
import os, signal, sys, threading, time, torch, coalesce, collate

def call():
    item = {"coords": torch.ones(3, 2).long(), "features": torch.ones(3), "target": torch.ones(3)}
    return collate.sparse_collate_fn([item], reduce="sum")["target"].item()

def is_at(place):
    frame = sys._current_frames()[thread.ident]
    while frame and place not in frame.f_code.co_filename:
        frame = frame.f_back
    return frame

thread = threading.Thread(target=call)
thread.start()
while not is_at(sys.argv[1]):
    time.sleep(0.001)
if not os.fork():
    signal.alarm(100)
    print(call(), flush=True)
    os._exit(0)
os.wait()
"""


@pytest.mark.parametrize("place", ["numba/__init__.py", "numba/core/compiler_machinery.py"])
@pytest.mark.slow
def test_a_fork_while_another_thread_imports_or_compiles(place, tmp_path):
    assert run_script(WARM + FORK_DURING_A_CALL, place, NUMBA_CACHE_DIR=str(tmp_path)) == ["3.0"]


def test_a_call_after_the_main_thread_has_ended():
    script = """
import threading, numpy
from coalesce import coalesce

def late():
    threading.main_thread().join()
    print(len(coalesce(numpy.arange(200_000)[:, None] * 7 % 1000)[0]))

threading.Thread(target=late).start()
"""
    assert run_script(WARM + script, OMP_NUM_THREADS="2") == ["1000"]


def test_a_call_without_room_for_a_thread():
    script = """
import threading
from coalesce._kernels.runtime import threads

threading.stack_size(1 << 62)
with threads.thread_limit(3):
    print(*threads.run(lambda task: 2 * task, range(4)))
"""
    assert run_script(script) == ["0", "2", "4", "6"]


TAKE = f"""{WARM}
import resource, sys, numpy
from coalesce._kernels.rows import take
from coalesce._kernels.tuning import Tuning

resource.setrlimit(resource.RLIMIT_FSIZE, (int(sys.argv[1]), -1))
for dtype in sys.argv[2:]:
    print(*take(numpy.array([-1, -2], dtype), numpy.array([1, 0]), Tuning()))
"""


def test_a_cache_that_cannot_be_written_costs_only_time(tmp_path):
    assert run_script(TAKE, "512", "i4", NUMBA_CACHE_DIR=str(tmp_path)) == ["-2", "-1"]
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


@pytest.mark.parametrize(
    "damage", [lambda data: b"", lambda data: data[:99] + bytes(99) + data[198:]]
)
def test_a_damaged_cache_is_replaced(tmp_path, damage):
    run_script(TAKE, "-1", "i4", NUMBA_CACHE_DIR=str(tmp_path))
    (path,) = tmp_path.rglob("*.nbc")
    path.write_bytes(damaged := damage(path.read_bytes()))
    assert run_script(TAKE, "-1", "i4", NUMBA_CACHE_DIR=str(tmp_path)) == ["-2", "-1"]
    assert path.read_bytes() != damaged


@pytest.mark.slow
def test_cache_files_are_named_by_signature_and_not_by_who_came_first(tmp_path):
    names = {}
    for dtypes in ("i2", "i8", "i8 i2"):
        run_script(TAKE, "-1", *dtypes.split(), NUMBA_CACHE_DIR=str(tmp_path / dtypes))
        names[dtypes] = {path.name for path in (tmp_path / dtypes).rglob("*.nb*")}
    assert names["i2"].isdisjoint(names["i8"])
    assert names["i2"] | names["i8"] == names["i8 i2"]


def test_an_exception_in_a_call_from_a_kernel_reaches_the_caller():
    def interrupted():
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        threads._call(0, threads.even_tasks(0, 2), id(interrupted), None)


@pytest.mark.usefixtures("tireless_team")
def test_ctrl_c_among_threads_reaches_the_caller_and_ends_the_work(set_threads, request):
    # A process that a shell starts in the background ignores the signal.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    set_threads(2)
    done = []

    def work(task):
        if task == 3:
            interrupt_main()
        done.append(time.sleep(0.01))

    with pytest.raises(KeyboardInterrupt):
        threads.run(work, range(1000))
    assert len(done) < 500


OWN_KERNEL = """
import numpy, torch
from coalesce._kernels.runtime import jit, threads

@jit.task_kernel
def write(task, out, offset):
    out[task[0] + offset] = {}

def run(*positions):
    out = numpy.zeros(2, int)
    try:
        threads.run_kernel(write, numpy.array(positions)[:, None], out, 0)
    except IndexError:
        return ["IndexError"]
    return out
"""


def _run_own_kernel(folder, value, call, **environment):
    (folder / "own.py").write_text(OWN_KERNEL.format(value))
    script = f"import sys; sys.path.append(sys.argv[1]); from own import run; print({call})"
    return run_script(script, str(folder), NUMBA_CACHE_DIR=str(folder / "cache"), **environment)


@pytest.mark.slow
def test_an_edited_task_kernel_compiles_again(tmp_path):
    for value in ("1", "22"):
        assert _run_own_kernel(tmp_path, value, "*run(0, 1)") == [value, value]


def test_an_exception_in_a_task_kernel_reaches_the_caller(tmp_path):
    found = _run_own_kernel(tmp_path, 7, "*run(0), *run(2), *run(0, 2)", NUMBA_BOUNDSCHECK="1")
    assert found == ["7", "0", "IndexError", "IndexError"]


EVERY_FUNCTION = """
import multiprocessing, os, signal, sys, numpy as np, torch

def work():
    import coalesce, collate

    signal.alarm(100)
    rng, threads = np.random.default_rng(0), torch.get_num_threads()
    points, ids = rng.random((200_000, 3)), rng.integers(999, size=(200_000, 2))
    voxels, nodes = coalesce.voxelize(points, 0.1), coalesce.group(ids[:, 0], size=1000)
    item = {"coords": ids, "features": points, "target": points}
    results = [
        coalesce.voxelize(ids, 7).coords,
        voxels.softmax(np.tile(points, 3)),
        voxels.find(voxels.expand(voxels.coords)),
        nodes.reduce(points, "max", fill=-1),
        nodes.argmax(points),
        coalesce.to_undirected(ids.T)[0],
        coalesce.coalesce(ids, points, backend="torch")[0],
        collate.sparse_collate_fn([item] * 2, reduce="mean")["coords"],
        collate.minkowski.sparse_quantize(points, quantization_size=0.1),
    ]
    return sum(map(len, results)), torch.get_num_threads() == threads

torch.set_num_threads(2)
before, start = sys.argv[1:]
work() if before == "ours" else torch.ones(1000, 1000).sum()
if start == "pool":
    with multiprocessing.get_context("fork").Pool(1) as pool:
        in_child = pool.apply_async(work).get(100)
    print(in_child == work())
elif not os.fork():
    print(work()[1], flush=True)
    os._exit(0)
else:
    os.wait()
"""


@pytest.mark.parametrize("start", ["pool", "fork"])
@pytest.mark.parametrize("before", ["ours", "torch"])
def test_every_function_works_in_a_forked_child(before, start):
    if (before, start) == ("torch", "fork") and sys.version_info >= (3, 13):
        pytest.skip("nothing shows a bare fork that came before our import")
    assert run_script(EVERY_FUNCTION, before, start) == ["True"]


CTRL_C = """
import signal, sys, numpy, coalesce

def interrupt(event, arguments):
    if event == "import" and arguments[0] == sys.argv[1] and not sent:
        sent.append(True)
        signal.raise_signal(signal.SIGINT)

sent, rows = [], numpy.arange(2_000_000)[:, None] * 7 % 1000
signal.signal(signal.SIGINT, signal.default_int_handler)
sys.addaudithook(interrupt)
try:
    coalesce.coalesce(rows)
except KeyboardInterrupt:
    print(len(coalesce.coalesce(rows)[0]))
"""


@pytest.mark.parametrize("module", ["numba.core.errors", "numba.core.registry", "torch.nn"])
def test_the_call_after_ctrl_c_works(module):
    assert run_script(CTRL_C, module) == ["1000"]


def test_numba_without_its_compiler_is_named():
    script = """
import numpy, coalesce
try:
    coalesce.coalesce(numpy.zeros((2_000_000, 1), int))
except ImportError as error:
    print(error)
"""
    assert "NUMBA_DISABLE_JIT" in run_script(script, NUMBA_DISABLE_JIT="1")
