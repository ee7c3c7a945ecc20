"""The one use that `collate` makes of a private module of torch."""

from collections.abc import Callable
from typing import Any

from torch.utils.data._utils.collate import default_collate_fn_map


def register_collation(kind: type, join: Callable[[Any], Any]) -> None:
    """Have torch's `default_collate` give lists of `kind` to `join`."""
    default_collate_fn_map[kind] = lambda items, **_: join(items)
