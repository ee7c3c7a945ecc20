import gc
from contextlib import contextmanager
from importlib import import_module
from importlib.util import find_spec
from math import inf

import pytest
import torch
from hypothesis import HealthCheck, settings
from numba._dispatcher import compute_fingerprint
from numba.core.dispatcher import Dispatcher

from coalesce._kernels.runtime import cold_start, jit, torch_team

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=40,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

# Otherwise a test would meet NumPy or the kernels, depending on which tests came before it.
cold_start.end()

if torch.__version__ < "2.13":
    # As the manual says. Later releases do this themselves under `fullgraph=True`.
    import_module("torch._dynamo").config.capture_dynamic_output_shape_ops = True


def pytest_addoption(parser):
    parser.addoption("--device", help="run only the tests that a GPU would, on this device")


def pytest_generate_tests(metafunc):
    if "device" in metafunc.fixturenames:
        present = ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]
        chosen = metafunc.config.getoption("device")
        metafunc.parametrize("device", [chosen] if chosen else present, indirect=True)


def pytest_collection_modifyitems(config, items):
    if config.getoption("device"):
        items[:] = [
            one for one in items if "device" in one.fixturenames and "numba" not in one.name
        ]


def pytest_collection_finish():
    # Or every collection would search the millions of objects that the imports have made.
    gc.freeze()
    gc.set_threshold(50_000)


@pytest.fixture(scope="session", autouse=True)
def short_tuples():
    """Refuse, with any Numba, the arguments that the oldest one mistakes only now and then."""
    compile_for = Dispatcher._compile_for_args

    def checked(self, *arguments):
        if self.py_func.__module__.startswith("coalesce."):
            for one in arguments:
                assert len(compute_fingerprint(one)) <= jit.MAX_TUPLE_BYTES, self.py_func
        return compile_for(self, *arguments)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Dispatcher, "_compile_for_args", checked)
        yield


@pytest.fixture
def device(request):
    return torch.device(request.param)


@pytest.fixture(params=["numba", "torch", "torch_scatter"])
def backend(request, device):
    if request.param == "numba" and device.type != "cpu":
        pytest.skip("the numba back end runs on the CPU")
    if request.param == "torch_scatter" and not find_spec("torch_scatter"):
        pytest.skip("torch-scatter is not installed; `make scatter` builds it")
    return request.param


@pytest.fixture
def set_threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


@pytest.fixture
def tireless_team(monkeypatch):
    """On a busy machine, torch's team would otherwise get a rest."""
    monkeypatch.setattr(torch_team, "monotonic", lambda: inf)


@pytest.fixture
def cold(monkeypatch):
    """Give a context in which the engine works as it does before Numba is loaded."""

    @contextmanager
    def in_numpy():
        with monkeypatch.context() as patch:
            patch.setattr(cold_start, "_is_cold", True)
            patch.setattr(cold_start, "MAX_SECONDS", inf)
            patch.setattr(cold_start, "end", lambda: None)
            yield

    return in_numpy


@pytest.fixture
def here(tmp_path, monkeypatch):
    """Work in an empty folder."""
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture(scope="session")
def simulated(tmp_path_factory):
    # Imported here, as tests on a GPU may run without pyarrow.
    from simulate_pairs import simulate

    path = tmp_path_factory.mktemp("simulated") / "sample.pairs"
    simulate(path, 150_000)
    return path
