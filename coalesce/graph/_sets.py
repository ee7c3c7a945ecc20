"""A graph's node sets and edge sets."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from coalesce._common.pickling import Versioned, public
from coalesce._torch.arrays import to_tensor
from coalesce.graph import _flatten

Features = Mapping[str, Any]
"""Each is a tensor with a row per item, or a list with an entry per item."""
RANK_MARKS = {1: "_pyg_vector", 2: "_pyg_matrix"}
"""Empty edge features, which mark a set that `from_pyg` made of a vector or a matrix of ids."""


def as_feature(value: Any) -> Any:
    """Return NumPy's numbers as a tensor, and other arrays and tuples as lists."""
    if isinstance(value, np.ndarray):
        return to_tensor(value) if value.dtype.kind in "biufc" else value.tolist()
    return list(value) if isinstance(value, tuple) else value


def set_frozen(record: Any, **fields: Any) -> None:
    """Set fields of a frozen record that is being built."""
    for name, value in fields.items():
        object.__setattr__(record, name, value)


def _normalize(items: "NodeSet | EdgeSet") -> None:
    features = {name: as_feature(value) for name, value in items.features.items()}
    sizes = as_feature(items.sizes)
    if not isinstance(items.sizes, Tensor) and isinstance(sizes, (list, Tensor)):
        device = accelerator_of([getattr(items, "edge_index", None), *features.values()])
        sizes = torch.as_tensor(sizes, dtype=None if len(sizes) else torch.int64, device=device)
    set_frozen(items, sizes=sizes, features=features, node_ids=dict(items.node_ids))


def accelerator_of(values: Iterable[Any]) -> torch.device | None:
    """Return the device of the first tensor that is not on the CPU."""
    for value in values:
        if isinstance(value, Tensor) and not value.is_cpu:
            return value.device
    return None


def describe_features(features: Features, node_ids: Mapping[str, str]) -> str:
    """Return each feature's dtype and shape, in one line."""
    parts = []
    for name, value in features.items():
        is_tensor = isinstance(value, Tensor)
        kind = f"{str(value.dtype)[6:]}{list(value.shape)}" if is_tensor else f"list[{len(value)}]"
        parts.append(f"{name}: {kind}" + (f" of {node_ids[name]}" if name in node_ids else ""))
    return "{" + ", ".join(parts) + "}"


def _components(sizes: Tensor, total: int) -> Tensor:
    # Sizes may have been edited, and with a negative one torch would write beyond its result.
    return torch.repeat_interleave(sizes.clamp(0, total + 1), output_size=total)


def _offsets(sizes: Tensor) -> Tensor:
    return torch.cat([sizes.new_zeros(1), sizes.cumsum(0)])


@public("coalesce")
@dataclass(frozen=True, eq=False)
class NodeSet(Versioned):
    """Nodes of one type, component after component. The `Graph` that takes them checks them.

    Attributes:
        sizes: int64, the number of nodes in each component. A list goes to the features' device.
        features: Tensors with a row per node, or lists with an entry per node.
        node_ids: For each feature that holds node ids, the node set that they refer to. Batching
            shifts only these, and leaves their negative sentinels alone.

    Example:
        >>> NodeSet([2, 1], {"x": torch.ones(3, 4)})
        NodeSet(3 nodes, {x: float32[3, 4]})
    """

    sizes: Tensor
    features: Features = field(default_factory=dict)
    node_ids: Mapping[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        _normalize(self)

    @property
    def total_size(self) -> int:
        """The number of nodes in all components."""
        # A shape, unlike a sum, is known to the compiler and never waits for a GPU.
        for value in self.features.values():
            return value.shape[0] if isinstance(value, Tensor) else len(value)
        return int(self.sizes.sum())

    @property
    def batch(self) -> Tensor:
        """Each node's component, as int64."""
        return _components(self.sizes, self.total_size)

    @property
    def offsets(self) -> Tensor:
        """Where each component's nodes start, and then their total."""
        return _offsets(self.sizes)

    def __repr__(self) -> str:
        return (
            f"NodeSet({self.total_size} nodes, {describe_features(self.features, self.node_ids)})"
        )


@public("coalesce")
@dataclass(frozen=True, eq=False)
class EdgeSet(Versioned):
    """Edges of one type, component after component. The `Graph` that takes them checks them.

    Attributes:
        sizes: int64, the number of edges in each component.
        edge_index: `(K, E)` node ids, which count over a whole node set. `K > 2` is a hyperedge.
        endpoints: The node set of each of the `K` rows.
        features: As for `NodeSet`, per edge.
        node_ids: As for `NodeSet`.

    Raises:
        TypeError: `endpoints` is a single string.

    Example:
        >>> EdgeSet([2], torch.tensor([[0, 1], [0, 0]]), ("person", "book"))
        EdgeSet(2 edges, person -> book, {})
    """

    sizes: Tensor
    edge_index: Tensor
    endpoints: Sequence[str]
    features: Features = field(default_factory=dict)
    node_ids: Mapping[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        _normalize(self)
        if isinstance(self.endpoints, str):
            raise TypeError(f"endpoints must name a node set per row; got {self.endpoints!r}")
        set_frozen(self, edge_index=as_feature(self.edge_index), endpoints=tuple(self.endpoints))

    @property
    def total_size(self) -> int:
        """The number of edges in all components."""
        return self.edge_index.shape[1]

    @property
    def batch(self) -> Tensor:
        """Each edge's component, as int64."""
        return _components(self.sizes, self.total_size)

    @property
    def offsets(self) -> Tensor:
        """Where each component's edges start, and then their total."""
        return _offsets(self.sizes)

    def __repr__(self) -> str:
        ends = " -> ".join(map(str, self.endpoints))
        features = describe_features(self.features, self.node_ids)
        return f"EdgeSet({self.total_size} edges, {ends}, {features})"


_flatten.register(NodeSet, ("sizes",), "features", ("node_ids",))
_flatten.register(EdgeSet, ("sizes", "edge_index"), "features", ("endpoints", "node_ids"))
torch.serialization.add_safe_globals([NodeSet, EdgeSet])
