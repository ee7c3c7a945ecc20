"""The torch back end's grouping, with torch-scatter's kernels for the folds."""

from math import nan
from typing import Any

from torch import Tensor

from coalesce._backends import torch_backend
from coalesce._common.extras import require
from coalesce._common.reductions import SUM, Reduction
from coalesce._torch.arrays import in_32_bits_or_more, take_rows_or_any


class ScatterGrouping(torch_backend.TorchGrouping):
    """Floats are added by segment, which is repeatable. Atomics serve where order is no matter."""

    def fold(self, matrix: Tensor, reduction: Reduction, *, divides: bool = False) -> Tensor:
        """Fold as the torch back end does."""
        is_float = matrix.is_floating_point()
        fold = (_FLOAT_FOLDS if is_float else _INTEGER_FOLDS).get(reduction.name)
        if fold is None or not matrix.numel():
            return super().fold(matrix, reduction, divides=divides)
        out: Tensor = fold(self, in_32_bits_or_more(matrix) if is_float else matrix, reduction)
        return out.to(matrix.dtype)

    def reduce_segments(self, matrix: Tensor, offsets: Tensor, reduction: Reduction) -> Tensor:
        """Fold segments as the torch back end does."""
        if reduction.name not in _SEGMENT_KERNELS or not matrix.numel():
            return super().reduce_segments(matrix, offsets, reduction)
        out: Tensor = _kernel(_SEGMENT_KERNELS[reduction.name])(matrix, offsets)
        return out


def group(coords: Tensor) -> tuple[Tensor, torch_backend.TorchGrouping]:
    """Return the distinct rows, ascending, and their grouping."""
    return torch_backend.group(coords, ScatterGrouping)


def group_ids(ids: Tensor, size: int) -> torch_backend.TorchGrouping | None:
    """Make a group of every id below `size`; `None` if one of the int64 `ids` is no such id."""
    return torch_backend.group_ids(ids, size, ScatterGrouping)


finder = torch_backend.finder


def _kernel(name: str) -> Any:
    return getattr(require("torch_scatter", "scatter"), name)


def _product(grouping: ScatterGrouping, matrix: Tensor, _reduction: Reduction) -> Any:
    return _kernel("scatter_mul")(matrix, grouping.inverse, 0, dim_size=len(grouping.counts))


def _extreme(grouping: ScatterGrouping, matrix: Tensor, reduction: Reduction) -> Any:
    # Left alone, torch-scatter turns a group of infinities into 0 and skips NaN.
    out = take_rows_or_any(matrix, grouping.first)
    _kernel(f"scatter_{reduction.name}")(matrix, grouping.inverse, 0, out=out)
    if matrix.is_floating_point():
        out.masked_fill_(grouping.fold(matrix.isnan().long(), SUM) > 0, nan)
    return out


_SEGMENT_KERNELS = {"sum": "segment_sum_csr"}
_FLOAT_FOLDS = {"min": _extreme, "max": _extreme}
# torch-scatter multiplies only with atomics, whose order varies on a GPU and would change floats.
_INTEGER_FOLDS = {**_FLOAT_FOLDS, "prod": _product}
