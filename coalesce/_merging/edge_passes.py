"""The passes along edges, and their derivatives, which are such passes again.

`sum` takes `(N, K, C)` values and `(E, K)` weights or `None`, and `dot` two such values. Both are
linear in each. So are the derivatives of `min` and `max`, once they are kept to the *ties*: three
further tensors say which messages equal their target's extreme.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from coalesce._backends import numba_backend
from coalesce._backends.numba_backend import KernelGrouping
from coalesce._backends.torch_folds import TorchGrouping
from coalesce._merging.autograd import save_with_indices
from coalesce._merging.compiled import checked_grouping
from coalesce._torch.arrays import needs_derivative
from coalesce._torch.operators import define_operator
from coalesce._torch.private import is_eager, is_forward_over_forward, is_legacy_batched

NO_TIES = None, None, None


class Pass(NamedTuple):
    """What to do, along which edges. Going back, the ties' weights are on the targets' side."""

    name: str
    sources: Any
    targets: Any
    is_back: bool = False
    is_compiled: bool = False

    def as_a(self, name: str, *, turned: bool = False) -> "Pass":
        """Return another pass along these edges, or against them."""
        ends = (self.targets, self.sources) if turned else (self.sources, self.targets)
        return Pass(name, *ends, self.is_back != turned, self.is_compiled)


def run(step: Pass, one: Tensor, other: Tensor | None, *ties: Tensor | None) -> Tensor:
    """Run a pass in whichever mode torch is in."""
    if step.name == "dot" and step.is_back:
        return run(step.as_a("dot", turned=True), other, one, *_turned(ties))  # type: ignore[arg-type]
    out: Tensor
    if step.is_compiled:
        ends = step.sources.inverse, step.sources.size, step.targets.inverse, step.targets.size
        out = torch.ops.coalesce.edge_pass(step.name, step.is_back, *ends, one, other, *ties)
    elif is_legacy_batched(one) or (other is not None and is_legacy_batched(other)):
        out = _by_rows(step, one, other, *ties)  # Torch's older vmap skips a Function's rule.
    elif not one.numel() or is_forward_over_forward():
        out = _by_rows(step, one, other, *ties)
    elif not is_eager():
        out = _Transformable.apply(step, one, other, *ties)
    elif needs_derivative(one) or needs_derivative(other):
        out = _Plain.apply(step, one, other, *ties)
    else:
        out = _Transformable.forward(step, one, other, *ties)
    return out


def _turned(ties: Any) -> tuple[Any, ...]:
    return ties[1], ties[0], ties[2]


def _by_rows(step: Pass, one: Tensor, other: Any, *ties: Any) -> Tensor:
    """Do a `sum` or a `dot` by torch's own operations, with a row for each edge."""
    sources, targets = step.sources.inverse, step.targets.inverse
    rows = one.index_select(0, sources)
    if other is not None:
        rows = rows * (other.index_select(0, targets) if step.name == "dot" else other[..., None])
    if ties[0] is not None:
        ends = ties[0][sources], ties[1][targets]
        message, extreme = ends[::-1] if step.is_back else ends
        message = message if ties[2] is None else message * ties[2][..., None]
        rows = torch.where((message == extreme) | message.isnan(), rows, 0)
    if step.name == "dot":
        return rows.sum(-1)
    return TorchGrouping(step.targets.size, inverse=targets).add(rows)


def _ties_of(ctx: Any) -> tuple[Any, Any, list[Any], Tensor | None]:
    """Return the saved operands and ties, and for `min` and `max`, how many messages tie."""
    one, other, *ties = ctx.saved_tensors[:5]
    if ctx.step.name in ("sum", "dot"):
        return one, other, ties, None
    ties = [one.detach(), ties[1].detach(), None if other is None else other.detach()]
    return (
        one,
        other,
        ties,
        run(ctx.step.as_a("sum"), torch.ones_like(one), None, *ties).clamp(min=1),
    )


def _gradients(ctx: Any, grad: Tensor, needs: tuple[bool, ...]) -> tuple[Any, Any]:
    (one, other, ties, count), step = _ties_of(ctx), ctx.step
    grad, back = grad if count is None else grad / count, step.as_a("sum", turned=True)
    if step.name == "dot":
        return (
            run(back, other, grad, *_turned(ties)) if needs[0] else None,
            run(step.as_a("sum"), one, grad, *ties) if needs[1] else None,
        )
    return (
        run(back, grad, other, *_turned(ties)) if needs[0] else None,
        run(step.as_a("dot"), one, grad, *ties) if needs[1] else None,
    )


