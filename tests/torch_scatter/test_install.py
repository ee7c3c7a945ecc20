"""`install()` changes a process for good, so each case has its own."""

import subprocess
import sys
from importlib.util import find_spec

import pytest
from support import run_script

INSTALL = "import coalesce; coalesce.torch_scatter.install()\n"


def test_every_way_to_import():
    script = """
import importlib.util, sys, torch, coalesce
coalesce.torch_scatter.scatter
print("torch_scatter" in sys.modules)
coalesce.torch_scatter.install(), coalesce.torch_scatter.install()
import torch_scatter, torch_scatter.composite, torch_scatter.utils
from torch_scatter import *
from torch_scatter.composite import scatter_softmax
from torch_scatter.composite.std import scatter_std
from torch_scatter.scatter import broadcast, scatter_max
from torch_scatter.segment_coo import gather_coo
from torch_scatter.segment_csr import segment_csr
ours = coalesce.torch_scatter
print(torch_scatter.__version__, sorted(torch_scatter.__all__) == ours.__all__)
print(all(getattr(torch_scatter, n) is getattr(ours, n) is globals()[n] for n in ours.__all__))
print(bool(importlib.util.find_spec("torch_scatter")))
print(torch_scatter.composite.scatter_std is scatter_std)
print(*torch_scatter.utils.broadcast(torch.arange(3), torch.ones(2, 3, 4), -2).stride())
try:
    coalesce.group(torch.ones(2, 1).long(), backend="torch_scatter")
except ValueError as error:
    print("install()" in str(error))
"""
    assert run_script(script) == [
        "False",
        "2.1.2",
        "True",
        "True",
        "True",
        "True",
        "0",
        "1",
        "0",
        "True",
    ]


@pytest.mark.skipif(not find_spec("torch_scatter"), reason="`make scatter` builds torch-scatter")
def test_the_real_one_must_not_come_first():
    done = subprocess.run(
        [sys.executable, "-c", "import torch_scatter\n" + INSTALL], capture_output=True, text=True
    )
    assert "RuntimeError" in done.stderr
    assert "install() first" in done.stderr


def test_scripted_code_with_gradients_and_out(tmp_path):
    (tmp_path / "model.py").write_text("""
import torch, torch_scatter
from torch_scatter import scatter_max
from torch_scatter.utils import broadcast

def pool(x: torch.Tensor, index: torch.Tensor):
    out = torch.zeros(2)
    torch_scatter.scatter_add(x, broadcast(index, x, 0), out=out)
    mean = torch_scatter.scatter(x, index, reduce="mean")
    return out + scatter_max(x, index, dim_size=2)[0] + mean

x, scripted = torch.tensor([1.0, 2.0, 4.0], requires_grad=True), torch.jit.script(pool)
for _ in range(4):
    out = scripted(x, torch.tensor([0, 1, 1]))
print(*out.tolist(), *torch.autograd.grad(out.sum(), x)[0].tolist())
""")
    script = INSTALL + "import sys; sys.path.append(sys.argv[1]); import model"
    assert run_script(script, str(tmp_path)) == ["3.0", "13.0", "3.0", "1.5", "2.5"]


PYG = """
import torch, torch_geometric
from torch_geometric import nn, utils
torch.manual_seed(0)
x, edges = torch.ones(4, 3, requires_grad=True), torch.randint(4, (2, 9))
tied = utils.segment(x, torch.tensor([0, 3, 4]), "max")
print(torch_geometric.typing.WITH_TORCH_SCATTER, torch.autograd.grad(tied.sum(), x)[0][0, 0].item())
for layer in (nn.GCNConv(3, 2), nn.GraphConv(3, 2, aggr="mean"), nn.SAGEConv(3, 2, aggr="max")):
    print(torch.jit.script(layer)(x, edges).sum().item())
"""


@pytest.mark.slow
def test_pyg_is_the_same_before_and_after():
    without = "import sys; sys.modules['torch_scatter'] = None\n"
    before = without + "import torch_geometric; del sys.modules['torch_scatter']\n"
    expected = run_script(without + PYG)
    assert run_script(INSTALL + PYG) == run_script(before + INSTALL + PYG) == expected


WORKERS = """
import torch, coalesce

def work(rows):
    import torch_geometric, torch_scatter
    assert not torch_geometric.typing.WITH_TORCH_SCATTER
    return torch_scatter.scatter_sum.__module__

if __name__ == "__main__":
    coalesce.torch_scatter.install()
    options = {"num_workers": 1, "multiprocessing_context": "spawn", "collate_fn": work}
    print(*torch.utils.data.DataLoader([0], **options))
"""


@pytest.mark.slow
def test_it_holds_in_a_spawned_worker_that_never_calls_it(tmp_path):
    (tmp_path / "train.py").write_text(WORKERS)
    found = subprocess.check_output([sys.executable, tmp_path / "train.py"], text=True)
    assert found.split() == ["coalesce.torch_scatter"]
