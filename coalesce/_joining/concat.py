"""`concat`: `torch.cat` that can shift, number, convert, pad and share in the same allocation."""

from collections.abc import Sequence
from functools import reduce
from itertools import accumulate, pairwise
from numbers import Number
from operator import attrgetter, index
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.compiler import is_compiling

from coalesce._backends.numba_backend import write_numbered
from coalesce._common.pickling import public
from coalesce._joining import converting, memory, shapes
from coalesce._joining import increments as shifting
from coalesce._torch.arrays import can_hold, to_numpy
from coalesce._torch.private import assert_of_shapes, is_eager, is_forward_mode

# Inputs that average this many elements are worth a torch call each; smaller ones are first
# joined, then shifted together while still in cache.
MIN_SEPARATE_ELEMENTS = 1 << 15
_NUMPY_DTYPES = (*converting.SIGNED, torch.float32, torch.float64)
# Torch would wake its threads for a smaller copy, and on a busy machine wait for them.
_SMALL_BYTES = 4 << 20
# Fewer inputs than this are all measured, which is quicker than sampling them.
_SAMPLED = 16
_nbytes = attrgetter("nbytes")


class _Job(NamedTuple):
    dim: int
    lengths: list[int]
    shape: list[int]
    """The result's, with padding and the column of numbers."""
    dtype: torch.dtype
    steps: Tensor | None
    fill: Any
    """`None` without padding."""
    shared: bool
    numbered: bool
    converts: bool
    """Whether `dtype` was asked for, so that an input may overflow it."""


@public("coalesce")
def concat(
    tensors: Sequence[Tensor],
    dim: int = 0,
    *,
    increments: shifting.Increments | None = None,
    pad_to: int | None = None,
    fill: complex = 0,
    shared: bool = False,
    numbered: bool = False,
    dtype: torch.dtype | None = None,
) -> Tensor:
    """Join `tensors` along `dim`. Without options, the result and gradients are `torch.cat`'s.

    Args:
        tensors: `K` tensors whose shapes differ only along `dim`.
        dim: The axis to join along.
        increments: `K` amounts, each added to its input: numbers, or tensors that broadcast
            against it and are constant along `dim`. Overflowing the dtype is an error.
        pad_to: The result's length along `dim`.
        fill: What to pad with.
        shared: Build a CPU result in shared memory. Eager code only.
        numbered: Put a column before the others that holds each input's number, and `K` for
            padding. For matrices joined along dim 0.
        dtype: The result's integer dtype, for inputs of any integer dtypes.

    Returns:
        A new tensor. In backward, each input gets its slice of the gradient as a view.

    Raises:
        TypeError: An input is not a tensor, or its dtype does not suit `increments` or `dtype`.
        ValueError: There is no input, or shapes or devices do not match; an input, an increment or
            `fill` overflows; or `pad_to` is too short.
        IndexError: `dim` is out of range.

    Example:
        >>> concat([torch.tensor([0, 1]), torch.tensor([0])], increments=[0, 2], pad_to=4, fill=-1)
        tensor([ 0,  1,  2, -1])
    """
    if increments is None and dtype is None and not shared and not numbered:
        if not is_compiling():
            try:
                parts = tensors if pad_to is None else _with_zeros(tensors, dim, pad_to, fill)
                size = sum(map(_nbytes, parts)) if len(parts) < _SAMPLED else _estimate_bytes(parts)
                if parts and (size < memory.HUGE_BYTES or not parts[0].is_cpu):
                    return torch.cat(parts, dim)  # type: ignore[arg-type]
            except (RuntimeError, TypeError, ValueError, LookupError, AttributeError):
                # Checking only now costs good input nothing; the checks below name the culprit.
                pass
        elif pad_to is None:
            shapes.measure(tensors, dim)
            return torch.cat(tensors, dim)  # type: ignore[arg-type]

    dim, lengths, shape = shapes.measure(tensors, dim)
    dtypes, converts = [tensor.dtype for tensor in tensors], dtype is not None
    if dtype is None:
        dtype = reduce(torch.promote_types, dict.fromkeys(dtypes))
    else:
        converting.check_dtypes(dtypes, dtype)
    steps = None
    if increments is not None:
        steps = shifting.as_steps(increments, len(tensors), shape, dim, dtype)
        steps = steps.to(tensors[0].device)
    if pad_to is not None:
        # Torch takes only the real part of a NumPy complex64.
        fill = complex(fill) if isinstance(fill, np.complexfloating) else fill
        _check_padding(pad_to, shape[dim], dim, fill, dtype)
        shape[dim] = pad_to
    if numbered:
        _check_numbering(shape, dim, len(tensors) - (pad_to is None), dtype)
        shape[1] += 1
    padding = None if pad_to is None else fill
    job = _Job(dim, lengths, shape, dtype, steps, padding, shared, numbered, converts)

    if not is_eager():
        if shared:
            raise ValueError("shared=True works only in eager code, outside torch.func transforms")
        return _compose(tensors, job)
    if _is_special(tensors, steps):
        return _compose(tensors, job).share_memory_() if shared else _compose(tensors, job)
    is_inexact = dtype.is_floating_point or dtype.is_complex
    if is_inexact and torch.is_grad_enabled() and any([tensor.requires_grad for tensor in tensors]):
        result: Tensor = _Concat.apply(job, *tensors)
        return result
    return _write(tensors, job)


