"""Sums a column straight into one small table with a slot per key, moving no row."""

import numpy as np
from numpy import uint64

from coalesce._common import reductions as _reductions
from coalesce._common.types import Array
from coalesce._kernels import rows
from coalesce._kernels.runtime import threads
from coalesce._kernels.runtime.intrinsics import assume, read_ahead
from coalesce._kernels.runtime.jit import kernel
from coalesce._kernels.sorting import keys
from coalesce._kernels.sorting.keys import PerColumn
from coalesce._kernels.sorting.runs import HEAD

# A larger table leaves the cache.
MAX_KEY_BITS = 16
# Additions keep their order on one thread only, which many threads with buckets can overtake.
_MAX_IDLE_THREADS = 3


def pays(size: int, key_bits: int) -> bool:
    """Return whether `size` rows with keys this narrow are best summed in one table."""
    if key_bits > MAX_KEY_BITS or 1 << key_bits > size:
        return False
    return min(threads.thread_count(), threads.task_count(size)) - 1 <= _MAX_IDLE_THREADS


def sum_column(
    coords: Array, layout: keys.Layout, values: Array, order: rows.Order
) -> tuple[Array, Array] | None:
    """Return the distinct rows and their sums; `None` unless kernels can read these values."""
    if values.dtype.char not in "?bhilqBHILQfd" or not values.dtype.isnative:
        return None
    lows, widths, bits = layout
    # Adding to -0.0 changes no float, so the bits are those that sorting gives.
    totals = np.full(1 << bits, -0.0, np.float64 if values.dtype.kind == "f" else np.int64)
    is_used = np.zeros(1 << bits, np.bool_)
    _add(coords, lows, widths, rows.as_matrix(values).ravel(), totals, is_used)
    used = np.flatnonzero(is_used)
    distinct = np.empty((len(used), coords.shape[1]), coords.dtype, order)
    edges = np.array((0, len(used)))
    keys.unpack_buckets(used | HEAD, edges, 0, 1, 0, lows, widths, bits, 0, distinct)
    sums = totals[used]
    if values.dtype.kind == "f":
        sums[np.isnan(sums)] = np.nan
    dtype = _reductions.result_dtype(values.dtype, "sum")
    return distinct, rows.cast(sums, dtype).reshape(-1, *values.shape[1:])


@kernel
def _add(
    coords: Array, lows: PerColumn, widths: PerColumn, values: Array, totals: Array, is_used: Array
) -> None:
    assume(coords.shape[1] == len(lows))
    for row in range(len(values)):
        read_ahead(coords, row)
        key = uint64(0)
        for column in range(len(lows)):
            offset = uint64(coords[row, column]) - uint64(lows[column])
            key = (key << uint64(widths[column])) | offset
        totals[key] += totals.dtype.type(values[row])
        is_used[key] = True
