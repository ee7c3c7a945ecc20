"""Finds size constraints that suit a data set."""

from bisect import bisect_left
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from coalesce._common.pickling import public
from collate._graphs.constraints import SizeConstraints
from collate._graphs.measuring import SizeTable
from collate._graphs.store import size_table

_CANDIDATES = 1000


@public("collate")
def find_tight_size_constraints(
    graphs: Iterable[Any],
    *,
    batch_size: int | None = None,
    min_nodes_per_component: Mapping[str, int] | None = None,
) -> SizeConstraints:
    """Find totals that any `batch_size` of `graphs` can be padded to.

    Args:
        graphs: The data set, or a store. Its graphs may be PyG's.
        batch_size: The graphs in a batch; by default, one.
        min_nodes_per_component: For some node sets, the nodes that every component must have.

    Returns:
        Totals that reserve one fake component, and a fake node in each node set that has edges;
        for PyG's graphs, two in every set.

    Raises:
        ValueError: There is no graph, the graphs differ in their sets, or an option is out of
            range.

    Example:
        >>> graph = Graph.from_edges(torch.tensor([[0, 1], [1, 2]]))
        >>> sizes = find_tight_size_constraints([graph], batch_size=10)
        >>> sizes.total_num_components, sizes.total_num_nodes, sizes.total_num_edges
        (11, {'nodes': 31}, {'edges': 20})
    """
    count = 1 if batch_size is None else _positive(batch_size, "batch_size")
    table, minima = size_table(graphs), dict(min_nodes_per_component or {})
    return with_room(table, _needs(table, minima).max(axis=0) * count, minima)


@public("collate")
def learn_size_constraints(
    graphs: Iterable[Any],
    batch_size: int,
    *,
    success_ratio: float = 1.0,
    sample_size: int = 100_000,
    seed: int = 0,
    min_nodes_per_component: Mapping[str, int] | None = None,
) -> SizeConstraints:
    """Return totals that about `success_ratio` of random batches can be padded to.

    It draws `sample_size` batches from the first `sample_size` graphs, and tightens each total in
    proportion to how much it varies. Some batches will not fit, so use the result with
    `BudgetBatchSampler` or `dynamic_batch`, or skip those batches in training.

    Args:
        graphs: The data set, or a store. Its graphs may be PyG's.
        batch_size: The graphs in a batch.
        success_ratio: The share of batches that should fit.
        sample_size: How many graphs to look at, and how many batches to draw.
        seed: Seeds the draws.
        min_nodes_per_component: For some node sets, the nodes that every component must have.

    Returns:
        Totals with the room that `find_tight_size_constraints` reserves.

    Raises:
        ValueError: There is no graph, the graphs differ in their sets, or an option is out of
            range.

    Example:
        >>> graph = Graph.from_edges(torch.tensor([[0], [1]]))
        >>> learn_size_constraints([graph], 10, success_ratio=0.9).total_num_nodes
        {'nodes': 21}
    """
    _positive(batch_size, "batch_size")
    _positive(sample_size, "sample_size")
    if not 0 <= success_ratio <= 1:
        raise ValueError(f"success_ratio must be from 0 to 1; got {success_ratio}")
    table, minima = size_table(graphs, sample_size), dict(min_nodes_per_component or {})
    needs, rng = _needs(table, minima), np.random.default_rng(seed)
    batches = np.zeros((sample_size, needs.shape[1]), np.int64)
    for _ in range(batch_size):
        batches += needs.take(rng.integers(len(needs), size=sample_size), axis=0)

    descending, spread = np.sort(batches, axis=0)[::-1], batches.std(axis=0)
    weights = spread / (spread.max() or 1)

    def candidate(step: int) -> NDArray[np.int64]:
        ranks = (weights * step * sample_size / _CANDIDATES).astype(np.int64)
        return np.take_along_axis(descending, ranks[None], axis=0).ravel()

    def is_too_tight(step: int) -> bool:
        return bool((batches <= candidate(step)).all(axis=1).mean() < success_ratio)

    tightest = bisect_left(range(_CANDIDATES), True, key=is_too_tight) - 1
    return with_room(table, candidate(tightest), minima)


def _positive(number: int, name: str) -> int:
    if not isinstance(number, (int, np.integer)) or number < 1:
        raise ValueError(f"{name} must be a positive integer; got {number!r}")
    return number


def _reserved(table: SizeTable, minima: Mapping[str, int]) -> list[int]:
    """Per node set, the nodes that every component takes up, real or fake."""
    if unknown := [name for name in minima if name not in table.schema.nodes]:
        raise ValueError(f"min_nodes_per_component names the unknown set {unknown[0]!r}")
    wanted = [minima.get(name, 0) for name in table.schema.nodes]
    # Where a real component is too small, no totals help, so none are raised for it.
    return [
        least * bool(least <= low)
        for least, low in zip(wanted, table.smallest.min(axis=0), strict=True)
    ]


def _needs(table: SizeTable, minima: Mapping[str, int]) -> NDArray[np.int64]:
    """Each graph's totals, less the nodes that are reserved for its components anyway."""
    needs = table.totals.copy()
    for column, reserved in enumerate(_reserved(table, minima), start=1):
        needs[:, column] -= reserved * needs[:, 0]
    return needs


def with_room(
    table: SizeTable, needs: NDArray[np.int64], minima: dict[str, int]
) -> SizeConstraints:
    """Return sizes for real items of these totals, and for the fake ones that padding needs."""
    components, *totals = needs.tolist()
    names, endpoints, needs_fakes = table.schema
    linked = {end for ends in endpoints.values() for end in ends}
    # Between two fake nodes, fake edges need not be self-loops.
    spare = {name: 2 if needs_fakes else int(name in linked) for name in names}
    nodes = {
        name: total + components * reserved + max(minima.get(name, 0), spare[name])
        for name, total, reserved in zip(names, totals, _reserved(table, minima), strict=False)
    }
    edges = dict(zip(endpoints, totals[len(nodes) :], strict=True))
    return SizeConstraints(components + 1, nodes, edges, minima)
