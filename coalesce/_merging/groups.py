"""`group` and `Groups`: the integer work of a merge, done once and reused."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic

import numpy as np
import torch
from torch import Tensor

from coalesce._backends import BackendName, Grouping, choose_backend, load_backend
from coalesce._common.checks import check_row_count
from coalesce._common.pickling import Versioned, public
from coalesce._common.reductions import Reduce
from coalesce._common.values import Values, rebuild
from coalesce._merging.checks import check_coords, checked_leaves
from coalesce._merging.grouping import expand_leaf, reduce_leaf, regroup
from coalesce._torch.arrays import (
    ArrayT,
    check_array,
    device_of,
    in_native_order,
    same_kind,
    to_tensor,
)
from coalesce._torch.private import edit_counts, is_eager, is_traced, register_record

_FIELDS = ("coords", "inverse", "counts", "first")


@public("coalesce")
@dataclass(frozen=True, eq=False)
class Groups(Versioned, Generic[ArrayT]):
    """The distinct rows of `N` coordinates, and which of the `G` each input row is.

    `group` and `voxelize` make these. Ones built by hand are checked when first used.

    Attributes:
        coords: `(G, D)` distinct rows, ascending.
        inverse: `(N,)` int64; `coords[inverse]` is the input.
        counts: `(G,)` int64 rows per group.
        first: `(G,)` int64 position of each group's first row.

    Example:
        >>> groups = group(torch.tensor([[7], [3], [7]]))
        >>> groups.coords[groups.inverse].tolist()
        [[7], [3], [7]]
    """

    coords: ArrayT
    inverse: ArrayT
    counts: ArrayT
    first: ArrayT
    # Not a field, so that `dataclasses.replace` cannot pair it with other indices. Nor is
    # `_checked`: the back end's grouping, and the indices' edit counts when that was made.
    _backend = "auto"

    def reduce(self, values: Values, reduce: Reduce = "sum") -> Values:
        """Reduce `N` rows to one row per group.

        Args:
            values: An array with `N` rows, or a list, tuple or dict of those.
            reduce: As for `coalesce`.

        Returns:
            `values` in the same structure with `G` rows, with the dtypes and gradients of
            `coalesce`.

        Raises:
            TypeError: The reduction does not take the values' dtype.
            ValueError: A shape or a device does not match, or the groups were built or edited so
                that their indices disagree.

        Example:
            >>> group(torch.tensor([[7], [3], [7]])).reduce(torch.tensor([1.0, 2.0, 4.0]), "mean")
            tensor([2.0000, 2.5000])
        """
        grouping = self._grouping()
        leaves = checked_leaves(
            values, reduce, grouping.inverse.shape[0], grouping.inverse.device, "grouped row"
        )
        result: Values = rebuild(values, iter([reduce_leaf(leaf, grouping) for leaf in leaves]))
        return result

    def expand(self, values: Values) -> Values:
        """Give each of the `N` rows its group's values.

        Args:
            values: An array with `G` rows, or a list, tuple or dict of those.

        Returns:
            `values` in the same structure with `N` rows. Gradients add up per group.

        Raises:
            ValueError: A shape or a device does not match, or the groups were built or edited so
                that their indices disagree.

        Example:
            >>> group(torch.tensor([[7], [3], [7]])).expand(torch.tensor([10, 20]))
            tensor([20, 10, 20])
        """
        grouping = self._grouping()
        leaves = checked_leaves(
            values, "first", grouping.counts.shape[0], grouping.counts.device, "group"
        )
        result: Values = rebuild(values, iter([expand_leaf(leaf, grouping) for leaf in leaves]))
        return result

    def to(
        self, device: torch.device | str | int, *, non_blocking: bool = False
    ) -> "Groups[Tensor]":
        """Move the groups to a device.

        Args:
            device: Where the tensors go.
            non_blocking: As for `Tensor.to`.

        Returns:
            Groups of tensors, also if these hold NumPy arrays.

        Raises:
            RuntimeError: Torch does not know the device.

        Example:
            >>> group(np.array([[7], [3], [7]])).to("cpu").counts
            tensor([1, 2])
        """
        target = torch.device(device)
        return self._moved(lambda tensor: tensor.to(target, non_blocking=non_blocking))

    def pin_memory(self) -> "Groups[Tensor]":
        """Copy the groups to page-locked memory, as a DataLoader asks.

        Returns:
            Groups of tensors.

        Raises:
            RuntimeError: There is no accelerator to pin memory for.

        Example:
            >>> groups = group(torch.tensor([[7], [3], [7]]))
            >>> groups = groups.pin_memory() if torch.cuda.is_available() else groups
        """
        return self._moved(lambda tensor: tensor.pin_memory())

    def _moved(self, move: Callable[[Tensor], Tensor]) -> "Groups[Tensor]":
        moved = Groups(*(move(to_tensor(getattr(self, name))) for name in _FIELDS))
        # The other back ends follow the device.
        if self._backend == "torch_scatter":
            vars(moved)["_backend"] = self._backend
        return moved

    def _to_state(self, attributes: dict[str, Any]) -> dict[str, Any]:
        # Making the grouping again costs about as much as sending it to another process.
        attributes.pop("_checked", None)
        arrays = {name: attributes[name] for name in _FIELDS}
        as_numpy = {
            name: array.dtype.name
            for name, array in arrays.items()
            if isinstance(array, np.ndarray)
        }
        # As bytes in a tensor, which `torch.load` trusts and which pickles whatever the dtype.
        raw = {
            name: to_tensor(in_native_order(arrays[name]).copy().view(np.uint8))
            for name in as_numpy
        }
        return {**attributes, **raw, "_as_numpy": as_numpy}

    def _from_state(self, state: dict[str, Any]) -> dict[str, Any]:
        if cache := state.pop("_cache", None):
            (state["_backend"],) = cache.arguments
        for name, dtype in state.pop("_as_numpy", {}).items():
            state[name] = state[name].cpu().numpy().copy().view(dtype)
        return state

    def _grouping(self) -> Grouping:
        """Return the back end's form of these groups, checking them if they may have changed."""
        if is_traced():
            return regroup(self._indices(), self._backend)
        grouping, seen = vars(self).get("_checked", (None, None))
        if grouping and seen == edit_counts([grouping.inverse, grouping.counts, grouping.first]):
            return grouping  # type: ignore[no-any-return]
        indices = self._indices()
        check_row_count(len(indices[0]), "Groups.inverse")
        if self.coords.shape[:1] != indices[1].shape:
            raise ValueError(
                f"Groups.coords has shape {tuple(self.coords.shape)}; "
                f"it must have {len(indices[1])} rows, as Groups.counts has"
            )
        grouping = regroup(indices, choose_backend(self._backend, indices[0].device))
        vars(self)["_checked"] = (
            grouping,
            edit_counts([grouping.inverse, grouping.counts, grouping.first]),
        )
        return grouping

    def _indices(self) -> list[Tensor]:
        for name in _FIELDS:
            check_array(getattr(self, name), f"Groups.{name}")
        device = device_of(self.coords)
        indices = [to_tensor(getattr(self, name)) for name in _FIELDS[1:]]
        for name, index in zip(_FIELDS[1:], indices, strict=True):
            if index.dtype != torch.int64 or index.dim() != 1 or index.device != device:
                raise ValueError(
                    f"Groups.{name} must be one-dimensional int64 on {device}; "
                    f"got shape {tuple(index.shape)}, {index.dtype} on {index.device}"
                )
        return indices


