"""Keeps the lines of pairs while their keys are merged, and gives back those that stay, sorted.

The order is that of `pairtools sort`: by both chromosomes' names, both positions, the pair type,
and then as the lines came.
"""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from operator import attrgetter
from threading import Lock
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from coalesce._common.types import Array, Path
from coalesce._out_of_core.merger import Merger
from coalesce._out_of_core.spill import ArrayFile, Stored
from coalesce.hic._parallel import run_ahead
from coalesce.hic._pipeline.genome import Genome
from coalesce.hic._pipeline.reads import LINE_BITS, Packing, Reads, sorting_order
from coalesce.hic._pipeline.tally import Chunk
from coalesce.hic._texts import as_texts, buffers_of, take

_SLICE_BYTES, _MAX_SLICES_AT_ONCE = 4 << 20, 8
_MAX_FIRST_BUFFER = 1 << 30
# A line's offset and its number, and what sorting takes for it.
_BYTES_PER_LINE = 56


class _Block(NamedTuple):
    """Lines in the file, from the number `first` on."""

    first: int
    offsets: Stored
    text: Stored


class SortedLines:
    """Lines that outgrow `memory` are spilled in sorted runs, which are then read in order."""

    def __init__(self, genome: Genome, packing: Packing, memory: int, tmpdir: Path | None) -> None:
        self._genome, self._packing, self._memory = genome, packing, memory
        self._kept = Merger("first", max(memory // 2, 1000), tmpdir)
        self._file: ArrayFile | None = None
        self._blocks: list[_Block] = []
        self._reading = Lock()
        self._lines = self._bytes = 0
        self._held: Any = None

    def close(self) -> None:
        """Give the memory and the disk space back."""
        self._held = None
        self._kept.close()
        if self._file:
            self._file.close()

    def numbered(self, chunks: Iterable[Chunk]) -> Iterator[Chunk]:
        """Take the lines off the chunks, and put their numbers into the ranks."""
        pending: list[Chunk] = []
        text, size, cost = np.empty(0, np.uint8), 0, 0
        for chunk in chunks:
            if chunk.lines is None or not len(chunk.coords):
                continue
            lines, lengths = chunk.lines
            if size + len(lines) > len(text):
                text = self._grown(text[:size], size + len(lines))
            text[size : size + len(lines)] = lines
            size += len(lines)
            cost += sum(one.nbytes for one in (lines, chunk.coords, *chunk.counts))
            cost += _BYTES_PER_LINE * len(lengths)
            pending.append(chunk._replace(lines=chunk.lines._replace(text=text[:0].copy())))
            if cost > self._memory:
                self._file = self._file or ArrayFile(self._kept.folder)
                self._store(pending, text[:size])
                text, size, cost = text[:0].copy(), 0, 0
                yield from _emptying(pending)
        if pending:
            self._store(pending, text[:size])
        del text
        yield from _emptying(pending)

    def _grown(self, text: Array, needed: int) -> Array:
        """Room that is not written takes no memory. Doubling ends at the budget."""
        size = self._memory + 2 * _SLICE_BYTES
        while size > _MAX_FIRST_BUFFER and size // 2 >= needed:
            size //= 2
        grown = np.empty(max(size, needed), np.uint8)
        grown[: len(text)] = text
        return grown

    def _store(self, chunks: list[Chunk], text: Array) -> None:
        offsets = np.concatenate(
            [[0], *(one.lines.lengths for one in chunks if one.lines)]
        ).cumsum()
        lines, first = as_texts(offsets, text), self._lines
        self._lines, self._bytes = first + len(lines), self._bytes + len(text)
        numbers = np.arange(first, self._lines)
        if self._file is None:
            self._held = lines
        else:
            keys = run_ahead(
                lambda one: self._places(self._reads(one)), chunks, _MAX_SLICES_AT_ONCE
            )
            order, step = sorting_order(np.concatenate([*keys])), self._slice_lines()
            numbers[order] = numbers.copy()
            parts = (order[start : start + step] for start in range(0, len(order), step))
            for block in run_ahead(partial(take, lines), parts, _MAX_SLICES_AT_ONCE):
                self._blocks.append(_Block(first, *map(self._file.write, buffers_of(block))))
                first += len(block)
        for chunk in chunks:
            self._reads(chunk).ranks[:] |= numbers[: len(chunk.coords)]
            numbers = numbers[len(chunk.coords) :]

    def _reads(self, chunk: Chunk) -> Reads:
        return self._packing.unpack(chunk.coords, chunk.counts)

    def _places(self, reads: Reads, chroms: list[Array] | None = None) -> Array:
        target = self._genome.target
        one, other = map(target.name_ranks.take, chroms or reads.chromosomes(target.bins))
        return np.column_stack([one * len(target.names) + other, reads.one, reads.other])

    def _slice_lines(self) -> int:
        return _SLICE_BYTES * self._lines // self._bytes + 1

    def keys_of(self, reads: Reads, chroms: list[Array]) -> Array:
        """Return what the lines of some reads sort by."""
        return np.column_stack([self._places(reads, chroms), reads.ranks])

    def keep(self, keys: Array) -> None:
        """Note that these lines stay."""
        self._kept.add((keys, None))

    def slices(self, advance: Callable[[int], object]) -> Iterator[Array]:
        """Yield the numbers of the lines that stay, in order, a few megabytes of them at a time."""
        for keys, _ in self._kept.merged():
            for start in range(0, len(keys), step := self._slice_lines()):
                advance(min(step, len(keys) - start))
                yield keys[start : start + step, -1] & (1 << LINE_BITS) - 1

    def text_of(self, numbers: Array) -> Array:
        """Return those lines, joined. Any thread may ask."""
        if self._file is None:
            return buffers_of(take(self._held, numbers))[1]
        order = sorting_order(numbers)
        wanted, parts, start = numbers[order], [], 0
        while start < len(wanted):
            after = bisect_right(self._blocks, wanted[start], key=attrgetter("first"))
            end = self._blocks[after].first if after < len(self._blocks) else self._lines
            stop = int(wanted.searchsorted(end))
            parts.append(self._read(self._file, self._blocks[after - 1], wanted[start:stop]))
            start = stop
        places = np.empty_like(order)
        places[order] = np.arange(len(order))
        return buffers_of(take(pa.concat_arrays(parts), places))[1]

    def _read(self, file: ArrayFile, block: _Block, numbers: Array) -> Any:
        low, high = int(numbers[0]) - block.first, int(numbers[-1]) - block.first
        with self._reading:
            offsets = file.read(block.offsets, low, high + 2)
            text = file.read(block.text, int(offsets[0]), int(offsets[-1]))
        return take(as_texts(offsets - offsets[0], text), numbers - numbers[0])


def _emptying(chunks: list[Chunk]) -> Iterator[Chunk]:
    """Let go of each chunk once it has been passed on."""
    chunks.reverse()
    while chunks:
        yield chunks.pop()
