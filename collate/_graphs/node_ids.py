"""Shifts node ids without overflowing their dtype."""

import torch
from torch import Tensor


def shift_ids(ids: Tensor, steps: Tensor, name: str) -> Tensor:
    """Add each row's step to its node ids. Negative sentinels stay as they are."""
    wide = ids.long()
    shifted = torch.where(wide < 0, wide, wide + steps.view(-1, *[1] * (ids.dim() - 1)))
    return narrow_ids(shifted, ids.dtype, name)


def narrow_ids(ids: Tensor, dtype: torch.dtype, name: str) -> Tensor:
    """Return int64 `ids` as `dtype`, which must hold them."""
    if dtype != torch.int64 and ids.numel() and int(ids.max()) > torch.iinfo(dtype).max:
        raise ValueError(
            f"node id {int(ids.max())} overflows {dtype} in {name!r}; use a wider dtype"
        )
    return ids.to(dtype)
