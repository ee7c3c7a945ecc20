"""Tensors whose axes and positions have names, and how those merge when joined."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from coalesce._common.pickling import Versioned, public
from coalesce._joining import shapes
from coalesce._joining.concat import concat
from coalesce._torch.arrays import take_rows

Axis = tuple[Any, Sequence[Any] | None]


@public("coalesce")
@dataclass(frozen=True, eq=False)
class Labeled(Versioned):
    """A tensor with a name, and a name and labels for each axis.

    Attributes:
        tensor: The data.
        name: The tensor's name, or `None`.
        axes: One `(axis name, labels)` per dimension, or `None`. Labels are a list with an entry
            per position, or `None`; they may repeat.

    Raises:
        TypeError: `tensor` is not a tensor.
        ValueError: There is not one axis per dimension, or not one label per position.

    Example:
        >>> Labeled(torch.ones(2), "mass", [("sample", ("a", "b"))]).axes
        [('sample', ['a', 'b'])]
    """

    tensor: Tensor
    name: str | None = None
    axes: Sequence[Axis] | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.tensor, Tensor):
            raise TypeError(f"tensor must be a tensor; got {type(self.tensor).__name__}")
        if self.axes is None:
            return
        if len(self.axes) != self.tensor.dim():
            raise ValueError(
                f"axes has {len(self.axes)} entries; it must have {self.tensor.dim()}, "
                f"one per dimension of shape {tuple(self.tensor.shape)}"
            )
        axes = [
            _checked_axis(axis, dim, self.tensor.shape[dim]) for dim, axis in enumerate(self.axes)
        ]
        object.__setattr__(self, "axes", axes)

    def select(self, axis: int | str, label: Any) -> "Labeled":
        """Keep the positions of `axis` that carry `label`. The axis stays, even for one match.

        Args:
            axis: The axis's number or name.
            label: The label to keep.

        Returns:
            A copy of those positions, with the other names and labels as they were.

        Raises:
            KeyError: No position carries `label`.
            ValueError: No axis, or more than one, has that name.

        Example:
            >>> row = Labeled(torch.tensor([1, 2, 3]), axes=[("kind", ["a", "b", "a"])])
            >>> row.select("kind", "a").tensor
            tensor([1, 3])
        """
        dim = _find_axis([self], axis)
        axes = list(self.axes or [(None, None)] * self.tensor.dim())
        name, labels = axes[dim]
        positions = [i for i, candidate in enumerate(labels or []) if candidate == label]
        if not positions:
            raise KeyError(f"axis {axis!r} has no label {label!r}")
        axes[dim] = (name, [label] * len(positions))
        index = torch.tensor(positions, device=self.tensor.device)
        return Labeled(take_rows(self.tensor, index, dim), self.name, axes)


torch.serialization.add_safe_globals([Labeled])


def _checked_axis(axis: Any, dim: int, length: int) -> Axis:
    if not isinstance(axis, (tuple, list)) or len(axis) != 2 or isinstance(axis[1], str):
        raise ValueError(f"axes[{dim}] must be (axis name, list of labels or None); got {axis!r}")
    name, labels = axis
    if labels is None:
        return name, None
    labels = labels.tolist() if hasattr(labels, "tolist") else list(labels)
    if len(labels) != length:
        raise ValueError(
            f"axes[{dim}] ({name!r}) has {len(labels)} labels; it must have {length}, "
            "one per position"
        )
    return name, labels


def _find_axis(items: Sequence[Labeled], axis: int | str) -> int:
    if not isinstance(axis, str):
        return shapes.normalize_dim(axis, max([item.tensor.dim() for item in items]))
    names = [(dim, name) for item in items for dim, (name, _) in enumerate(item.axes or [])]
    dims = sorted({dim for dim, name in names if name == axis})
    if not dims:
        known = list(dict.fromkeys([name for _, name in names]))
        raise ValueError(f"no axis is named {axis!r}; the names are {known}")
    if len(dims) > 1:
        raise ValueError(f"the name {axis!r} stands for the dimensions {dims}; pass a number")
    return dims[0]


@public("coalesce")
def concat_labeled(items: Sequence[Labeled | Tensor], dim: int | str = 0) -> Labeled:
    """Join labelled or plain tensors along `dim`, a number or an axis name.

    Tensor names join with `+`, and so do the distinct names of each axis. Along `dim`, labels are
    appended, with `None` for unlabelled positions. On other axes, a position keeps the label that
    all inputs agree on; else their labels join with `+`, or the first wins if not all are strings.

    Args:
        items: Tensors, with or without labels, whose shapes differ only along `dim`.
        dim: The axis's number or name.

    Returns:
        The joined tensor, with the merged names and labels.

    Raises:
        TypeError: An item is neither `Labeled` nor a tensor.
        ValueError: Shapes or devices do not match, or `dim` does not name exactly one axis.

    Example:
        >>> a = Labeled(torch.ones(1, 2), "a", [("row", ["A"]), ("col", ["id", "kg"])])
        >>> b = Labeled(torch.ones(1, 2), "b", [("row", None), ("col", ["id", "lb"])])
        >>> joined = concat_labeled([a, b], "row")
        >>> joined.name, joined.axes
        ('a+b', [('row', ['A', None]), ('col', ['id', 'kg+lb'])])
    """
    for number, item in enumerate(items):
        if not isinstance(item, (Labeled, Tensor)):
            raise TypeError(
                f"items[{number}] must be Labeled or a tensor; got {type(item).__name__}"
            )
    labeled = [item if isinstance(item, Labeled) else Labeled(item) for item in items]
    tensors = [item.tensor for item in labeled]
    joined, lengths, shape = shapes.measure(
        tensors, _find_axis(labeled, dim) if isinstance(dim, str) else dim
    )
    name = "+".join([str(item.name) for item in labeled if item.name is not None]) or None
    frames = [item.axes if item.tensor.dim() == len(shape) else None for item in labeled]
    axes = None
    if any(frames):
        axes = [
            _merge_axis(
                [frame[axis] if frame else (None, None) for frame in frames],
                axis,
                lengths if axis == joined else None,
            )
            for axis in range(len(shape))
        ]
    return Labeled(concat(tensors, joined), name, axes)


def _merge_axis(axes: list[Axis], number: int, lengths: list[int] | None) -> Axis:
    """Merge one axis of every input; `lengths` is given for the axis that they join along."""
    name = _merge_labels(list(dict.fromkeys([name for name, _ in axes])))
    name = number if name is None else name
    given = [labels for _, labels in axes if labels is not None]
    if not given:
        return name, None
    if lengths is None:
        return name, [_merge_labels(labels) for labels in zip(*given, strict=True)]
    parts = [labels or [None] * length for (_, labels), length in zip(axes, lengths, strict=True)]
    return name, [label for part in parts for label in part]


def _merge_labels(labels: Sequence[Any]) -> Any:
    known = [label for label in labels if label is not None]
    if not known:
        return None
    if all([isinstance(label, str) for label in known]) and len(set(known)) > 1:
        return "+".join(known)
    return known[0]
