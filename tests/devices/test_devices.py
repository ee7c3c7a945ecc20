import subprocess
import sys
from pathlib import Path

import pytest
import torch
from calls import EVERY_CALL, check_call
from torch.utils import backend_registration


def test_every_tensor_function_on_a_stand_in_device():
    if not hasattr(backend_registration, "_setup_privateuseone_for_python_backend"):
        pytest.skip("this torch cannot set up a device from Python")
    if torch.cuda.is_available():
        pytest.skip("torch has room for one accelerator, and the other tests run on CUDA")
    folder = Path(__file__).parent
    command = [sys.executable, "-m", "pytest", "--quiet", "--tb=short", folder / "cases.py"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("call", EVERY_CALL)
def test_results_are_on_a_real_device(call, device):
    check_call(call, device)
