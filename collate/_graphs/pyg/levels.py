"""Settles from a whole data set whether each attribute belongs to nodes, edges or the graph.

The sets have the names that `from_pyg` gives them.
"""

from collections.abc import Collection, Iterable, Mapping
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from coalesce.pyg._rules import StoreKey, is_conventional
from collate._graphs.measuring import Schema, SizeTable
from collate._graphs.pyg.listed import listed_in_chunks
from collate._graphs.pyg.source import Attribute, Counts, Graphs, is_tensor_like

MASKS = ("node_mask", "edge_mask", "graph_mask")


class _Measured(NamedTuple):
    """An attribute in each of the graphs."""

    sizes: Counts | None
    increments: Counts | None
    columns_of: int
    """How many rows a matrix has that is joined by column; 0 for any other."""


class Levels:
    """The sets of some graphs, the `table` of their sizes, and what each attribute belongs to."""

    def __init__(
        self,
        chunks: Iterable[tuple[Graphs, slice]],
        given: Mapping[str, str],
        excluded: Collection[str] = (),
    ) -> None:
        """Each chunk comes with the part of it that counts. `given` is the user's `levels`."""
        self.problems: list[str] = []
        """Why the graphs cannot be padded."""
        self.models: dict[Attribute, Any] = {}
        """The form that all get, where the graphs differ in an attribute's dtype or rank."""
        self._given = given
        counts, measured = self._measure(chunks, excluded)
        self.node_sets = {"nodes" if key is None else str(key): key for key in counts}
        self._sizes = dict(zip(self.node_sets, counts.values(), strict=True))
        self.ends: dict[Attribute, list[str]] = {}
        """The node set of each row of what holds ids."""
        self.edge_sets: dict[str, Attribute] = {}
        self.sets: dict[Attribute, str | int] = {}
        """Each attribute's set, or how many rows it has for each graph."""
        for attribute, found in measured.items():
            self._find_ends(attribute, found)
        for attribute, found in measured.items():
            if attribute not in self.sets:
                self._place(attribute, found.sizes)
        endpoints = {name: self.ends[attribute] for name, attribute in self.edge_sets.items()}
        sizes = [self._sizes[name] for name in (*self.node_sets, *self.edge_sets)]
        totals = np.stack([np.ones(self._count, np.int64), *sizes], axis=1)
        schema = Schema(
            [*self.node_sets], {name: tuple(ends) for name, ends in endpoints.items()}, True
        )
        self.table = SizeTable(schema, totals, totals[:, 1 : 1 + len(self.node_sets)])

    def _measure(
        self, chunks: Iterable[tuple[Graphs, slice]], excluded: Collection[str]
    ) -> tuple[dict[StoreKey, Counts], dict[Attribute, _Measured]]:
        counts: dict[StoreKey, list[Counts]] = {}
        found: dict[Attribute, list[_Measured]] = {}
        samples: dict[Attribute, dict[object, Any]] = {}
        self._count = 0
        for graphs, part in chunks:
            self._count += len(range(graphs.count)[part])
            for key in graphs.node_stores():
                counts.setdefault(key, []).append(graphs.node_counts(key)[part])
            for attribute in graphs.attributes():
                if attribute.path[0] in excluded:
                    continue
                value, sizes = graphs.sample(attribute), graphs.sizes(attribute)
                if attribute.path[0] in MASKS:
                    self.problems.append(
                        f"{attribute} has the name of a mask that is added; rename it"
                    )
                if is_tensor_like(value) and (
                    type(value) is not Tensor or value.layout != torch.strided
                ):
                    self.problems.append(f"{attribute} is not a plain, dense tensor")
                    continue
                samples[attribute] = seen = samples.get(attribute, {}) | graphs.samples(attribute)
                dim = None if sizes is None else graphs.dim(attribute)
                if (model := _common_model([*seen.values()], dim)) is not None:
                    self.models[attribute] = value = model
                is_matrix = dim in (1, -1) and value.dim() == 2
                sizes, steps = (
                    None if x is None else x[part] for x in (sizes, graphs.increments(attribute))
                )
                found.setdefault(attribute, []).append(
                    _Measured(sizes, steps, len(value) if is_matrix else 0)
                )

        def joined(parts: list[_Measured]) -> _Measured:
            *columns, rows = zip(*parts, strict=True)
            sizes, steps = (None if one[0] is None else np.concatenate(one) for one in columns)
            return _Measured(sizes, steps, max(rows))

        return (
            {key: np.concatenate(parts) for key, parts in counts.items()},
            {attribute: joined(parts) for attribute, parts in found.items()},
        )

    def _find_ends(self, attribute: Attribute, found: _Measured) -> None:
        """Note what holds node ids. A matrix of them is an edge set."""
        key, increments = attribute.key, found.increments
        if increments is None or not (increments.any() or found.columns_of):
            return
        rows = increments.reshape(self._count, -1).T
        own = key[::2] if isinstance(key, tuple) else ["nodes" if key is None else key] * len(rows)
        ends = [
            next(
                (
                    name
                    for name in (end, *self.node_sets)
                    if name in self.node_sets and np.array_equal(self._sizes[name], row)
                ),
                "",
            )
            for end, row in zip(own, rows, strict=False)
        ]
        if not increments.any() and not all(ends):
            return
        if not all(ends) or len(rows) not in (1, found.columns_of):
            self.problems.append(
                f"PyG shifts {attribute} by something other than the number of nodes; "
                "for several sets of nodes, use HeteroData"
            )
            self.sets[attribute] = 0
            return
        self.ends[attribute] = ends * (found.columns_of // len(ends) or 1)
        if found.columns_of and found.sizes is not None:
            self._add_edge_set(attribute, found.sizes)

    def _add_edge_set(self, attribute: Attribute, sizes: Counts) -> None:
        key, path, _ = attribute
        owner = () if key is None else key if isinstance(key, tuple) else (key,)
        own = (() if owner else ("edges",)) if path == ("edge_index",) else path
        self.sets[attribute] = name = "__".join(map(str, (*owner, *own)))
        self.edge_sets[name], self._sizes[name] = attribute, sizes

    def _place(self, attribute: Attribute, sizes: Counts | None) -> None:
        if sizes is None:
            self.sets[attribute] = 1
            return
        name, key, level = attribute.name, attribute.key, self._given.get(attribute.path[0])
        nodes, edges = (
            [
                one
                for one, home in homes.items()
                if home == key and np.array_equal(self._sizes[one], sizes)
            ]
            for homes in (self.node_sets, {one: index.key for one, index in self.edge_sets.items()})
        )
        # `edge_label` belongs to `edge_label_index`, even if that is as long as the edges.
        edges.sort(
            key=lambda one: (
                self.edge_sets[one].name != f"{name}_index",
                self.edge_sets[one].name != "edge_index",
            )
        )
        rows = [int(sizes[0])] if (sizes == sizes[0]).all() else []
        fitting: dict[str, list[str] | list[int]] = {"node": nodes, "edge": edges, "context": rows}
        if level:
            order = [level]
        elif "edge" in name and edges:
            order = ["edge"]
        elif rows == [1] and (name == "y" or not is_conventional(name)):
            order = ["context"]
        elif nodes and edges and not is_conventional(name) and sizes.any():
            self.problems.append(
                f"{attribute} has a row for each node and for each edge; say which with "
                f"GraphStore(graphs, levels={{{attribute.path[0]!r}: ...}})"
            )
            return
        else:
            order = [*fitting]
        if found := [one for each in order for one in fitting[each]]:
            self.sets[attribute] = found[0]
        elif attribute in self.ends and not level:
            self._add_edge_set(attribute, sizes)
        else:
            what = (
                f"each {level.replace('context', 'graph')}" if level else "each node, edge or graph"
            )
            self.problems.append(
                f"{attribute} has {sizes.min()} to {sizes.max()} rows, and not as many "
                f"for {what}; name it in exclude_keys"
            )


def _common_model(samples: list[Any], dim: int | None) -> Any:
    """Return a number or an empty tensor that suits all the values, if they differ."""
    if dim is None or set(map(type, samples)) != {Tensor}:
        kinds = set(map(type, samples))
        is_mixed = len(kinds) > 1 and kinds <= {bool, int, float}
        return (0.0 if float in kinds else 0) if is_mixed else None
    if len({(one.dtype, one.dim()) for one in samples}) == 1:
        return None
    # A lone atom's `torch.tensor([])` has neither the dtype nor the rank of the others' edges.
    filled = [one for one in samples if one.numel()] or [max(samples, key=Tensor.dim)]
    dtype = reduce(torch.promote_types, [one.dtype for one in filled])
    return filled[0].narrow(dim, 0, 0).to(dtype, copy=True)


def levels_of(graphs: Iterable[Any], excluded: Collection[str] = ()) -> Levels:
    """Go through any graphs, keeping none of them."""
    chunks = listed_in_chunks(graphs, excluded)
    return Levels(((chunk, slice(1, None)) for chunk in chunks), {}, excluded)
