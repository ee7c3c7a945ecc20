"""`batch`."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import accumulate, chain, pairwise
from operator import attrgetter
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from coalesce import EdgeSet, Graph, NodeSet, concat
from collate._graphs.checks import as_list, have_rows, ids_stay_within, refuse
from collate._graphs.features import cut, is_sparse, join_tensors
from collate._pickling import public
from collate._torch import register_collation

Items = NodeSet | EdgeSet
_Features = tuple[dict[str, Any], Mapping[str, str]]
"""A set's `features` and `node_ids`."""
_CONTEXT = "the context"
_LEVELS_HINT = ". If they came from from_pyg, say what it belongs to with levels="


@public("collate")
def batch(graphs: Iterable[Graph]) -> Graph:
    """Join graphs into one whose components are theirs, in order; a DataLoader's `collate_fn`.

    Edge endpoints and features declared in `node_ids` are shifted, and nothing else is. All
    graphs need the same sets and features, except that a set without items may lack features.
    Once this function has been imported, torch's `default_collate` also uses it for graphs.

    Args:
        graphs: One or more graphs, each of any number of components.

    Returns:
        A new graph. Gradients flow to the features.

    Raises:
        TypeError: An item is not a `Graph`.
        ValueError: The graphs differ in sets, features or dtypes, an id overflows its dtype, or
            an edit broke a graph's rules.

    Example:
        >>> graph = Graph.from_edges(torch.tensor([[0], [1]]))
        >>> batch([graph, graph]).edges["edges"].edge_index
        tensor([[0, 2],
                [1, 3]])
    """
    if isinstance(graphs, Gathered) and len(graphs) == 1 and graphs[0] is graphs.batch:
        return graphs.batch
    return join(list(graphs), shift=True)


register_collation(Graph, batch)


class Gathered(list[Graph]):
    """A list of one batch that a store has just made, so that there is no need to copy it."""

    def __init__(self, batch: Graph) -> None:
        super().__init__([batch])
        self.batch = batch


def join(graphs: Sequence[Graph], *, shift: bool) -> Graph:
    """Concatenate graphs. Without `shift`, node ids stay relative to their own graph."""
    _check_sets(graphs)
    joiner = _Joiner(graphs, shift)
    nodes = {name: joiner.node_set(name) for name in graphs[0].nodes}
    edges = {name: joiner.edge_set(name) for name in graphs[0].edges}
    return Graph(nodes, edges, joiner.context(), sum(joiner.components), validate=False)


