"""Moves between NumPy and torch, and hides the dtypes that one of them lacks."""

from math import inf
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.autograd import forward_ad

from coalesce._common.types import Array
from coalesce._torch.private import (
    is_eager,
    is_forward_mode,
    is_traced,
    is_wrapped,
    outside_transforms,
    unwrapped,
)

ArrayT = TypeVar("ArrayT", Tensor, Array)
"""A tensor or a NumPy array; results are of the same kind."""
CPU = torch.device("cpu")
_WIDEST_FLOATS = {"cpu": torch.float64, "cuda": torch.float64, "mps": torch.float32}
_SINGLE_PRECISION = {torch.float64: torch.float32, torch.complex128: torch.complex64}
_SIGN_BIT = -(1 << 63)
_WIDE_UNSIGNED = (torch.uint16, torch.uint32, torch.uint64)
# Those that NumPy has too: all such floats, and the integers that are worth a quick answer.
_SHARED_DTYPES = {
    *(torch.int64, torch.int32, torch.float32, torch.float64, torch.float16),
    *(torch.complex64, torch.complex128),
}


def check_array(array: object, name: str, device: torch.device | None = None) -> None:
    """Require a dense tensor or a NumPy array, on `device` if one is given."""
    if isinstance(array, Tensor):
        if array.layout != torch.strided:
            raise TypeError(f"{name} must be dense; coalesce_sparse takes sparse tensors")
        if device is None or array.device == device:
            return
    elif not isinstance(array, np.ndarray):
        raise TypeError(f"{name} must be a tensor or a NumPy array; got {type(array).__name__}")
    elif type(array) is not np.ndarray and isinstance(array, (np.matrix, np.ma.MaskedArray)):
        raise TypeError(f"{name} must be a plain NumPy array; got a {type(array).__name__}")
    if device is not None and device_of(array) != device:
        raise ValueError(
            f"{name} is on device {device_of(array)}; it must be on {device}, with the coordinates"
        )


def device_of(array: Tensor | Array) -> torch.device:
    """Return a tensor's device; NumPy arrays are on the CPU."""
    return array.device if isinstance(array, Tensor) else CPU


def in_native_dtype(array: Array) -> Array:
    """Return `array` in this machine's byte order, and under the name that torch knows."""
    if not array.dtype.isnative:
        array = array.astype(array.dtype.newbyteorder("="))
    # NumPy has a second uint64, which it picks for Python integers beyond int64.
    return array.view(np.uint64) if array.dtype.char == "Q" else array


def to_tensor(array: Tensor | Array) -> Tensor:
    """Return `array` as a tensor, sharing memory where torch can."""
    if isinstance(array, Tensor):
        return array
    usable = in_native_dtype(array)
    try:
        return torch.from_numpy(usable if usable.flags.carray else usable.copy())
    except ValueError:
        # NumPy ignores the stride of an axis of length 1 or of an empty array, and torch does not.
        return torch.from_numpy(usable.copy())


def to_numpy(array: Tensor | Array) -> Array:
    """Return `array` as a NumPy array, widening the floats that NumPy lacks."""
    if not isinstance(array, Tensor):
        return array
    dtype = array.dtype
    if dtype not in _SHARED_DTYPES and (dtype.is_floating_point or dtype.is_complex):
        array = array.to(torch.complex64 if dtype.is_complex else torch.float32)
    try:
        # Without grad mode, as inside a Function, `numpy` takes any tensor.
        is_tracked = array.requires_grad and torch.is_grad_enabled()
        return (array.detach() if is_tracked else array).numpy()
    except RuntimeError:
        # Three times as slow, so kept for tensors with a conjugate or a negative bit.
        return array.numpy(force=True)


def same_kind(result: Tensor | Array, source: Tensor | Array) -> Any:
    """Return `result` as the kind of array that `source` is, undoing `to_numpy`'s widening."""
    if not isinstance(source, Tensor):
        return as_host_array(result) if isinstance(result, Tensor) else result
    if not isinstance(result, np.ndarray):
        return result
    tensor = torch.from_numpy(result)
    is_widened = (dtype := source.dtype) not in _SHARED_DTYPES and is_inexact(source)
    return tensor.to(dtype) if is_widened else tensor


def as_list(integers: Tensor) -> list[int]:
    """Return a vector's numbers. Under `torch.func`, older releases of torch lack `tolist`."""
    try:
        return integers.tolist()
    except RuntimeError:
        return [int(number) for number in integers]


def as_host_array(indices: Tensor) -> Array:
    """Return a view on the CPU, also inside `torch.func.grad`, where `numpy()` refuses."""
    with outside_transforms():
        return unwrapped(indices).cpu().numpy()


