"""Merges a graph's repeated edges, component by component."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from coalesce._backends import Grouping, choose_backend
from coalesce._common.checks import check_row_count
from coalesce._common.pickling import public
from coalesce._common.reductions import REDUCTIONS, Reduction, ReductionName, find_reduction
from coalesce._merging.checks import checked_leaves
from coalesce._merging.grouping import group_rows, reduce_leaf
from coalesce._torch.arrays import as_list, needs_derivative, take_rows
from coalesce._torch.private import is_traced
from coalesce.graph._graph import Graph
from coalesce.graph._selection import EdgeReduce, choose_reductions, choose_sets
from coalesce.graph._sets import EdgeSet


@public("coalesce")
def to_simple(
    graph: Graph,
    *,
    reduce: EdgeReduce = "arbitrary",
    counts: str | None = "count",
    edge_sets: Iterable[str] | None = None,
) -> tuple[Graph, dict[str, Tensor]]:
    """Merge edges with equal endpoints. Nodes and components stay as they are.

    Args:
        graph: Any graph.
        reduce: A reduction of `coalesce`; or a dict of them by feature name, by edge set name, or
            by edge set and then feature. Features that it leaves out keep their first value.
        counts: The edge feature that receives each edge's multiplicity, replacing any of that
            name; or `None`.
        edge_sets: The names of the sets to change; by default, all but the lists of node ids that
            `from_pyg` made. The others pass through.

    Returns:
        The graph, its edges ascending within each component; and for each changed set, the new
        edge of every old edge. Gradients flow to the edge features.

    Raises:
        TypeError: A reduction does not take its feature's dtype.
        ValueError: `reduce` or `edge_sets` names something unknown, `reduce` does arithmetic on a
            list or on node ids, labels would no longer line up with their index, or an edit
            broke the graph's rules.

    Example:
        >>> simple, mapping = to_simple(Graph.from_edges(torch.tensor([[2, 0, 2], [0, 1, 0]])))
        >>> simple.edges["edges"].features["count"], mapping["edges"]
        (tensor([1, 2]), tensor([1, 0, 1]))
    """
    merged, mapping = {}, {}
    reductions = choose_reductions(graph, reduce)
    for name in choose_sets(graph, edge_sets):
        edges, reduces = graph.edges[name], reductions[name]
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
def to_bidirected(
    graph: Graph, *, reduce: EdgeReduce = "arbitrary", edge_sets: Iterable[str] | None = None
) -> Graph:
    """Give every connected pair of nodes one edge in each direction.

    As in `to_undirected`, an edge counts once toward its unordered pair, both directions carry
    the pair's features, and a self-loop appears once.

    Args:
        graph: A graph whose edge sets each lie within one node set.
        reduce: As for `to_simple`.
        edge_sets: As for `to_simple`.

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
    reductions = choose_reductions(graph, reduce)
    for name in choose_sets(graph, edge_sets):
        edges, reduces = graph.edges[name], reductions[name]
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
    return Graph(
        graph.nodes, {**graph.edges, **edges}, graph.context, graph.num_components, validate=False
    )


def _group(index: Tensor, sizes: Tensor) -> tuple[Tensor, Tensor, Grouping]:
    """Return the distinct edges of each component, how many each has, and their grouping."""
    backend = choose_backend("auto", index.device)
    if not is_traced():
        check_row_count(index.shape[1], "edge_index")
    if len(sizes) == 1:
        rows, grouping = group_rows(index.T, backend)
        return rows.T.contiguous(), sizes.new_full((1,), rows.shape[0]), grouping
    # Compiled code has not checked the sizes, and torch would write beyond its result.
    components = torch.repeat_interleave(
        sizes.to(index.device).clamp(0, index.shape[1]), output_size=index.shape[1]
    )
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
        (leaf,) = checked_leaves(
            array, how, edges.total_size, grouping.inverse.device, "edge", where
        )
        reduced = reduce_leaf(leaf, grouping)
        features[key] = _take(value, reduced) if is_list else reduced
    return features


def _can_merge(reduction: Reduction, is_list: bool) -> bool:
    """A list's entries can only be selected; arithmetic on node ids would name unrelated nodes."""
    return reduction.takes is None if is_list else reduction.picks_a_value


def _take(feature: Any, rows: Tensor) -> Any:
    if isinstance(feature, list):
        return [feature[row] for row in as_list(rows)]
    return take_rows(feature, rows)
