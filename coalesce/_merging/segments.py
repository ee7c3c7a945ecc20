"""Runs a back end's `group`, `reduce` and `expand` in whichever mode torch is in.

Summing and expanding are each other's adjoints, which gives every derivative of both.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from coalesce import _backends
from coalesce._backends import torch_backend
from coalesce._torch import arrays as _arrays

_EXPAND = "expand"

# Not `torch.library.custom_op`, whose first call spends seconds importing the compiler.
_LIBRARY = torch.library.Library("coalesce", "DEF")
_LIBRARY.define("group(Tensor coords, str backend) -> (Tensor, Tensor, Tensor, Tensor)")


def _group_op(coords: Tensor, backend: str) -> tuple[Tensor, ...]:
    return tuple(part.contiguous() for part in _backends.load(backend).group(coords)[0])


def _group_shapes(coords: Tensor, backend: str) -> tuple[Tensor, ...]:
    size = torch.library.get_ctx().new_dynamic_size()
    indices = (coords.new_empty(n, dtype=torch.int64) for n in (coords.shape[0], size, size))
    return (coords.new_empty(size, coords.shape[1]), *indices)


_LIBRARY.impl("group", _group_op, "CompositeExplicitAutograd")
torch.library.register_fake("coalesce::group", _group_shapes, lib=_LIBRARY)


class PlanCache:
    """A back end's plan, which only that back end's own `group` ever makes.

    Kernels follow the plan and never the public indices, so no index that a user builds or
    edits can send them out of bounds.
    """

    def __init__(self, backend: str) -> None:
        self.backend = backend
        self._kept: tuple[Any, list[int]] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        # Making a plan again costs about as much as sending it to another process.
        return PlanCache, (self.backend,)

    def keep(self, plan: Any, *indices: Tensor) -> None:
        """Remember `plan` until one of `indices` is edited in place."""
        self._kept = plan, _versions(indices)

    def get(self, inverse: Tensor, counts: Tensor, first: Tensor) -> Any:
        """Return the plan, first making it from indices that must agree with each other."""
        given = (inverse, counts, first)
        if self._kept is not None and self._kept[1] == _versions(given):
            return self._kept[0]
        (_, *found), plan = _backends.load(self.backend).group(inverse[:, None])
        meanings = (
            "inverse must number the groups 0 to G - 1 and leave none empty",
            "counts must hold how often each group occurs in inverse",
            "first must hold each group's first position in inverse",
        )
        for mine, theirs, meaning in zip(found, given, meanings, strict=True):
            if not torch.equal(mine, theirs):
                raise ValueError(f"Groups.{meaning}")
        self.keep(plan, *given)
        return plan


def _versions(tensors: tuple[Tensor, ...]) -> list[int]:
    return [0 if tensor.is_inference() else tensor._version for tensor in tensors]


class Segments(NamedTuple):
    """Which rows belong together. Traced code has no cache."""

    inverse: Tensor
    counts: Tensor
    first: Tensor
    cache: PlanCache | None

    def plan(self) -> tuple[_backends.Backend, Any]:
        """Return the back end and its plan. Only for plain tensors."""
        cache = self.cache or PlanCache(_backends.resolve("auto", self.inverse.device))
        return _backends.load(cache.backend), cache.get(self.inverse, self.counts, self.first)


def group(coords: Tensor, backend: str) -> tuple[Tensor, Segments]:
    """Return the distinct rows of checked `coords`, and their segments."""
    cache = None if _arrays.is_traced() else PlanCache(backend)
    if cache is not None and _arrays.is_eager():
        (distinct, inverse, counts, first), plan = _backends.load(backend).group(coords)
        cache.keep(plan, inverse, counts, first)
    else:
        distinct, inverse, counts, first = torch.ops.coalesce.group(coords, backend)
    return distinct, Segments(inverse, counts, first, cache)


def reduce(values: Tensor, segments: Segments, reduce: str) -> Tensor:
    """Return one row per group. Only `sum` and `mean` may be differentiated."""
    return _run(values, segments, reduce)


def expand(values: Tensor, segments: Segments) -> Tensor:
    """Return each row's group's values."""
    return _run(values, segments, _EXPAND)


def widened(values: Tensor) -> Tensor:
    """Return `values` in at least 32 bits, so that dividing by a count cannot overflow it."""
    return values.float() if values.element_size() < 4 else values


def _run(values: Tensor, segments: Segments, operation: str) -> Tensor:
    # `jacobian(vectorize=True)` batches with torch's older vmap, which skips a Function's rule.
    if _arrays.is_traced() or torch._C._functorch.is_legacy_batchedtensor(values):
        return _run_natively(values, segments, operation)
    if _arrays.is_eager() and not _arrays.needs_derivative(values):
        return _Operation.forward(values, *segments, operation)
    result: Tensor = _Operation.apply(values, *segments, operation)
    return result


def _run_natively(values: Tensor, segments: Segments, operation: str) -> Tensor:
    if operation != _EXPAND:
        plan = torch_backend.Plan(segments.inverse, segments.counts, segments.first)
        return torch_backend.reduce(values, plan, operation)
    if not values.is_floating_point():
        return torch_backend.expand(values, segments.inverse)
    # The gradient of `gather` is a repeatable sum, and in 64 bits it does not stall.
    index = _arrays.per_row(segments.inverse, values).expand(-1, *values.shape[1:])
    return values.to(torch_backend.accumulator(values)).gather(0, index).to(values.dtype)


class _Operation(torch.autograd.Function):
    """A reduction or an expansion. `torch.func` unwraps the indices, as they are arguments."""

    @staticmethod
    def forward(
        values: Tensor,
        inverse: Tensor,
        counts: Tensor,
        first: Tensor,
        cache: PlanCache | None,
        operation: str,
    ) -> Tensor:
        backend, plan = Segments(inverse, counts, first, cache).plan()
        if operation == _EXPAND:
            return backend.expand(values, inverse)
        out = backend.reduce(values, plan, operation)
        # Autograd forbids in-place edits of a view that a Function returns.
        return out.detach() if out._is_view() else out

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        _, *indices, ctx.cache, ctx.operation = inputs
        ctx.save_for_backward(*indices)
        ctx.save_for_forward(*indices)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        segments = Segments._make((*ctx.saved_tensors, ctx.cache))
        if ctx.operation == "mean":
            grad = (widened(grad) / _arrays.per_row(segments.counts, grad)).to(grad.dtype)
        adjoint = "sum" if ctx.operation == _EXPAND else _EXPAND
        return _run(grad, segments, adjoint), None, None, None, None, None

    @staticmethod
    def jvp(ctx: Any, tangent: Tensor, *_: None) -> Tensor:
        return _run(tangent, Segments._make((*ctx.saved_tensors, ctx.cache)), ctx.operation)

    @staticmethod
    def vmap(_info: Any, dims: tuple[Any, ...], values: Tensor, *rest: Any) -> tuple[Tensor, int]:
        if any(dim is not None for dim in dims[1:4]):
            raise ValueError("vmap works over values, not coordinates: group outside it")
        # Every operation treats trailing dimensions alike, so the batch becomes one.
        return _Operation.apply(values.movedim(dims[0], 1), *rest), 1
