"""Packs graphs into memory, without ever holding an array twice."""

from collections import defaultdict
from itertools import chain
from typing import Any

import torch
from torch import Tensor

from coalesce._torch.arrays import is_tracked
from collate._graphs.features import as_bytes, is_sparse, join_tensors
from collate._graphs.packing import Pack, Place, copy_head


def pack_in_memory(pack: Pack) -> tuple[Any, dict[Place, Any]]:
    """Return the outline and the arrays of all the graphs."""
    columns: dict[Place, _GrowingColumn] = defaultdict(_GrowingColumn)
    outline, models = pack(columns.__getitem__)
    return outline, {
        place: columns.pop(place).finish(model) if place in columns else copy_head(model, 0)
        for place, model in models.items()
    }


def _is_plain(rows: Any) -> bool:
    is_dense = type(rows) is Tensor and rows.is_cpu and not is_sparse(rows)
    return is_dense and not is_tracked(rows) and rows.numel() > 0


class _GrowingColumn:
    """From the second on, plain tensors share a `bytearray`, which grows without a copy."""

    def __init__(self) -> None:
        self._parts: list[Any] = []

    def append(self, rows: Any) -> None:
        last: Any = self._parts[-1] if self._parts else None
        if not _is_plain(rows):
            self._parts.append(rows)
        elif isinstance(last, bytearray):
            last += as_bytes(rows)
        elif _is_plain(last):
            self._parts[-1] = bytearray().join([as_bytes(last), as_bytes(rows)])
        else:
            self._parts.append(rows.contiguous())

    def finish(self, model: Any) -> Any:
        if isinstance(model, list):
            return list(chain.from_iterable(self._parts))
        tensors = [
            torch.frombuffer(part, dtype=model.dtype).view(-1, *model.shape[1:])
            if isinstance(part, bytearray)
            else part
            for part in self._parts
        ]
        return tensors[0] if len(tensors) == 1 else join_tensors(tensors)
