"""Hands a sum, a mean or a gather to torch's own operation where that is quickest.

Such calls take microseconds, so torch does the checking. Where it objects, `None` is returned, and
the caller's own checks name the fault.
"""

from math import prod
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_compiling

from coalesce._common.checks import MAX_ROWS, kind_of
from coalesce._torch.arrays import as_dtype
from coalesce._torch.private import is_eager
from coalesce.torch_scatter._index import aligned, size_from

_HALVES = (torch.float16, torch.bfloat16)
_WIDE_FLOATS = (torch.float32, torch.float64)
_FLOATS = (*_WIDE_FLOATS, *_HALVES)
# On the CPU, the kernels win from this many rows on, and from this many single values.
_MAX_ROWS, _MAX_VECTOR = 1 << 13, 1 << 18
# They win sooner in half precision, which torch's operation needs a wider copy of.
_MAX_HALVES = 1 << 16
# They also add up in float64, which keeps longer sums than these from drifting.
_MAX_LENGTH, _MAX_ROWS_PER_GROUP = 1 << 22, 1 << 10
# Caught with `try`, as torch 2.6 cannot compile `contextlib.suppress`.
_OBJECTIONS = (AttributeError, IndexError, RuntimeError, TypeError, ValueError)


def add_natively(src: Tensor, index: Tensor, dim: int, size: Any, divides: bool) -> Tensor | None:
    """Return each group's sum, or if it `divides`, the mean."""
    try:
        shape, dtype = [*src.shape], src.dtype
        if dtype not in _FLOATS or (src.is_cpu and not _is_quicker(src, index, shape, dim)):
            return None
        size = size_from(index, 1, "the largest index + 1") if size is None else size
        length, shape[dim] = shape[dim], size
        if src.is_cpu and not (length <= _MAX_ROWS_PER_GROUP * size and size <= MAX_ROWS):
            return None
        values = src.float() if dtype in _HALVES else src

        # Along the last of several axes, and on other devices, `scatter_add_` is the quicker.
        axis = dim % len(shape)
        if src.is_cpu and index.dim() == 1 and (not axis or axis + 1 < len(shape)):
            totals = values.new_zeros(shape).index_add_(axis, index, values)
        else:
            ids = _ids_like(values, index, axis).expand_as(values)
            totals = values.new_zeros(shape).scatter_add_(axis, ids, values)
        if divides:
            totals = totals / _counts(values, _ids_like(values, index, axis), axis, size)
        return totals.to(dtype) if dtype in _HALVES else totals
    except _OBJECTIONS:
        return None


def select_natively(src: Tensor, index: Tensor) -> Tensor | None:
    """Return the row of `src` for each id."""
    try:
        if _is_plain_gather(src, index) and _is_short(src, index.shape[0]):
            return src.index_select(0, index)
    except _OBJECTIONS:
        pass
    return None


def repeat_natively(src: Tensor, indptr: Tensor) -> Tensor | None:
    """Return each row of `src` as often as its offsets say."""
    try:
        if _is_plain_gather(src, indptr) and indptr.shape[0] == src.shape[0] + 1:
            # Torch refuses offsets that descend, unless a negative one makes the difference wrap.
            first, last = indptr.aminmax()
            if not int(first) and _is_short(src, int(last)):
                return src.index_select(0, torch.repeat_interleave(indptr.diff()))
    except _OBJECTIONS:
        pass
    return None


def _is_plain_gather(src: Tensor, index: Tensor) -> bool:
    is_vector = index.dtype == torch.int64 and index.dim() == 1 and index.is_cpu
    is_dense = src.dtype in _WIDE_FLOATS and src.layout == torch.strided and src.is_cpu
    return is_vector and is_dense and is_eager()


def _is_short(src: Tensor, length: int) -> bool:
    """Return whether the gradient, a sum of `length` rows, is one that we leave to torch."""
    return length <= min(_MAX_ROWS, _MAX_ROWS_PER_GROUP * src.shape[0])


def _is_quicker(src: Tensor, index: Tensor, shape: list[int], dim: int) -> bool:
    if is_compiling():
        return False
    length, axis = shape[dim], dim % len(shape)
    is_small = length <= _MAX_ROWS and (src.dtype not in _HALVES or prod(shape) <= _MAX_HALVES)
    if len(shape) == 1 or is_small:
        return length <= _MAX_VECTOR
    # The kernels would first have to copy such values into rows.
    later = range(axis + 1, index.dim())
    varies_later = any([index.shape[one] > 1 and index.stride(one) for one in later])
    return length <= _MAX_LENGTH and (varies_later or prod(shape[axis:]) == length < prod(shape))


def _ids_like(values: Tensor, index: Tensor, axis: int) -> Tensor:
    """Return int64 ids with as many axes as `values`."""
    if index.dtype != torch.int64 and kind_of(index) not in "iu":
        raise TypeError
    ids = aligned(as_dtype(index, torch.int64), values.shape, axis, "index")
    lacking = values.dim() - ids.dim()
    return ids.view(*ids.shape, *[1] * lacking) if lacking else ids


def _counts(values: Tensor, ids: Tensor, axis: int, size: int) -> Tensor:
    counts = values.new_zeros(*ids.shape[:axis], size, *ids.shape[axis + 1 :])
    return counts.scatter_add_(axis, ids, values.new_ones(ids.shape)).clamp(min=1)
