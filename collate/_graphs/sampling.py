"""Forms batches that stay within size constraints."""

import heapq
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from itertools import cycle, islice
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch.utils.data import Sampler

from coalesce import Graph
from coalesce._common.pickling import Versioned, public
from collate._graphs.batching import batch
from collate._graphs.constraints import Budget, SizeConstraints
from collate._graphs.measuring import Schema
from collate._graphs.store import iterate, size_table

# About every other order packs as tightly as the first did.
_MAX_ATTEMPTS = 20


@public("collate")
def dynamic_batch(graphs: Iterable[Graph], sizes: SizeConstraints) -> Iterator[Graph]:
    """Batch graphs in order, each batch as large as can still be padded to `sizes`.

    Args:
        graphs: Any iterable, which is read as far as needed.
        sizes: The joint budget for components, nodes and edges.

    Yields:
        Unpadded batches.

    Raises:
        ValueError: A graph cannot be padded even alone. The graphs before it are yielded first.

    Example:
        >>> graph = Graph.from_edges(torch.tensor([[0], [1]]))
        >>> sizes = SizeConstraints(3, {"nodes": 5}, {"edges": 2})
        >>> [joined.num_components for joined in dynamic_batch([graph] * 3, sizes)]
        [2, 1]
    """
    budget = None
    pending: list[Graph] = []
    used: list[int] = []
    for number, graph in enumerate(iterate(graphs)):
        budget = budget or Budget(Schema.of(graph), sizes, strict=True)
        totals, smallest = budget.schema.measure(graph, f"graphs[{number}]")
        if pending:
            used = [a + b for a, b in zip(used, totals, strict=True)]
            if budget.obstacle(used, smallest):
                yield batch(pending)
                pending = []
        if obstacle := budget.obstacle(totals, smallest):
            raise ValueError(f"graphs[{number}] cannot be padded even alone: {obstacle}")
        used = used if pending else totals
        pending.append(graph)
    if pending:
        yield batch(pending)


