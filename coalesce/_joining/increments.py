"""The amounts that `concat` adds to its inputs, and the check that none overflows."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor

from coalesce._torch.arrays import (
    from_ordered,
    is_inexact,
    move_beside,
    needs_derivative,
    to_numpy,
    to_ordered,
    to_tensor,
)
from coalesce._torch.private import assert_when_run, is_eager, is_traced, unwrapped

Increments = Tensor | Sequence[Any]


def as_steps(
    increments: Increments, count: int, shape: list[int], dim: int, dtype: torch.dtype
) -> Tensor:
    """Return a tensor of the output's rank, with input `i`'s increment at `i` along `dim`."""
    if dtype == torch.bool:
        raise TypeError("increments cannot be added to bool tensors")
    steps = _stack(increments)
    if steps.shape[:1] != (count,):
        raise ValueError(
            f"increments has shape {tuple(steps.shape)}; it needs {count} entries, one per input"
        )
    is_integer = not (dtype.is_floating_point or dtype.is_complex)
    if (steps.is_complex() and not dtype.is_complex) or (steps.is_floating_point() and is_integer):
        raise TypeError(f"increments of dtype {steps.dtype} cannot be added to {dtype} tensors")
    each = [1] * (len(shape) + 1 - steps.dim()) + list(steps.shape[1:])
    widest = [1 if axis == dim else size for axis, size in enumerate(shape)]
    if len(each) != len(shape) or any([a not in (1, b) for a, b in zip(each, widest, strict=True)]):
        raise ValueError(
            f"each of increments has shape {tuple(steps.shape[1:])}; "
            f"it must broadcast to {tuple(widest)}"
        )
    # The precision in which torch adds a Python number to this dtype.
    steps = steps.to(torch.int64 if is_integer else torch.promote_types(dtype, torch.float32))
    return steps.reshape(count, *each).transpose(0, dim + 1)[0]


def _stack(increments: Any) -> Tensor:
    if isinstance(increments, (Tensor, np.ndarray)):
        steps = to_tensor(increments)
        if steps.dtype == torch.uint64 and not is_traced() and (steps.long() < 0).any():
            raise ValueError("increments overflow int64")
        return steps
    if is_eager() and set(map(type, increments)) == {int}:
        with suppress(OverflowError):
            return torch.from_numpy(np.array(increments, np.int64))
    if any([isinstance(step, (Tensor, np.ndarray, list, tuple)) for step in increments]):
        parts = [
            _stack(step)
            if isinstance(step, (Tensor, np.ndarray, list, tuple))
            else _stack([step])[0]
            for step in increments
        ]
        model = next((part for part in parts if not part.is_cpu), parts[0])
        return torch.stack(torch.broadcast_tensors(*[move_beside(part, model) for part in parts]))
    if any([isinstance(step, int) and not -(2**63) <= step < 2**63 for step in increments]):
        raise ValueError("increments overflow int64")
    # Left to itself, torch would round Python's numbers to single precision.
    for kind, dtype in ((complex, torch.complex128), (float, torch.float64)):
        if any([isinstance(step, kind) for step in increments]):
            return torch.tensor(increments, dtype=dtype)
    return torch.tensor(increments)


def spread(steps: Tensor, lengths: list[int], dim: int) -> Tensor:
    """Repeat each input's step over that input's length."""
    if steps.is_cpu and is_eager() and not needs_derivative(steps):
        # Several times quicker than torch on short inputs.
        return torch.from_numpy(np.repeat(to_numpy(steps), lengths, dim))
    repeats = torch.tensor(lengths, device=steps.device)
    return steps.repeat_interleave(repeats, dim, output_size=sum(lengths))


def surely_fit(values: Tensor, steps: Tensor) -> bool:
    """Return whether no step can overflow any value, judging by their extremes alone."""
    if values.is_complex() or values.dtype in (torch.uint16, torch.uint32, torch.uint64):
        return False
    if not values.numel():
        return True
    limits = (torch.finfo if values.is_floating_point() else torch.iinfo)(values.dtype)
    (low, high), (least, most) = values.aminmax(), steps.aminmax()
    return bool(limits.min <= low.item() + least.item() and high.item() + most.item() <= limits.max)


def add_checked(joined: Tensor, steps: Tensor, lengths: list[int], dim: int) -> Tensor:
    """Return `joined` with each input's step added, checking every element."""
    each = spread(steps, lengths, dim)
    if is_inexact(joined):
        out = (joined + each).to(joined.dtype)
        overflows = out.isinf() & joined.isfinite()
    else:
        wide = to_ordered(joined)
        total = wide + each
        out = from_ordered(total, joined.dtype)
        overflows = ((total < wide) != (each < 0)) | (to_ordered(out) != total)
    if is_traced():
        assert_when_run(~overflows.any(), "increments overflow the dtype")
        return out
    # Under `vmap`, only the whole batch can be branched on.
    overflows = unwrapped(overflows)
    if overflows.any():
        raise ValueError(
            f"increments overflow {joined.dtype}{_culprit(overflows, out, lengths, dim)}"
        )
    return out


def _culprit(overflows: Tensor, out: Tensor, lengths: list[int], dim: int) -> str:
    if overflows.dim() != out.dim():
        return ""
    number = next(i for i, part in enumerate(overflows.split(lengths, dim)) if part.any())
    return f" in tensors[{number}]; use a wider dtype"
