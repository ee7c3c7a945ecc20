"""Coalesces torch's own sparse tensors."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from coalesce._backends import BackendName
from coalesce._common.checks import check_row_count
from coalesce._common.pickling import public
from coalesce._common.reductions import ReductionName, find_reduction
from coalesce._merging.autograd import LINEAR, shared_evenly
from coalesce._merging.merge import merge_checked
from coalesce._torch.private import is_eager, is_forward_mode, sparse_entries


@public("coalesce")
def coalesce_sparse(
    tensor: Tensor, *, reduce: ReductionName = "sum", backend: BackendName = "auto"
) -> Tensor:
    """Merge the repeated entries of a `torch.sparse_coo` tensor.

    Torch's sparse tensors limit this to eager code and reverse mode. They give every repeat of
    an entry the same gradient, so only `sum` and `mean` can be differentiated.

    Args:
        tensor: A sparse COO tensor, coalesced or not.
        reduce: A reduction of `coalesce`.
        backend: As for `coalesce`.

    Returns:
        A coalesced sparse tensor of the same shape.

    Raises:
        TypeError: The layout is not `torch.sparse_coo`.
        ValueError: The call is compiled, transformed, or needs a gradient that torch cannot give.

    Example:
        >>> repeats = torch.sparse_coo_tensor([[1, 0, 1]], [1.0, 2.0, 4.0], check_invariants=True)
        >>> coalesce_sparse(repeats, reduce="max").to_dense()
        tensor([2., 4.])
    """
    if not isinstance(tensor, Tensor) or tensor.layout != torch.sparse_coo:
        found = tensor.layout if isinstance(tensor, Tensor) else type(tensor).__name__
        raise TypeError(f"tensor must have the layout torch.sparse_coo; got {found}")
    name = find_reduction(reduce).name
    is_dual = is_forward_mode() and forward_ad.unpack_dual(tensor).tangent is not None
    if not is_eager() or is_dual:
        raise ValueError(
            "coalesce_sparse works only in eager code and reverse mode; "
            "pass the indices and values to coalesce_edges instead"
        )
    if not (tensor.requires_grad and torch.is_grad_enabled()):
        return _merged(tensor, reduce, backend)
    if name not in LINEAR:
        raise ValueError(
            f"reduce={reduce!r} has no gradient on a sparse tensor, only 'sum' and 'mean' do; "
            "pass the indices and values to coalesce_edges instead"
        )
    result: Tensor = _CoalesceSparse.apply(tensor, name, backend)
    return result


def _merged(tensor: Tensor, reduce: ReductionName, backend: BackendName) -> Tensor:
    indices, entries = sparse_entries(tensor)
    if not indices.shape[0]:  # With no sparse dimension, all entries are repeats of one.
        merged, values = merge_checked(
            indices.new_zeros(1, len(entries)), len(entries), entries, reduce, backend, edges=True
        )
        return _coalesced(merged[:0], values, tensor.shape)
    check_row_count(size := indices.shape[1], "tensor")
    return _coalesced(
        *merge_checked(indices, size, entries, reduce, backend, edges=True), tensor.shape
    )


def _coalesced(indices: Tensor, values: Tensor, shape: torch.Size) -> Tensor:
    return torch.sparse_coo_tensor(
        indices, values, shape, is_coalesced=True, check_invariants=False
    )


class _CoalesceSparse(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, tensor: Tensor, reduce: ReductionName, backend: BackendName) -> Tensor:
        out, counts = _merged(tensor.detach(), reduce, backend), None
        if LINEAR[reduce]:
            indices, shape = sparse_entries(tensor)[0], tensor.shape[: tensor.sparse_dim()]
            ones = _coalesced(indices, indices.new_ones(indices.shape[1]), shape)
            counts = sparse_entries(_merged(ones, "sum", backend))[1]
        ctx.save_for_backward(out, counts)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        out, counts = ctx.saved_tensors
        if counts is None:
            return grad, None, None
        entries = grad.sparse_mask(out.detach()).coalesce().values()
        shares = shared_evenly(entries, counts)
        return _coalesced(sparse_entries(out)[0], shares, out.shape), None, None
