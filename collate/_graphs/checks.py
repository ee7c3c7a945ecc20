"""Notices graphs whose dicts or tensors were edited after they were built.

The tests here are quick, and say only whether a rule is broken. `Graph` itself then says which.
"""

from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from coalesce import EdgeSet, Graph, NodeSet
from coalesce._torch.arrays import as_list, per_row
from coalesce._torch.private import is_wrapped


def check_whole(graph: Graph, name: str = "graph") -> None:
    """Check a graph as its constructor did."""
    try:
        Graph(graph.nodes, graph.edges, graph.context, graph.num_components)
    except (TypeError, ValueError) as error:
        raise type(error)(f"{name}: {error}") from None


def refuse(graphs: Sequence[Graph]) -> NoReturn:
    """Name the first graph that breaks a rule."""
    for number, graph in enumerate(graphs):
        check_whole(graph, f"graphs[{number}]")
    raise ValueError("the graphs changed while they were being batched")


def have_rows(features: Sequence[Any], rows: list[int]) -> bool:
    """Return whether each feature has its number of rows."""
    try:
        return [feature.shape[0] for feature in features] == rows
    except (AttributeError, IndexError):
        is_sized = all([isinstance(one, list) or getattr(one, "ndim", 0) for one in features])
        return is_sized and [len(feature) for feature in features] == rows


def checked_sizes(graph: Graph, name: str) -> list[list[int]]:
    """Return the sizes of the node sets and then of the edge sets, if the features fit them."""
    sets: list[NodeSet | EdgeSet] = [*graph.nodes.values(), *graph.edges.values()]
    found = []
    for items in sets:
        found.append(sizes := as_list(items.sizes))
        total, features = sum(sizes), list(items.features.values())
        if (
            len(sizes) != graph.num_components
            or min(sizes, default=0) < 0
            or items.total_size != total
            or not have_rows(features, [total] * len(features))
        ):
            check_whole(graph, name)
    if not have_rows(list(graph.context.values()), [graph.num_components] * len(graph.context)):
        check_whole(graph, name)
    return found


def repeated(
    numbers: NDArray[np.int64], lengths: NDArray[np.int64], device: torch.device
) -> Tensor:
    """Repeat along the last axis. An accelerator is sent only a number for each graph."""
    if device.type == "cpu":
        return torch.from_numpy(numbers.repeat(lengths, axis=-1))
    few, times = (torch.from_numpy(one).to(device) for one in (numbers, lengths))
    return few.repeat_interleave(times, dim=-1, output_size=int(lengths.sum()))


def ids_stay_within(
    ids: Tensor, lengths: NDArray[np.int64], counts: NDArray[np.int64], *, sentinels: bool
) -> bool:
    """Return whether each graph's `lengths` rows of `ids` are below its count of nodes.

    On an accelerator, `counts` may have a row for each row of an edge index.
    """
    if not ids.numel() or torch.compiler.is_compiling() or is_wrapped(ids):
        return True
    if not ids.is_cpu:
        bounds = repeated(counts, lengths, ids.device)
        fits = ids < (bounds if counts.ndim > 1 else per_row(bounds, ids))
        return bool((fits if sentinels else fits & (ids >= 0)).all())
    try:
        array = ids.numpy()
    except RuntimeError:
        # Under `torch.func`, the numbers cannot be read.
        return True
    filled = lengths > 0
    highs = np.maximum.reduceat(array, (lengths.cumsum() - lengths)[filled])
    return bool((counts[filled] > highs.T).all() and (sentinels or array.min() >= 0))
