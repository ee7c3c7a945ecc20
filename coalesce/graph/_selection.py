"""Settles which edge sets to merge, and how to reduce each of their features."""

import warnings
from collections.abc import Iterable, Mapping
from typing import Any, cast

from torch import Tensor

from coalesce._common.reductions import ReductionName, find_reduction
from coalesce._torch.private import is_eager, is_traced
from coalesce.graph._checks import check_sizes
from coalesce.graph._graph import Graph

EdgeReduce = ReductionName | Mapping[str, ReductionName | Mapping[str, ReductionName]]


def choose_sets(graph: Graph, edge_sets: Iterable[str] | None) -> list[str]:
    """Check the graph, and return the sets to change."""
    if is_eager():
        check_sizes(graph)
    if edge_sets is None:
        if not is_traced():
            _warn_of_labels_left_behind(graph)
        return list(graph.edges)
    chosen = [edge_sets] if isinstance(edge_sets, str) else list(edge_sets)
    if unknown := [name for name in chosen if name not in graph.edges]:
        raise ValueError(f"edge_sets names {unknown[0]!r}; the graph has {list(graph.edges)}")
    return [name for name in graph.edges if name in chosen]


def _warn_of_labels_left_behind(graph: Graph) -> None:
    """`from_pyg` makes an edge set of each index, but leaves what belongs to it in the context."""
    for name, edges in graph.edges.items():
        is_index = isinstance(name, str) and ("index" in name or name == "face")
        if not is_index and len(edges.endpoints) != 1:
            continue
        stem = str(name).removesuffix("_index")
        labels = [
            key
            for key, value in graph.context.items()
            if key == stem or _inner_rows(value) == edges.total_size > graph.num_components
        ]
        if labels or "label" in stem:
            affected = f"context[{labels[0]!r}]" if labels else "labels kept elsewhere"
            warnings.warn(
                f"edges[{name!r}] is merged and reordered, so {affected} will no longer line up "
                "with it; list the sets to change in edge_sets=",
                stacklevel=4,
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
