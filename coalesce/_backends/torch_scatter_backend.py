"""The torch back end's grouping, with torch-scatter's kernels for the folds."""

from math import nan
from typing import Any

from torch import Tensor

from coalesce._backends import torch_backend
from coalesce._backends.torch_folds import SortedGrouping, TorchGrouping
from coalesce._common.extras import require
from coalesce._common.reductions import SUM, Reduction
from coalesce._torch.arrays import in_32_bits_or_more, take_rows_or_any


class ScatterGrouping(TorchGrouping):
    """Its atomics find the extremes."""

    def _make_first(self) -> Tensor:
        return TorchGrouping(self.size, inverse=self.inverse).first

    def fold(self, values: Tensor, reduction: Reduction) -> Tensor:
        """Fold as the torch back end does."""
        if reduction.name not in ("min", "max") or not values.numel():
            return super().fold(values, reduction)
        is_float = values.is_floating_point()
        wide = in_32_bits_or_more(values) if is_float else values

        # Left alone, torch-scatter turns a group of infinities into 0 and skips NaN.
        out = take_rows_or_any(wide, self.first)
        _kernel(f"scatter_{reduction.name}")(wide, self.inverse, 0, out=out)
        if is_float:
            out.masked_fill_(self.reduce(wide.isnan(), SUM) > 0, nan)
        return self.zeroed(out).to(values.dtype)


class SegmentGrouping(ScatterGrouping, SortedGrouping):
    """It also adds floats by segment, which is repeatable."""

    def add_segments(
        self, floats: Tensor, order: Tensor | None, offsets: Tensor, mode: str
    ) -> Tensor:
        """Add as the torch back end does."""
        rows = floats if order is None else floats.index_select(0, order)
        out: Tensor = _kernel(f"segment_{mode}_csr")(in_32_bits_or_more(rows), offsets)
        return out


def group(coords: Tensor) -> tuple[Tensor, TorchGrouping]:
    """Return the distinct rows, ascending, and their grouping."""
    _real_package()
    return torch_backend.group(coords, SegmentGrouping)


def group_ids(ids: Tensor, size: int) -> TorchGrouping | None:
    """Make a group of every id below `size`. The kernels check none, so that is done first."""
    _real_package()
    return ScatterGrouping(size, inverse=ids) if torch_backend.are_below(ids, size) else None


finder, group_offsets = torch_backend.finder, torch_backend.group_offsets


def _real_package() -> Any:
    if getattr(package := require("torch_scatter", "scatter"), "is_coalesce", False):
        raise ValueError(
            "backend='torch_scatter' needs the real package, which "
            "coalesce.torch_scatter.install() has replaced; use backend='auto'"
        )
    return package


def _kernel(name: str) -> Any:
    return getattr(_real_package(), name)
