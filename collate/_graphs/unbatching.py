"""`unbatch`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from coalesce import Graph
from coalesce._common.pickling import public
from coalesce._torch.arrays import as_list
from collate._graphs.batching import Items
from collate._graphs.checks import check_whole
from collate._graphs.features import split


@public("collate")
def unbatch(graph: Graph) -> list[Graph]:
    """Split a graph into its components; the inverse of `batch`.

    Args:
        graph: Any graph.

    Returns:
        A graph for each component. Its dense features are views.

    Raises:
        ValueError: An edge or a declared node id points into another component, or an edit
            broke the graph's rules.

    Example:
        >>> graph = Graph.from_edges(torch.tensor([[0], [1]]))
        >>> unbatch(batch([graph, graph]))[1].edges["edges"].edge_index.tolist()
        [[0], [1]]
    """
    check_whole(graph)

    def split_set(items: Items, where: str) -> list[dict[str, Any]]:
        features = dict(items.features)
        for name, target in items.node_ids.items():
            what = f"{where}.features[{name!r}]"
            features[name] = _local_ids(graph, features[name][None], items, [target], what)[0]
        parts = _split_features(features, as_list(items.sizes))
        sizes = split(items.sizes, [1] * graph.num_components)
        return [{"sizes": one, "features": part} for one, part in zip(sizes, parts, strict=True)]

    nodes, edges = {}, {}
    for name, node_set in graph.nodes.items():
        nodes[name] = [
            replace(node_set, **part) for part in split_set(node_set, f"nodes[{name!r}]")
        ]
    for name, edge_set in graph.edges.items():
        where = f"edges[{name!r}]"
        local = _local_ids(graph, edge_set.edge_index, edge_set, edge_set.endpoints, where)
        indices = local.split_with_sizes(as_list(edge_set.sizes), 1)
        edges[name] = [
            replace(edge_set, edge_index=index.contiguous(), **part)
            for index, part in zip(indices, split_set(edge_set, where), strict=True)
        ]
    return [
        Graph(
            {name: parts[number] for name, parts in nodes.items()},
            {name: parts[number] for name, parts in edges.items()},
            context,
            1,
            validate=False,
        )
        for number, context in enumerate(_split_features(graph.context, [1] * graph.num_components))
    ]


def _local_ids(
    graph: Graph, ids: Tensor, items: Items, targets: Sequence[str], what: str
) -> Tensor:
    """Count ids from their component's first node. They have a row for each target."""
    owners = torch.repeat_interleave(items.sizes.to(ids.device))
    sizes = torch.stack([graph.nodes[target].sizes.to(ids.device) for target in targets])
    shape = (*ids.shape[:2], *[1] * (ids.dim() - 2))
    starts, counts = (sizes.cumsum(1) - sizes)[:, owners].view(shape), sizes[:, owners].view(shape)
    wide = ids.long()
    local, is_id = wide - starts, wide >= 0
    if (crosses := is_id & ((local < 0) | (local >= counts))).any():
        position = tuple(crosses.nonzero()[0].tolist())
        row, item = position[:2]
        raise ValueError(
            f"{what} crosses components: item {item} of component {int(owners[item])} "
            f"refers to node {int(wide[position])} of {targets[row]!r}"
        )
    return torch.where(is_id, local, wide).to(ids.dtype)


def _split_features(features: Mapping[str, Any], sizes: list[int]) -> list[dict[str, Any]]:
    columns = {name: split(value, sizes) for name, value in features.items()}
    return [{name: parts[i] for name, parts in columns.items()} for i in range(len(sizes))]
