"""Merges a graph's repeated edges, component by component."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, cast

import torch
from torch import Tensor

from coalesce._backends import Grouping, choose_backend
from coalesce._common.checks import check_row_count
from coalesce._common.pickling import public
from coalesce._common.reductions import REDUCTIONS, Reduction, ReductionName, find_reduction
from coalesce._merging.checks import checked_leaves
from coalesce._merging.grouping import group_rows, reduce_leaf
from coalesce._torch.arrays import needs_derivative, take_rows
from coalesce._torch.private import is_traced
from coalesce.graph._graph import Graph
from coalesce.graph._sets import EdgeSet

EdgeReduce = ReductionName | Mapping[str, ReductionName | Mapping[str, ReductionName]]


@public("coalesce")
def to_simple(
    graph: Graph, *, reduce: EdgeReduce = "arbitrary", counts: str | None = "count"
) -> tuple[Graph, dict[str, Tensor]]:
    """Merge edges with equal endpoints, in every edge set. Nodes and components stay as they are.

    Args:
        graph: Any graph.
        reduce: A reduction of `coalesce`; or a dict of them by feature name, by edge set name, or
            by edge set and then feature. Features that it leaves out keep their first value.
        counts: The edge feature that receives each edge's multiplicity, replacing any of that
            name; or `None`.

    Returns:
        The graph, its edges ascending within each component; and for each edge set, the new
        edge of every old edge. Gradients flow to the edge features.

    Raises:
        TypeError: A reduction does not take its feature's dtype.
        ValueError: `reduce` names something unknown, or does arithmetic on a list or on node ids.

    Example:
        >>> simple, mapping = to_simple(Graph.from_edges(torch.tensor([[2, 0, 2], [0, 1, 0]])))
        >>> simple.edges["edges"].features["count"], mapping["edges"]
        (tensor([1, 2]), tensor([1, 0, 1]))
    """
    merged, mapping = {}, {}
    for name, reduces in _choose_reductions(graph, reduce).items():
        edges = graph.edges[name]
        index, sizes, grouping = _group(edges.edge_index, edges.sizes)
        if counts is not None:
            reduces.pop(counts, None)
        features = _reduce(name, edges, reduces, grouping)
        node_ids = {key: target for key, target in edges.node_ids.items() if key in features}
        if counts is not None:
            # The backward pass keeps the counts, and users may edit their features in place.
            is_kept = any([needs_derivative(value) for value in features.values()])
            features[counts] = grouping.counts.clone() if is_kept else grouping.counts
        merged[name] = EdgeSet(sizes, index, edges.endpoints, features, node_ids)
        mapping[name] = grouping.inverse
    return _with_edges(graph, merged), mapping


@public("coalesce")
def to_bidirected(graph: Graph, *, reduce: EdgeReduce = "arbitrary") -> Graph:
    """Give every connected pair of nodes one edge in each direction, in every edge set.

    As in `to_undirected`, an edge counts once toward its unordered pair, both directions carry
    the pair's features, and a self-loop appears once.

    Args:
        graph: A graph whose edge sets each lie within one node set.
        reduce: As for `to_simple`.

    Returns:
        The graph, its edges ascending within each component. Gradients flow to the edge features.

    Raises:
        TypeError: As for `to_simple`.
        ValueError: As for `to_simple`; or an edge set is bipartite or has hyperedges.

    Example:
        >>> to_bidirected(Graph.from_edges(torch.tensor([[1], [0]]))).edges["edges"].edge_index
        tensor([[0, 1],
                [1, 0]])
    """
    merged = {}
    for name, reduces in _choose_reductions(graph, reduce).items():
        edges = graph.edges[name]
        if len(edges.endpoints) != 2 or edges.endpoints[0] != edges.endpoints[1]:
            raise ValueError(
                f"edges[{name!r}] joins {edges.endpoints}; to_bidirected needs two endpoints in "
                "one node set, so neither bipartite edges nor hyperedges"
            )
        one, other = edges.edge_index.long()
        folded = torch.stack([torch.minimum(one, other), torch.maximum(one, other)])
        pairs, pair_sizes, grouping = _group(folded, edges.sizes)
        features = _reduce(name, edges, reduces, grouping)
        # Each pair is followed by its reverse, which keeps components together.
        mirrored = torch.stack([pairs, pairs.flip(0)], dim=2).flatten(1)
        index, sizes, both = _group(mirrored, 2 * pair_sizes)
        features = {key: _take(value, both.first // 2) for key, value in features.items()}
        index = index.to(edges.edge_index.dtype)
        merged[name] = replace(edges, sizes=sizes, edge_index=index, features=features)
    return _with_edges(graph, merged)


def _with_edges(graph: Graph, edges: dict[str, EdgeSet]) -> Graph:
    return Graph(graph.nodes, edges, graph.context, graph.num_components, validate=False)


def _choose_reductions(graph: Graph, reduce: EdgeReduce) -> dict[str, dict[str, ReductionName]]:
    """Return the reduction of each feature of each edge set."""
    default: ReductionName = "first" if isinstance(reduce, Mapping) else _checked_name(reduce)
    chosen = reduce if isinstance(reduce, Mapping) else {}
    features = {key for edges in graph.edges.values() for key in edges.features}
    for key in chosen:
        if key not in features and key not in graph.edges:
            raise ValueError(
                f"reduce names {key!r}, which is neither an edge feature nor an edge set"
            )
    by_feature = {
        key: how for key, how in chosen.items() if key in features and not isinstance(how, Mapping)
    }
    chosen_by_set = {}
    for name, edges in graph.edges.items():
        own = default if name in by_feature else chosen.get(name, default)
        if isinstance(own, Mapping):
            if unknown := [key for key in own if key not in edges.features]:
                raise ValueError(f"reduce names {unknown}, which edges[{name!r}] does not have")
            fallback, named = default, {**by_feature, **own}
        else:
            fallback, named = _checked_name(own), by_feature
        chosen_by_set[name] = {
            key: _checked_name(named.get(key, fallback)) for key in edges.features
        }
    if misplaced := [key for key in chosen if key not in by_feature and key not in graph.edges]:
        raise ValueError(f"reduce[{misplaced[0]!r}] is a dict, so its key must name an edge set")
    return chosen_by_set


def _checked_name(name: Any) -> ReductionName:
    find_reduction(name)
    return cast(ReductionName, name)


def _group(index: Tensor, sizes: Tensor) -> tuple[Tensor, Tensor, Grouping]:
    """Return the distinct edges of each component, how many each has, and their grouping."""
    backend = choose_backend("auto", index.device)
    if not is_traced():
        check_row_count(index.shape[1], "edge_index")
    if len(sizes) == 1:
        rows, grouping = group_rows(index.T, backend)
        return rows.T.contiguous(), sizes.new_full((1,), rows.shape[0]), grouping
    components = torch.repeat_interleave(sizes.to(index.device), output_size=index.shape[1])
    rows, grouping = group_rows(torch.cat([components[None], index.long()]).T, backend)
    keyed = rows.T.contiguous()
    bounds = torch.searchsorted(keyed[0], torch.arange(len(sizes) + 1, device=index.device))
    return keyed[1:].to(index.dtype), bounds.diff().to(sizes.device), grouping


def _reduce(
    name: str, edges: EdgeSet, reduces: dict[str, ReductionName], grouping: Grouping
) -> dict[str, Any]:
    features = {}
    for key, how in reduces.items():
        value, where = edges.features[key], f"edges[{name!r}].features[{key!r}]"
        is_list = isinstance(value, list)
        if (is_list or key in edges.node_ids) and not _can_merge(find_reduction(how), is_list):
            allowed = {one.name: None for one in REDUCTIONS.values() if _can_merge(one, is_list)}
            raise ValueError(
                f"{where} holds {'a list' if is_list else 'node ids'}, which {how!r} cannot merge; "
                f"pass a dict as reduce, with one of {', '.join(allowed)} for it"
            )
        array = torch.arange(len(value), device=grouping.inverse.device) if is_list else value
        (leaf,) = checked_leaves(array, how, grouping.inverse, "edge", where)
        reduced = reduce_leaf(leaf, grouping)
        features[key] = _take(value, reduced) if is_list else reduced
    return features


def _can_merge(reduction: Reduction, is_list: bool) -> bool:
    """A list's entries can only be selected; arithmetic on node ids would name unrelated nodes."""
    return reduction.takes is None if is_list else reduction.picks_a_value


def _take(feature: Any, rows: Tensor) -> Any:
    if isinstance(feature, list):
        return [feature[row] for row in rows.tolist()]
    return take_rows(feature, rows)
