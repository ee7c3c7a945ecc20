"""`batch` and `unbatch`."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import accumulate, chain, pairwise
from typing import Any

import torch
from torch import Tensor

from coalesce import EdgeSet, Graph, NodeSet, concat
from collate._pickling import public

Items = NodeSet | EdgeSet


@public("collate")
def batch(graphs: Iterable[Graph]) -> Graph:
    """Join graphs into one whose components are theirs, in order; a DataLoader's `collate_fn`.

    Edge endpoints and features declared in `node_ids` are shifted, and nothing else is. All
    graphs need the same sets and features, except that a set without items may lack features.

    Args:
        graphs: One or more graphs, each of any number of components.

    Returns:
        A new graph. Gradients flow to the features.

    Raises:
        TypeError: An item is not a `Graph`.
        ValueError: The graphs differ in sets, features or dtypes, or an id overflows its dtype.

    Example:
        >>> graph = Graph.from_edges(torch.tensor([[0], [1]]))
        >>> batch([graph, graph]).edges["edges"].edge_index
        tensor([[0, 2],
                [1, 3]])
    """
    return join(list(graphs), shift=True)


def join(graphs: Sequence[Graph], *, shift: bool) -> Graph:
    """Concatenate graphs. Without `shift`, node ids stay relative to their own graph."""
    _check_sets(graphs)
    components = [graph.num_components for graph in graphs]
    bounds = torch.tensor([0, *accumulate(components)])
    sizes, starts = {}, {}
    for name in graphs[0].nodes:
        sizes[name] = concat([graph.nodes[name].sizes for graph in graphs])
        starts[name] = component_bounds(sizes[name])[bounds[:-1]] * shift

    def features_of(sets: Sequence[Items], where: str) -> tuple[dict[str, Any], Mapping[str, str]]:
        present = _agree(
            [items.features for items in sets],
            lambda i: sets[i].total_size,
            where,
            [items.node_ids for items in sets],
        )
        node_ids = sets[present[0]].node_ids
        features = {}
        for name in sets[present[0]].features:
            parts = [sets[number].features[name] for number in present]
            features[name] = joined = _concat(parts, present, f"feature {name!r} of {where}")
            if name in node_ids:
                steps = starts[node_ids[name]][present].to(joined.device)
                rows = torch.tensor([len(part) for part in parts], device=joined.device)
                features[name] = shift_ids(joined, steps.repeat_interleave(rows), name)
        return features, node_ids

    nodes, edges = {}, {}
    for name in graphs[0].nodes:
        node_sets = [graph.nodes[name] for graph in graphs]
        nodes[name] = NodeSet(sizes[name], *features_of(node_sets, f"nodes[{name!r}]"))
    for name in graphs[0].edges:
        edge_sets, where = [graph.edges[name] for graph in graphs], f"edges[{name!r}]"
        edges[name] = EdgeSet(
            concat([items.sizes for items in edge_sets]),
            _join_indices(edge_sets, starts, where),
            edge_sets[0].endpoints,
            *features_of(edge_sets, where),
        )
    contexts = [graph.context for graph in graphs]
    present = _agree(contexts, components.__getitem__, "the context", [{}] * len(graphs))
    context = {
        name: _concat([contexts[i][name] for i in present], present, f"context feature {name!r}")
        for name in contexts[present[0]]
    }
    return Graph(nodes, edges, context, sum(components), validate=False)


def component_bounds(sizes: Tensor) -> Tensor:
    """Return where each component's items start, and then their total."""
    return torch.cat([sizes.new_zeros(1), sizes.cumsum(0)])


def shift_ids(ids: Tensor, steps: Tensor, name: str) -> Tensor:
    """Add each row's step to its node ids. Negative sentinels stay as they are."""
    wide = ids.long()
    shifted = torch.where(wide < 0, wide, wide + steps.view(-1, *[1] * (ids.dim() - 1)))
    return narrow_ids(shifted, ids.dtype, name)


def narrow_ids(ids: Tensor, dtype: torch.dtype, name: str) -> Tensor:
    """Return int64 `ids` as `dtype`, which must hold them."""
    if dtype != torch.int64 and ids.numel() and int(ids.max()) > torch.iinfo(dtype).max:
        raise ValueError(
            f"node id {int(ids.max())} overflows {dtype} in {name!r}; use a wider dtype"
        )
    return ids.to(dtype)


