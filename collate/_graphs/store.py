"""A data set of graphs packed into a few tensors."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.utils.data import Dataset, IterableDataset

from coalesce import EdgeSet, Graph, NodeSet
from collate._graphs import batching
from collate._graphs.features import gather
from collate._graphs.measuring import Schema, SizeTable
from collate._pickling import Versioned, public

_Indices = NDArray[np.int64]


@public("collate")
class GraphStore(Versioned, Dataset[Graph]):
    """Graphs packed once, from which any batch is gathered without a Python loop over graphs.

    Give it to a DataLoader with `collate_fn=collate.batch`.

    Args:
        graphs: An iterable or a data set of graphs that `batch` can join.

    Raises:
        TypeError: An item is not a `Graph`.
        ValueError: As for `batch`.

    Example:
        >>> store = GraphStore([Graph.from_edges(torch.tensor([[0], [n]])) for n in (1, 2, 3)])
        >>> store.take([2, 0]).edges["edges"].edge_index
        tensor([[0, 4],
                [3, 5]])
    """

    def __init__(self, graphs: Iterable[Graph]) -> None:
        listed = list(iterate(graphs))
        # Node ids stay relative to their graph, so a narrow dtype need only hold one batch.
        self._packed = batching.join(listed, shift=False)
        self._totals, self._starts, self._smallest = _as_tensors(SizeTable.of(listed))

    def _from_state(self, state: dict[str, Any]) -> dict[str, Any]:
        if table := state.pop("_table", None):
            state["_totals"], state["_starts"], state["_smallest"] = _as_tensors(table)
        return state

    def __len__(self) -> int:
        return len(self._smallest)

    def __getitem__(self, index: int) -> Graph:
        return self.take([index])

    def __getitems__(self, indices: Sequence[int]) -> list[Graph]:
        return [self.take(indices)]

    def __iter__(self) -> Iterator[Graph]:
        return (self[index] for index in range(len(self)))

    def take(self, indices: Sequence[int] | Tensor | NDArray[Any]) -> Graph:
        """Gather a batch.

        Args:
            indices: The graphs, in the order wanted. They may repeat, and count from the end if
                negative.

        Returns:
            What `batch` of those graphs would.

        Raises:
            TypeError: `indices` is not a vector of integers.
            IndexError: An index is outside the store.
            ValueError: A node id of the batch overflows its dtype.

        Example:
            >>> graph = Graph.from_edges(torch.tensor([[0], [1]]))
            >>> GraphStore([graph]).take([0, 0]).num_components
            2
        """
        chosen = self._checked(indices)
        packed, lengths = self._packed, _as_array(self._totals)[:, chosen]
        new_starts = lengths.cumsum(axis=1) - lengths
        gaps = _as_array(self._starts)[:, chosen] - new_starts
        components, *rows = (
            torch.from_numpy(np.repeat(gap, length) + np.arange(length.sum()))
            for gap, length in zip(gaps, lengths, strict=True)
        )
        shifts = dict(zip(packed.nodes, new_starts[1:], strict=False))
        sets = iter(zip(rows, lengths[1:], strict=True))

        def steps(target: str, length: _Indices, like: Tensor) -> Tensor:
            return torch.from_numpy(np.repeat(shifts[target], length)).to(like.device)

        def features(items: batching.Items, picked: Tensor, length: _Indices) -> dict[str, Any]:
            found = _gather_all(items.features, picked)
            for name, target in items.node_ids.items():
                found[name] = batching.shift_ids(
                    found[name], steps(target, length, found[name]), name
                )
            return found

        nodes, edges = {}, {}
        for name, items in packed.nodes.items():
            sizes = gather(items.sizes, components)
            nodes[name] = NodeSet(sizes, features(items, *next(sets)), items.node_ids)
        for name, links in packed.edges.items():
            picked, length = next(sets)
            moves = {end: steps(end, length, links.edge_index) for end in set(links.endpoints)}
            ends = zip(links.edge_index, links.endpoints, strict=True)
            index = torch.stack([gather(ids, picked).long().add_(moves[end]) for ids, end in ends])
            edges[name] = EdgeSet(
                gather(links.sizes, components),
                batching.narrow_ids(index, links.edge_index.dtype, name),
                links.endpoints,
                features(links, picked, length),
                links.node_ids,
            )
        context = _gather_all(packed.context, components)
        return Graph(nodes, edges, context, len(components), validate=False)

    def _checked(self, indices: Any) -> _Indices:
        chosen = np.asarray(indices.cpu() if isinstance(indices, Tensor) else indices)
        if chosen.ndim != 1 or (chosen.size and chosen.dtype.kind not in "iu"):
            raise TypeError(f"indices must be a vector of integers; got {indices!r}")
        if (outside := (chosen < -len(self)) | (chosen >= len(self))).any():
            raise IndexError(f"index {chosen[outside][0]} is outside a store of {len(self)} graphs")
        return chosen.astype(np.int64, copy=False)


torch.serialization.add_safe_globals([GraphStore])


def _as_tensors(table: SizeTable) -> list[Tensor]:
    """Return each graph's items and first item, a row for each set, and its smallest components.

    They are tensors so that `torch.load` trusts them.
    """
    totals = np.ascontiguousarray(table.totals.T)
    parts = totals, totals.cumsum(axis=1) - totals, table.smallest
    return [torch.from_numpy(part.copy()) for part in parts]


def _as_array(tensor: Tensor) -> _Indices:
    """`torch.load` may have put it on a GPU."""
    return (tensor if tensor.is_cpu else tensor.cpu()).numpy()


def _gather_all(features: Mapping[str, Any], rows: Tensor) -> dict[str, Any]:
    return {name: gather(value, rows) for name, value in features.items()}


def iterate(graphs: Any) -> Iterable[Graph]:
    """Iterate over an iterable, or over a map-style Dataset, which need not raise `IndexError`."""
    if isinstance(graphs, Dataset) and not isinstance(graphs, IterableDataset):
        return (graphs[index] for index in range(len(graphs)))  # type: ignore[arg-type]
    result: Iterable[Graph] = graphs
    return result


def size_table(graphs: Iterable[Graph], limit: int | None = None) -> SizeTable:
    """Measure the first `limit` graphs. A store has done so already."""
    if isinstance(graphs, GraphStore):
        totals, smallest = _as_array(graphs._totals).T, _as_array(graphs._smallest)
        return SizeTable(Schema.of(graphs._packed), totals[:limit], smallest[:limit])
    return SizeTable.of(islice(iterate(graphs), limit))
