"""Walks the lists, tuples and dicts that `values` may be."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from coalesce._common.reductions import Reduce, Reduction, find_reduction

Values = TypeVar("Values")
"""An array, or a list, tuple or dict of them. Results have the same kinds and structure."""


@dataclass(slots=True)
class Leaf:
    """One array of `values`, with its name for errors and its reduction."""

    name: str
    array: Any
    reduction: Reduction


def flatten(values: Any, reduce: Reduce = "first", name: str = "values") -> list[Leaf]:
    """List the arrays in `values`, checking every name in `reduce`."""
    parts: list[tuple[Any, Any, Reduce]]
    if isinstance(reduce, str) or not isinstance(reduce, Mapping):
        reduction = find_reduction(reduce)
        if hasattr(values, "ndim"):
            return [Leaf(name, values, reduction)]
        if values is None:
            return []
        if isinstance(values, Mapping):
            parts = [(key, item, reduce) for key, item in values.items()]
        elif isinstance(values, (list, tuple)):
            parts = [(key, item, reduce) for key, item in enumerate(values)]
        else:
            return [Leaf(name, values, reduction)]
    elif not isinstance(values, Mapping):
        raise TypeError(f"reduce is a dict, so {name} must be one too; got {type(values).__name__}")
    elif set(reduce) != set(values):
        raise ValueError(
            f"reduce has the keys {list(reduce)}; it needs those of {name}, {list(values)}"
        )
    else:
        parts = [(key, item, reduce[key]) for key, item in values.items()]
    return [leaf for key, item, how in parts for leaf in flatten(item, how, f"{name}[{key!r}]")]


def rebuild(values: Any, arrays: Iterator[Any]) -> Any:
    """Return the structure of `values` with `arrays` for its leaves."""
    if hasattr(values, "ndim"):
        return next(arrays)
    if values is None:
        return None
    if isinstance(values, Mapping):
        return {key: rebuild(item, arrays) for key, item in values.items()}
    items = [rebuild(item, arrays) for item in values]
    return type(values)(*items) if hasattr(values, "_fields") else type(values)(items)