def _check_sets(graphs: Sequence[Graph]) -> None:
    if not graphs:
        raise ValueError("graphs is empty; it must hold at least one graph")
    for number, graph in enumerate(graphs):
        if not isinstance(graph, Graph):
            raise TypeError(f"graphs[{number}] must be a Graph; got {type(graph).__name__}")
    first = graphs[0]
    nodes, edges = set(first.nodes), set(first.edges)
    for number, graph in enumerate(graphs):
        if graph.nodes.keys() != nodes or graph.edges.keys() != edges:
            raise ValueError(
                f"graphs[{number}] has the node sets {list(graph.nodes)} and the edge sets "
                f"{list(graph.edges)}; graphs[0] has {list(first.nodes)} and {list(first.edges)}"
            )


def _agree(
    features: Sequence[Mapping[str, Any]],
    size: Callable[[int], int],
    where: str,
    node_ids: Sequence[Mapping[str, str]],
) -> list[int]:
    """Return the numbers of the graphs to join a set from: all but empty ones that differ."""
    numbers = range(len(features))
    model = next((i for i in numbers if size(i)), None)
    if model is None:
        model = max(numbers, key=lambda i: len(features[i]))
    names, declared = features[model].keys(), node_ids[model]
    odd = {i for i in numbers if features[i].keys() != names or node_ids[i] != declared}
    for number in sorted(odd):
        if not size(number):
            continue
        if differing := features[number].keys() ^ names:
            name = min(differing, key=str)
            has, lacks = (model, number) if name in names else (number, model)
            raise ValueError(
                f"graphs[{lacks}] lacks the feature {name!r} of {where}, which graphs[{has}] has"
            )
        raise ValueError(
            f"graphs[{number}] declares the node ids {node_ids[number]} in {where}; "
            f"graphs[{model}] declares {declared}"
        )
    return [number for number in numbers if number not in odd]


def _form(feature: Any) -> str:
    if isinstance(feature, list):
        return "a list"
    return f"{feature.dtype} with rows of shape {tuple(feature.shape[1:])} on {feature.device}"


def _concat(parts: list[Any], numbers: Sequence[int], what: str) -> Any:
    dtypes = {getattr(part, "dtype", None) for part in parts}
    if dtypes == {None}:
        return list(chain.from_iterable(parts))
    if len(dtypes) == 1:
        try:
            return concat(parts)
        except ValueError:
            pass
    filled = [(number, part) for number, part in zip(numbers, parts, strict=True) if len(part)]
    if not filled:
        return parts[0][:0]
    for number, part in filled:
        if _form(part) != _form(filled[0][1]):
            raise ValueError(
                f"{what} is {_form(part)} in graphs[{number}], "
                f"but {_form(filled[0][1])} in graphs[{filled[0][0]}]"
            )
    kept = [part for _, part in filled]
    return list(chain.from_iterable(kept)) if isinstance(kept[0], list) else concat(kept)


def _join_indices(sets: Sequence[EdgeSet], starts: Mapping[str, Tensor], where: str) -> Tensor:
    model = next((i for i, edges in enumerate(sets) if edges.total_size), 0)
    endpoints, dtype = sets[model].endpoints, sets[model].edge_index.dtype
    indices = [edges.edge_index for edges in sets]
    for number, edges in enumerate(sets):
        if edges.endpoints != endpoints or edges.edge_index.dtype != dtype:
            if edges.endpoints != endpoints or edges.total_size:
                raise ValueError(
                    f"edge_index of {where} joins {edges.endpoints} as {edges.edge_index.dtype} "
                    f"in graphs[{number}], but {endpoints} as {dtype} in graphs[{model}]"
                )
            indices[number] = edges.edge_index.to(dtype)
    steps = torch.stack([starts[end] for end in endpoints], dim=1)[..., None]
    try:
        return concat(indices, 1, increments=steps)
    except ValueError as error:
        raise ValueError(
            f"edge_index of {where}: {str(error).replace('tensors[', 'graphs[')}"
        ) from None


@public("collate")
def unbatch(graph: Graph) -> list[Graph]:
    """Split a graph into its components; the inverse of `batch`.

    Args:
        graph: Any graph.

    Returns:
        A graph for each component. Its features are views.

    Raises:
        ValueError: An edge or a declared node id points into another component.

    Example:
        >>> graph = Graph.from_edges(torch.tensor([[0], [1]]))
        >>> unbatch(batch([graph, graph]))[1].edges["edges"].edge_index.tolist()
        [[0], [1]]
    """

    def localize(ids: Tensor, sizes: Tensor, target: str, what: str) -> Tensor:
        owners = torch.repeat_interleave(sizes.to(ids.device))
        bounds = component_bounds(graph.nodes[target].sizes).to(ids.device)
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
    bounds = list(pairwise([0, *accumulate(sizes)]))
    columns = {
        name: [value[a:b] for a, b in bounds]
        if isinstance(value, list)
        else value.split_with_sizes(sizes)
        for name, value in features.items()
    }
    return [{name: parts[i] for name, parts in columns.items()} for i in range(len(sizes))]
