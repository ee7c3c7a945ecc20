"""Collates items of sparse coordinates, features and targets."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor

from coalesce import coalesce, concat, group, split_at
from coalesce._common.pickling import public
from coalesce._common.reductions import Reduce
from coalesce._torch.private import is_watched
from collate._sparse.coordinates import SIGNED, convert
from collate._sparse.items import as_tensor, check_rows, in_worker, join, stack
from collate._sparse.keys import check_keys


@public("collate")
def sparse_collate_fn(
    batch: Sequence[Mapping[str, Any]],
    *,
    reduce: Reduce | None = None,
    ndim: int = 2,
    pad_to: int | None = None,
    row_keys: Sequence[str] = ("features", "target"),
    item_keys: Sequence[str] = (),
    inverse: bool = False,
) -> dict[str, Any]:
    """Join sparse items into one batch; a DataLoader's `collate_fn`.

    Args:
        batch: Dicts of `coords` (`(N, ndim)` integers), the `row_keys` and `item_keys`, and
            optionally `info`. Arrays are tensors or NumPy's. Any other key gives a list, with
            `None` for the items that lack it.
        reduce: Merges duplicates within each item: a reduction of `coalesce.coalesce`, or a dict
            with one for each of the `row_keys`.
        ndim: The number of coordinate columns.
        pad_to: The batch's number of rows. Fake rows belong to one extra item, and have distinct
            coordinates and zero values.
        row_keys: The arrays with a row for each coordinate, which are joined and reduced.
        item_keys: The keys with one value for each item. Numbers and arrays are stacked into a
            tensor, and anything else gives a list.
        inverse: Whether to give, for each input row, the row of the batch that it became.

    Returns:
        `coords` (int64, the item's number in column 0), the `row_keys`, the `item_keys` and
        `infos`; with `pad_to`, a `mask` that is true for real rows; and `inverse` if asked.

    Raises:
        TypeError: An item is not a dict of arrays, or its coordinates are not integers.
        ValueError: An item lacks a key or has a wrong shape, a key is listed twice or is one of
            the result's own, or `pad_to` is too small.

    Example:
        >>> item = {"coords": torch.tensor([[4, 5], [4, 5]]), "features": torch.ones(2, 1)}
        >>> item["target"] = torch.ones(2)
        >>> merged = sparse_collate_fn([item, item], reduce="sum")
        >>> merged["coords"].tolist(), merged["target"].tolist()
        ([[0, 4, 5], [1, 4, 5]], [2.0, 2.0])
    """
    if ndim < 1:
        raise ValueError(f"ndim must be at least 1; got {ndim}")
    further = check_keys(
        batch, row_keys, item_keys, {"mask": pad_to is not None, "inverse": inverse}
    )
    items = [_checked(item, number, ndim, row_keys) for number, item in enumerate(batch)]
    coords, *values = zip(*(items or [_empty_item(ndim, row_keys)]), strict=True)

    final: dict[str, Any] = {"pad_to": pad_to, "shared": in_worker()}
    options = final if reduce is None else {}
    out = {"coords": _join_wide(coords, **final) if reduce is None else _join_narrow(coords)}
    for key, parts in zip(row_keys, values, strict=True):
        out[key] = join(parts, f"item {{}}: {key}", **options)
    rows, places = sum([part.shape[0] for part in coords]), None
    if reduce is not None:
        merged, out, places = _merge(out.pop("coords"), out, reduce, inverse)
        rows = len(merged)
        if pad_to is not None or final["shared"]:
            merged = concat([merged], dtype=torch.int64, **final)
            out = {key: concat([tensor], **final) for key, tensor in out.items()}
        out = {"coords": merged.long(), **out}

    if pad_to is not None:
        fake = out["coords"][rows:]
        fake[:, 0] = len(batch)
        fake[:, 1] = torch.arange(len(fake), device=fake.device)
        out["mask"] = concat([fake.new_ones(rows, dtype=torch.bool)], **final)
    if inverse:
        out["inverse"] = (
            torch.arange(rows, device=out["coords"].device) if places is None else places
        )
    per_item = {key: stack([item[key] for item in batch], key) for key in item_keys}
    per_item |= {key: [item.get(key) for item in batch] for key in further}
    return {**out, **per_item, "infos": [item.get("info", {}) for item in batch]}


def _join_wide(coords: Sequence[Tensor], **options: Any) -> Tensor:
    return join(coords, "item {}: coords", numbered=True, dtype=torch.int64, **options)


def _join_narrow(coords: Sequence[Tensor]) -> Tensor:
    """The coordinates of most windows and scenes fit int16, and then a merge stays in cache."""
    if coords[0].is_cpu and not is_watched():
        with suppress(ValueError):
            return concat(coords, numbered=True, dtype=torch.int16)
    return _join_wide(coords)


def _merge(
    coords: Tensor, values: dict[str, Tensor], reduce: Reduce, wants_inverse: bool
) -> tuple[Tensor, dict[str, Tensor], Tensor | None]:
    if not wants_inverse:
        return *coalesce(coords, values, reduce=reduce), None
    groups = group(coords)
    return groups.coords, groups.reduce(values, reduce), groups.inverse


def _empty_item(ndim: int, row_keys: Sequence[str]) -> list[Tensor]:
    values = [torch.empty(0, 1) if key == "features" else torch.empty(0) for key in row_keys]
    return [torch.empty(0, ndim, dtype=torch.int64), *values]


def _checked(
    item: Mapping[str, Any], number: int, ndim: int, row_keys: Sequence[str]
) -> list[Tensor]:
    name = f"item {number}: coords"
    coords = as_tensor(item["coords"], name)
    if len(shape := coords.shape) != 2 or shape[1] != ndim:
        if shape != (0,):
            raise ValueError(f"{name} has shape {tuple(shape)}; it must be (N, {ndim})")
        coords = coords.reshape(0, ndim)
    rows = shape[0]
    if coords.dtype not in SIGNED:
        if rows and (coords.is_floating_point() or coords.dtype == torch.bool):
            raise TypeError(
                f"{name} must have an integer dtype; got {coords.dtype}. "
                "coalesce.voxelize turns points into integer coordinates"
            )
        coords = convert(coords, torch.int64, name)
    arrays = [coords]
    for key in row_keys:
        name = f"item {number}: {key}"
        arrays.append(check_rows(as_tensor(item[key], name), rows, name))
    return arrays


@public("collate")
def sparse_uncollate(batch: Mapping[str, Any], values: Tensor) -> list[Tensor]:
    """Split values over a batch back into its items.

    Args:
        batch: What `sparse_collate_fn` returned.
        values: One row for each of its rows, such as predictions.

    Returns:
        A view of `values` for each item. Fake rows are left out.

    Raises:
        ValueError: The number of rows is wrong, or the batch's rows were reordered.

    Example:
        >>> batch = {"coords": torch.tensor([[0, 7], [2, 7], [2, 8]]), "infos": [{}, {}, {}]}
        >>> sparse_uncollate(batch, torch.tensor([1, 2, 3]))
        [tensor([1]), tensor([], dtype=torch.int64), tensor([2, 3])]
    """
    numbers = batch["coords"][:, 0].contiguous()
    values = check_rows(as_tensor(values, "values"), len(numbers), "values")
    if (numbers.diff() < 0).any():
        raise ValueError("batch['coords'] must be in order of item number, as it was collated")
    items = torch.arange(len(batch["infos"]) + 1, device=numbers.device)
    return list(split_at(values, torch.searchsorted(numbers, items)))