@public("collate")
class BudgetBatchSampler(Versioned, Sampler[list[int]]):
    """A DataLoader's `batch_sampler` whose every batch can be padded to `sizes`.

    Args:
        graphs: The data set, whose graphs may be PyG's. A `GraphStore` need not be read again.
        sizes: The joint budget for components, nodes and edges.
        shuffle: Whether each pass has a new order, and as many batches as the first. Once
            `set_epoch` has been called, it alone changes the order.
        seed: The same on every rank.
        rank: This process's number.
        world_size: The number of processes. All get equally many batches: large ones are split
            to that end, and graphs repeat only if there are too few to go round.
        skip_oversized: Leave out graphs that cannot be padded even alone, instead of raising.

    Attributes:
        skipped: The indices of the graphs left out.

    Raises:
        ValueError: A graph cannot be padded even alone, `sizes` does not name the sets, or `rank`
            is out of range.

    Example:
        >>> graph = Graph.from_edges(torch.tensor([[0], [1]]))
        >>> sizes = SizeConstraints(3, {"nodes": 5}, {"edges": 2})
        >>> list(BudgetBatchSampler([graph] * 3, sizes))
        [[0, 1], [2]]
    """

    _passes: int | None = 0
    """How many passes have begun; `None` once the user sets the epochs."""

    def __init__(
        self,
        graphs: Iterable[Any],
        sizes: SizeConstraints,
        *,
        shuffle: bool = False,
        seed: int = 0,
        rank: int = 0,
        world_size: int = 1,
        skip_oversized: bool = False,
    ) -> None:
        if not 0 <= rank < world_size:
            raise ValueError(f"rank must be from 0 to world_size - 1; got {rank} of {world_size}")
        schema, self._totals, smallest = size_table(graphs)
        budget = Budget(schema, sizes, strict=True)
        self._schema: tuple[Any, ...] = tuple(schema)
        self._sizes = sizes
        self.skipped: list[int] = []
        for number, row in enumerate(zip(self._totals.tolist(), smallest.tolist(), strict=True)):
            if obstacle := budget.obstacle(*row):
                if not skip_oversized:
                    raise ValueError(
                        f"graphs[{number}] cannot be padded even alone: {obstacle}. "
                        "Raise the budget, or leave it out with a BudgetBatchSampler's "
                        "skip_oversized=True"
                    )
                self.skipped.append(number)
        self._usable = np.delete(np.arange(len(self._totals)), self.skipped)
        self._shuffle, self._seed, self._rank, self._world_size = shuffle, seed, rank, world_size
        self._batches = self._plan(epoch=0)

    def set_epoch(self, epoch: int) -> None:
        """Plan the batches of `epoch`, which `len()` then counts.

        Args:
            epoch: With `seed`, it decides the order.

        Raises:
            ValueError: `epoch` is negative, and the sampler shuffles.

        Example:
            >>> graph = Graph.from_edges(torch.tensor([[0], [1]]))
            >>> sizes = SizeConstraints(3, {"nodes": 5}, {"edges": 2})
            >>> sampler = BudgetBatchSampler([graph] * 3, sizes, shuffle=True)
            >>> sampler.set_epoch(1)
            >>> len(sampler)
            2
        """
        self._batches, self._passes = self._plan(epoch), None

    def __len__(self) -> int:
        return len(self._batches)

    def __iter__(self) -> Iterator[list[int]]:
        # A generator, since a DataLoader asks for iterators that it never starts.
        if self._passes is not None:
            if self._shuffle and self._passes and self._batches:
                self._batches = self._reshuffle(self._passes)
            self._passes += 1
        yield from (indices.tolist() for indices in self._batches)

    def _plan(self, epoch: int) -> list[NDArray[np.int64]]:
        """Return this rank's batches."""
        order = self._random(epoch).permutation(self._usable) if self._shuffle else self._usable
        spans = _even_out(self._fill(order.tolist()), self._world_size)
        return [order[slice(*span)] for span in spans[self._rank :: self._world_size]]

    def _reshuffle(self, passes: int) -> list[NDArray[np.int64]]:
        """Return as many new batches of the same graphs.

        Trainers ask for the length only once. And ranks may differ in their number of passes, so
        each keeps its share.
        """
        random, own = self._random(passes), np.concatenate(self._batches)
        for _ in range(_MAX_ATTEMPTS):
            order = random.permutation(own)
            if len(spans := self._fill(order.tolist())) <= len(self):
                return [order[slice(*span)] for span in _even_out(spans, len(self))]
        return [self._batches[number] for number in random.permutation(len(self))]

    def _random(self, epoch: int) -> np.random.Generator:
        return np.random.default_rng([self._seed % 2**64, epoch])

    def _from_state(self, state: dict[str, Any]) -> dict[str, Any]:
        if budget := state.pop("_budget", None):
            state["_schema"], state["_sizes"] = tuple(budget.schema), budget.sizes
        return state

    def _fill(self, order: list[int]) -> list[tuple[int, int]]:
        """Cut `order` greedily. Any part of a batch that fits does too, so bisection works."""
        running = np.pad(self._totals[order].cumsum(axis=0), ((1, 0), (0, 0)))
        budget = Budget(Schema(*self._schema), self._sizes, strict=True)
        spans, start = [], 0

        def overflows(stop: int) -> bool:
            return budget.obstacle((running[stop] - running[start]).tolist()) is not None

        while start < len(order):
            reach = 2
            while start + reach < len(order) and not overflows(start + reach):
                reach *= 2
            stops = range(start + 1, min(start + reach, len(order)) + 1)
            stop = start + bisect_left(stops, True, key=overflows)
            spans.append((start, stop))
            start = stop
        return spans


def _even_out(spans: list[tuple[int, int]], divisor: int) -> list[tuple[int, int]]:
    """Halve the longest spans until their number is a multiple of `divisor`, else repeat."""
    wanted = len(spans) + -len(spans) % divisor
    longest = [(start - stop, start, stop) for start, stop in spans]
    heapq.heapify(longest)
    while len(longest) < wanted and longest[0][0] < -1:
        _, start, stop = heapq.heappop(longest)
        middle = (start + stop) // 2
        heapq.heappush(longest, (start - middle, start, middle))
        heapq.heappush(longest, (middle - stop, middle, stop))
    return list(islice(cycle(sorted((start, stop) for _, start, stop in longest)), wanted))
