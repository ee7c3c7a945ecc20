"""The graphs of one batch, attribute by attribute, and PyG's rules for counting and shifting."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch_geometric.data import Data, HeteroData
from torch_geometric.data.storage import N_KEYS

from coalesce.pyg._rules import StoreKey, shifting_counts

Counts = NDArray[np.int64]
STOCK_CLASSES = (Data, HeteroData)
_PLAIN = (str, np.ndarray, list, tuple)


class NoQuickWayError(Exception):
    """The graphs have something that is left to a slower way."""


class Joined(NamedTuple):
    """One attribute of all the graphs, before any shift."""

    value: Tensor | list[Any]
    sizes: Counts
    dim: int = 0
    is_of_numbers: bool = False
    """Whether the graphs have Python's numbers, and not tensors."""


class Graphs(ABC):
    """A source of attributes."""

    model: Any
    """A graph of the right class, with the right stores."""
    count: int
    names: dict[StoreKey, Sequence[str]]
    """The attributes of each store, in order."""
    has_stock_rules: bool

    def __init__(self) -> None:
        self._node_counts: dict[StoreKey, Counts] = {}

    @abstractmethod
    def join(self, key: StoreKey, name: str) -> Joined:
        """Return an attribute in memory of its own."""

    @abstractmethod
    def sizes(self, key: StoreKey, name: str) -> Counts | None:
        """Return each graph's length of an attribute, if it is a tensor."""

    @abstractmethod
    def declared_nodes(self, key: StoreKey) -> list[Any]:
        """Return each graph's `num_nodes` attribute."""

    def ask_node_counts(self, key: StoreKey) -> Counts:
        """Ask each graph for its number of nodes."""
        raise NoQuickWayError("the graphs must be asked for their numbers of nodes")

    def ask_increments(self, key: StoreKey, name: str) -> Counts:
        """Ask each graph how far it shifts an attribute of the next."""
        raise NoQuickWayError(f"the graphs must be asked how they shift {name!r}")

    def node_counts(self, key: StoreKey) -> Counts:
        """Return each graph's number of nodes."""
        if key not in self._node_counts:
            counts = self._stock_node_counts(key) if self.has_stock_rules else None
            self._node_counts[key] = self.ask_node_counts(key) if counts is None else counts
        return self._node_counts[key]

    def _stock_node_counts(self, key: StoreKey) -> Counts | None:
        names = self.names[key]
        if "num_nodes" in names:
            return as_counts(self.declared_nodes(key))
        telling = [name for name in names if name in N_KEYS] or [
            name for name in names if "node" in name
        ]
        return self.sizes(key, telling[0]) if telling else None

    def increments(self, key: StoreKey, name: str, joined: Joined) -> Counts | None:
        """Return what `__inc__` gives for each graph, or `None` for zeros."""
        value = 0 if joined.is_of_numbers else joined.value
        sources = shifting_counts(self.model, key, name, value) if self.has_stock_rules else None
        if sources is None:
            return self.ask_increments(key, name)
        if not self.names.keys() >= set(sources):
            raise NoQuickWayError(f"{name!r} points into nodes that the graphs lack")
        counts = [self.node_counts(source) for source in sources]
        return np.stack(counts, axis=1)[..., None] if len(counts) > 1 else next(iter(counts), None)


def as_counts(numbers: list[Any]) -> Counts:
    """Return Python's integers, or int64 tensors of one shape, as an array."""
    kinds = set(map(type, numbers))
    counts = torch.stack(numbers).numpy() if kinds == {Tensor} else None
    if kinds == {int}:
        return np.array(numbers, np.int64)
    if counts is None or counts.dtype != np.int64:
        raise NoQuickWayError("a count is not a whole number")
    return counts


def is_dense_on_cpu(value: Any) -> bool:
    """Return whether `value` is a tensor of torch's own class, and nothing special."""
    return (
        type(value) is Tensor
        and value.is_cpu
        and value.layout == torch.strided
        and not value.is_nested
    )


def join_objects(values: list[Any]) -> Joined:
    """Join numbers into a tensor. Text, NumPy arrays, and lists without tensors stay a list."""
    first, ones = values[0], np.ones(len(values), np.int64)
    if isinstance(first, (int, float)):
        return Joined(torch.tensor(values), ones, 0, True)
    head = first[0] if isinstance(first, (list, tuple)) and first else ""
    if isinstance(first, _PLAIN) and isinstance(head, (*_PLAIN, int, float)):
        return Joined(values, ones)
    raise NoQuickWayError(f"an attribute is of the type {type(first).__name__}")