def _with_zeros(tensors: Sequence[Tensor], dim: int, pad_to: int, fill: Any) -> list[Tensor]:
    """Append the padding for `torch.cat`. Return nothing if our own way is quicker, or needed."""
    # Torch's backward pass never enters Python. Zeros suit every dtype, but not every layout.
    first, shape = tensors[0], [*tensors[0].shape]
    if not (first.requires_grad and type(fill) is int and not fill and len(shape) < 4):
        return []
    shape[dim] = pad_to - sum([tensor.shape[dim] for tensor in tensors])
    return [*tensors, first.new_zeros(shape)]


def _estimate_bytes(tensors: Sequence[Tensor]) -> int:
    """The size only chooses between two ways to the same values, so a sample will do."""
    step = len(tensors) // _SAMPLED + 1
    return sum(map(_nbytes, tensors[::step])) * step


def _is_special(tensors: Sequence[Tensor], steps: Tensor | None) -> bool:
    """Return whether the call involves something that only torch's own operations can follow."""
    return (
        is_forward_mode()
        or (steps is not None and steps.requires_grad)
        or torch.overrides.has_torch_function(tensors)
        or tensors[0].layout != torch.strided
        or tensors[0].is_quantized
    )


def _check_padding(pad_to: int, length: int, dim: int, fill: Any, dtype: torch.dtype) -> None:
    if is_compiling():
        assert_of_shapes(pad_to >= length)
    elif index(pad_to) < length:
        raise ValueError(f"pad_to is {pad_to}, but the inputs take up {length} along dim {dim}")
    if not isinstance(fill, Number) or not (dtype.is_complex or can_hold(dtype, fill)):
        raise ValueError(f"fill must be a number that {dtype} can hold; got {fill!r}")


def _check_numbering(shape: list[int], dim: int, highest: int, dtype: torch.dtype) -> None:
    if len(shape) != 2 or dim != 0:
        raise ValueError(
            f"numbered=True joins matrices along dim 0; got {len(shape)} dimensions and dim {dim}"
        )
    if dtype.is_floating_point or dtype.is_complex:
        # Beyond this, floats skip whole numbers.
        fits = highest <= 2 / torch.finfo(dtype).eps
    else:
        fits = can_hold(dtype, highest)
    if not fits:
        raise ValueError(f"the input number {highest} overflows {dtype}")


def _numbers(job: _Job, device: torch.device) -> Tensor:
    lengths = [*job.lengths, job.shape[0] - sum(job.lengths)]
    return shifting.spread(torch.arange(len(lengths), device=device), lengths, 0)


