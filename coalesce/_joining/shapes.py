"""Where each input lies in a concatenation."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import accumulate, pairwise
from operator import attrgetter, index

import torch
from torch import Tensor

from coalesce._common.pickling import public
from coalesce._common.types import Array
from coalesce._torch.private import is_traced

# As in `torch.cat`, this shape may stand beside tensors of any rank.
PLACEHOLDER = [0]


def normalize_dim(dim: int, rank: int) -> int:
    """Return `dim` counted from the front."""
    if not -rank <= index(dim) < rank:
        raise IndexError(f"dim must be from {-rank} to {rank - 1}; got {dim}")
    return dim % rank


def measure(tensors: Sequence[Tensor], dim: int) -> tuple[int, list[int], list[int]]:
    """Check that `tensors` can be joined; return `dim`, their lengths and the joined shape."""
    if not isinstance(tensors, (list, tuple)):
        raise TypeError(f"tensors must be a list or a tuple; got {type(tensors).__name__}")
    if not tensors:
        raise ValueError("tensors is empty; it must hold at least one tensor")
    # Among many plain tensors few shapes differ, and only those are looked at.
    if len(tensors) > 16 and not is_traced() and _are_plain_on_cpu(tensors):
        # Any fault is found again below, where the input's number is known.
        with suppress(ValueError, IndexError):
            return _measure_distinct(tensors, dim)
    for number, tensor in enumerate(tensors):
        if not isinstance(tensor, Tensor):
            raise TypeError(f"tensors[{number}] must be a tensor; got {type(tensor).__name__}")
    for number, tensor in enumerate(tensors[1:], 1):
        if tensor.device != tensors[0].device:
            raise ValueError(
                f"tensors[{number}] is on device {tensor.device}; "
                f"it must be on {tensors[0].device}, as tensors[0] is"
            )
    return _measure_shapes([[*tensor.shape] for tensor in tensors], dim)


def _are_plain_on_cpu(tensors: Sequence[Tensor]) -> bool:
    return set(map(type, tensors)) == {Tensor} and all(map(attrgetter("is_cpu"), tensors))


def _measure_distinct(tensors: Sequence[Tensor], dim: int) -> tuple[int, list[int], list[int]]:
    shapes = list(map(attrgetter("shape"), tensors))
    distinct = dict.fromkeys(shapes)
    dim, lengths, joined = _measure_shapes([[*shape] for shape in distinct], dim)
    lengths = list(map(dict(zip(distinct, lengths, strict=True)).__getitem__, shapes))
    joined[dim] = sum(lengths)
    return dim, lengths, joined


def _measure_shapes(shapes: list[list[int]], dim: int) -> tuple[int, list[int], list[int]]:
    """Shapes come as lists, which compare and slice far quicker than `torch.Size` does."""
    if not all([len(shape) for shape in shapes]):
        raise ValueError(f"tensors[{shapes.index([])}] has no dimensions to join along")
    # Lengths are compared with 0 only where it matters, as the compiler may not know them.
    model = shapes[0]
    if len(model) == 1:
        model = [*[shape for shape in shapes if len(shape) > 1], model][0]
    if len(model) == 1 and dim not in (0, -1) and all([shape == PLACEHOLDER for shape in shapes]):
        return 0, [0] * len(shapes), [0]

    rank = len(model)
    dim = normalize_dim(dim, rank)
    lengths = [shape[dim] if len(shape) == rank else 0 for shape in shapes]
    expected = model.copy()
    for number, shape in enumerate(shapes):
        expected[dim] = lengths[number]
        if shape != expected and shape != PLACEHOLDER:
            raise ValueError(
                f"tensors[{number}] has shape {tuple(shape)}; "
                f"it must match {tuple(model)} except along dim {dim}"
            )
    expected[dim] = sum(lengths)
    return dim, lengths, expected


@public("coalesce")
def offsets(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    """Return the bounds of each input within `concat(tensors, dim)`.

    Args:
        tensors: `K` tensors whose shapes differ only along `dim`.
        dim: The axis to join along.

    Returns:
        `(K + 1,)` int64 positions from 0, on the CPU so that slicing never waits for a GPU.

    Raises:
        TypeError: An input is not a tensor.
        ValueError: There is no input, or shapes or devices do not match.
        IndexError: `dim` is out of range.

    Example:
        >>> offsets([torch.ones(2, 5), torch.ones(0, 5), torch.ones(1, 5)])
        tensor([0, 2, 2, 3])
    """
    return torch.tensor([0, *accumulate(measure(tensors, dim)[1])], device="cpu")


@public("coalesce")
def split_at(
    tensor: Tensor, offsets: Tensor | Array | Sequence[int], dim: int = 0
) -> tuple[Tensor, ...]:
    """Return a view of `tensor` between each offset and the next.

    Whatever lies beyond the last offset, such as padding, is left out.

    Args:
        tensor: What to split.
        offsets: `K + 1` ascending positions, such as `offsets` gives.
        dim: The axis to split along.

    Returns:
        `K` views.

    Raises:
        ValueError: The offsets are not integers that ascend within the tensor.
        IndexError: `dim` is out of range.

    Example:
        >>> split_at(torch.tensor([1, 2, 3, 0]), [0, 2, 3])
        (tensor([1, 2]), tensor([3]))
    """
    dim = normalize_dim(dim, tensor.dim())
    bounds = list(offsets) if isinstance(offsets, Sequence) else offsets.tolist()
    if not bounds or not isinstance(bounds, list) or isinstance(bounds[0], (float, list)):
        raise ValueError(f"offsets must be a non-empty vector of integers; got {offsets!r}")
    lengths = [stop - start for start, stop in pairwise([0, *bounds, tensor.shape[dim]])]
    if not torch.compiler.is_compiling() and min(lengths) < 0:
        raise ValueError(
            f"offsets must ascend within 0 to {tensor.shape[dim]}, the length of dim {dim}; "
            f"got {offsets!r}"
        )
    return tuple(tensor.split_with_sizes(lengths, dim)[1:-1])
