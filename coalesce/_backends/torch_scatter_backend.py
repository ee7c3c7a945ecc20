"""The torch back end's grouping, with torch-scatter's kernels for the reductions."""

from math import nan

from torch import Tensor

from coalesce._backends import torch_backend
from coalesce._backends.torch_backend import Plan, expand, group
from coalesce._common.extras import require

__all__ = ["expand", "group", "reduce"]


def reduce(values: Tensor, plan: Plan, reduce: str) -> Tensor:
    """Return one row per group."""
    return torch_backend.reduce(values, plan, reduce, _fold)


def _fold(matrix: Tensor, plan: Plan, reduce: str) -> Tensor:
    scatter, is_float = require("torch_scatter", "scatter"), matrix.is_floating_point()
    if not matrix.numel() or (is_float and reduce == "prod"):
        # torch-scatter multiplies only with atomics, whose order varies on a GPU.
        return torch_backend.fold(matrix, plan, reduce)
    if is_float:
        matrix = matrix.to(torch_backend.accumulator(matrix))
    out: Tensor
    if reduce == "prod":
        out = scatter.scatter_mul(matrix, plan.inverse, 0, dim_size=len(plan.counts))
    elif reduce == "sum":
        out = matrix if plan.order is None else matrix.index_select(0, plan.order)
        for offsets in plan.levels:
            out = scatter.segment_sum_csr(out, offsets)
    else:
        # Left alone, torch-scatter turns a group of infinities into 0 and skips NaN.
        out = matrix.index_select(0, plan.first)
        getattr(scatter, f"scatter_{reduce}")(matrix, plan.inverse, 0, out=out)
        if is_float:
            out.masked_fill_(_fold(matrix.isnan().long(), plan, "sum") > 0, nan)
    return out