class _Joiner:
    """Joins one set at a time, checking each graph's rows against its sizes."""

    def __init__(self, graphs: Sequence[Graph], shift: bool) -> None:
        self.graphs, self.components = graphs, [graph.num_components for graph in graphs]
        self._bounds = [0, *accumulate(self.components)]
        self._sizes, self._nodes, self._starts = {}, {}, {}
        for name in graphs[0].nodes:
            self._sizes[name], totals = self._join_sizes([graph.nodes[name] for graph in graphs])
            self._nodes[name] = counts = np.array(totals)
            self._starts[name] = (counts.cumsum() - counts) * shift

    def _join_sizes(self, sets: Sequence[Items]) -> tuple[Tensor, list[int]]:
        """Return the size of each component, and of each graph."""
        sizes = concat([items.sizes for items in sets])
        listed = as_list(sizes)
        if len(listed) != self._bounds[-1] or min(listed, default=0) < 0:
            refuse(self.graphs)
        if max(self.components) == min(self.components) == 1:
            return sizes, listed
        return sizes, [sum(listed[start:stop]) for start, stop in pairwise(self._bounds)]

    def node_set(self, name: str) -> NodeSet:
        sets = [graph.nodes[name] for graph in self.graphs]
        features = self._features_of(sets, self._nodes[name].tolist(), f"nodes[{name!r}]")
        return NodeSet(self._sizes[name], *features)

    def edge_set(self, name: str) -> EdgeSet:
        sets, where = [graph.edges[name] for graph in self.graphs], f"edges[{name!r}]"
        sizes, totals = self._join_sizes(sets)
        if [
            edges.edge_index.shape[1] for edges in sets
        ] != totals or not self._starts.keys() >= set(sets[0].endpoints):
            refuse(self.graphs)
        index, lengths, ends = _join_indices(sets, where), np.array(totals), sets[0].endpoints
        if len(index) != len(ends) or not all(
            ids_stay_within(ids, lengths, self._nodes[end], sentinels=False)
            for ids, end in zip(index, ends, strict=True)
        ):
            refuse(self.graphs)
        steps = np.stack([self._starts[end] for end in ends])
        if index.dtype == torch.int64:
            index += torch.from_numpy(steps.repeat(lengths, axis=1)).to(index.device)
        else:
            index = _shifted_if_they_fit(index.split(totals, 1), steps, where)
        return EdgeSet(sizes, index, sets[0].endpoints, *self._features_of(sets, totals, where))

    def context(self) -> dict[str, Any]:
        contexts = [graph.context for graph in self.graphs]
        return self._features(contexts, [{}] * len(contexts), self.components, _CONTEXT)[0]

    def _features_of(self, sets: Sequence[Items], totals: list[int], where: str) -> _Features:
        features, node_ids = [items.features for items in sets], [items.node_ids for items in sets]
        return self._features(features, node_ids, totals, where)

    def _features(
        self,
        features: Sequence[Mapping[str, Any]],
        node_ids: Sequence[Mapping[str, str]],
        totals: list[int],
        where: str,
    ) -> _Features:
        present = _agree(self.graphs, features, totals, where, node_ids)
        declared, rows, joined = node_ids[present[0]], [totals[i] for i in present], {}
        for name in features[present[0]]:
            parts = [features[number][name] for number in present]
            if not have_rows(parts, rows):
                refuse(self.graphs)
            joined[name] = _concat(
                parts,
                present,
                f"context feature {name!r}"
                if where == _CONTEXT
                else f"feature {name!r} of {where}",
            )
        for name, target in declared.items():
            ids = joined.get(name)
            if not isinstance(ids, Tensor) or ids.is_floating_point() or target not in self._starts:
                refuse(self.graphs)
            if not ids_stay_within(
                ids, np.array(rows), self._nodes[target][present], sentinels=True
            ):
                refuse(self.graphs)
            steps = torch.from_numpy(self._starts[target][present].repeat(rows)).to(ids.device)
            joined[name] = shift_ids(ids, steps, name)
        return joined, declared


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


def _have_same_keys(dicts: Sequence[Mapping[str, Any]]) -> bool:
    """A quick test for the usual case, in which even their order is the same."""
    return len(set(map(tuple, dicts))) == 1


def _check_sets(graphs: Sequence[Graph]) -> None:
    if not graphs:
        raise ValueError("graphs is empty; it must hold at least one graph")
    for number, graph in enumerate(graphs):
        if not isinstance(graph, Graph):
            raise TypeError(f"graphs[{number}] must be a Graph; got {type(graph).__name__}")
    if _have_same_keys([one.nodes for one in graphs]) and _have_same_keys(
        [one.edges for one in graphs]
    ):
        return
    first = graphs[0]
    nodes, edges = set(first.nodes), set(first.edges)
    for number, graph in enumerate(graphs):
        if graph.nodes.keys() != nodes or graph.edges.keys() != edges:
            raise ValueError(
                f"graphs[{number}] has the node sets {list(graph.nodes)} and the edge sets "
                f"{list(graph.edges)}; graphs[0] has {list(first.nodes)} and {list(first.edges)}"
                + "".join(
                    [
                        _found_elsewhere(one, name)
                        for one in (graph, first)
                        for name in graph.edges.keys() ^ edges
                    ]
                )
            )


def _agree(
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
    for where, features in [*sets, (_CONTEXT, graph.context)]:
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


def _concat(parts: list[Any], numbers: Sequence[int], what: str) -> Any:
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


def _join_indices(sets: Sequence[EdgeSet], where: str) -> Tensor:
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


def _shifted_if_they_fit(indices: Sequence[Tensor], steps: NDArray[np.int64], where: str) -> Tensor:
    try:
        return concat(indices, 1, increments=torch.from_numpy(steps.T[..., None]))
    except ValueError as error:
        raise ValueError(
            f"edge_index of {where}: {str(error).replace('tensors[', 'graphs[')}"
        ) from None
