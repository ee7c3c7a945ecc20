"""Collates items of sparse coordinates, features and targets."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from coalesce import coalesce, concat, split_at
from collate._pickling import public
from collate._sparse.coordinates import convert
from collate._sparse.items import as_tensor, check_rows, in_worker, join

if TYPE_CHECKING:
    from coalesce._common.reductions import Reduce

_VALUES = ("features", "target")


@public("collate")
def sparse_collate_fn(
    batch: Sequence[Mapping[str, Any]],
    *,
    reduce: "Reduce | None" = None,
    ndim: int = 2,
    pad_to: int | None = None,
) -> dict[str, Any]:
    """Join sparse items into one batch; a DataLoader's `collate_fn`.

    Args:
        batch: Dicts of `coords` (`(N, ndim)` integers), `features` and `target` (`N` rows each),
            as tensors or NumPy arrays, and optionally `info`.
        reduce: Merges duplicates within each item: a reduction of `coalesce.coalesce`, or a dict
            with one for `features` and one for `target`.
        ndim: The number of coordinate columns.
        pad_to: The batch's number of rows. Fake rows belong to one extra item, and have distinct
            coordinates and zero values.

    Returns:
        `coords` (int64, the item's number in column 0), `features`, `target` and `infos`; with
        `pad_to`, also a `mask` that is true for real rows.

    Raises:
        TypeError: An item is not a dict of arrays, or its coordinates are not integers.
        ValueError: An item lacks a key or has a wrong shape, or `pad_to` is too small.

    Example:
        >>> item = {"coords": torch.tensor([[4, 5], [4, 5]]), "features": torch.ones(2, 1)}
        >>> item["target"] = torch.ones(2)
        >>> merged = sparse_collate_fn([item, item], reduce="sum")
        >>> merged["coords"].tolist(), merged["target"].tolist()
        ([[0, 4, 5], [1, 4, 5]], [2.0, 2.0])
    """
    if ndim < 1:
        raise ValueError(f"ndim must be at least 1; got {ndim}")
    items = [_checked(item, number, ndim) for number, item in enumerate(batch)]
    items = items or [(torch.empty(0, ndim, dtype=torch.int64), torch.empty(0, 1), torch.empty(0))]
    coords, *values = zip(*items, strict=True)

    final: dict[str, Any] = {"pad_to": pad_to, "shared": in_worker()}
    options = final if reduce is None else {}
    out = {"coords": join(coords, "item {}: coords", numbered=True, **options)}
    for key, parts in zip(_VALUES, values, strict=True):
        out[key] = join(parts, f"item {{}}: {key}", **options)
    rows = sum(map(len, coords))
    if reduce is not None:
        merged, out = coalesce(out.pop("coords"), out, reduce=reduce)
        out, rows = {"coords": merged, **out}, len(merged)
        if pad_to is not None or final["shared"]:
            out = {key: concat([tensor], **final) for key, tensor in out.items()}

    if pad_to is not None:
        fake = out["coords"][rows:]
        fake[:, 0] = len(batch)
        fake[:, 1] = torch.arange(len(fake), device=fake.device)
        out["mask"] = concat([fake.new_ones(rows, dtype=torch.bool)], **final)
    return {**out, "infos": [item.get("info", {}) for item in batch]}


def _checked(item: Mapping[str, Any], number: int, ndim: int) -> tuple[Tensor, Tensor, Tensor]:
    if not isinstance(item, Mapping):
        raise TypeError(f"item {number} must be a dict; got {type(item).__name__}")
    for key in ("coords", *_VALUES):
        if key not in item:
            raise ValueError(f"item {number} has no {key!r}; its keys are {list(item)}")
    name = f"item {number}: coords"
    coords = as_tensor(item["coords"], name)
    if coords.shape == (0,):
        coords = coords.reshape(0, ndim)
    if coords.shape[1:] != (ndim,):
        raise ValueError(f"{name} has shape {tuple(coords.shape)}; it must be (N, {ndim})")
    rows = coords.shape[0]
    if coords.dtype != torch.int64:
        if rows and (coords.is_floating_point() or coords.dtype == torch.bool):
            raise TypeError(
                f"{name} must have an integer dtype; got {coords.dtype}. "
                "coalesce.voxelize turns points into integer coordinates"
            )
        coords = convert(coords, torch.int64, name)
    features, target = [
        check_rows(as_tensor(item[key], name), rows, name)
        for key in _VALUES
        for name in [f"item {number}: {key}"]
    ]
    return coords, features, target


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
