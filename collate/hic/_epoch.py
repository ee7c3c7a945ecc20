"""A number that persistent DataLoader workers see change."""

import os

import torch
from torch import Tensor

# Each tensor in shared memory holds a file open, so many data sets share one.
_SLOTS_PER_TENSOR = 512
_free_slots: list[tuple[Tensor, int]] = []

if hasattr(os, "register_at_fork"):
    # The parent goes on handing these out.
    os.register_at_fork(after_in_child=_free_slots.clear)


def new_slot(epoch: int) -> tuple[Tensor, int]:
    """Return a tensor in shared memory, and a place in it that holds `epoch`."""
    if not _free_slots:
        shared = torch.zeros(_SLOTS_PER_TENSOR, dtype=torch.int64, device="cpu").share_memory_()
        _free_slots.extend([(shared, place) for place in range(_SLOTS_PER_TENSOR)])
    shared, place = _free_slots.pop()
    shared.numpy()[place] = epoch
    return shared, place
