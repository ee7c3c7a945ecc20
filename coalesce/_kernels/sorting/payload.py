"""Lets a column of values travel inside the words, which saves a random gather after the sort."""

from typing import Any

import numpy as np

from coalesce._common.types import Array
from coalesce._kernels import rows
from coalesce._kernels.runtime import threads
from coalesce._kernels.runtime.jit import kernel
from coalesce._kernels.sorting import buckets, sampling
from coalesce._kernels.tuning import Tuning

BITS = 32
LOW_HALF = 0 if np.little_endian else 1
"""Which of a word's two halves in memory holds the value."""


def carried_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """Return the four-byte dtype that values of `dtype` travel as."""
    return dtype if dtype.itemsize == 4 else np.dtype("f4" if dtype.kind == "f" else "i4")


def can_carry(values: Array, tuning: Tuning) -> bool:
    """Return whether a column has four bytes a row, or seems to lose nothing in four."""
    if values.itemsize == 4 or len(values) < tuning.min_converted_rows:
        return values.itemsize == 4
    sample = values[sampling.positions(len(values), tuning)].ravel()
    return bool(_convert(sample, np.empty(len(sample), carried_dtype(values.dtype))))


def partition(
    coords: Array, histogram: buckets.BucketHistogram, values: Array, tuning: Tuning
) -> buckets.Buckets | None:
    """Bucket the rows with their values; `None` if one of those does not fit after all."""
    column = carried = rows.as_matrix(values, tuning).ravel()
    if column.itemsize != 4:
        carried = np.empty(len(column), carried_dtype(column.dtype))
        parts = [slice(*span) for span in threads.spans(len(column), tuning)]
        if not all(threads.run(lambda part: _convert(column[part], carried[part]), parts)):
            return None
    return buckets.partition(coords, histogram, BITS, tuning, carried.view(np.uint32))


@kernel
def _convert(values: Array, out: Array) -> bool:
    is_exact = True
    for row in range(len(values)):
        out[row] = converted = out.dtype.type(values[row])
        is_exact &= converted == values[row]
    return is_exact