def as_dtype(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    """Return `tensor.to(dtype)`, which takes microseconds even when it has nothing to do."""
    return tensor if tensor.dtype == dtype else tensor.to(dtype)


def is_inexact(tensor: Tensor) -> bool:
    """Return whether `tensor` holds real or complex floats."""
    return tensor.is_floating_point() or tensor.is_complex()


def can_hold(dtype: torch.dtype, number: Any) -> bool:
    """Return whether `number` fits `dtype`. Floats may round it, and hold infinities and NaN."""
    if isinstance(number, complex) and not dtype.is_complex:
        return False
    if dtype.is_floating_point or dtype.is_complex:
        return not torch.finfo(dtype).max < abs(number) < inf
    if dtype == torch.bool:
        return number in (0, 1)
    # NumPy would round the limits to the precision of its own float.
    number = float(number) if isinstance(number, (np.float16, np.float32, np.float64)) else number
    limits = torch.iinfo(dtype)
    return bool(limits.min <= number <= limits.max and number % 1 == 0)


def to_ordered(integers: Tensor) -> Tensor:
    """Map any integers to int64 in the same order; torch has few operations for unsigned ones."""
    wide = integers.to(torch.int64)
    return wide ^ _SIGN_BIT if integers.dtype == torch.uint64 else wide


def from_ordered(wide: Tensor, dtype: torch.dtype) -> Tensor:
    """Undo `to_ordered`."""
    return (wide ^ _SIGN_BIT if dtype == torch.uint64 else wide).to(dtype)


def widest_float(tensor: Tensor) -> torch.dtype:
    """Return the widest real float dtype on the device of `tensor`."""
    if tensor.device.type in _WIDEST_FLOATS:
        return _WIDEST_FLOATS[tensor.device.type]
    try:
        return tensor.new_empty(0, dtype=torch.float64).dtype
    except (TypeError, RuntimeError):
        return torch.float32


def scatters_in_int32(tensor: Tensor) -> bool:
    """Return whether the device may narrow integers to scatter them, as MPS did before 2.13."""
    if tensor.device.type == "mps":
        return bool(torch.__version__ < "2.13")
    return widest_float(tensor) == torch.float32


def move_beside(tensor: Tensor, other: Tensor) -> Tensor:
    """Return `tensor` on the device of `other`, in single precision if that has no double."""
    if tensor.dtype in _SINGLE_PRECISION and widest_float(other) == torch.float32:
        tensor = tensor.to(_SINGLE_PRECISION[tensor.dtype])
    return tensor.to(other.device)


def in_32_bits_or_more(floats: Tensor) -> Tensor:
    """Widen 16-bit floats, which a count or a quotient would overflow."""
    return floats.float() if floats.element_size() < 4 else floats


def take_rows(values: Tensor, rows: Tensor, dim: int = 0) -> Tensor:
    """Return `values[rows]`, or the like along `dim`."""
    if values.dtype in _WIDE_UNSIGNED:
        return values.to(torch.int64).index_select(dim, rows).to(values.dtype)
    return values.index_select(dim, rows)


def take_rows_or_any(values: Tensor, rows: Tensor) -> Tensor:
    """Return `values[rows]`, with any row for -1, even if there is none."""
    if is_traced() or not values.shape[0]:
        values = torch.cat([values, values.new_zeros(1, *values.shape[1:])])
    return take_rows(values, rows.clamp(min=0))


def fill_rows(values: Tensor, is_filled: Tensor, fill: complex) -> Tensor:
    """Return `values` with `fill` throughout the rows that a boolean vector marks."""
    if values.dtype in _WIDE_UNSIGNED:
        wrapped = (int(fill.real) - _SIGN_BIT) % (1 << 64) + _SIGN_BIT
        return fill_rows(values.to(torch.int64), is_filled, wrapped).to(values.dtype)
    return values.masked_fill(per_row(is_filled, values), fill)


def per_row(vector: Tensor, rows: Tensor) -> Tensor:
    """Shape `vector`, one entry per row, to broadcast against `rows`."""
    return vector[(slice(None), *[None] * (rows.dim() - 1))]


def needs_derivative(array: object) -> bool:
    """Return whether anything may differentiate through `array`."""
    if not isinstance(array, Tensor):
        return False
    if is_eager() and not is_forward_mode():
        return array.requires_grad and torch.is_grad_enabled()
    return is_inexact(array)


def is_tracked(tensor: Tensor) -> bool:
    """Return whether a copy of the bytes alone would lose a derivative, or `vmap`'s batch."""
    return (
        tensor.requires_grad
        or is_wrapped(tensor)
        or (is_forward_mode() and forward_ad.unpack_dual(tensor).tangent is not None)
    )
