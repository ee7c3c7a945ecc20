"""One store of PyG's data, alike for a single graph and for a `Batch`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from coalesce._common.extras import require
from coalesce._torch.arrays import per_row
from coalesce.graph._checks import check_edge_index
from coalesce.graph._sets import accelerator_of
from coalesce.pyg._rules import Rule, increment_of, numbers_in, rule_of


class Store:
    """A graph says how it would be batched. A `Batch` has recorded how it was."""

    def __init__(self, data: Any, store: Any, is_batch: bool) -> None:
        self._data, self._store, self.is_batch, self.key = data, store, is_batch, store._key
        self._values = {name: store[name] for name in store}
        self.count = data.num_graphs if is_batch else 1
        self.device = accelerator_of(value for one in data.stores for value in one.values())
        self._slices, self._shifts = self._recorded("_slice_dict"), self._recorded("_inc_dict")
        self._rules: dict[str, Rule] = {}
        self.names = [name for name in self._values if not self._is_bookkeeping(name)]

    def _recorded(self, table: str) -> Mapping[str, Any]:
        whole = getattr(self._data, table, {}) if self.is_batch else {}
        return whole if self.key is None else whole.get(self.key, {})

    def __getitem__(self, name: str) -> Any:
        return self._values[name]

    def _is_bookkeeping(self, name: str) -> bool:
        is_added = self.is_batch and (name in ("batch", "ptr") or name.endswith(("_batch", "_ptr")))
        return name == "num_nodes" or (is_added and name not in self._slices)

    def node_sizes(self) -> Tensor:
        """Return each graph's number of nodes."""
        if self.is_batch and "ptr" in self._store:
            sizes: Tensor = self._store.ptr.diff()
            return sizes
        if self.count != 1:
            raise ValueError("the Batch has no ptr; give its graphs x or num_nodes")
        count = self._store.num_nodes
        if count is None and any(max(self.lengths(name) or [0]) > 1 for name in self.names):
            raise ValueError(
                f"PyG cannot count the nodes from {self.names}; set num_nodes, or use HeteroData "
                "for several kinds of node"
            )
        return torch.tensor([count or 0], device=self.device)

    def is_sparse(self, name: str) -> bool:
        """Return whether an attribute is one of torch's sparse tensors, or torch-sparse's."""
        if getattr(value := self[name], "layout", None) == torch.strided:
            return False
        return bool(require("torch_geometric.utils", "pyg").is_sparse(value))

    def index(self, name: str) -> Tensor:
        """Return an edge index as a plain tensor."""
        if self.is_sparse(name):
            raise ValueError(
                f"{name!r} is sparse; convert it with torch_geometric.utils.to_edge_index"
            )
        index = self[name]
        plain = torch.as_tensor(index.as_tensor() if hasattr(index, "as_tensor") else index)
        check_edge_index(plain, name)
        return plain

    def _cat_dim(self, name: str) -> Any:
        return self._data.__cat_dim__(name, self[name], self._store)

    def _rule(self, name: str, data: Any = None) -> Rule:
        """Ask a single graph: this one, or one of the batch."""
        if data is not None:
            return rule_of(data, data._store, name, data._store[name])
        if name not in self._rules:
            self._rules[name] = rule_of(self._data, self._store, name, self[name])
        return self._rules[name]

    def shifts_by(self, name: str, sizes: Sequence[Tensor]) -> bool:
        """Return whether each row of a matrix is shifted by the nodes of the graphs before it."""
        if self.count == 1:
            return self._rule(name).shifts_by([sum(each.tolist()) for each in sizes])
        if not isinstance(shift := self._shifts.get(name), Tensor) or not self.count:
            return True  # It was put on the batch as a whole, or there is no graph to shift.
        starts = torch.stack([(each.cumsum(0) - each).cpu() for each in sizes], dim=1)
        shift = shift.cpu().reshape(self.count, -1)
        return shift.shape[1] in (1, len(sizes)) and bool((shift == starts).all())

    def row_sizes(self, name: str) -> list[Tensor] | None:
        """Return each graph's nodes for each row of a matrix, if rows are shifted on their own."""
        index, shift = self[name], self._shifts.get(name)
        if self.count == 1:
            counts = self._rule(name).row_counts(index.shape[0])
            sizes = counts and torch.tensor([counts])
        elif isinstance(shift, Tensor) and shift.shape[1:] == (len(index), 1):
            counts = self._rule(name, self._data[self.count - 1]).row_counts(len(index))
            sizes = counts and torch.cat([shift[..., 0].cpu().diff(dim=0), torch.tensor([counts])])
        else:
            return None
        if not isinstance(sizes, Tensor):
            return None
        fits = not index.numel() or bool(
            (index.amax(1).cpu() < sizes.sum(0)).all() and index.min() >= 0
        )
        return list(sizes.T.contiguous().to(index.device)) if fits else None

    def joins_columns(self, name: str) -> bool:
        """Return whether a matrix has a column for each item."""
        return self._cat_dim(name) in (-1, 1)

    def is_graph_level(self, name: str) -> bool:
        """Return whether ids are one for each graph, or have a column for each item."""
        lengths, is_matrix = self.lengths(name), getattr(self[name], "ndim", 0) == 2
        if is_matrix:
            return self.joins_columns(name)
        return lengths is None or set(lengths) == {1}

    def lengths(self, name: str) -> list[int] | None:
        """Return how many rows of an attribute each graph has, where that is known."""
        value, slices = self[name], self._slices.get(name)
        if isinstance(value, Tensor) and slices is None:
            return list(value.shape[:1]) or None
        parts = value if self.is_batch and isinstance(value, list) else [value]
        if not all(isinstance(part, (list, tuple)) or getattr(part, "ndim", 0) for part in parts):
            return None
        if isinstance(value, Tensor) and isinstance(slices, Tensor):
            ends = slices if slices.dim() == 1 else slices[:, 0]
            if ends[-1] == len(value):
                lengths: list[int] = ends.diff().tolist()
                return lengths
        return [len(part) for part in parts]

    def slice_lengths(self, name: str, total: int) -> Tensor:
        """Return each graph's share of an attribute, along the axis that it was joined by."""
        if self.count == 1:
            return torch.tensor([total])
        if not isinstance(slices := self._slices.get(name), Tensor):
            raise ValueError(f"the Batch does not record which graph each of {name!r} belongs to")
        return slices.diff()

    def unshifted(self, name: str, *, keeps_sentinels: bool) -> Any:
        """Return an attribute in which each graph has its own values back.

        PyG shifts negative ids as any other, and `to_pyg` leaves them as they are.
        """
        value, shift = self[name], self._shifts.get(name)
        if not (isinstance(shift, Tensor) and shift.any()):
            return value
        steps = shift.cpu().repeat_interleave(self._slices[name].cpu().diff(), 0).to(value)
        is_by_column = steps.dim() == 3 or (not keeps_sentinels and self.joins_columns(name))
        if value.dim() > 1 and is_by_column:
            steps = steps[..., 0].T if steps.dim() == 3 else steps
        elif steps.dim() == 1:
            steps = per_row(steps, value)
        own = value - (steps if value.dim() > 1 else steps.flatten())
        return torch.where(value < 0, value, own) if keeps_sentinels else own

    def check_is_joined_by_rows(self, name: str) -> None:
        """Refuse a feature that PyG joins otherwise than `collate.batch` would."""
        keep = f"pass node_ids={{{name!r}: None}} to keep it as it is"
        if self.is_sparse(name):
            if isinstance(self._cat_dim(name), tuple):
                raise ValueError(
                    f"{name!r} is a sparse adjacency matrix, which would not be batched as edges; "
                    f"convert it with torch_geometric.utils.to_edge_index, or {keep}"
                )
        elif isinstance(value := self[name], Tensor) and value.dim() > 1 and self._cat_dim(name):
            raise ValueError(
                f"PyG joins {name!r} along dim {self._cat_dim(name)}, and collate.batch by rows; "
                f"transpose it, or {keep}"
            )

    def is_shifted_by(self, name: str, sizes: Sequence[Tensor]) -> bool:
        """Return whether PyG shifts an attribute by these `sizes`: one, or one for each row."""
        if not isinstance(self[name], (Tensor, int)):
            return False
        if self.count == 1:
            theirs, ours = self._rule(name).increment, torch.stack([each.sum() for each in sizes])
        else:
            theirs = self._shifts.get(name)
            ours = torch.stack([each.cumsum(0) - each for each in sizes], dim=1)
        if theirs is None:
            return False
        steps = torch.as_tensor(theirs).cpu().reshape(self.count, -1)
        return steps.shape[1] in (1, len(sizes)) and bool((steps == ours.cpu()).all())

    def is_shifted(self, name: str) -> bool:
        """Return whether PyG shifts an attribute, or anything in it."""
        if self.count > 1:
            return _is_any(self._shifts.get(name))
        for part in numbers_in(name, self[name]):
            step = increment_of(self._data, self._store, *part)
            if step is not None and (step if isinstance(step, int) else np.count_nonzero(step)):
                return True
        return False


def _is_any(shift: Any) -> bool:
    """A `Batch` records the shifts of a dict or a list in one of the same form."""
    if isinstance(shift, (Mapping, list)):
        return any(map(_is_any, shift.values() if isinstance(shift, Mapping) else shift))
    return isinstance(shift, Tensor) and bool(shift.any())
