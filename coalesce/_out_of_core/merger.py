"""Merges the chunks that it is given within a memory budget."""

import os
import tempfile
from collections.abc import Generator, Iterable, Iterator, Mapping
from contextlib import closing
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np

from coalesce._common.checks import MAX_ROWS, check_coords, check_leaf
from coalesce._common.reductions import Reduce, Reduction, find_reduction
from coalesce._common.types import Array, Path
from coalesce._common.values import flatten, rebuild
from coalesce._out_of_core.parts import (
    Part,
    check_mergeable,
    combine,
    concatenate,
    finish,
    partial,
    steps_of,
)
from coalesce._out_of_core.spill import SpillFile

# Sorting holds the rows, their merger and the kernels' words and scratch; a third copy covers
# joining the chunks and what the consumer still holds.
_COPIES = 3
_SORT_BYTES_PER_ROW = 32
_MIN_ROWS = 64
# Runs merge in as many passes as it takes to read each in blocks of at least this many rows.
_MIN_BLOCK_ROWS = 256
# Larger merge steps are no quicker.
_MAX_MERGE_ROWS = 1 << 22
_MAX_PENDING_CHUNKS = 4096


class Merger:
    """`add` chunks, and then take them `merged`. What does not fit is spilled in sorted runs."""

    def __init__(self, reduce: Reduce, memory: int, tmpdir: Path | None) -> None:
        _check_reduce(reduce)
        self.folder = tempfile.gettempdir() if tmpdir is None else os.fspath(tmpdir)
        if not os.path.isdir(self.folder):
            raise NotADirectoryError(
                f"tmpdir {self.folder} is not a folder; create it or choose another"
            )
        self._schema, self._memory = _Schema(reduce), memory
        self._files: list[SpillFile] = []
        self._pending: list[Part] = []
        self._held = self._chunks = 0

    def add(self, chunk: Any) -> None:
        """Take in `(coords, values)`."""
        schema, pending = self._schema, self._pending
        coords, values = schema.admit(chunk, f"chunk {self._chunks}")
        self._chunks, start = self._chunks + 1, 0
        while start < len(coords):
            capacity = schema.capacity(self._memory)
            if self._held >= capacity or len(pending) >= _MAX_PENDING_CHUNKS:
                pending.append(self._drain())
                self._held = pending[0].size
                # Rows that merged well stay, so input with few keys never touches the disk.
                if self._held > capacity // 2:
                    self._files = self._files or [SpillFile(self.folder)]
                    self._files[0].add_run([pending.pop()])
                    self._held = 0
            rows = slice(start, start + capacity - self._held)
            pending.append(schema.start(coords[rows], [array[rows] for array in values]))
            self._held, start = self._held + pending[-1].size, rows.stop

    def merged(self, chunks: Iterable[Any] = ()) -> Generator[tuple[Array, Any], None, None]:
        """Add any last chunks, yield the ascending result, and close."""
        with closing(self):
            for chunk in chunks:
                self.add(chunk)
            if self._files:
                self._files[0].add_run([self._drain()])
                yield from map(self._schema.finish, self._merge_runs())
            elif self._pending:
                yield self._schema.finish(self._drain())

    def close(self) -> None:
        """Give the disk space back."""
        while self._files:
            self._files.pop().close()

    def _drain(self) -> Part:
        joined = concatenate(self._pending)
        self._pending.clear()
        return combine(joined, [*self._schema.reductions.values()])

    def _merge_runs(self) -> Iterator[Part]:
        files, reductions = self._files, [*self._schema.reductions.values()]
        rows = min(self._schema.capacity(self._memory) // 2, _MAX_MERGE_ROWS)

        fan_in = max(rows // _MIN_BLOCK_ROWS, 2)
        while len(runs := files[0].runs) > fan_in:
            files.append(SpillFile(files[0].folder))
            for first in range(0, len(runs), fan_in):
                files[1].add_run(files[0].merge(runs[first : first + fan_in], reductions, rows))
            files.pop(0).close()
        return files[0].merge(runs, reductions, rows)


def _check_reduce(reduce: Reduce) -> None:
    """Fail at the call, and not only once the first chunk is read."""
    if isinstance(reduce, Mapping):
        for inner in reduce.values():
            _check_reduce(inner)
    else:
        steps_of(find_reduction(reduce))


class _Schema:
    """What the first chunk fixes for all, and the dtypes that hold every chunk so far."""

    def __init__(self, reduce: Reduce) -> None:
        self.reduce = reduce
        self.structure: Any = None
        self.shapes: dict[str, tuple[int, ...]] = {}
        self.dtypes: dict[str, np.dtype[Any]] = {}
        self.reductions: dict[str, Reduction] = {}

    def admit(self, chunk: Any, name: str) -> tuple[Array, list[Array]]:
        """Check a chunk, and return its coordinates and its values in the first chunk's order."""
        if not isinstance(chunk, (tuple, list)) or len(chunk) != 2:
            raise TypeError(f"{name} must be a pair (coords, values); got {type(chunk).__name__}")
        coords, values = chunk
        leaves = flatten(values, self.reduce)
        arrays = {"coords": coords, **{leaf.name: leaf.array for leaf in leaves}}
        for key, array in arrays.items():
            if not isinstance(array, np.ndarray) or np.ma.isMaskedArray(array):
                raise TypeError(f"{name}: {key} must be a NumPy array; got {type(array).__name__}")
        check_coords(coords, f"{name}: coords")
        for leaf in leaves:
            check_leaf(replace(leaf, name=f"{name}: {leaf.name}"), len(coords), "coordinate")
            check_mergeable(leaf)
        if not len(coords):
            return coords, []

        shapes = {key: array.shape[1:] for key, array in arrays.items()}
        if not self.shapes:
            self.shapes, self.reductions = shapes, {leaf.name: leaf.reduction for leaf in leaves}
            self.structure = rebuild(values, (np.empty(0) for _ in leaves))
        if shapes != self.shapes:
            raise ValueError(
                f"{name} has rows of shapes {shapes}; earlier chunks had {self.shapes}"
            )
        for key, array in arrays.items():
            self._widen(key, array.dtype, name)
        return coords, [arrays[key] for key in self.reductions]

    def _widen(self, key: str, dtype: np.dtype[Any], name: str) -> None:
        before = self.dtypes.get(key, dtype)
        kinds = {before.kind, dtype.kind}
        wide = np.result_type(before, dtype) if len(kinds) == 1 or kinds <= set("biufc") else None
        # Integers must not turn to floats, nor meet them where the two travel as different columns.
        if wide is None or (
            wide.kind in "fc"
            and (kinds <= set("biu") or self._width(key, before) != self._width(key, dtype))
        ):
            raise TypeError(
                f"{name}: {key} has dtype {dtype}, which earlier chunks' {before} cannot join"
            )
        self.dtypes[key] = wide

    def _width(self, key: str, dtype: np.dtype[Any]) -> int:
        return len(partial(np.empty(0, dtype), self.reductions[key]))

    def start(self, coords: Array, values: list[Array]) -> Part:
        """Return partial results in arrays of our own, as the caller may reuse theirs."""
        pairs = zip(values, self.reductions.values(), strict=True)
        part = Part(coords, [partial(array, reduction) for array, reduction in pairs])
        return part.map(lambda array: np.array(array, array.dtype.newbyteorder("="), order="C"))

    def finish(self, part: Part) -> tuple[Array, Any]:
        """Return a combined part as the caller's kind of chunk."""
        results = (
            finish(state, reduction, self.dtypes[key])
            for state, (key, reduction) in zip(part.states, self.reductions.items(), strict=True)
        )
        coords = part.coords.astype(self.dtypes["coords"], copy=False)
        return coords, rebuild(self.structure, results)

    def capacity(self, memory: int) -> int:
        """Return how many rows can be sorted at once within `memory` bytes."""
        row_bytes = self.shapes["coords"][0] * self.dtypes["coords"].itemsize
        for key, reduction in self.reductions.items():
            for column in partial(np.empty((0, *self.shapes[key]), self.dtypes[key]), reduction):
                row_bytes += prod(column.shape[1:]) * max(column.itemsize, 8)
        rows = memory // (_COPIES * row_bytes + _SORT_BYTES_PER_ROW)
        return min(max(rows, _MIN_ROWS), MAX_ROWS)
