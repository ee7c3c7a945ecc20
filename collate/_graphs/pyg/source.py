"""The graphs of one batch, attribute by attribute, and PyG's rules for counting and shifting."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch_geometric.data import Data, HeteroData
from torch_geometric.data.storage import N_KEYS, NodeStorage

from coalesce.pyg._rules import StoreKey, shifting_counts
from collate._graphs.features import ranges

Counts = NDArray[np.int64]
STOCK_CLASSES = (Data, HeteroData)


class Attribute(NamedTuple):
    """A value of each graph. Its `path` is its name, and its keys within any dicts and lists."""

    key: StoreKey
    path: tuple[Any, ...]
    name: str
    """What PyG's rules go by."""

    def __str__(self) -> str:
        first, *inner = self.path
        where = "" if self.key is None else f" of {self.key!r}"
        return f"{first!r}{''.join(f'[{one!r}]' for one in inner)}{where}"


class Joined(NamedTuple):
    """One attribute of all the graphs, before any shift."""

    value: Tensor | list[Any]
    sizes: Counts
    dim: int = 0


class Graphs(ABC):
    """A source of attributes. It raises `ValueError` for what only PyG itself can batch."""

    names: dict[StoreKey, Sequence[str]]
    """The attributes of each store, in order."""

    def __init__(self, model: Any, count: int) -> None:
        """`model` is a graph of the right class, with the right stores."""
        self.model, self.count = model, count
        self.has_stock_rules = type(model) in STOCK_CLASSES
        self.stores = {store._key: store for store in model.stores}
        self._node_counts: dict[StoreKey, Counts] = {}

    def tree(self, key: StoreKey, name: str) -> Any:
        """Return an `Attribute`, or the dicts and lists of them that PyG would go through."""
        return Attribute(key, (name,), name)

    @abstractmethod
    def join(self, attribute: Attribute) -> Joined:
        """Return an attribute in memory of its own."""

    @abstractmethod
    def sample(self, attribute: Attribute) -> Any:
        """Return a value of the attribute's kind, dtype and rank."""

    def samples(self, attribute: Attribute) -> dict[object, Any]:
        """Return a value for each dtype and rank that the graphs have."""
        return {None: self.sample(attribute)}

    @abstractmethod
    def sizes(self, attribute: Attribute) -> Counts | None:
        """Return each graph's length of an attribute, if it is a tensor that is not stacked."""

    @abstractmethod
    def declared_nodes(self, key: StoreKey) -> list[Any]:
        """Return each graph's `num_nodes` attribute."""

    def attributes(self) -> Iterator[Attribute]:
        """Yield all that is joined."""
        for key, names in self.names.items():
            for name in names:
                if name not in ("num_nodes", "ptr"):
                    yield from leaves(self.tree(key, name))

    def node_stores(self) -> list[StoreKey]:
        """Return the stores that PyG gives `batch` and `ptr`."""
        stores = (one for one in self.stores.values() if isinstance(one, NodeStorage))
        return [store._key for store in stores if store.can_infer_num_nodes]

    def dim(self, attribute: Attribute) -> int | None:
        """Return the axis that tensors are joined along, or `None` for a new first one."""
        store = self.stores[attribute.key]
        dim: int | None = self.model.__cat_dim__(
            attribute.name, first := self.sample(attribute), store
        )
        if not first.dim() and dim not in (None, 0, -1):
            raise ValueError(f"the scalar {attribute} is joined along dim {dim}")
        return dim if first.dim() else None

    def ask_node_counts(self, key: StoreKey) -> Counts:
        """Ask each graph for its number of nodes."""
        raise ValueError("the graphs must be asked for their numbers of nodes")

    def ask_increments(self, attribute: Attribute) -> Counts | None:
        """Ask each graph how far it shifts an attribute of the next."""
        raise ValueError(f"the graphs must be asked how they shift {attribute}")

    def node_counts(self, key: StoreKey) -> Counts:
        """Return each graph's number of nodes."""
        if key not in self._node_counts:
            counts = self._stock_node_counts(key)
            self._node_counts[key] = self.ask_node_counts(key) if counts is None else counts
        return self._node_counts[key]

    def _stock_node_counts(self, key: StoreKey) -> Counts | None:
        names = self.names[key]
        if "num_nodes" in names:
            return as_counts(self.declared_nodes(key), "num_nodes")
        telling = [name for name in names if name in N_KEYS] or [
            name for name in names if "node" in name
        ]
        return self.sizes(Attribute(key, (telling[0],), telling[0])) if telling else None

    def increments(self, attribute: Attribute) -> Counts | None:
        """Return what `__inc__` gives for each graph, or `None` for zeros and for mere objects."""
        if not isinstance(value := self.sample(attribute), (Tensor, int, float)):
            return None
        key, _, name = attribute
        sources = shifting_counts(self.model, key, name, value) if self.has_stock_rules else None
        if sources is None:
            return self.ask_increments(attribute)
        if not sources:
            return None
        if not self.names.keys() >= set(sources):
            raise ValueError(f"{attribute} points into nodes that the graphs lack")
        return by_node_counts([self.node_counts(source) for source in sources])


