"""`group` and `Groups`: the integer work of a merge, done once and reused."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, TypeVar

import numpy as np
import torch
from torch import Tensor

from coalesce._backends import (
    INDICES,
    BackendName,
    Finder,
    Grouping,
    choose_backend,
    load_backend,
    numba_backend,
)
from coalesce._common import checks
from coalesce._common.pickling import Versioned, public
from coalesce._common.reductions import MAX, MIN, Reduce, Reduction
from coalesce._common.types import Array
from coalesce._common.values import Leaf, Values, rebuild
from coalesce._merging.checks import (
    check_coords,
    check_kind,
    checked_fill,
    checked_leaves,
    checked_rows,
)
from coalesce._merging.finding import make_finder
from coalesce._merging.grouping import (
    expand_leaf,
    fill_empty,
    reduce_leaf,
    regroup,
    traced_grouping,
)
from coalesce._merging.ids import check_size, group_ids
from coalesce._merging.locating import locate
from coalesce._merging.softmax import softmax
from coalesce._torch.arrays import (
    ArrayT,
    check_array,
    device_of,
    in_native_dtype,
    same_kind,
    to_tensor,
)
from coalesce._torch.private import edit_counts, is_eager, is_traced, register_record

_FIELDS = ("coords", *INDICES)
Queries = TypeVar("Queries", Tensor, Array)


@public("coalesce")
@dataclass(frozen=True, eq=False)
class Groups(Versioned, Generic[ArrayT]):
    """The distinct rows of `N` coordinates, and which of the `G` each input row is.

    `group` and `voxelize` make these. Ones built by hand are checked when first used.

    Attributes:
        coords: `(G, D)` distinct rows, ascending. With `group(size=)`, every id, as int64.
        inverse: `(N,)` int64; `coords[inverse]` is the input.
        counts: `(G,)` int64 rows per group. With `group(size=)`, some may be 0.
        first: `(G,)` int64 position of each group's first row, or -1 if it has none.

    Example:
        >>> groups = group(torch.tensor([[7], [3], [7]]))
        >>> groups.coords[groups.inverse].tolist()
        [[7], [3], [7]]
    """

    coords: ArrayT
    inverse: ArrayT
    counts: ArrayT
    first: ArrayT
    # Not a field, so that `dataclasses.replace` cannot pair it with other indices. Nor are
    # `_checked` and `_search`: the back end's grouping and finder, each beside the edit counts of
    # the arrays that it was made from.
    _backend = "auto"

    def reduce(self, values: Values, reduce: Reduce = "sum", *, fill: Any = None) -> Values:
        """Reduce `N` rows to one row per group.

        Args:
            values: An array with `N` rows, or a list, tuple or dict of those.
            reduce: As for `coalesce`.
            fill: The value of a group with no rows. By default it is 0, or 1 for `prod`.

        Returns:
            `values` in the same structure with `G` rows, with the dtypes and gradients of
            `coalesce`.

        Raises:
            TypeError: The reduction does not take the values' dtype, or `fill` is no number.
            ValueError: A shape or a device does not match, `fill` does not fit the result's dtype,
                or the groups were built or edited so that their indices disagree.

        Example:
            >>> group(torch.tensor([[7], [3], [7]])).reduce(torch.tensor([1.0, 2.0, 4.0]), "mean")
            tensor([2.0000, 2.5000])
        """

        def reduce_and_fill(leaf: Leaf, grouping: Grouping) -> Any:
            reduced, default = reduce_leaf(leaf, grouping), leaf.reduction.default_fill
            value = default if fill is None else checked_fill(fill, reduced, leaf.name)
            return fill_empty(reduced, grouping, value)

        return self._map_rows(reduce_and_fill, values, reduce)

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

    def softmax(self, values: Values) -> Values:
        """Turn the values of each group into weights that add up to 1, in each column.

        Args:
            values: A float array with `N` rows, or a list, tuple or dict of those.

        Returns:
            `values` in the same structure and shapes. Huge values do not overflow, and `-inf` gets
            a weight of 0, even if its group has nothing else. NaN or `inf` makes its group NaN.

        Raises:
            TypeError: The values are not real floats.
            ValueError: As for `expand`.

        Example:
            >>> group(torch.tensor([[7], [3], [7]])).softmax(torch.tensor([1e30, 2.0, 1e30]))
            tensor([0.5000, 1.0000, 0.5000])
        """

        def weigh(leaf: Leaf, grouping: Grouping) -> Any:
            check_kind(leaf, "f", "softmax needs real floats")
            return same_kind(softmax(to_tensor(leaf.array), grouping), leaf.array)

        return self._map_rows(weigh, values, "first")

    def argmax(self, values: Values) -> Values:
        """Find the row that holds each group's maximum, in each column.

        Args:
            values: An array of real numbers with `N` rows, or a list, tuple or dict of those.

        Returns:
            int64 row numbers in the same structure, with `G` rows. Of equal values the first is
            taken, NaN beats any number, and an empty group gives -1.

        Raises:
            TypeError: The values are not real numbers.
            ValueError: As for `expand`.

        Example:
            >>> group(torch.tensor([2, 0, 2]), size=3).argmax(torch.tensor([1.0, 2.0, 4.0]))
            tensor([ 1, -1,  2])
        """
        return self._map_rows(partial(_rows_of_extremes, MAX), values, "first")

    def argmin(self, values: Values) -> Values:
        """Find the row that holds each group's minimum, in each column.

        Args:
            values: As for `argmax`.

        Returns:
            Row numbers, by the rules of `argmax`.

        Raises:
            TypeError: The values are not real numbers.
            ValueError: As for `expand`.

        Example:
            >>> group(torch.tensor([2, 0, 2]), size=3).argmin(torch.tensor([1.0, 2.0, 4.0]))
            tensor([ 1, -1,  0])
        """
        return self._map_rows(partial(_rows_of_extremes, MIN), values, "first")

    def find(self, coords: Queries) -> Queries:
        """Look rows up among the groups' coordinates.

        Args:
            coords: `(M, D)` integers of any dtype, or `(M,)` if `D` is 1.

        Returns:
            `(M,)` int64: each row's group, or -1 if it has none. With `group(size=)`, every id in
            range has a group, empty or not.

        Raises:
            TypeError: `coords` is not an array of integers.
            ValueError: Its shape or device does not match, or the groups were built or edited so
                that their coordinates do not ascend.

        Example:
            >>> group(torch.tensor([[7, 1], [3, 2]])).find(torch.tensor([[7, 1], [7, 2]]))
            tensor([ 1, -1])
        """
        check_array(self.coords, "Groups.coords")
        columns = checks.check_coords(self.coords, "Groups.coords")[1]
        check_array(coords, "coords", device_of(self.coords))
        queries = to_tensor(checked_rows(coords, columns, "to match the groups"))
        if is_eager():
            found = self._finder()(queries)
        else:
            found = torch.ops.coalesce.find(to_tensor(self.coords), queries, self._backend)
        result: Queries = same_kind(found, coords)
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

    def _map_rows(
        self, function: Callable[[Leaf, Grouping], Any], values: Values, reduce: Reduce
    ) -> Values:
        """Apply `function` to each array of `values`, which must have a row per grouped row."""
        grouping = self._grouping()
        leaves = checked_leaves(
            values, reduce, grouping.inverse.shape[0], grouping.inverse.device, "grouped row"
        )
        result: Values = rebuild(values, iter([function(leaf, grouping) for leaf in leaves]))
        return result

    def _moved(self, move: Callable[[Tensor], Tensor]) -> "Groups[Tensor]":
        moved = Groups(*(move(to_tensor(getattr(self, name))) for name in _FIELDS))
        # The other back ends follow the device.
        if self._backend == "torch_scatter":
            vars(moved)["_backend"] = self._backend
        return moved

    def _to_state(self, attributes: dict[str, Any]) -> dict[str, Any]:
        # Making the grouping again costs about as much as sending it to another process.
        attributes.pop("_checked", None)
        attributes.pop("_search", None)
        arrays = {name: attributes[name] for name in _FIELDS}
        as_numpy = {
            name: array.dtype.name
            for name, array in arrays.items()
            if isinstance(array, np.ndarray)
        }
        # As bytes in a tensor, which `torch.load` trusts and which pickles whatever the dtype.
        raw = {
            name: to_tensor(in_native_dtype(arrays[name]).copy().view(np.uint8))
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
        checks.check_row_count(len(indices[0]), "Groups.inverse")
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

    def _finder(self) -> Finder:
        """Return the search through `coords`, preparing it again if those may have changed."""
        edits: list[int] = edit_counts([self.coords]) if isinstance(self.coords, Tensor) else []
        finder, seen = vars(self).get("_search", (None, None))
        if seen != edits:
            finder = make_finder(to_tensor(self.coords), self._backend)
            vars(self)["_search"] = finder, edits
        return finder  # type: ignore[no-any-return]

    def _indices(self) -> list[Tensor]:
        for name in _FIELDS:
            check_array(getattr(self, name), f"Groups.{name}")
        device = device_of(self.coords)
        indices = [to_tensor(getattr(self, name)) for name in INDICES]
        for name, index in zip(INDICES, indices, strict=True):
            if index.dtype != torch.int64 or index.dim() != 1 or index.device != device:
                raise ValueError(
                    f"Groups.{name} must be one-dimensional int64 on {device}; "
                    f"got shape {tuple(index.shape)}, {index.dtype} on {index.device}"
                )
        return indices


def _rows_of_extremes(reduction: Reduction, leaf: Leaf, grouping: Grouping) -> Any:
    check_kind(leaf, "biuf", f"arg{reduction.name} needs real numbers")
    values = to_tensor(leaf.array).detach()
    rows = locate(values, grouping, reduction)[1]
    found = rows.masked_fill(rows == values.shape[0], -1) if grouping.may_have_empty else rows
    return same_kind(found, leaf.array)


torch.serialization.add_safe_globals([Groups])
register_record(
    Groups,
    _FIELDS,
    lambda groups: ([getattr(groups, name) for name in _FIELDS], None),
    lambda parts, _: Groups(*parts),
)


@public("coalesce")
def group(
    coords: ArrayT, *, size: int | None = None, backend: BackendName = "auto"
) -> Groups[ArrayT]:
    """Find the distinct rows of `coords`, to reduce or expand any number of values over them.

    Args:
        coords: `(N, D)` integers; or with `size`, `(N,)` or `(N, 1)` ids in `[0, size)`.
        size: Makes a group of every id below it, empty or not, so that no shape depends on the
            data. Row `i` of a reduction is then that of id `i`.
        backend: `"auto"`, `"numba"`, `"torch"` or `"torch_scatter"`.

    Returns:
        Groups of tensors, or of NumPy arrays if `coords` is one.

    Raises:
        TypeError: `coords` is not an array of integers, or `size` is not an integer.
        ValueError: `coords` has a wrong shape, an id is out of range, or the back end is unknown.

    Example:
        >>> groups = group(torch.tensor([[7], [3], [7], [1]]))
        >>> groups.inverse, groups.counts, groups.first
        (tensor([2, 1, 2, 0]), tensor([1, 1, 2]), tensor([3, 1, 0]))
        >>> group(torch.tensor([0, 0, 3, 3, 1]), size=5).reduce(torch.ones(5))
        tensor([2., 1., 0., 2., 0.])
    """
    if size is None:
        check_coords(coords, "coords")
        return group_checked(coords, backend, coords)
    ids = to_tensor(checked_rows(coords, 1, "with size=")).squeeze(1)
    size, chosen = check_size(size, "size"), choose_backend(backend, ids.device)
    # The torch back end keeps the ids that it is given.
    grouping = group_ids(ids if chosen == "numba" else ids.clone(), size, chosen, "coords")
    distinct = torch.arange(size, device=ids.device).unsqueeze(1)
    return publish(distinct, grouping, chosen, coords)


def group_checked(coords: Tensor | Array, backend: str, model: ArrayT) -> Groups[ArrayT]:
    """Do the work of `group`, and give arrays of the same kind as `model`."""
    chosen = choose_backend(backend, device_of(coords))
    if not is_eager():
        distinct, inverse, counts, first = torch.ops.coalesce.group(to_tensor(coords), chosen)
        return publish(distinct, traced_grouping([inverse, counts, first]), chosen, model)
    if chosen == "numba":
        array = coords.numpy() if isinstance(coords, Tensor) else in_native_dtype(coords)
        return publish(*numba_backend.group_array(array), chosen, model)
    return publish(*load_backend(chosen).group(to_tensor(coords)), chosen, model)


def publish(distinct: Tensor, grouping: Grouping, backend: str, model: ArrayT) -> Groups[ArrayT]:
    """Return a back end's result as `Groups`, with arrays of the same kind as `model`."""
    indices: list[Tensor] = [grouping.inverse, grouping.counts, grouping.first]
    parts: list[Any] = [distinct.contiguous(), *indices]
    groups = Groups(*(parts if isinstance(model, Tensor) else [same_kind(x, model) for x in parts]))
    if is_plain := is_eager():
        vars(groups)["_checked"] = grouping, edit_counts(indices)
    if is_plain or not is_traced():
        # Left on `auto`, the groups also work once they are loaded onto a GPU.
        vars(groups)["_backend"] = "auto" if backend == "numba" else backend
    return groups
