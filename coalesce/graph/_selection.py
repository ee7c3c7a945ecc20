"""Settles which edge sets to merge, and how to reduce each of their features."""

from collections.abc import Iterable, Mapping
from typing import Any, cast

from torch import Tensor

from coalesce._common.reductions import ReductionName, find_reduction
from coalesce._torch.private import is_eager, is_traced
from coalesce.graph._checks import check_sizes
from coalesce.graph._graph import Graph
from coalesce.graph._sets import RANK_MARKS

EdgeReduce = ReductionName | Mapping[str, ReductionName | Mapping[str, ReductionName]]


def choose_sets(graph: Graph, edge_sets: Iterable[str] | None) -> list[str]:
    """Check the graph, and return the sets to change."""
    if is_eager():
        check_sizes(graph)
    if edge_sets is None:
        # Lists of ids that `from_pyg` holds as edges keep their order and their repeats.
        marks = RANK_MARKS.values()
        edge_sets = [
            name
            for name, edges in graph.edges.items()
            if not any([mark in edges.features for mark in marks])
        ]
        for name in edge_sets:
            _check_no_labels_are_left_behind(graph, name)
    chosen = [edge_sets] if isinstance(edge_sets, str) else list(edge_sets)
    if unknown := [name for name in chosen if name not in graph.edges]:
        raise ValueError(f"edge_sets names {unknown[0]!r}; the graph has {list(graph.edges)}")
    return [name for name in graph.edges if name in chosen]


def _check_no_labels_are_left_behind(graph: Graph, name: str) -> None:
    """`from_pyg` makes an edge set of each index, but leaves what belongs to it in the context."""
    edges, stem = graph.edges[name], str(name).removesuffix("_index")
    if "index" not in str(name) and name != "face" and len(edges.endpoints) != 1:
        return
    labels = [
        key
        for key, value in graph.context.items()
        if key == stem
        or (not is_traced() and _inner_rows(value) == edges.total_size > graph.num_components)
    ]
    if labels or "label" in stem:
        affected = f"context[{labels[0]!r}]" if labels else "its labels"
        raise ValueError(
            f"merging would reorder edges[{name!r}], so that {affected} would no longer line up "
            "with it; list the sets to change in edge_sets="
        )


def _inner_rows(feature: Any) -> int | None:
    """Return how many rows the entries of a context feature have together."""
    if isinstance(feature, Tensor):
        return feature.shape[0] * feature.shape[1] if feature.dim() > 1 else None
    are_tensors = all([isinstance(entry, Tensor) and entry.dim() for entry in feature])
    return sum([len(entry) for entry in feature]) if are_tensors else None


def choose_reductions(graph: Graph, reduce: EdgeReduce) -> dict[str, dict[str, ReductionName]]:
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
