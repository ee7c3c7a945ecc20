"""Pads graphs to fixed totals, so that a compiled model meets one shape."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from coalesce import EdgeSet, Graph, NodeSet, concat
from coalesce._common.pickling import public
from collate._graphs.checks import checked_sizes
from collate._graphs.constraints import Budget, SizeConstraints, find_obstacle
from collate._graphs.features import cut, is_sparse, join_tensors
from collate._graphs.measuring import Schema
from collate._graphs.node_ids import narrow_ids


@public("collate")
def pad_to_total_sizes(
    graph: Graph,
    sizes: SizeConstraints,
    *,
    padding_values: Mapping[str, Any] | None = None,
    validate: bool = True,
) -> tuple[Graph, Tensor]:
    """Append fake components, nodes and edges until `graph` has exactly the totals in `sizes`.

    The first fake component takes every fake edge, spread evenly over its nodes, and every fake
    node that the others do not need for `min_nodes_per_component`.

    Args:
        graph: Any graph. Its data comes first, unchanged and with its gradients.
        sizes: The totals. Every set of the graph needs one.
        padding_values: Scalars to fill features with, as `{"context": {feature: scalar},
            "nodes": {set: {feature: scalar}}, "edges": ...}`, every part optional. The default is
            zero, -1 for declared node ids, and an empty entry for lists.
        validate: Whether to check that the graph fits, which waits for a GPU. Counting a node
            set that has no features waits in either case.

    Returns:
        The padded graph, and a boolean mask over its components that is true for real ones.

    Raises:
        ValueError: The graph does not fit, a set has no total, or a padding value does not suit its
            feature.

    Example:
        >>> sizes = SizeConstraints(2, {"nodes": 4}, {"edges": 3})
        >>> padded, mask = pad_to_total_sizes(Graph.from_edges(torch.tensor([[0], [1]])), sizes)
        >>> padded.edges["edges"].edge_index.tolist(), mask.tolist()
        ([[0, 2, 3], [1, 2, 3]], [True, False])
    """
    if not validate:
        Budget(Schema.of(graph), sizes, strict=False)
    elif obstacle := find_obstacle(graph, sizes):
        raise ValueError(f"cannot pad the graph: {obstacle}")
    fills = padding_values or {}
    _check_names(fills, ("context", "nodes", "edges"), "padding_values")
    _check_names(fills.get("nodes", {}), graph.nodes, "padding_values['nodes']")
    _check_names(fills.get("edges", {}), graph.edges, "padding_values['edges']")
    components = sizes.total_num_components
    fakes = components - graph.num_components

    def pad_set(
        kind: str, name: str, items: Any, total: int, first: int, others: int
    ) -> dict[str, Any]:
        counts = concat([items.sizes], pad_to=components, fill=others)
        if fakes > 0:
            counts[graph.num_components] = first
        given, where = fills.get(kind, {}).get(name, {}), f"[{kind!r}][{name!r}]"
        features = _pad_features(items.features, total, given, items.node_ids, where)
        return {"sizes": counts, "features": features}

    nodes: dict[str, NodeSet] = {}
    first_fake = {}
    for name, node_set in graph.nodes.items():
        real, total = node_set.total_size, sizes.total_num_nodes[name]
        least = sizes.min_nodes_per_component.get(name, 0)
        first_fake[name] = real, total - real - (fakes - 1) * least
        nodes[name] = replace(
            node_set, **pad_set("nodes", name, node_set, total, first_fake[name][1], least)
        )

    edges: dict[str, EdgeSet] = {}
    for name, edge_set in graph.edges.items():
        total, index = sizes.total_num_edges[name], edge_set.edge_index
        count = total - edge_set.total_size
        spread = {end: _spread(count, *first_fake[end]) for end in set(edge_set.endpoints)}
        fake = torch.from_numpy(np.array([spread[end] for end in edge_set.endpoints]))
        index = concat([index, narrow_ids(fake, index.dtype, name).to(index.device)], 1)
        edges[name] = replace(
            edge_set, edge_index=index, **pad_set("edges", name, edge_set, total, count, 0)
        )

    context = _pad_features(graph.context, components, fills.get("context", {}), {}, "['context']")
    tensors = [*[items.sizes for items in nodes.values()], *context.values()]
    device = next((tensor.device for tensor in tensors if isinstance(tensor, Tensor)), None)
    mask = torch.arange(components, device=device) < graph.num_components
    return Graph(nodes, edges, context, components, validate=False), mask


def _spread(edges: int, first_node: int, nodes: int) -> Any:
    """One endpoint of each fake edge. Spreading them avoids a hub that slows every scatter."""
    return first_node + np.minimum(
        np.arange(edges, dtype=np.int64) * nodes // max(edges - 1, 1), nodes - 1
    )


def _check_names(given: Any, known: Any, where: str) -> None:
    if not isinstance(given, Mapping):
        raise TypeError(f"{where} must be a dict; got {type(given).__name__}")
    if unknown := [name for name in given if name not in known]:
        raise ValueError(f"{where} names {unknown[0]!r}, which is not among {list(known)}")


def _pad_features(
    features: Mapping[str, Any],
    total: int,
    fills: Mapping[str, Any],
    node_ids: Mapping[str, str],
    where: str,
) -> dict[str, Any]:
    _check_names(fills, features, f"padding_values{where}")
    padded: dict[str, Any] = {}
    for name, value in features.items():
        fill, what = fills.get(name), f"padding_values{where}[{name!r}]"
        if isinstance(fill, (list, tuple, Mapping)) or len(getattr(fill, "shape", ())):
            raise ValueError(f"{what} must be a scalar; got {fill!r}")
        if isinstance(value, list):
            missing = range(total - len(value))
            padded[name] = value + [blank_entry(value) if fill is None else fill for _ in missing]
            continue
        if is_sparse(value):
            if fill:
                raise ValueError(f"{what} must be 0, as the feature is sparse; got {fill!r}")
            shape = (total - len(value), *value.shape[1:])
            coo = value.to_sparse_coo()
            zeros = coo.new_zeros(0).sparse_resize_(shape, coo.sparse_dim(), coo.dense_dim())
            padded[name] = join_tensors([value, zeros])
            continue
        if fill is None and name in node_ids and not value.dtype.is_signed and total > len(value):
            raise ValueError(f"{what} is needed: these node ids are unsigned, and 0 is a real node")
        if fill is None:
            fill = -1 if name in node_ids and value.dtype.is_signed else 0
        try:
            padded[name] = concat(
                [value], pad_to=total, fill=fill.item() if hasattr(fill, "item") else fill
            )
        except ValueError as error:
            raise ValueError(f"{what}: {error}") from None
    return padded


def blank_entry(entries: list[Any]) -> Any:
    """Return an empty entry of the same type, or `None`."""
    model = entries[0] if entries else None
    if isinstance(model, (Tensor, np.ndarray)):
        return model[:0] if model.ndim else model * 0
    return (
        type(model)() if type(model) in (str, bytes, list, tuple, dict, int, float, bool) else None
    )


def _check_mask(graph: Graph, mask: Tensor) -> None:
    if (
        not isinstance(mask, Tensor)
        or mask.dtype != torch.bool
        or mask.shape != (graph.num_components,)
    ):
        raise ValueError(
            f"mask must hold {graph.num_components} booleans, one per component; got {mask!r}"
        )


@public("collate")
def padding_masks(graph: Graph, mask: Tensor) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    """Spread a mask over components to their nodes and edges.

    Args:
        graph: A padded graph.
        mask: Its mask, from `pad_to_total_sizes`.

    Returns:
        Two dicts of boolean vectors, by node set and by edge set, that are true for real items.

    Raises:
        ValueError: `mask` does not have one boolean per component.

    Example:
        >>> graph = Graph.from_edges(torch.tensor([[0], [1]]))
        >>> sizes = SizeConstraints(3, {"nodes": 5}, {"edges": 2})
        >>> padding_masks(*pad_to_total_sizes(graph, sizes))[1]
        {'edges': tensor([ True, False])}
    """
    _check_mask(graph, mask)
    # Elsewhere, checking would wait for the device, and torch itself stays within bounds.
    if mask.is_cpu and not torch.compiler.is_compiling():
        checked_sizes(graph, "graph")

    def spread(sets: Any) -> Any:
        return {
            name: mask.repeat_interleave(
                items.sizes.to(mask.device).clamp(0, items.total_size), output_size=items.total_size
            )
            for name, items in sets.items()
        }

    return spread(graph.nodes), spread(graph.edges)


@public("collate")
def unpad(graph: Graph, mask: Tensor) -> Graph:
    """Remove the fake components of a graph; the inverse of padding.

    Args:
        graph: A padded graph.
        mask: Its mask, from `pad_to_total_sizes`.

    Returns:
        The real components, as views.

    Raises:
        ValueError: `mask` does not have one boolean per component, with the true ones first.

    Example:
        >>> graph = Graph.from_edges(torch.tensor([[0], [1]]))
        >>> sizes = SizeConstraints(3, {"nodes": 5}, {"edges": 2})
        >>> unpad(*pad_to_total_sizes(graph, sizes)).nodes["nodes"]
        NodeSet(2 nodes, {})
    """
    _check_mask(graph, mask)
    checked_sizes(graph, "graph")
    real = int(mask.sum())
    if not mask[:real].all():
        raise ValueError("mask must be true for the leading components alone, as padding gives it")

    def real_part(items: NodeSet | EdgeSet) -> dict[str, Any]:
        total = int(items.sizes[:real].sum())
        features = {name: cut(value, 0, total) for name, value in items.features.items()}
        index = {"edge_index": items.edge_index[:, :total]} if isinstance(items, EdgeSet) else {}
        return {"sizes": items.sizes[:real], "features": features, **index}

    return Graph(
        {name: replace(nodes, **real_part(nodes)) for name, nodes in graph.nodes.items()},
        {name: replace(edges, **real_part(edges)) for name, edges in graph.edges.items()},
        {name: cut(value, 0, real) for name, value in graph.context.items()},
        real,
    )
