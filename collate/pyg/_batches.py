"""Forms batches that fit fixed sizes, and finds such sizes."""

import os
from collections.abc import Iterator, Sized
from contextlib import contextmanager
from copy import copy
from typing import Any

import numpy as np
import torch
from torch.utils.data import BatchSampler, DistributedSampler, RandomSampler, SequentialSampler

from coalesce._common.types import Array
from collate._graphs.budgets import with_room
from collate._graphs.constraints import Budget, SizeConstraints
from collate._graphs.measuring import SizeTable
from collate._graphs.sampling import BudgetBatchSampler
from collate.pyg._picking import Indices

# Room beyond the mean batch, in standard deviations. The few that exceed the first are mended.
_NARROW_MARGIN, _WIDE_MARGIN = 2, 6
_BATCHES_THAT_EVEN_OUT = 16


class Batches(BatchSampler):
    """Torch's batches. Given `limits`, one that is too large swaps graphs with others.

    Their number and length never change, as ranks and frameworks expect.
    """

    limits: tuple[Array, Array] | None = None
    """Each graph's totals, and the most that a batch may have."""

    def __iter__(self) -> Iterator[list[int]]:
        batches: Any = super().__iter__()
        if self.limits and (batches := [*map(np.array, batches)]):
            batches = (one.tolist() for one in _mended(batches, *self.limits))
        yield from map(Indices, batches)


def _mended(batches: list[Array], totals: Array, limits: Array) -> list[Array]:
    sums, scale = np.array([totals[one].sum(axis=0) for one in batches]), limits.clip(1)
    for full in np.flatnonzero((sums > limits).any(axis=1)):
        for roomy in (sums / scale)[:, 1:].max(axis=1).argsort():
            one, other = batches[full], batches[roomy]
            for _ in one:
                column = ((sums[full] - limits) / scale).argmax()
                small = totals[other, column].argmin()
                gains = totals[one] - totals[other[small]]
                gain = gains[:, column] * (sums[roomy] + gains <= limits).all(axis=1)
                if (sums[full] <= limits).all() or gain[large := gain.argmax()] <= 0:
                    break
                one[large], other[small] = other[small], one[large]
                sums[full], sums[roomy] = sums[full] - gains[large], sums[roomy] + gains[large]
            if (sums[full] <= limits).all():
                break

    def halved_until_fit(batch: Array) -> list[Array]:
        if len(batch) == 1 or (totals[batch].sum(axis=0) <= limits).all():
            return [batch]
        return [part for half in np.array_split(batch, 2) for part in halved_until_fit(half)]

    # Where no swap helps, one more batch is better than a lost graph.
    fit = np.all(sums <= limits, axis=1).tolist()
    return [
        part
        for one, fits in zip(batches, fit, strict=True)
        for part in ([one] if fits else halved_until_fit(one))
    ]


def find_needs(table: SizeTable, batches: Any, *, sizes_vary: bool) -> Array:
    """Return the totals of real items that `batches` need room for."""
    totals, sampler = table.totals, getattr(batches, "sampler", None)
    is_ours, drawn = isinstance(batches, Batches), _draw(batches)
    count = max(map(len, drawn), default=0) or getattr(batches, "batch_size", 0)
    if not count:
        raise ValueError("pad=True needs a batch_sampler that it can go through twice; pass sizes")
    met = totals[np.concatenate(drawn)] if drawn else totals
    largest = totals.max(axis=0)
    # With several processes, accelerate fills up the last batches itself.
    is_mended = is_ours and not sizes_vary and int(os.environ.get("WORLD_SIZE", 1)) == 1
    # A few batches of a part of the data set may all be large, so that no swap helps.
    is_narrow = (
        is_mended
        and isinstance(sampler, Sized)
        and (
            len(batches) >= _BATCHES_THAT_EVEN_OUT
            or (_is_plain(sampler) and len(sampler) == len(totals))
        )
    )
    spread = np.maximum(met.std(axis=0), totals.std(axis=0))
    margin = (_NARROW_MARGIN if is_narrow else _WIDE_MARGIN) * spread * (count - 1) ** 0.5
    needs = np.ceil(largest + (count - 1) * met.mean(axis=0) + margin).astype(np.int64)
    if sizes_vary:
        needs[1:] += largest[1:]
    elif is_mended and _is_plain(sampler):
        needs = np.minimum(needs, np.sort(totals, axis=0)[-count:].sum(axis=0))
    else:
        needs = np.minimum(needs, count * largest)
    if lengths := [*map(len, drawn[:-1])]:
        # A sampler that fills a budget takes more graphs when it meets small ones.
        needs[0] += np.ceil(_WIDE_MARGIN * np.std(lengths))
    most: Array = np.max([needs, *(totals[one].sum(axis=0) for one in drawn)], axis=0)
    return most


