"""`batch`."""

from collections import UserList
from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from coalesce import EdgeSet, Graph, NodeSet, concat
from coalesce._common.pickling import public
from coalesce._torch.arrays import as_list
from coalesce._torch.private import is_called_by_default_collate, register_collation
from collate._graphs.checks import have_rows, ids_stay_within, refuse, repeated
from collate._graphs.matching import CONTEXT, check_sets, graphs_to_join, join_feature, join_indices
from collate._graphs.node_ids import shift_ids

Items = NodeSet | EdgeSet
_Features = tuple[dict[str, Any], Mapping[str, str]]
"""A set's `features` and `node_ids`."""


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
    if isinstance(graphs, Chosen) and graphs.is_untouched:
        return graphs.store.take(graphs.indices)  # type: ignore[no-any-return]
    return join(list(graphs), shift=True)


register_collation(Graph, batch)


class Chosen(UserList[Graph]):
    """Some graphs of a store. `batch` gathers them in one step, unless they were taken out."""

    store: Any
    indices: Sequence[int]

    @classmethod
    def of(cls, store: Any, indices: Sequence[int]) -> "Chosen":
        """Put off taking the graphs until they are looked at."""
        chosen = cls.__new__(cls)
        chosen.store, chosen.indices = store, list(indices)
        return chosen

    @property
    def is_untouched(self) -> bool:
        """Whether the graphs are still in the store."""
        return "data" not in vars(self)

    def __getattr__(self, name: str) -> list[Graph]:
        if name != "data":
            raise AttributeError(name)
        self.data = [self.store[index] for index in self.indices]
        return self.data

    def __len__(self) -> int:
        return len(vars(self).get("data", vars(self).get("indices", ())))

    def __getitem__(self, index: Any) -> Any:
        # It asks for the first graph only to learn its class.
        return _ANY_GRAPH if is_called_by_default_collate() else self.data[index]

    def __copy__(self) -> Any:
        return list(self.data)

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (self.data,)


_ANY_GRAPH = Graph()


def join(graphs: Sequence[Graph], *, shift: bool) -> Graph:
    """Concatenate graphs. Without `shift`, node ids stay relative to their own graph."""
    check_sets(graphs)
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
            self._nodes[name] = counts = np.array(totals, np.int64)
            self._starts[name] = (counts.cumsum() - counts) * shift

    def _join_sizes(self, sets: Sequence[Items]) -> tuple[Tensor, list[int]]:
        """Return the size of each component, and of each graph."""
        parts = [items.sizes for items in sets]
        sizes = concat(parts)
        listed = as_list(sizes)
        if [*map(Tensor.numel, parts)] != self.components or min(listed, default=0) < 0:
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
        columns, ends = [edges.edge_index.shape[1] for edges in sets], sets[0].endpoints
        if columns != totals or not self._starts.keys() >= set(ends):
            refuse(self.graphs)
        index, lengths = join_indices(sets, where), np.array(totals, np.int64)
        nodes = [self._nodes[end] for end in ends]
        rows = zip(index, nodes, strict=True) if index.is_cpu else [(index, np.stack(nodes))]
        if len(index) != len(ends) or not all(
            ids_stay_within(ids, lengths, counts, sentinels=False) for ids, counts in rows
        ):
            refuse(self.graphs)
        steps = np.stack([self._starts[end] for end in ends])
        if index.dtype == torch.int64:
            index += repeated(steps, lengths, index.device)
        else:
            index = _shifted_if_they_fit(index.split(totals, 1), steps, where)
        return EdgeSet(sizes, index, ends, *self._features_of(sets, totals, where))

    def context(self) -> dict[str, Any]:
        contexts = [graph.context for graph in self.graphs]
        return self._features(contexts, [{}] * len(contexts), self.components, CONTEXT)[0]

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
        present = graphs_to_join(self.graphs, features, totals, where, node_ids)
        declared, rows, joined = node_ids[present[0]], [totals[i] for i in present], {}
        for name in features[present[0]]:
            parts = [features[number][name] for number in present]
            if not have_rows(parts, rows):
                refuse(self.graphs)
            is_context = where == CONTEXT
            what = f"context feature {name!r}" if is_context else f"feature {name!r} of {where}"
            joined[name] = join_feature(parts, present, what)
        for name, target in declared.items():
            ids = joined.get(name)
            if not isinstance(ids, Tensor) or ids.is_floating_point() or target not in self._starts:
                refuse(self.graphs)
            if not ids_stay_within(
                ids, np.array(rows), self._nodes[target][present], sentinels=True
            ):
                refuse(self.graphs)
            steps = repeated(self._starts[target][present], np.array(rows, np.int64), ids.device)
            joined[name] = shift_ids(ids, steps, name)
        return joined, declared


def _shifted_if_they_fit(indices: Sequence[Tensor], steps: NDArray[np.int64], where: str) -> Tensor:
    try:
        return concat(indices, 1, increments=torch.from_numpy(steps.T[..., None]))
    except ValueError as error:
        raise ValueError(
            f"edge_index of {where}: {str(error).replace('tensors[', 'graphs[')}"
        ) from None
