"""Merges few rows with one carried column by calling the kernels directly.

At this size, choosing a strategy and planning tasks take as long as the kernels do.
"""

import numpy as np

from coalesce._common import reductions as _reductions
from coalesce._common.types import Array
from coalesce._kernels import rows
from coalesce._kernels.folds import loops as folds
from coalesce._kernels.sorting import buckets, keys, radix
from coalesce._kernels.sorting.buckets import CARRIED_BITS

# With more rows, the overhead is slight and other strategies start to pay.
MAX_ROWS = 1 << 13
_CARRIED_DTYPES = (np.dtype(np.float32), np.dtype(np.int32))
_MAX_KEY_BITS = buckets.key_capacity(MAX_ROWS, CARRIED_BITS)


def coalesce(
    coords: Array, values: Array, reduce: str, order: rows.Order
) -> tuple[Array, Array] | None:
    """Return the distinct rows of non-empty `coords` and the reduced values, if this applies."""
    size, dtype = len(coords), values.dtype
    if size > MAX_ROWS or values.size != size or dtype not in _CARRIED_DTYPES:
        return None
    if reduce not in folds.FOLDS or (reduce == "mean" and dtype.kind != "f"):
        return None
    lows, widths, bits = keys.enclose([keys.find_bounds(coords, 0, size)])
    if bits > _MAX_KEY_BITS:
        return None

    words, edges = np.empty(size, np.int64), np.zeros(2, np.int64)
    payload = values.ravel().view(np.uint32)
    # The bucket's cursor ends up as its upper edge.
    keys.fill_buckets(coords, 0, size, lows, widths, bits, CARRIED_BITS, payload, edges[1:], words)
    found = radix.sort_buckets(words, edges, 0, 1, CARRIED_BITS, bits, size)
    distinct = np.empty((found, coords.shape[1]), coords.dtype, order)
    keys.unpack_buckets(words, edges, 0, 1, 0, lows, widths, bits, CARRIED_BITS, distinct)
    out = np.empty(found, _reductions.result_dtype(dtype, reduce))
    fold, nan = folds.column_folder(dtype, reduce, carried=True)
    fold(words, 0, size, 0, 0, words.view(dtype), nan, out)
    return distinct, out if values.ndim == 1 else out.reshape(-1, *values.shape[1:])
