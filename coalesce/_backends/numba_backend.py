"""The threaded CPU kernels."""

import torch
from torch import Tensor

from coalesce import _kernels
from coalesce._arrays import like, to_numpy
from coalesce._kernels import rows
from coalesce._kernels.reduce import reduce_runs
from coalesce._kernels.runs import Runs, describe


def group(coords: Tensor) -> tuple[tuple[Tensor, Tensor, Tensor, Tensor], Runs]:
    """Return `(coords, inverse, counts, first)` and the sorted runs."""
    # Edge lists arrive column by column, and leave so without a transposing copy.
    order: rows.Order = "C" if coords.stride(1) <= coords.stride(0) else "F"
    distinct, runs = _kernels.group_rows(to_numpy(coords), order)
    inverse, counts, first = map(torch.from_numpy, describe(runs))
    return (torch.from_numpy(distinct), inverse, counts, first), runs


def reduce(values: Tensor, plan: Runs, reduce: str) -> Tensor:
    """Return one row per group."""
    result: Tensor = like(reduce_runs(plan, to_numpy(values), reduce), values)
    return result


def expand(values: Tensor, inverse: Tensor) -> Tensor:
    """Return `values[inverse]`."""
    result: Tensor = like(rows.take(to_numpy(values), to_numpy(inverse)), values)
    return result
