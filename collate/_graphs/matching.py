"""Matches the sets and features of several graphs, and names the graph that differs."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import chain
from operator import attrgetter
from typing import Any

from torch import Tensor

from coalesce import EdgeSet, Graph, concat
from collate._graphs.checks import have_rows, refuse
from collate._graphs.features import cut, is_sparse, join_tensors

CONTEXT = "the context"
_LEVELS_HINT = ". If they came from from_pyg, say what it belongs to with levels="


def _have_same_keys(dicts: Sequence[Mapping[str, Any]]) -> bool:
    """A quick test for the usual case, in which even their order is the same."""
    return len(set(map(tuple, dicts))) == 1


def check_sets(graphs: Sequence[Graph]) -> None:
    """Require one or more graphs, all with the same sets."""
    if not graphs:
        raise ValueError("graphs is empty; it must hold at least one graph")
    for number, graph in enumerate(graphs):
        if not isinstance(graph, Graph):
            raise TypeError(f"graphs[{number}] must be a Graph; got {type(graph).__name__}")
    node_sets, edge_sets = [one.nodes for one in graphs], [one.edges for one in graphs]
    if _have_same_keys(node_sets) and _have_same_keys(edge_sets):
        return
    first = graphs[0]
    nodes, edges = set(first.nodes), set(first.edges)
    for number, graph in enumerate(graphs):
        if graph.nodes.keys() != nodes or graph.edges.keys() != edges:
            odd = graph.edges.keys() ^ edges
            hints = [_found_elsewhere(one, name) for one in (graph, first) for name in odd]
            raise ValueError(
                f"graphs[{number}] has the node sets {list(graph.nodes)} and the edge sets "
                f"{list(graph.edges)}; graphs[0] has {list(first.nodes)} and {list(first.edges)}"
                + "".join(hints)
            )


def graphs_to_join(
    graphs: Sequence[Graph],
    features: Sequence[Mapping[str, Any]],
    sizes: list[int],
    where: str,
    node_ids: Sequence[Mapping[str, str]],
) -> list[int]:
    """Return the numbers of the graphs to join a set from: all but empty ones that differ."""
    numbers = range(len(features))
    if _have_same_keys(features) and node_ids.count(node_ids[0]) == len(node_ids):
        return list(numbers)
    model = next((i for i in numbers if sizes[i]), None)
    if model is None:
        model = max(numbers, key=lambda i: len(features[i]))
    names, declared = features[model].keys(), node_ids[model]
    odd = {i for i in numbers if features[i].keys() != names or node_ids[i] != declared}
    for number in sorted(odd):
        if not sizes[number]:
            if not have_rows(list(features[number].values()), [0] * len(features[number])):
                refuse(graphs)
            continue
        if differing := features[number].keys() ^ names:
            name = min(differing, key=str)
            has, lacks = (model, number) if name in names else (number, model)
            raise ValueError(
                f"graphs[{lacks}] lacks the feature {name!r} of {where}, which graphs[{has}] has"
                + _found_elsewhere(graphs[lacks], name)
            )
        raise ValueError(
            f"graphs[{number}] declares the node ids {node_ids[number]} in {where}; "
            f"graphs[{model}] declares {declared}"
        )
    return [number for number in numbers if number not in odd]


def _found_elsewhere(graph: Graph, name: str) -> str:
    """`from_pyg` goes by an attribute's length, which can suit different levels in two graphs."""
    sets = [(f"nodes[{key!r}]", items.features) for key, items in graph.nodes.items()]
    sets += [(f"edges[{key!r}]", items.features) for key, items in graph.edges.items()]
    for where, features in [*sets, (CONTEXT, graph.context)]:
        if any(
            [f"__{key}".endswith(f"__{name}") or f"{name}".endswith(f"__{key}") for key in features]
        ):
            return f"; it has it in {where}{_LEVELS_HINT}"
    return ""


def _form(feature: Any) -> str:
    if isinstance(feature, list):
        return "a list"
    layout = "sparse " if is_sparse(feature) else ""
    return (
        f"{layout}{feature.dtype} with rows of shape {tuple(feature.shape[1:])} on {feature.device}"
    )


def join_feature(parts: list[Any], numbers: Sequence[int], what: str) -> Any:
    """Concatenate the `parts` of the graphs `numbers`. An empty one may be of any form."""
    # Only if this fails is it worth finding out which part is odd, and whether it is empty.
    with suppress(AttributeError, ValueError, RuntimeError):
        if len(set(map(attrgetter("dtype"), parts))) == 1:
            return join_tensors(parts)
    if all([isinstance(part, list) for part in parts]):
        return list(chain.from_iterable(parts))
    filled = [(number, part) for number, part in zip(numbers, parts, strict=True) if len(part)]
    if not filled:
        return cut(parts[0], 0, 0)
    for number, part in filled:
        if _form(part) != _form(filled[0][1]):
            raise ValueError(
                f"{what} is {_form(part)} in graphs[{number}], "
                f"but {_form(filled[0][1])} in graphs[{filled[0][0]}]"
                + (_LEVELS_HINT if what.startswith("context") else "")
            )
    kept = [part for _, part in filled]
    return list(chain.from_iterable(kept)) if isinstance(kept[0], list) else join_tensors(kept)


def join_indices(sets: Sequence[EdgeSet], where: str) -> Tensor:
    """Concatenate edge indices without shifting them. An empty one may be of any dtype."""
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
    return concat(indices, 1)
