"""Allocates the result of a concatenation."""

from collections.abc import Sequence
from math import prod

import numpy as np
import torch
from torch import Tensor

from coalesce._torch.private import shared_storage

# From this size glibc always maps fresh pages, and faulting them in takes longer than the copy.
# NumPy asks Linux for huge pages, which torch's allocator does not.
HUGE_BYTES = 32 << 20
_CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}


def format_of(tensors: Sequence[Tensor], dim: int, rank: int) -> torch.memory_format:
    """Return the memory format that `torch.cat` would choose, by trying it on a corner of each."""
    if rank not in _CHANNELS_LAST:
        return torch.contiguous_format
    probe = torch.cat([tensor[(slice(2),) * tensor.dim()] for tensor in tensors], dim)
    is_plain = probe.stride() == probe.new_empty(probe.shape).stride()
    return torch.contiguous_format if is_plain else _CHANNELS_LAST[rank]


def allocate(
    shape: list[int],
    dtype: torch.dtype,
    device: torch.device,
    memory_format: torch.memory_format,
    *,
    shared: bool,
) -> Tensor:
    """Return an uninitialised tensor: shared if asked, and on huge pages if large."""
    size = prod(shape) * dtype.itemsize
    if device.type != "cpu" or not (shared or size >= HUGE_BYTES):
        return torch.empty(shape, dtype=dtype, device=device, memory_format=memory_format)
    if shared:
        storage = shared_storage(size)
    else:
        buffer = np.empty(size + 64, np.uint8)
        # Aligned to a cache line, as torch's own tensors are.
        start = -buffer.ctypes.data % 64
        storage = torch.from_numpy(buffer[start : start + size]).untyped_storage()
    strides = torch.empty(shape, device="meta", memory_format=memory_format).stride()
    return torch.empty(0, dtype=dtype, device=device).set_(storage, 0, shape, strides)
