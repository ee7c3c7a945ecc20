"""`unbatch`."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from coalesce import Graph
from collate._graphs.batching import Items
from collate._graphs.checks import check_whole
from collate._graphs.features import split
from collate._graphs.node_ids import shift_ids
from collate._pickling import public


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

    def localize(ids: Tensor, sizes: Tensor, target: str, what: str) -> Tensor:
        owners = torch.repeat_interleave(sizes.to(ids.device))
        bounds = graph.nodes[target].offsets.to(ids.device)
        shape = (-1, *[1] * (ids.dim() - 1))
        wide, start, stop = ids.long(), bounds[owners].view(shape), bounds[owners + 1].view(shape)
        if (crosses := (wide >= 0) & ((wide < start) | (wide >= stop))).any():
            position = tuple(crosses.nonzero()[0].tolist())
            raise ValueError(
                f"{what} crosses components: item {position[0]} of component "
                f"{int(owners[position[0]])} refers to node {int(wide[position])} of {target!r}"
            )
        return shift_ids(ids, -start, what)

    def split_set(items: Items, where: str) -> list[dict[str, Any]]:
        features = dict(items.features)
        for name, target in items.node_ids.items():
            features[name] = localize(
                features[name], items.sizes, target, f"{where}.features[{name!r}]"
            )
        parts = _split_features(features, items.sizes.tolist())
        return [{"sizes": items.sizes[i : i + 1], "features": part} for i, part in enumerate(parts)]

    nodes, edges = {}, {}
    for name, node_set in graph.nodes.items():
        nodes[name] = [
            replace(node_set, **part) for part in split_set(node_set, f"nodes[{name!r}]")
        ]
    for name, edge_set in graph.edges.items():
        where = f"edges[{name!r}]"
        rows = zip(edge_set.edge_index, edge_set.endpoints, strict=True)
        local = torch.stack([localize(ids, edge_set.sizes, end, where) for ids, end in rows])
        indices = local.split_with_sizes(edge_set.sizes.tolist(), 1)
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


def _split_features(features: Mapping[str, Any], sizes: list[int]) -> list[dict[str, Any]]:
    columns = {name: split(value, sizes) for name, value in features.items()}
    return [{name: parts[i] for name, parts in columns.items()} for i in range(len(sizes))]