def _compose(tensors: Sequence[Tensor], job: _Job) -> Tensor:
    """Build the result from torch's own operations, which every transform can follow."""
    if job.converts:
        tensors = [tensor.to(job.dtype) for tensor in converting.convert(tensors, job.dtype)]
    out = torch.cat(list(tensors), job.dim)
    if job.steps is not None:
        out = shifting.add_checked(out, job.steps, job.lengths, job.dim)
    missing = list(out.shape)
    missing[job.dim] = job.shape[job.dim] - out.shape[job.dim]
    if job.fill is not None:
        out = torch.cat([out, out.new_full(missing, job.fill)], job.dim)
    if job.numbered:
        out = torch.cat([_numbers(job, out.device).to(job.dtype)[:, None], out], 1)
    return out


def _write(tensors: Sequence[Tensor], job: _Job) -> Tensor:
    """Allocate the result once and fill it in place."""
    device, length = tensors[0].device, sum(job.lengths)
    is_numpy = device.type == "cpu" and job.dtype in _NUMPY_DTYPES
    by_rows = is_numpy and job.numbered and job.steps is None and length and job.shape[1] > 1
    if job.converts and not by_rows:
        tensors = converting.convert(tensors, job.dtype)
    memory_format = memory.format_of(tensors, job.dim, len(job.shape))
    out = memory.allocate(job.shape, job.dtype, device, memory_format, shared=job.shared)
    is_lone = job.steps is None and not job.numbered and len(tensors) == 1
    if is_numpy and is_lone and out.nbytes < _SMALL_BYTES:
        array = out.numpy().swapaxes(0, job.dim)
        array[:length] = to_numpy(tensors[0]).swapaxes(0, job.dim)
        array[length:] = 0 if job.fill is None else job.fill
        return out
    body = out[:, 1:] if job.numbered else out
    if missing := job.shape[job.dim] - length:
        body.narrow(job.dim, length, missing).fill_(job.fill)
        body = body.narrow(job.dim, 0, length)

    if by_rows:
        _write_numbered(tensors, job, out)
        return out
    if job.numbered:
        out[:, 0] = _numbers(job, device)
    if job.steps is None:
        torch.cat(list(tensors), job.dim, out=body)
    elif not _write_shifted(tensors, job, job.steps, body):
        joined = torch.cat(list(tensors), job.dim).to(job.dtype)
        body.copy_(shifting.add_checked(joined, job.steps, job.lengths, job.dim))
    return out


def _write_numbered(tensors: Sequence[Tensor], job: _Job, out: Tensor) -> None:
    # Signed integers are checked as they are written.
    if job.converts and not all([part.dtype in converting.SIGNED for part in tensors]):
        tensors = converting.convert(tensors, job.dtype)
    known = [part if part.dtype in _NUMPY_DTYPES else part.to(out.dtype) for part in tensors]
    if (culprit := write_numbered(list(map(to_numpy, known)), out.numpy())) is not None:
        raise converting.overflow(culprit, job.dtype)


def _write_shifted(tensors: Sequence[Tensor], job: _Job, steps: Tensor, body: Tensor) -> bool:
    """Write the inputs plus their steps, or return False if that might overflow."""
    if not body.is_cpu or body.numel() < MIN_SEPARATE_ELEMENTS * len(tensors):
        torch.cat(list(tensors), job.dim, out=body)
        if not shifting.surely_fit(body, steps):
            return False
        body += shifting.spread(steps, job.lengths, job.dim)
        return True
    slots = body.split(job.lengths, job.dim)
    for tensor, step, slot in zip(tensors, steps.split(1, job.dim), slots, strict=True):
        source = tensor.to(job.dtype)
        if not shifting.surely_fit(source, step):
            return False
        if source.numel():
            torch.add(source, step, out=slot)
    return True


class _Concat(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, job: _Job, *tensors: Tensor) -> Tensor:
        ctx.job = job
        ctx.inputs = [(tensor.dim(), tensor.is_complex()) for tensor in tensors]
        return _write(tensors, job)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        job: _Job = ctx.job
        body = grad[:, 1:] if job.numbered else grad
        bounds = pairwise([0, *accumulate(job.lengths)])
        slices: list[Tensor | None] = []
        for (start, stop), (rank, is_complex) in zip(bounds, ctx.inputs, strict=True):
            part = body.narrow(job.dim, start, stop - start)
            part = part if rank == part.dim() else part.reshape(shapes.PLACEHOLDER)
            slices.append(part if is_complex else part.real)
        return None, *slices
