"""Merges duplicate sparse coordinates, and joins tensors and graphs."""

import lazy_loader as _lazy_loader

from coalesce._common.forking import delaying_forks as _delaying_forks
from coalesce._common.pickling import register_old_names as _register_old_names

__version__ = "0.1.0"

# Names load on first use, so that the command and Dask workers never import torch.
_load, __dir__, __all__ = _lazy_loader.attach_stub(__name__, __file__)
__getattr__ = _delaying_forks()(_load)
_register_old_names(__name__)
