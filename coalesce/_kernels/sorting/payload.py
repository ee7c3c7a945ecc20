"""Lets a column of values travel inside the words, which saves a random gather after the sort."""

from typing import Any

import numpy as np

from coalesce._common.types import Array
from coalesce._kernels import rows
from coalesce._kernels.runtime.jit import kernel
from coalesce._kernels.sorting import buckets, keys, sampling
from coalesce._kernels.tuning import Tuning

BITS = 32


def in_words(words: Array, dtype: np.dtype[Any]) -> Array:
    """Return the values of `dtype` that `words` carry, as an `(N, 1)` view."""
    carried = dtype if dtype.itemsize == 4 else np.dtype("f4" if dtype.kind == "f" else "i4")
    return words.view(carried)[int(not np.little_endian) :: 2, None]


def can_carry(values: Array, tuning: Tuning) -> bool:
    """Return whether a column has four bytes a row, or seems to lose nothing in four."""
    if values.itemsize == 4 or len(values) < tuning.min_converted_rows:
        return values.itemsize == 4
    sample = values[sampling.positions(len(values), tuning)].ravel()
    return bool(_all_fit(sample))


def partition(
    coords: Array, histogram: buckets.BucketHistogram, values: Array, tuning: Tuning
) -> buckets.Buckets | None:
    """Bucket the rows with their values; `None` if one of those does not fit after all."""
    column = rows.as_matrix(values, tuning).ravel()
    carried = column.view(np.int32) if column.itemsize == 4 else column
    packed = buckets.partition(coords, histogram, BITS, tuning, carried)
    return packed if packed.is_exact else None


@kernel
def _all_fit(values: Array) -> bool:
    all_fit = True
    for row in range(len(values)):
        all_fit &= keys.as_payload(values, row)[1]
    return all_fit
