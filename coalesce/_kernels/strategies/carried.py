"""Lets one column of values travel inside the words, which saves a random gather."""

import numpy as np

from coalesce._common import reductions as _reductions
from coalesce._common.types import Array
from coalesce._kernels import rows
from coalesce._kernels.folds import loops as folds
from coalesce._kernels.runtime import threads
from coalesce._kernels.runtime.jit import kernel
from coalesce._kernels.sorting import buckets, sort
from coalesce._kernels.strategies import table as tables

# With fewer rows, values are gathered from the cache, and converting them would not pay.
MIN_CONVERTED_ROWS = 1 << 18
_PROBED_ROWS = 64


def coalesce(
    coords: Array, census: buckets.Census, values: Array, reduce: str, order: rows.Order
) -> tuple[Array, Array] | None:
    """Return the distinct rows and the reduced values; `None` if they cannot be carried."""
    size, bits = len(coords), census.layout.bits
    if bits > buckets.key_capacity(size, buckets.CARRIED_BITS):
        return None
    if (payload := _as_payload(values, reduce)) is None:
        return None
    kind = payload.dtype
    packed = buckets.partition(coords, census, buckets.CARRIED_BITS, payload.view(np.uint32))
    del payload
    dtype = _reductions.result_dtype(values.dtype, reduce)
    usable = kind if dtype.itemsize < kind.itemsize else dtype
    if reduce == "sum" and tables.pays(size, bits):
        distinct, out = tables.sum_carried(packed, coords, kind, usable, order)
    else:
        distinct, runs = sort.sort_packed(packed, coords, order)
        out = np.empty(runs.size, usable)
        folds.fold_column(runs, runs.words.view(kind), reduce, out, carried=True)
    return distinct, rows.cast(out, dtype).reshape(-1, *values.shape[1:])


def _as_payload(values: Array, reduce: str) -> Array | None:
    """Return `values` as a column of four-byte numbers, if that loses nothing."""
    dtype = values.dtype
    if values.size != len(values) or dtype.kind not in "biuf" or not dtype.isnative:
        return None
    if reduce not in folds.FOLDS or (reduce == "mean" and dtype.kind != "f") or dtype.itemsize > 8:
        return None
    if dtype.itemsize == 4:
        return rows.as_matrix(values).ravel()
    if len(values) < MIN_CONVERTED_ROWS:
        return None
    narrow = np.dtype(np.float32 if dtype.kind == "f" else np.int32)
    if dtype.itemsize < 4:
        return rows.copy(values, narrow).ravel()
    column, out = rows.as_matrix(values).ravel(), np.empty(len(values), narrow)
    if _narrow(column[:_PROBED_ROWS], out) and all(
        threads.run(
            lambda span: _narrow(column[slice(*span)], out[slice(*span)]), threads.spans(len(out))
        )
    ):
        return out
    return None


@kernel
def _narrow(values: Array, out: Array) -> bool:
    is_exact = True
    for row in range(len(values)):
        narrowed = out.dtype.type(values[row])
        out[row] = narrowed
        is_exact &= narrowed == values[row]
    return is_exact
