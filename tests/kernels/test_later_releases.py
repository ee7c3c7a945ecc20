"""A release of Numba or torch may drop any private name."""

import pytest
from support import run_script

WITHOUT = """
import pkgutil, sys, numba.core.ccallback, numpy as np, torch
for name in sys.argv[1:]:
    owner, _, attribute = name.rpartition(".")
    delattr(pkgutil.resolve_name(owner), attribute)
import coalesce, collate
"""

LARGE_MERGE = """
torch.set_num_threads(2)
coords = np.random.default_rng(0).integers(3000, size=(1_000_000, 2))
rows, sums = coalesce.coalesce(coords, np.ones(len(coords), np.float32))
keys, counts = np.unique(coords @ [3000, 1], return_counts=True)
print(np.array_equal(rows @ [3000, 1], keys), np.array_equal(sums, counts))
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    "names",
    [
        "numba.core.caching.FunctionCache",
        "numba.core.codegen.CPUCodegen.magic_tuple",
    ],
)
def test_kernels_run_without_private_names_of_numba(names, tmp_path):
    script = WITHOUT + LARGE_MERGE
    assert run_script(script, *names.split(), NUMBA_CACHE_DIR=str(tmp_path)) == ["True", "True"]
    assert not [*tmp_path.rglob("*.nbc")]


@pytest.mark.slow
def test_kernels_run_where_no_private_name_is_found(tmp_path):
    blinded = """
import pkgutil
find = pkgutil.resolve_name
pkgutil.resolve_name = lambda name: find(name.replace("numba.core", "numba.gone"))
"""
    script = blinded + WITHOUT + LARGE_MERGE
    assert run_script(script, NUMBA_CACHE_DIR=str(tmp_path)) == ["True", "True"]
    assert not [*tmp_path.rglob("*.nbc")]


def test_only_its_feature_needs_a_private_name_of_torch():
    names = """
    torch._compile._disable_dynamo torch._C._len_torch_dispatch_stack torch._C._DisableFuncTorch
    torch._C._functorch.is_legacy_batchedtensor torch._C._functorch.is_functorch_wrapped_tensor
    torch.utils._pytree.register_pytree_node torch.utils._pytree.tree_map_only
    torch.utils.data._utils.collate.default_collate_fn_map
    """
    calls = """
edges, values = torch.tensor([[0, 0], [1, 1]]), torch.ones(2, requires_grad=True)
coalesce.coalesce_edges(edges, values, reduce="max")[1].sum().backward()
graph = collate.batch([coalesce.Graph.from_edges(edges)] * 2)
print(*values.grad.tolist(), graph.num_components, len(coalesce.group(edges.T).counts))
try:
    graph.to("cpu")
except NotImplementedError as error:
    print("tree_map_only" in str(error))
"""
    assert run_script(WITHOUT + calls, *names.split()) == ["0.5", "0.5", "2", "1", "True"]
