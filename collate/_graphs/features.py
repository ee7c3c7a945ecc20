"""Takes rows of a feature: a list, or a tensor that may be sparse."""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from coalesce import concat
from coalesce._torch.arrays import is_tracked


def is_sparse(feature: Any) -> bool:
    """Return whether `feature` is a sparse tensor of any layout."""
    return isinstance(feature, Tensor) and feature.layout != torch.strided


def _in_layout_of(model: Tensor, coo: Tensor) -> Tensor:
    """Torch can index and join only COO."""
    if model.is_sparse:
        return coo.coalesce()
    is_blocked = model.layout in (torch.sparse_bsr, torch.sparse_bsc)
    return coo if is_blocked else coo.coalesce().to_sparse(layout=model.layout)


def as_array(tensor: Tensor) -> NDArray[Any] | None:
    """Return a view of plain, contiguous memory on the CPU, which no gradient flows through.

    Torch wakes its threads for work of a batch's size, and on a busy machine then waits for them.
    """
    if type(tensor) is not Tensor or not tensor.is_cpu or torch.compiler.is_compiling():
        return None
    try:
        return tensor.numpy() if tensor.is_contiguous() and not is_tracked(tensor) else None
    except (RuntimeError, TypeError):
        return None


def as_bytes(tensor: Tensor) -> memoryview:
    """Return the bytes of a dense tensor's elements, in order."""
    plain = tensor.detach().cpu().resolve_conj().resolve_neg()
    flat = plain.contiguous().as_strided([plain.numel()], [1])
    return flat.view(torch.uint8).numpy().data


def ranges(starts: NDArray[np.int64], lengths: NDArray[np.int64]) -> NDArray[np.int64]:
    """Return the numbers of the rows in some ranges, one range after another."""
    rows: NDArray[np.int64] = (starts - lengths.cumsum() + lengths).repeat(lengths)
    rows += np.arange(len(rows))
    return rows


def gather(feature: Any, rows: NDArray[np.int64]) -> Any:
    """Return a copy of some rows. A store's list on disk takes them itself."""
    if isinstance(feature, list):
        return [feature[row] for row in rows.tolist()]
    if not isinstance(feature, Tensor):
        return feature.take(rows)
    if (array := as_array(feature)) is not None:
        return torch.from_numpy(array.take(rows, axis=0))
    index = torch.from_numpy(rows).to(feature.device)
    if feature.layout != torch.strided:
        return _in_layout_of(feature, feature.to_sparse_coo().index_select(0, index))
    if feature.dtype in (torch.uint16, torch.uint32, torch.uint64):
        return feature[index]
    return feature.index_select(0, index)


def cut(feature: Any, start: int, stop: int) -> Any:
    """Return a range of rows, as a view where torch has one."""
    return gather(feature, np.arange(start, stop)) if is_sparse(feature) else feature[start:stop]


def split(feature: Any, sizes: list[int]) -> Sequence[Any]:
    """Return consecutive ranges of rows."""
    if isinstance(feature, Tensor) and not is_sparse(feature):
        return feature.split_with_sizes(sizes)
    return [cut(feature, *bounds) for bounds in pairwise([0, *accumulate(sizes)])]


def join_tensors(parts: Sequence[Tensor]) -> Tensor:
    """Concatenate rows."""
    if not is_sparse(parts[0]):
        return concat(parts)
    return _in_layout_of(parts[0], concat([part.to_sparse_coo() for part in parts]))
