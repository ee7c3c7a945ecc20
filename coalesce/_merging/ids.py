"""Groups ids that lie below a known size, so that no shape depends on the data."""

import operator
from typing import Any, cast

import torch
from torch import Tensor

from coalesce._backends import Grouping, load_backend, torch_backend
from coalesce._backends.torch_folds import TorchGrouping
from coalesce._common.checks import MAX_ROWS
from coalesce._torch.arrays import as_dtype
from coalesce._torch.operators import define_operator
from coalesce._torch.private import (
    assert_of_shapes,
    is_eager,
    is_traced,
    outside_transforms,
    unwrapped,
)


def check_size(size: Any, name: str) -> int:
    """Return a number of groups as an int."""
    if is_traced() and not isinstance(size, float):
        # `int` would fix a size that the compiler should leave open.
        symbol: Any = (
            size if isinstance(size, (int, torch.SymInt)) else torch.as_tensor(size).item()
        )
        assert_of_shapes(symbol >= 0)
        return cast(int, symbol)
    try:
        size = operator.index(size)
    except TypeError:
        raise TypeError(f"{name} must be an integer; got {size!r}") from None
    if not 0 <= size <= MAX_ROWS:
        raise ValueError(f"{name} must be between 0 and {MAX_ROWS:,}; got {size:,}")
    return int(size)


def out_of_range(ids: Tensor, size: int, name: str) -> ValueError:
    position = ((ids.long() < 0) | (ids.long() >= size)).nonzero()[0].tolist()
    return ValueError(
        f"{name}{position} is {ids[tuple(position)].item()}; "
        f"with {size} groups, ids must lie in [0, {size})"
    )


def _run_checked_ids(ids: Tensor, size: int, name: str) -> Tensor:
    copy = ids.to(torch.int64, memory_format=torch.contiguous_format, copy=True)
    if not torch_backend.are_below(copy, size):
        raise out_of_range(ids, size, name)
    return copy


# A failed assertion in compiled code names no id, and can end the process.
define_operator(
    "checked_ids(Tensor ids, SymInt size, str name) -> Tensor",
    _run_checked_ids,
    lambda ids, _size, _name: ids.new_empty(ids.shape, dtype=torch.int64),
)


def checked_ids(ids: Tensor, size: int, name: str) -> Tensor:
    """Return a contiguous int64 copy of `ids`, which must lie in `[0, size)`."""
    if is_eager():
        return _run_checked_ids(ids, size, name)
    copy: Tensor = torch.ops.coalesce.checked_ids(ids, size, name)
    return copy


def group_ids(ids: Tensor, size: int, backend: str, name: str) -> Grouping:
    """Make a group of every id below `size`, given a vector of integers that errors call `name`."""
    if is_eager():
        return _group_plain_ids(ids, size, backend, name)
    if is_traced():
        return TorchGrouping(size, inverse=checked_ids(ids, size, name))
    with outside_transforms():
        return _group_plain_ids(unbatched(ids), size, backend, name)


def unbatched(index: Tensor) -> Tensor:
    """Return integers without the wrappers of `torch.func`."""
    plain = unwrapped(index)
    if plain.dim() > index.dim():
        raise ValueError("vmap works over values, not coordinates: group outside it")
    return plain


def _group_plain_ids(ids: Tensor, size: int, backend: str, name: str) -> Grouping:
    if (grouping := load_backend(backend).group_ids(as_dtype(ids, torch.int64), size)) is None:
        raise out_of_range(ids, size, name)
    return grouping
