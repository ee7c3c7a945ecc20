"""Keeps torch's fetcher from taking the graphs out of an `InMemoryDataset` one by one."""

import logging
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple

from torch.utils.data import Subset
from torch_geometric.data import InMemoryDataset

from coalesce._torch.private import calling_fetcher

_READING_METHODS = ("__getitem__", "get", "indices")
_log = logging.getLogger("collate")


class Picked(NamedTuple):
    """A batch's indices into a data set, whose graphs have not been taken out yet."""

    dataset: Any
    indices: Sequence[Any]


class Picking:
    """Stands for a data set in torch's fetcher, and puts off reading it."""

    def __init__(self, dataset: Any) -> None:
        vars(self)["_dataset"] = dataset

    def __getitems__(self, indices: Sequence[Any]) -> Picked:
        return Picked(self._dataset, indices)

    # A `worker_init_fn` meets this object in place of the data set.
    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self).get("_dataset"), name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._dataset, name, value)

    def __len__(self) -> int:
        return len(self._dataset)

    def __getitem__(self, index: Any) -> Any:
        return self._dataset[index]

    def __reduce__(self) -> tuple[Any, ...]:
        return Picking, (self._dataset,)


handed_over: ContextVar[Picked | None] = ContextVar("handed_over", default=None)


class Indices(list[int]):
    """A batch's indices, for a loader that a framework has rebuilt, and that has no `Picking`.

    To a fetcher whose `collate_fn` is ours they seem empty, and are `handed_over` instead.
    """

    def __iter__(self) -> Iterator[int]:
        fetcher = calling_fetcher()
        if fetcher and hasattr(fetcher.collate_fn, "takes_picked") and can_pick(fetcher.dataset):
            handed_over.set(Picked(fetcher.dataset, self.copy()))
            return iter(())
        return super().__iter__()


def beneath_subsets(dataset: Any, indices: Sequence[Any]) -> tuple[Any, Sequence[Any]]:
    """Return the data set that any of torch's subsets view, and the indices into that."""
    if type(dataset) is not Subset:
        return dataset, indices
    return beneath_subsets(dataset.dataset, [dataset.indices[index] for index in indices])


def can_pick(dataset: Any) -> bool:
    """Return whether the data set beneath any subsets reads its graphs as PyG does."""
    dataset, _ = beneath_subsets(dataset, [])
    if not isinstance(dataset, InMemoryDataset):
        reason = "is not an InMemoryDataset"
    elif hasattr(type(dataset), "__getitems__") or any(
        name in vars(dataset) or getattr(type(dataset), name) is not getattr(InMemoryDataset, name)
        for name in _READING_METHODS
    ):
        reason = "reads its graphs in its own way"
    else:
        return True
    _log.debug("not from packed tensors: the data set %s", reason)
    return False