class Spans:
    """Lists the rows between starts and stops. Most attributes share theirs with another."""

    def __init__(self) -> None:
        self._known: dict[bytes, tuple[Counts, Counts]] = {}

    @staticmethod
    def sizes(starts: Counts, stops: Counts) -> Counts:
        """Return how many rows each graph has."""
        return (stops - starts).astype(np.int64, copy=False)

    def rows(self, starts: Counts, stops: Counts) -> tuple[Counts, Counts]:
        """Return the rows' numbers, and `sizes`."""
        if (found := self._known.get(key := starts.tobytes() + stops.tobytes())) is None:
            sizes = self.sizes(starts, stops)
            found = self._known[key] = ranges(starts, sizes), sizes
        return found


def by_node_counts(counts: Sequence[Counts]) -> Counts | None:
    """Return the increments of what no count shifts, or one, or one for each row."""
    return np.stack(counts, axis=1)[..., None] if len(counts) > 1 else next(iter(counts), None)


def map_tree(function: Callable[[Any], Any], tree: Any) -> Any:
    """Replace each leaf of nested dicts and lists."""
    if type(tree) is dict:
        return {key: map_tree(function, part) for key, part in tree.items()}
    return [map_tree(function, part) for part in tree] if type(tree) is list else function(tree)


def leaves(tree: Any) -> list[Any]:
    """List them."""
    map_tree((found := list[Any]()).append, tree)
    return found


def as_counts(numbers: list[Any], name: object) -> Counts:
    """Return integers, or int64 tensors of one shape, as an array."""
    kinds = set(map(type, numbers))
    if kinds <= {int, np.int64}:
        return np.array(numbers, np.int64)
    if kinds != {Tensor} or (counts := torch.stack(numbers).cpu().numpy()).dtype != np.int64:
        raise ValueError(f"the count for {name} is not a whole number")
    return counts


def is_dense_on_cpu(value: Any) -> bool:
    """Return whether `value` is a tensor of torch's own class, and nothing special."""
    return (
        type(value) is Tensor
        and value.is_cpu
        and value.layout == torch.strided
        and not value.is_nested
    )


def is_tensor_like(value: Any) -> bool:
    """Return whether `value` is a tensor, or one of torch-sparse's or torch-frame's classes."""
    return isinstance(value, Tensor) or type(value).__name__ in ("SparseTensor", "TensorFrame")


def is_nested(value: Any) -> bool:
    """Return whether PyG joins the parts of `value` one by one."""
    if isinstance(value, (Tensor, str)) or not isinstance(value, Sequence):
        return isinstance(value, Mapping)
    return len(value) > 0 and is_tensor_like(value[0])


def join_objects(values: list[Any], attribute: Attribute) -> Joined:
    """Join numbers into a tensor. Text, NumPy arrays and other objects stay a list."""
    first, ones = values[0], np.ones(len(values), np.int64)
    if is_tensor_like(first) or is_nested(first):
        raise ValueError(f"{attribute} is a {type(first).__name__}, but no dense one on the CPU")
    return Joined(torch.tensor(values) if isinstance(first, (int, float)) else values, ones)
