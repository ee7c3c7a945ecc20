"""Merges duplicate sparse coordinates, and joins tensors and graphs."""

from coalesce._common.loading import lazy_names as _lazy_names
from coalesce._common.pickling import register_old_names as _register_old_names

__version__ = "0.2.0"

# Names load on first use, so that the command and Dask workers never import torch.
__getattr__, __dir__, __all__ = _lazy_names(__name__, __file__)
_register_old_names(__name__)
