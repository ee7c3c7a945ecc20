"""A data set of graphs packed into a few tensors, in memory or in a file."""

import os
import sys
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import accumulate, chain, islice, pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.utils.data import Dataset, IterableDataset

from coalesce import EdgeSet, Graph, NodeSet
from coalesce._common.extras import require
from coalesce._common.pickling import Versioned, public
from coalesce._torch.arrays import as_host_array
from collate._graphs.batching import Chosen, Items
from collate._graphs.features import as_array, gather, ranges
from collate._graphs.in_memory import pack_in_memory
from collate._graphs.measuring import Schema, SizeTable
from collate._graphs.node_ids import narrow_ids, shift_ids
from collate._graphs.on_disk import map_store, write_store
from collate._graphs.packing import TABLES, Pack, Place, pack, unpack

if TYPE_CHECKING:
    from collate._graphs.pyg.stored import StoredColumns

_Indices = NDArray[np.int64]


@public("collate")
class GraphStore(Versioned, Dataset[Any]):
    """Graphs packed once, from which any batch is gathered without a Python loop over graphs.

    A DataLoader over it yields batches with no `collate_fn`. A slice, or a list of indices, gives a
    store that views this one. `write` and `open` keep the graphs on disk instead. A store of PyG's
    `Data` or `HeteroData` gives those back, and suits `collate.pyg.DataLoader`.

    Args:
        graphs: An iterable or a data set of graphs that `batch` can join, or of PyG's.
        levels: For PyG's graphs, as in `from_pyg`. Only padding needs it, and only for an attribute
            whose length suits two levels in every graph.

    Raises:
        TypeError: An item is not a graph, or an attribute of PyG's is not a dense tensor.
        ValueError: As for `batch`.

    Example:
        >>> store = GraphStore([Graph.from_edges(torch.tensor([[0], [n]])) for n in (1, 2, 3)])
        >>> store.take([2, 0]).edges["edges"].edge_index
        tensor([[0, 4],
                [3, 5]])
    """

    _file: tuple[str, int] | None = None
    """The path and the checksum of the file that the arrays are mapped from."""
    _slice: tuple[int, int, int] | None = None
    """The range of the packed graphs that a view shows. `torch.load` would not trust a `range`."""

    _rows: Tensor | None = None
    """Or else their numbers."""
    _pyg: "StoredColumns | None" = None
    """PyG's graphs, in the place of `_packed` and its tables."""

    def __init__(self, graphs: Iterable[Any], *, levels: Mapping[str, str] | None = None) -> None:
        self._adopt(*pack_in_memory(_packing(graphs, levels)))

    def _adopt(self, outline: Any, arrays: dict[Place, Any], kind: type | None = None) -> None:
        if isinstance(outline, dict):
            self._pyg = _for_pyg("stored").StoredColumns(outline, arrays, kind)
            return
        self._packed = unpack(outline, arrays)
        totals, starts, self._smallest = (arrays[Place("graphs", None, part)] for part in TABLES)
        # Each graph's items and first item, with a row for the components and one for each set.
        self._totals, self._starts = totals.T, starts.T

    @property
    def _shown(self) -> range | _Indices:
        if self._rows is not None:
            return as_host_array(self._rows)
        count = self._pyg.count if self._pyg else len(self._smallest)
        return range(*self._slice) if self._slice else range(count)

    @classmethod
    def write(
        cls,
        path: str | os.PathLike[str],
        graphs: Iterable[Any],
        *,
        levels: Mapping[str, str] | None = None,
    ) -> Self:
        """Write graphs to a file, holding only a few in memory at a time.

        Args:
            path: The file. One that exists is replaced only once the new one is whole.
            graphs: As for `GraphStore`. Tensors must be dense, and are stored without their device
                or gradient. Lists may hold text, numbers, bytes, `None`, tensors, NumPy arrays,
                and lists, tuples and dicts of those.
            levels: As for `GraphStore`.

        Returns:
            The store, opened from that file.

        Raises:
            TypeError: An item is not a graph, or a feature cannot be stored without pickle.
            ValueError: As for `batch`.
            OSError: The file cannot be written.

        Example:
            >>> graphs = (Graph.from_edges(torch.tensor([[0], [n]])) for n in range(100))
            >>> len(GraphStore.write("graphs.npz", graphs))
            100
        """
        target = Path(path).resolve()
        write_store(target, _packing(graphs, levels))
        return cls.open(target)

    @classmethod
    def open(cls, path: str | os.PathLike[str]) -> Self:
        """Map a file that `write` made. Graphs are read only when they are taken.

        Args:
            path: The file.

        Returns:
            A store that pickles as its path, so that each worker maps the file for itself.

        Raises:
            ValueError: The file is no store, is cut short, or is of a newer version.
            OSError: The file cannot be read.

        Example:
            >>> _ = GraphStore.write("graphs.npz", [Graph.from_edges(torch.tensor([[0], [1]]))])
            >>> GraphStore.open("graphs.npz")[0].edges["edges"]
            EdgeSet(1 edges, nodes -> nodes, {})
        """
        store = cls.__new__(cls)
        store._map(Path(path).resolve())
        return store

    def _map(self, path: Path) -> None:
        outline, arrays, checksum = map_store(path)
        self._adopt(outline, arrays)
        self._file = str(path), checksum

    def _to_state(self, attributes: dict[str, Any]) -> dict[str, Any]:
        if columns := attributes.pop("_pyg", None):
            # Naming a class of the user's makes a worker import it.
            kind = (
                None if columns.layout["class"][0].startswith("torch_geometric.") else columns.kind
            )
            arrays = (
                {} if self._file else {tuple(place): one for place, one in columns.arrays.items()}
            )
            return {**attributes, "_pyg": (columns.layout, arrays, kind)}
        for name in ("_packed", "_totals", "_starts", "_smallest") if self._file else ():
            del attributes[name]
        return attributes

    def _from_state(self, state: dict[str, Any]) -> dict[str, Any]:
        if table := state.pop("_table", None):
            state["_totals"], state["_starts"], state["_smallest"] = _as_tensors(table)
        layout, arrays, kind = state.pop("_pyg", (None, None, None))
        if arrays:
            self._adopt(layout, {Place(*place): one for place, one in arrays.items()}, kind)
        if file := state.get("_file"):
            self._map(Path(file[0]))
            if self._file != file:
                raise ValueError(f"{file[0]} has been replaced since this store was opened")
        return state

    def __len__(self) -> int:
        return len(self._shown)

    def __getitem__(self, index: int | slice | Sequence[int] | Tensor | NDArray[Any]) -> Any:
        state: dict[str, Any]
        if isinstance(index, slice) and isinstance(shown := self._shown[index], range):
            state = {"_slice": (shown.start, shown.stop, shown.step)}
        elif isinstance(index, slice):
            state = {"_rows": torch.from_numpy(np.array(shown))}
        elif not (isinstance(index, (list, tuple, range)) or getattr(index, "ndim", 0) > 0):
            return self._pyg.graph(self._checked([index])[0]) if self._pyg else self.take([index])  # type: ignore[list-item]
        else:
            given = np.asarray(index.cpu() if isinstance(index, Tensor) else index)
            is_mask = given.dtype == bool and given.shape == (len(self),)
            state = {
                "_rows": torch.from_numpy(
                    self._checked(np.flatnonzero(given) if is_mask else given)
                )
            }
        view = type(self).__new__(type(self))
        vars(view).update(vars(self), **state)
        return view

    def __getitems__(self, indices: Sequence[int]) -> Sequence[Any]:
        return Chosen.of(self, indices)

    def __iter__(self) -> Iterator[Any]:
        return (self[index] for index in range(len(self)))

    def take(self, indices: Sequence[int] | Tensor | NDArray[Any]) -> Any:
        """Gather a batch.

        Args:
            indices: The graphs, in the order wanted. They may repeat, and count from the end if
                negative.

        Returns:
            What `batch` of those graphs would; or for PyG's, its `Batch.from_data_list`.

        Raises:
            TypeError: `indices` is not a vector of integers.
            IndexError: An index is outside the store.
            ValueError: A node id of the batch overflows its dtype.

        Example:
            >>> graph = Graph.from_edges(torch.tensor([[0], [1]]))
            >>> GraphStore([graph]).take([0, 0]).num_components
            2
        """
        if self._pyg:
            return _for_pyg("assembling").assemble(stored_graphs(self, indices), None, None)
        chosen = self._checked(indices)
        packed, lengths = self._packed, as_host_array(self._totals)[:, chosen]
        new_starts = lengths.cumsum(axis=1) - lengths
        numbers = ranges(as_host_array(self._starts)[:, chosen].ravel(), lengths.ravel())
        bounds = accumulate(lengths.sum(axis=1).tolist(), initial=0)
        components, *rows = (numbers[start:stop] for start, stop in pairwise(bounds))
        shifts = dict(zip(packed.nodes, new_starts[1:], strict=False))
        sets = iter(zip(rows, lengths[1:], strict=True))

        def steps(target: str, length: _Indices, like: Tensor) -> Tensor:
            return torch.from_numpy(shifts[target].repeat(length)).to(like.device)

        def features(items: Items, picked: _Indices, length: _Indices) -> dict[str, Any]:
            found = _gather_all(items.features, picked)
            for name, target in items.node_ids.items():
                found[name] = shift_ids(found[name], steps(target, length, found[name]), name)
            return found

        nodes, edges = {}, {}
        for name, items in packed.nodes.items():
            sizes = gather(items.sizes, components)
            nodes[name] = NodeSet(sizes, features(items, *next(sets)), items.node_ids)
        for name, links in packed.edges.items():
            picked, length = next(sets)
            moves = np.array([shifts[end] for end in links.endpoints]).repeat(length, axis=1)
            index = _add_transposed(gather(links.edge_index.T, picked), moves)
            edges[name] = EdgeSet(
                gather(links.sizes, components),
                narrow_ids(index, links.edge_index.dtype, name),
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
        shown = self._shown
        if (outside := (chosen < -len(shown)) | (chosen >= len(shown))).any():
            raise IndexError(f"index {chosen[outside][0]} is outside a store of {len(self)} graphs")
        places = chosen.astype(np.int64) % max(len(shown), 1)
        return shown.start + shown.step * places if isinstance(shown, range) else shown[places]


torch.serialization.add_safe_globals([GraphStore])


def _as_tensors(table: SizeTable) -> list[Tensor]:
    """Migrate the table of a pickle of version 1."""
    totals = np.ascontiguousarray(table.totals.T)
    parts = totals, totals.cumsum(axis=1) - totals, table.smallest
    return [torch.from_numpy(part.copy()) for part in parts]


def _add_transposed(ids: Tensor, moves: _Indices) -> Tensor:
    """Return `ids.T + moves` as contiguous int64, in the memory of `moves` if on the CPU."""
    if (array := as_array(ids)) is None:
        return torch.from_numpy(moves).to(ids.device) + ids.T.long()
    return torch.from_numpy(np.add(moves, array.T, out=moves, dtype=np.int64, casting="unsafe"))


def _gather_all(features: Mapping[str, Any], rows: _Indices) -> dict[str, Any]:
    return {name: gather(value, rows) for name, value in features.items()}


def iterate(graphs: Any) -> Iterable[Any]:
    """Iterate over an iterable, or over a map-style Dataset, which need not raise `IndexError`."""
    if isinstance(graphs, Dataset) and not isinstance(graphs, IterableDataset):
        return (graphs[index] for index in range(len(graphs)))  # type: ignore[arg-type]
    result: Iterable[Any] = graphs
    return result


def _for_pyg(module: str) -> Any:
    return require(f"collate._graphs.pyg.{module}", "pyg")


def _peeked(graphs: Any) -> tuple[Iterator[Any], bool]:
    """Return the graphs, and whether the first is PyG's."""
    rest, pyg = iter(iterate(graphs)), None
    if head := [*islice(rest, 1)]:
        pyg = sys.modules.get("torch_geometric.data")
    return chain(iter(head), rest), pyg is not None and isinstance(
        head[0], (pyg.Data, pyg.HeteroData)
    )


def _packing(graphs: Any, levels: Mapping[str, str] | None) -> Pack:
    if isinstance(graphs, GraphStore) and graphs._pyg and levels is None:
        levels = graphs._pyg.layout["levels"]
    items, is_pyg = _peeked(graphs)
    if levels and not is_pyg:
        raise ValueError("levels applies to PyG's graphs; a Graph knows its own")
    return (
        partial(_for_pyg("stored").pack_graphs, items, levels or {})
        if is_pyg
        else partial(pack, items)
    )


def stored_graphs(store: GraphStore, indices: Any) -> Any:
    """Return some of PyG's graphs, as a source of attributes."""
    return _for_pyg("stored").StoredGraphs(store._pyg, store._checked(indices))


def stored_levels(store: GraphStore, excluded: Collection[str] = ()) -> tuple[Any, SizeTable]:
    """Return the `Levels` of all PyG's graphs that a store has, and the sizes of those it shows."""
    columns = cast("StoredColumns", store._pyg)
    whole = _for_pyg("stored").StoredGraphs(columns, np.arange(columns.count))
    levels = _for_pyg("levels").Levels([(whole, slice(None))], columns.layout["levels"], excluded)
    return levels, levels.table.at(store._checked(np.arange(len(store))))


def size_table(graphs: Iterable[Any], limit: int | None = None) -> SizeTable:
    """Measure the first `limit` graphs. A store has done so already."""
    if isinstance(graphs, SizeTable):
        return graphs
    if isinstance(graphs, GraphStore) and len(graphs):
        if graphs._pyg:
            return stored_levels(graphs[:limit])[1]
        totals, smallest = as_host_array(graphs._totals).T, as_host_array(graphs._smallest)
        whole = SizeTable(Schema.of(graphs._packed), totals, smallest)
        return whole.at(graphs._checked(np.arange(len(graphs))[:limit]))
    items, is_pyg = _peeked(graphs)
    first = islice(items, limit)
    return _for_pyg("levels").levels_of(first).table if is_pyg else SizeTable.of(first)
