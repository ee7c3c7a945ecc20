"""Stands in for the package `torch_scatter` itself."""

import sys
from collections.abc import Sequence
from functools import cache
from importlib import import_module
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import module_from_spec
from pathlib import Path
from types import ModuleType
from typing import Any

from torch import Tensor

from coalesce._common.pickling import public
from coalesce._torch.operators import make_scriptable
from coalesce.torch_scatter import _composite, _coo, _csr, _scatter

# Spawned workers inherit `sys.path`, and so find this folder too.
_FOLDER = str(Path(__file__).with_name("_path"))
_PYG_TYPING = "torch_geometric.typing"
_SUBMODULES = {
    "scatter": _scatter,
    "segment_coo": _coo,
    "segment_csr": _csr,
    "composite": _composite,
    **{f"composite.{name}": _composite for name in ("softmax", "logsumexp", "std")},
    "utils": None,
}


@public("coalesce.torch_scatter")
def install() -> None:
    """Make `import torch_scatter` give these functions, in every file and dependency.

    It holds in workers too. PyG goes on without torch_scatter. A second call does nothing.

    Raises:
        RuntimeError: The real package has been imported already.

    Example:
        >>> import coalesce
        >>> coalesce.torch_scatter.install()  # doctest: +SKIP
        >>> from torch_scatter import scatter_mean  # doctest: +SKIP
    """
    if (found := sys.modules.get("torch_scatter")) and not hasattr(found, "is_coalesce"):
        raise RuntimeError(
            "the real torch_scatter has been imported already, perhaps by torch_geometric; call "
            "coalesce.torch_scatter.install() first, before any such import"
        )
    if sys.path[:1] != [_FOLDER] and not found:
        sys.path.insert(0, _FOLDER)
    import_module("torch_scatter")


def broadcast(src: Tensor, other: Tensor, dim: int) -> Tensor:
    """Expand an index to the shape of `other`. A vector lies along `dim`."""
    shape = [1] * (dim % other.dim() if src.dim() == 1 else 0) + list(src.shape)
    return src.reshape(shape + [1] * (other.dim() - len(shape))).expand_as(other)


def fill_package(package: ModuleType) -> None:
    """Give a new module the names and the submodules of torch_scatter 2.1.2."""
    if (pyg := sys.modules.get(_PYG_TYPING)) and not hasattr(pyg, "WITH_TORCH_SCATTER"):
        raise ImportError("PyG is being imported, and is to go on without torch_scatter")
    _prepare()
    for path, source in _SUBMODULES.items():
        name = f"torch_scatter.{path}"
        sys.modules[name] = module = module_from_spec(ModuleSpec(name, None, is_package=True))
        vars(module).update(_functions_of(source) if source else {}, broadcast=broadcast)
        parent, _, own_name = name.rpartition(".")
        setattr(sys.modules[parent], own_name, module)
    # As in the real package, three functions hide the submodules of their names.
    functions = _functions_of(_scatter, _coo, _csr, _composite)
    vars(package).update(functions, __all__=[*functions], __path__=[])
    vars(package).update(__version__="2.1.2", is_coalesce=True)


def _functions_of(*modules: ModuleType) -> dict[str, Any]:
    found = {name: value for module in modules for name, value in vars(module).items()}
    return {
        name: one
        for name, one in found.items()
        if name.startswith(("scatter", "segment", "gather"))
    }


@cache
def _prepare() -> None:
    sys.meta_path.insert(0, _HiddenFromPyG())
    for function in _functions_of(_scatter, _coo, _csr, _composite).values():
        make_scriptable(function)


class _HiddenFromPyG(MetaPathFinder):
    """PyG takes other paths if it finds torch_scatter, with other gradients at ties."""

    def find_spec(self, name: str, path: Sequence[str] | None, _target: Any = None) -> Any:
        spec: Any = PathFinder.find_spec(name, path) if name == _PYG_TYPING else None
        if spec and "torch_scatter" in sys.modules:
            run = spec.loader.exec_module

            def run_without(module: ModuleType) -> None:
                ours = sys.modules["torch_scatter"]
                sys.modules["torch_scatter"] = None  # type: ignore[assignment]
                try:
                    run(module)
                finally:
                    sys.modules["torch_scatter"] = ours

            spec.loader.exec_module = run_without
        return spec
