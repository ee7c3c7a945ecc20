"""Coalesces Dask DataFrames, on one machine or on a cluster."""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from coalesce._common.checks import check_leaf, check_row_count
from coalesce._common.extras import require
from coalesce._common.reductions import Reduce, Reduction
from coalesce._common.types import Array
from coalesce._common.values import flatten
from coalesce._out_of_core.parts import Part, check_mergeable, finish, partial

__all__ = ["coalesce_frame"]

_SIGN_BIT = np.uint64(1 << 63)


class _Columns(NamedTuple):
    keys: list[Any]
    reductions: dict[Any, Reduction]
    dtypes: dict[Any, np.dtype[Any]]


def coalesce_frame(frame: Any, by: Hashable | Sequence[Hashable], *, reduce: Reduce = "sum") -> Any:
    """Merge the rows of a Dask DataFrame that agree in the columns `by`. Lazy, as Dask is.

    Args:
        frame: Columns of numbers, bools or times. Its index is dropped.
        by: One or more integer columns.
        reduce: As for `coalesce`, except `mode`: one name, or a dict over the other columns.
            `first` and `last` follow the frame's order. NaN propagates, unlike in pandas.

    Returns:
        A Dask DataFrame with as many partitions, the columns `by` first, sorted by them.

    Raises:
        TypeError: `frame` is not a Dask DataFrame, or a column's dtype is not supported.
        ValueError: `by` or `reduce` does not fit the columns; or, once computed, integers are
            missing.

    Example:
        >>> import dask.dataframe as dd
        >>> edges = dd.from_dict({"u": [1, 0, 1], "w": [1, 2, 4]}, npartitions=2)
        >>> coalesce_frame(edges, "u").compute(scheduler="sync").values.tolist()
        [[0, 2], [1, 5]]
    """
    frames = require("dask.dataframe", "dask")
    if not isinstance(frame, frames.DataFrame):
        raise TypeError(f"frame must be a Dask DataFrame; got {type(frame).__name__}")
    columns = _check_columns(frame, list(by) if isinstance(by, (list, tuple)) else [by], reduce)
    shuffle = _load_shuffle()
    delayed = shuffle.dask.delayed
    # Wrapped, or Dask would search its lists and dicts for tasks in every call.
    spec = delayed(columns, traverse=False)
    parts = [delayed(_start)(partition, spec) for partition in frame.to_delayed()]
    merged = shuffle.merge_parts(parts, list(columns.reductions.values()))
    meta = _finish(_start(frame._meta, columns), columns)
    return frames.from_delayed(
        [delayed(_finish)(part, spec) for part in merged], meta, verify_meta=False
    )


def _load_shuffle() -> Any:
    """It needs Dask, and this module must import without it, as `help(coalesce)` does."""
    return require("coalesce._out_of_core.shuffle", "dask")


def _check_columns(frame: Any, keys: list[Any], reduce: Reduce) -> _Columns:
    names = list(frame.columns)
    if len(set(names)) < len(names):
        raise ValueError(f"frame has columns of the same name: {names}")
    if not keys or len(set(keys)) < len(keys) or not set(keys) <= set(names):
        raise ValueError(f"by must name distinct columns among {names}; got {keys}")
    dtypes = {name: getattr(dtype, "numpy_dtype", dtype) for name, dtype in frame.dtypes.items()}
    for name, dtype in dtypes.items():
        kinds, wanted = (
            ("iu", "integers") if name in keys else ("biufcmM", "numbers or plain times")
        )
        if not isinstance(dtype, np.dtype) or dtype.kind not in kinds:
            raise TypeError(
                f"column {name!r} has dtype {frame.dtypes[name]}; it must hold {wanted}"
            )
    values = {name: np.empty(0, dtype) for name, dtype in dtypes.items() if name not in keys}
    leaves = flatten(values, reduce, "frame")
    for leaf in leaves:
        check_leaf(leaf, 0, "key")
        check_mergeable(leaf)
    return _Columns(
        keys, dict(zip(values, (leaf.reduction for leaf in leaves), strict=True)), dtypes
    )


def _column(partition: Any, name: Any, dtype: np.dtype[Any]) -> Array:
    series = partition[name]
    if dtype.kind in "biu" and series.hasnans:
        raise ValueError(f"column {name!r} has missing values; drop or fill them first")
    array: Array = series.to_numpy(dtype)
    return array


def _start(partition: Any, columns: _Columns) -> Part:
    check_row_count(len(partition), "a partition")
    coords = np.empty((len(partition), len(columns.keys)), np.int64, order="F")
    for number, name in enumerate(columns.keys):
        key = _column(partition, name, columns.dtypes[name])
        # Flipping the top bit keeps the order of uint64 among the int64 columns.
        coords[:, number] = key ^ _SIGN_BIT if key.dtype == np.uint64 else key
    states = [
        partial(_column(partition, name, columns.dtypes[name]), reduction)
        for name, reduction in columns.reductions.items()
    ]
    part: Part = _load_shuffle().combine_parts([*columns.reductions.values()], Part(coords, states))
    return part


def _finish(part: Part, columns: _Columns) -> Any:
    data = {}
    for name, key in zip(columns.keys, part.coords.T, strict=True):
        key = key.astype(columns.dtypes[name])
        data[name] = key ^ _SIGN_BIT if key.dtype == np.uint64 else key
    for (name, reduction), state in zip(columns.reductions.items(), part.states, strict=True):
        data[name] = finish(state, reduction, columns.dtypes[name])
    return require("pandas", "dask").DataFrame(data, copy=False)
