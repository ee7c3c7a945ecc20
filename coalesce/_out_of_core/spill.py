"""Sorted runs on disk, and their merging."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from math import prod
from typing import Any, NamedTuple

import numpy as np

from coalesce._common.reductions import Reduction
from coalesce._common.types import Array
from coalesce._out_of_core.parts import Key, Part, combine, concatenate, rows_up_to


class Stored(NamedTuple):
    """Where an array lies in an `ArrayFile`."""

    offset: int
    dtype: np.dtype[Any]
    trailing: tuple[int, ...]


class _Segment(NamedTuple):
    """A part whose arrays have been replaced by their places in the file."""

    places: Any
    size: int


class ArrayFile:
    """Arrays in a file with no name, which the system reclaims however the process ends."""

    def __init__(self, folder: str) -> None:
        self.folder, self._end = folder, 0
        with self._explaining():
            self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115

    def close(self) -> None:
        """Give the disk space back."""
        # What could not be flushed is not needed any more.
        with suppress(OSError):
            self._file.close()

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise OSError(
                error.errno,
                f"cannot spill to this folder ({error.strerror}); "
                "free some space there, choose another tmpdir, or allow more memory",
                self.folder,
            ) from None

    def write(self, array: Array) -> Stored:
        """Append an array."""
        place = Stored(self._end, array.dtype, array.shape[1:])
        with self._explaining():
            self._file.seek(self._end)
            self._end += self._file.write(array.reshape(-1).view(np.uint8).data)
            self._file.flush()
        return place

    def read(self, place: Stored, start: int, stop: int) -> Array:
        """Return some rows of an array."""
        array = np.empty((stop - start, *place.trailing), place.dtype)
        self._file.seek(place.offset + start * prod(place.trailing) * array.itemsize)
        self._file.readinto(array.reshape(-1).view(np.uint8).data)
        return array


class SpillFile(ArrayFile):
    """Sorted, duplicate-free runs, in the order that they were added."""

    def __init__(self, folder: str) -> None:
        super().__init__(folder)
        self.runs: list[list[_Segment]] = []

    def add_run(self, parts: Iterator[Part] | Sequence[Part]) -> None:
        """Store ascending, disjoint parts as one run."""
        self.runs.append([_Segment(part.map(self.write), part.size) for part in parts])

    def merge(
        self, runs: list[list[_Segment]], reductions: Sequence[Reduction], rows: int
    ) -> Iterator[Part]:
        """Yield the merger of `runs`, at most about `rows` rows at a time.

        No run repeats a key, so however skewed the input was, each step stays within `rows`.
        """
        queues = {number: run.copy() for number, run in enumerate(runs) if run}
        starts = dict.fromkeys(queues, 0)
        heads = {number: self._key(queue[0], 0) for number, queue in queues.items()}

        def plan_step() -> tuple[dict[int, int], Key]:
            """Share the rows among the leading runs alone: those of sorted input barely meet."""
            order, count = sorted(heads, key=heads.__getitem__), 1
            while True:
                share = max(rows // min(count, len(order)), 1)
                reach = {n: min(starts[n] + share, queues[n][0].size) for n in order[:count]}
                bound = min(self._key(queues[n][0], stop - 1) for n, stop in reach.items())
                if count >= len(order) or bound < heads[order[count]]:
                    return reach, bound
                count *= 2

        while heads:
            reach, bound = plan_step()
            pieces = []
            for number in sorted(reach):
                queue, start = queues[number], starts[number]
                stop = self._rows_up_to(queue[0], bound, start, reach[number])
                pieces.append(self._slice(queue[0], start, stop))
                starts[number] = stop % queue[0].size
                if stop == queue[0].size:
                    del queue[0]
                if queue:
                    heads[number] = self._key(queue[0], starts[number])
                else:
                    del heads[number]
            joined = concatenate(pieces)
            del pieces
            joined = combine(joined, reductions)
            yield joined

    def _slice(self, segment: _Segment, start: int, stop: int) -> Part:
        part: Part = segment.places.map(lambda place: self.read(place, start, stop))
        return part

    def _key(self, segment: _Segment, row: int) -> Key:
        key: Key = self.read(segment.places.coords, row, row + 1)[0].tolist()
        return key

    def _rows_up_to(self, segment: _Segment, key: Key, start: int, stop: int) -> int:
        return rows_up_to(key, lambda row: self._key(segment, row), start, stop)