def _to_save(step: Pass, given: tuple[Any, ...], out: Tensor, needs: Any) -> list[Any]:
    """The values of a sum are kept only for the weights' sake, so users may edit them otherwise."""
    one, other, *ties = given
    if step.name in ("min", "max"):
        return [one, other, None, out, None]
    return [one if needs[1] else None, other, *ties]


class _Plain(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, step: Pass, *given: Any) -> Tensor:
        _Transformable.setup_context(
            ctx, (step, *given), out := _Transformable.forward(step, *given)
        )
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Any, ...]:
        return None, *_gradients(ctx, grad, ctx.needs_input_grad[1:]), *NO_TIES

    @staticmethod
    def jvp(ctx: Any, _step: None, along_one: Any, along_other: Any, *_: Any) -> Tensor:
        one, other, ties, count = _ties_of(ctx)
        step = ctx.step if count is None else ctx.step.as_a("sum")
        total = run(step, along_one, other, *ties)
        total = total if other is None else total + run(step, one, along_other, *ties)
        return total if count is None else total / count


class _Transformable(_Plain):
    """The same in the form that `torch.func` needs, which takes several times as long to call."""

    @staticmethod
    def forward(step: Pass, one: Tensor, other: Any, *ties: Any) -> Tensor:  # type: ignore[override]
        name, sources, targets, is_back, _ = step
        if isinstance(targets, KernelGrouping):
            return numba_backend.pass_messages(name, sources, targets, is_back, one, other, *ties)
        if name == "dot" or one.shape[1] > 1:
            return _by_rows(step, one, other, *ties)
        sums = targets.add_from(sources, one[:, 0], None if other is None else other[:, 0])
        return sums[:, None].detach()  # type: ignore[no-any-return]

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        ctx.step, *given = inputs
        saved = _to_save(ctx.step, (*given,), output, ctx.needs_input_grad[1:])
        save_with_indices(ctx, ctx.step.targets, *saved)
        ctx.save_for_forward(given[0], *saved[1:])

    @staticmethod
    def vmap(info: Any, dims: tuple[Any, ...], step: Pass, *given: Any) -> tuple[Tensor, int]:
        def with_more_parts(tensor: Tensor | None, dim: int | None) -> Tensor | None:
            if tensor is None:
                return None
            if dim is None:
                tensor, dim = tensor.expand(info.batch_size, *tensor.shape), 0
            return tensor.movedim(dim, 1).flatten(1, 2)

        out = run(step, *map(with_more_parts, given, dims[1:]))  # type: ignore[arg-type]
        parts = given[0].shape[1 + (dims[1] is not None and dims[1] <= 1)]
        return out.unflatten(1, (info.batch_size, parts)), 1


def _run_compiled(
    name: str, is_back: bool, sources: Tensor, count: int, targets: Tensor, size: int, *given: Any
) -> Tensor:
    if not (len(sources) and given[0].numel()):
        return _shape(name, is_back, sources, count, targets, size, *given).zero_()
    ends = checked_grouping(sources, count), checked_grouping(targets, size)
    return numba_backend.pass_messages(name, *ends, is_back, *given)


def _shape(
    name: str,
    _is_back: bool,
    sources: Tensor,
    _count: int,
    _targets: Tensor,
    size: int,
    one: Tensor,
    *_: Any,
) -> Tensor:
    return one.new_empty(
        (sources.shape[0], one.shape[1]) if name == "dot" else (size, *one.shape[1:])
    )


def _save_compiled(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    name, is_back, sources, count, targets, size, *given = inputs
    ends = TorchGrouping(count, inverse=sources), TorchGrouping(size, inverse=targets)
    ctx.step = Pass(name, *ends, is_back, is_compiled=True)
    ctx.save_for_backward(*_to_save(ctx.step, (*given,), output, ctx.needs_input_grad[6:]))


define_operator(
    "edge_pass(str name, bool is_back, Tensor sources, SymInt count, Tensor targets, SymInt size, "
    "Tensor one, Tensor? other, Tensor? far, Tensor? near, Tensor? fixed) -> Tensor",
    _run_compiled,
    _shape,
    (
        _save_compiled,
        lambda ctx, grad: (*[None] * 6, *_gradients(ctx, grad, ctx.needs_input_grad[6:]), *NO_TIES),
    ),
)
