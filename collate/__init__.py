"""Makes batches of sparse items and of graphs."""

import lazy_loader as _lazy_loader

from collate._pickling import register_old_names as _register_old_names

__getattr__, __dir__, __all__ = _lazy_loader.attach_stub(__name__, __file__)
_register_old_names()