def _is_plain(sampler: Any) -> bool:
    """Return whether it gives each graph once, in order or shuffled."""
    if type(sampler) is RandomSampler:
        return not sampler.replacement and len(sampler) == len(sampler.data_source)
    return type(sampler) in (SequentialSampler, DistributedSampler)


def _is_shuffled(sampler: Any) -> bool:
    return type(sampler) is RandomSampler or getattr(sampler, "shuffle", False)


def _draw(batches: Any) -> list[Array]:
    """Return an epoch's batches, unless they are mere chance. An order that is kept must fit."""
    sampler: Any = batches.sampler if isinstance(batches, Batches) else None
    is_read_once = any(
        isinstance(one, Iterator) and not isinstance(one, Sized) for one in (batches, sampler)
    )
    if is_read_once or (_is_plain(sampler) and _is_shuffled(sampler)):
        return []
    epochs: list[Any] = [batches]
    if type(sampler) is DistributedSampler:
        # All ranks must come to the same sizes.
        epochs = [
            BatchSampler(copy(sampler), batches.batch_size, False)
            for _ in range(sampler.num_replicas)
        ]
        for rank, one in enumerate(epochs):
            one.sampler.rank = rank
    with _keeping_random_states(batches, getattr(batches, "sampler", None)):
        return [np.array([*map(int, one)], np.int64) for epoch in epochs for one in epoch]


@contextmanager
def _keeping_random_states(*samplers: Any) -> Iterator[None]:
    """The first epoch must have the order that it has without padding."""
    generators = [torch.default_generator, *(getattr(one, "generator", None) for one in samplers)]
    states = {one: one.get_state() for one in generators if isinstance(one, torch.Generator)}
    yield
    for generator, state in states.items():
        generator.set_state(state)


def plan(
    table: SizeTable, batches: Any, pad: SizeConstraints | bool, *, sizes_vary: bool
) -> tuple[SizeConstraints, Any]:
    """Return the sizes to pad to, and the batch sampler that keeps within them."""
    if pad is True and isinstance(batches, BudgetBatchSampler):
        return batches._sizes, batches
    if isinstance(pad, SizeConstraints) and not isinstance(batches, Batches):
        return pad, batches
    needs = find_needs(table, batches, sizes_vary=sizes_vary)
    sizes = pad if isinstance(pad, SizeConstraints) else with_room(table, needs, {})
    if not isinstance(batches, Batches):
        return sizes, batches
    Budget(table.schema, sizes, strict=False)
    limits, least = _limits(table, sizes), [*sizes.min_nodes_per_component.values()]
    if (needs <= limits).all() and not any(least):
        vars(batches)["limits"] = table.totals, limits
        return sizes, batches
    if not _is_plain(sampler := batches.sampler):
        raise ValueError(
            f"{batches.batch_size} graphs may not fit the sizes of pad, and with a "
            f"{type(sampler).__name__}, a batch cannot have fewer; lower batch_size, or pass "
            "pad=True"
        )
    return sizes, _Budgeted(table, sizes, sampler, batches.batch_size)


def _limits(table: SizeTable, sizes: SizeConstraints) -> Array:
    """What is left for real items, beside a fake graph with two nodes of each set."""
    nodes = [sizes.total_num_nodes[name] - 2 for name in table.schema.nodes]
    edges = [sizes.total_num_edges[name] for name in table.schema.endpoints]
    return np.array([sizes.total_num_components - 1, *nodes, *edges])


class _Budgeted:
    """Batches of as many graphs as fit, in the place of those of one of torch's samplers."""

    def __init__(self, table: SizeTable, sizes: SizeConstraints, sampler: Any, most: int) -> None:
        self.sampler, self._epoch = sampler, 0
        nodes, edges, _ = table.schema
        # The fake graphs beyond those that are planned for need their nodes too.
        spare = max(sizes.total_num_components - most - 1, 0)
        least = {name: sizes.min_nodes_per_component.get(name, 0) for name in nodes}
        own = SizeConstraints(
            sizes.total_num_components - spare,
            {name: max(sizes.total_num_nodes[name] - spare * least[name], 0) for name in nodes},
            {name: sizes.total_num_edges[name] for name in edges},
            least,
        )
        options: dict[str, Any] = {"shuffle": _is_shuffled(sampler)}
        if type(sampler) is DistributedSampler:
            options |= {
                "seed": sampler.seed,
                "rank": sampler.rank,
                "world_size": sampler.num_replicas,
            }
        elif options["shuffle"]:
            options["seed"] = int(torch.randint(2**62, (), generator=sampler.generator))
        self._batches = BudgetBatchSampler(table, own, **options)

    def _following(self) -> BudgetBatchSampler:
        if (epoch := getattr(self.sampler, "epoch", 0)) != self._epoch:
            self._epoch = epoch
            self._batches.set_epoch(epoch)
        return self._batches

    def __len__(self) -> int:
        return len(self._following())

    def __iter__(self) -> Iterator[list[int]]:
        yield from map(Indices, self._following())
