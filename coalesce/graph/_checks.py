"""What a `Graph`'s constructor checks."""

from collections.abc import Mapping
from typing import Any, Protocol

import torch
from torch import Tensor

from coalesce._common.checks import check_coords, kind_of
from coalesce._torch.arrays import as_list
from coalesce.graph._sets import EdgeSet, Features, NodeSet


class GraphParts(Protocol):
    """The fields of a `Graph`."""

    @property
    def nodes(self) -> Mapping[str, NodeSet]: ...
    @property
    def edges(self) -> Mapping[str, EdgeSet]: ...
    @property
    def context(self) -> Features: ...
    @property
    def num_components(self) -> int: ...


def _sets(graph: GraphParts) -> list[tuple[str, NodeSet | EdgeSet]]:
    return [
        *[(f"nodes[{name!r}]", items) for name, items in graph.nodes.items()],
        *[(f"edges[{name!r}]", items) for name, items in graph.edges.items()],
    ]


def row_count(feature: Any, name: str) -> int:
    """Return a feature's number of rows or entries."""
    if isinstance(feature, list):
        return len(feature)
    if not isinstance(feature, Tensor):
        raise TypeError(f"{name} must be a tensor or a list; got {type(feature).__name__}")
    if not feature.dim():
        raise ValueError(f"{name} has no dimensions; it must have one row per item")
    return feature.shape[0]


def check_edge_index(edge_index: Any, name: str) -> None:
    """Require a `(K, E)` tensor of integers."""
    if not isinstance(edge_index, Tensor):
        raise TypeError(f"{name} must be a tensor; got {type(edge_index).__name__}")
    if edge_index.layout != torch.strided:
        raise TypeError(f"{name} must be dense, with a column per edge; got {edge_index.layout}")
    check_coords(edge_index, name, transposed=True)


def check_types(graph: GraphParts) -> None:
    """Check all that must hold before the components can be counted."""
    for name, items in _sets(graph):
        expected = NodeSet if name.startswith("nodes") else EdgeSet
        if not isinstance(items, expected):
            raise TypeError(f"{name} must be a {expected.__name__}; got {type(items).__name__}")
        sizes = items.sizes
        if not isinstance(sizes, Tensor) or sizes.dtype != torch.int64 or sizes.dim() != 1:
            raise ValueError(
                f"{name}.sizes must be an int64 vector, one count per component; got {sizes!r}"
            )
    for name, feature in graph.context.items():
        row_count(feature, f"context[{name!r}]")


def check_sizes(graph: GraphParts) -> None:
    """Check that sizes and row counts agree, which takes no pass over the items."""
    if graph.num_components < 0:
        raise ValueError(f"num_components must not be negative; got {graph.num_components}")
    _check_rows(graph.context, graph.num_components, "context", "component")
    totals = {}
    for name, items in _sets(graph):
        sizes = as_list(items.sizes)
        if len(sizes) != graph.num_components or min(sizes, default=0) < 0:
            raise ValueError(
                f"{name}.sizes must hold {graph.num_components} non-negative counts, "
                f"one per component; got {items.sizes}"
            )
        totals[name] = sum(sizes)
        _check_rows(items.features, totals[name], f"{name}.features", name[:4])

    for name, edges in graph.edges.items():
        where = f"edges[{name!r}].edge_index"
        check_edge_index(edges.edge_index, where)
        expected = (len(edges.endpoints), totals[f"edges[{name!r}]"])
        if edges.edge_index.shape != expected:
            raise ValueError(
                f"{where} has shape {tuple(edges.edge_index.shape)}; it must be {expected}, "
                "a row per endpoint and a column per edge in sizes"
            )


def check_contents(graph: GraphParts) -> None:
    """Check sizes, row counts, and that every node id names a node."""
    check_sizes(graph)
    for name, edges in graph.edges.items():
        # With one node set, one pass takes all rows. They go alone only to name the culprit.
        has_one_set = len(set(edges.endpoints)) == 1
        if has_one_set and not _fault(graph, edges.edge_index, edges.endpoints[0]):
            continue
        for row, (ids, target) in enumerate(zip(edges.edge_index, edges.endpoints, strict=True)):
            if fault := _fault(graph, ids, target):
                raise ValueError(f"edges[{name!r}].edge_index[{row}] {fault}")

    for name, items in _sets(graph):
        for feature, target in items.node_ids.items():
            ids = items.features.get(feature)
            if not isinstance(ids, Tensor) or kind_of(ids) not in "iu":
                raise ValueError(
                    f"{name}.node_ids lists {feature!r}, which is not an integer tensor "
                    "among its features"
                )
            if fault := _fault(graph, ids, target, sentinels=True):
                raise ValueError(f"{name}.features[{feature!r}] {fault}")


def _check_rows(features: Mapping[str, Any], rows: int, where: str, per: str) -> None:
    for name, feature in features.items():
        if (found := row_count(feature, f"{where}[{name!r}]")) != rows:
            raise ValueError(
                f"{where}[{name!r}] has {found} rows; it must have {rows}, one per {per}"
            )


def _fault(graph: GraphParts, ids: Tensor, target: str, *, sentinels: bool = False) -> str | None:
    """Say what is wrong with ids of the node set `target`, if anything is."""
    if target not in graph.nodes:
        return f"refers to the node set {target!r}; the graph has {list(graph.nodes)}"
    if not ids.numel():
        return None
    low, high = map(int, (ids if ids.dtype.is_signed else ids.long()).aminmax())
    total = graph.nodes[target].total_size
    if high < total and (low >= 0 or sentinels):
        return None
    stray = high if high >= total else low
    return f"holds the node id {stray}; the node set {target!r} has {total} nodes"
