"""Some graphs, followed by as many fake ones as fill fixed totals.

The last fake graph takes all fake edges, and the nodes that are left. So the largest entry of
`batch` is always the same, and pooling gives a row for every graph.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from coalesce import concat
from coalesce.pyg._rules import StoreKey
from collate._graphs.constraints import Budget
from collate._graphs.features import as_array
from collate._graphs.padding import blank_entry
from collate._graphs.pyg.levels import Levels
from collate._graphs.pyg.source import Attribute, Counts, Graphs, Joined, by_node_counts


class PaddedGraphs(Graphs):
    """Fake features are zeros, and fake edges go round the fake nodes."""

    def __init__(self, real: Graphs, levels: Levels, budget: Budget) -> None:
        super().__init__(real.model, budget.sizes.total_num_components)
        self._real, self._levels, self.names = real, levels, real.names
        sizes = budget.sizes
        own = {name: real.node_counts(key) for name, key in levels.node_sets.items()}
        own |= {name: real.sizes(index) for name, index in levels.edge_sets.items()}  # type: ignore[misc]
        self._used = {name: int(counts.sum()) for name, counts in own.items()}
        smallest = [int(own[name].min()) for name in levels.node_sets]
        if obstacle := budget.obstacle([real.count, *self._used.values()], smallest):
            raise ValueError(
                f"cannot pad a batch of {real.count} graphs: {obstacle}; pass larger sizes as pad"
            )
        self._totals, self._sizes = {**sizes.total_num_nodes, **sizes.total_num_edges}, {}
        for name, counts in own.items():
            padded = np.full(self.count, sizes.min_nodes_per_component.get(name, 0), np.int64)
            padded[: real.count] = counts
            padded[-1] += self._totals[name] - padded.sum()
            self._sizes[name] = padded
        self._node_counts = {key: self._sizes[name] for name, key in levels.node_sets.items()}

    def tree(self, key: StoreKey, name: str) -> Any:
        """Return that of the real graphs."""
        return self._real.tree(key, name)

    def sample(self, attribute: Attribute) -> Any:
        """Return that of the real graphs."""
        return self._real.sample(attribute)

    def sizes(self, attribute: Attribute) -> Counts:
        """Return each graph's length of an attribute."""
        if (level := self._levels.sets.get(attribute)) is None:
            raise ValueError(
                f"cannot pad {attribute}, which the data set lacked when it was measured"
            )
        return (
            self._sizes[level] if isinstance(level, str) else np.full(self.count, level, np.int64)
        )

    def declared_nodes(self, key: StoreKey) -> list[Any]:
        """Return each graph's `num_nodes` attribute."""
        return self.node_counts(key).tolist()  # type: ignore[no-any-return]

    def increments(self, attribute: Attribute) -> Counts | None:
        """Return the node counts that shift an attribute."""
        ends = self._levels.ends.get(attribute, [])
        by_row = isinstance(attribute.key, tuple) or len(set(ends)) > 1
        return by_node_counts([self._sizes[end] for end in (ends if by_row else ends[:1])])

    def join(self, attribute: Attribute) -> Joined:
        """Return an attribute in memory of its own."""
        (value, own, dim), sizes = self._real.join(attribute), self.sizes(attribute)
        if (own != sizes[: len(own)]).any():
            raise ValueError(
                f"cannot pad {attribute}, whose lengths differ from those that were measured"
            )
        if isinstance(value, list):
            return Joined(value + [blank_entry(value) for _ in sizes[len(own) :]], sizes)
        used, total = value.shape[dim], int(sizes.sum())
        padded = _with_zeros(value, dim, total)
        level = self._levels.sets[attribute]
        if (
            isinstance(level, str)
            and self._levels.edge_sets.get(level) == attribute
            and total > used
        ):
            # No self-loops, which many layers remove, so that their shapes would vary again.
            rows, steps = (
                np.atleast_2d(np.moveaxis(padded.numpy(), dim, -1)),
                np.arange(total - used),
            )
            for row, end in enumerate(self._levels.ends[attribute]):
                rows[row, used:] = (steps + row) % self._sizes[end][-1]
        return Joined(padded, sizes, dim)

    def add_masks(self, batch: Any) -> None:
        """Flag what is real."""

        def mask(used: int, total: int) -> Tensor:
            return torch.from_numpy(np.arange(total) < used)

        stores = {store._key: store._mapping for store in batch.stores}
        for name, key in self._levels.node_sets.items():
            stores[key]["node_mask"] = mask(self._used[name], self._totals[name])
        if None in self._levels.node_sets.values():
            stores[None]["edge_mask"] = mask(0, 0)
        for name, index in self._levels.edge_sets.items():
            if index.path == ("edge_index",):
                stores[index.key]["edge_mask"] = mask(self._used[name], self._totals[name])
        stores[None]["graph_mask"] = mask(self._real.count, self.count)


def _with_zeros(value: Tensor, dim: int, total: int) -> Tensor:
    if (array := as_array(value)) is None:
        return concat([value], dim, pad_to=total)
    shape = [*array.shape]
    shape[dim] = total - shape[dim]
    return torch.from_numpy(np.concatenate([array, np.zeros(shape, array.dtype)], dim))