torch.serialization.add_safe_globals([Groups])
register_record(
    Groups,
    _FIELDS,
    lambda groups: ([getattr(groups, name) for name in _FIELDS], None),
    lambda parts, _: Groups(*parts),
)


@public("coalesce")
def group(coords: ArrayT, *, backend: BackendName = "auto") -> Groups[ArrayT]:
    """Find the distinct rows of `coords`, to reduce or expand any number of values over them.

    Args:
        coords: `(N, D)` integers.
        backend: `"auto"`, `"numba"`, `"torch"` or `"torch_scatter"`.

    Returns:
        Groups of tensors, or of NumPy arrays if `coords` is one.

    Raises:
        TypeError: `coords` is not an array of integers.
        ValueError: `coords` is not a matrix, or the back end is unknown.

    Example:
        >>> groups = group(torch.tensor([[7], [3], [7], [1]]))
        >>> groups.inverse, groups.counts, groups.first
        (tensor([2, 1, 2, 0]), tensor([1, 1, 2]), tensor([3, 1, 0]))
    """
    check_coords(coords, "coords")
    return group_checked(to_tensor(coords), backend, coords)


def group_checked(coords: Tensor, backend: str, model: ArrayT) -> Groups[ArrayT]:
    """Do the work of `group`, and give arrays of the same kind as `model`."""
    chosen, private = choose_backend(backend, coords.device), {}
    if is_plain := is_eager():
        distinct, grouping = load_backend(chosen).group(coords)
        indices = [grouping.inverse, grouping.counts, grouping.first]
        private["_checked"] = grouping, edit_counts(indices)
    else:
        distinct, *indices = torch.ops.coalesce.group(coords, chosen)
    parts: list[Any] = [distinct.contiguous(), *indices]
    groups = Groups(*(parts if isinstance(model, Tensor) else [same_kind(x, model) for x in parts]))
    if is_plain or not is_traced():
        # Left on `auto`, the groups also work once they are loaded onto a GPU.
        vars(groups).update(private, _backend="auto" if chosen == "numba" else chosen)
    return groups
