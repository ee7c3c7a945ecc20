"""`propagate` and `edge_dot`: message passing, with no row of features for each edge."""

from math import prod
from typing import Any, Literal

import torch
from torch import Tensor

from coalesce._backends import Grouping
from coalesce._backends.numba_backend import KernelGrouping
from coalesce._backends.torch_folds import TorchGrouping
from coalesce._common.checks import kind_of
from coalesce._common.pickling import public
from coalesce._common.reductions import find_reduction
from coalesce._merging.autograd import expand
from coalesce._merging.checks import checked_fill
from coalesce._merging.derivatives import reduce_differentiably
from coalesce._merging.edge_passes import NO_TIES, Pass, run
from coalesce._merging.grouping import fill_empty
from coalesce._merging.groups import Groups
from coalesce._torch.arrays import ArrayT, as_dtype, check_array, same_kind, to_tensor
from coalesce._torch.private import is_forward_over_forward, is_plainly_compiled, is_traced

_REDUCES = ("sum", "mean", "max", "min")


@public("coalesce")
def propagate(
    values: ArrayT,
    sources: Groups[Any],
    targets: Groups[Any],
    *,
    weights: Any = None,
    reduce: Literal["sum", "mean", "max", "min"] = "sum",
    fill: Any = None,
) -> ArrayT:
    """Send each source's row along its edges, and reduce what arrives at each target.

    To rounding, it gives `targets.reduce(sources.expand(values) * weights, reduce, fill=fill)`.

    Args:
        values: Floats, with a row for each group of `sources`.
        sources: The `E` edges grouped by where they start, such as `group(edge_index[0], size=n)`.
        targets: The same edges grouped by where they end. The two may differ in size.
        weights: Of a shape that is the start of `(E, *values.shape[1:])`: one for each edge, for
            each head, or for each channel.
        reduce: `sum`, `mean`, `max` or `min`.
        fill: The value of a target without edges; 0 by default.

    Returns:
        A row for each group of `targets`, in the dtype of the product. Gradients flow to `values`
        and `weights`; ties of `min` and `max` share theirs.

    Raises:
        TypeError: The values are not real floats, or the groups are not `Groups`.
        ValueError: A number of rows, a shape or a device does not match, or `reduce` is unknown.

    Example:
        >>> sources, targets = (group(ids, size=3) for ids in torch.tensor([[0, 1], [2, 2]]))
        >>> propagate(torch.tensor([1.0, 2.0, 4.0]), sources, targets, weights=torch.tensor([1, 3]))
        tensor([0., 0., 7.])
    """
    if reduce not in _REDUCES:
        raise ValueError(f"reduce must be one of {', '.join(_REDUCES)}; got {reduce!r}")
    start, end, edges = _groupings(sources, targets)
    rows = _checked(values, "values", start, "sources")
    shape: tuple[int, ...] = rows.shape[1:]
    factors, dtype, parts = None, rows.dtype, 1
    if weights is not None:
        factors = _checked_weights(weights, (edges, *shape), rows.device)
        dtype, parts = torch.promote_types(dtype, factors.dtype), prod(factors.shape[1:])
        factors = _widened(factors, dtype).reshape(edges, parts)
    rows = _widened(rows, dtype).reshape(start.size, parts, prod(shape) // max(parts, 1))

    picks = reduce in ("min", "max")
    if step := _fused(reduce if picks else "sum", start, end, rows, edges):
        out = run(step, rows, factors, *NO_TIES)
        if reduce == "mean":
            out = out / end.counts.clamp(min=1)[:, None, None]
        # The backward pass reads the extremes, and users may edit theirs.
        out = out.clone() if picks else out
    else:
        messages = expand(rows, start)
        messages = messages if factors is None else messages * factors[..., None]
        out = reduce_differentiably(messages, end, find_reduction(reduce))
    out = as_dtype(out.reshape(end.size, *shape), dtype)
    if fill is not None:
        out = fill_empty(out, end, checked_fill(fill, out, "values"))
    result: ArrayT = same_kind(out, values)
    return result


@public("coalesce")
def edge_dot(a: ArrayT, sources: Groups[Any], b: ArrayT, targets: Groups[Any]) -> ArrayT:
    """Take the dot product of each edge's two rows, along their last axis.

    To rounding, it gives `(sources.expand(a) * targets.expand(b)).sum(-1)`.

    Args:
        a: Floats of two axes or more, with a row for each group of `sources`.
        sources: As for `propagate`.
        b: Rows of the same shape, one for each group of `targets`.
        targets: As for `propagate`.

    Returns:
        A row for each edge, shaped as a row of `a` without its last axis, in the dtype of the
        product. Gradients flow to `a` and `b`.

    Raises:
        TypeError: As for `propagate`.
        ValueError: A number of rows, a shape or a device does not match.

    Example:
        >>> sources, targets = (group(ids, size=2) for ids in torch.tensor([[0, 1], [1, 1]]))
        >>> nodes = torch.tensor([[1.0, 2.0], [3.0, 4.0]])
        >>> edge_dot(nodes, sources, nodes, targets)
        tensor([11., 25.])
    """
    start, end, edges = _groupings(sources, targets)
    one, other = _checked(a, "a", start, "sources"), _checked(b, "b", end, "targets")
    if one.dim() < 2 or one.shape[1:] != other.shape[1:]:
        raise ValueError(
            f"a has shape {tuple(one.shape)} and b {tuple(other.shape)}; they must have two axes "
            "or more, and match in all but the first"
        )
    heads, dtype = one.shape[1:-1], torch.promote_types(one.dtype, other.dtype)
    one, other = (
        _widened(x, dtype).reshape(x.shape[0], prod(heads), x.shape[-1]) for x in (one, other)
    )
    if step := _fused("dot", start, end, one, edges):
        out = run(step, one, other, *NO_TIES)
    else:
        out = (expand(one, start) * expand(other, end)).sum(-1)
    result: ArrayT = same_kind(as_dtype(out.reshape(edges, *heads), dtype), a)
    return result


def _fused(
    name: str, sources: Grouping, targets: Grouping, rows: Tensor, edges: int
) -> Pass | None:
    """Return `None` where torch's plain operations do the work."""
    if is_traced():
        return (
            Pass(name, sources, targets, False, True)
            if rows.is_cpu and is_plainly_compiled()
            else None
        )
    if not (edges and rows.numel()) or is_forward_over_forward():
        return None
    if isinstance(sources, KernelGrouping) and isinstance(targets, KernelGrouping):
        return Pass(name, sources, targets)
    has_bags = name == "sum" and rows.shape[1] == 1 and rows.device.type != "mps"
    are_torch = isinstance(sources, TorchGrouping) and isinstance(targets, TorchGrouping)
    return Pass(name, sources, targets) if has_bags and are_torch else None


def _groupings(sources: Any, targets: Any) -> tuple[Grouping, Grouping, int]:
    for name, groups in (("sources", sources), ("targets", targets)):
        if not isinstance(groups, Groups):
            raise TypeError(
                f"{name} must be Groups, as group(ids, size=) gives; got {type(groups).__name__}"
            )
    start, end = sources._grouping(), targets._grouping()
    if (edges := start.inverse.shape[0]) != end.inverse.shape[0]:
        raise ValueError(
            f"sources groups {edges} edges and targets {end.inverse.shape[0]}; "
            "they must group the same ones"
        )
    check_array(end.inverse, "targets", start.inverse.device)
    return start, end, edges


def _checked(values: Any, name: str, grouping: Grouping, side: str) -> Tensor:
    check_array(values, name, grouping.inverse.device)
    if kind_of(values) != "f":
        raise TypeError(f"{name} has dtype {values.dtype}; it must hold real floats")
    if not values.ndim or values.shape[0] != grouping.size:
        raise ValueError(
            f"{name} has shape {tuple(values.shape)}; it must have {grouping.size} rows, "
            f"one per group of {side}"
        )
    return to_tensor(values)


def _checked_weights(weights: Any, full: tuple[int, ...], device: torch.device) -> Tensor:
    check_array(weights, "weights", device)
    if kind_of(weights) not in "biuf":
        raise TypeError(f"weights has dtype {weights.dtype}; it must hold real numbers")
    shape = tuple(weights.shape)
    # Trailing axes of length 1 would broadcast in the same way.
    own = len(shape)
    while 1 < own <= len(full) and shape[own - 1] == 1:
        own -= 1
    if not shape or shape[:own] != full[:own]:
        raise ValueError(
            f"weights has shape {shape}; it must be the start of {full}: one for each edge, head "
            "or channel"
        )
    return to_tensor(weights)


def _widened(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    return as_dtype(tensor, dtype if dtype.itemsize >= 4 else torch.float32)
