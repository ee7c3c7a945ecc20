import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from support import assert_equal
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


@pytest.fixture
def set_threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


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


def test_an_error_on_the_pool_reaches_the_caller():
    with threads.thread_limit(3), pytest.raises(ZeroDivisionError):
        threads.run(lambda task: 1 / task, [3, 2, 0, 1])


def test_works_where_no_cache_is_writable():
    script = "import coalesce, numpy; print(coalesce.coalesce(numpy.array([[2], [1], [2]]))[0].T)"
    # This locator serves only notebooks, which leaves Numba as it is without a writable folder.
    environment = {**os.environ, "NUMBA_CACHE_LOCATOR_CLASSES": "IPythonCacheLocator"}
    assert subprocess.check_output([sys.executable, "-c", script], env=environment) == b"[[1 2]]\n"
