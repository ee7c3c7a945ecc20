"""Sorts rows in plain NumPy, for use during a cold start."""

import numpy as np

from coalesce._common.types import Array, Order
from coalesce._kernels.labels import Labels
from coalesce._kernels.runs import row_bits
from coalesce._kernels.tuning import Tuning


def group_rows(coords: Array, tuning: Tuning, order: Order) -> tuple[Array, Labels]:
    """Return the distinct rows of `coords`, and the labels."""
    rows, is_head = _sort(coords) if len(coords) else (np.empty(0, np.int64), np.empty(0, bool))
    first, labels = rows.compress(is_head), np.empty(len(rows), np.uint32)
    is_head[:1] = False
    labels[rows] = is_head.cumsum(dtype=np.uint32)
    distinct = coords.take(first, axis=0) if order == "C" else coords.T.take(first, axis=1).T
    return distinct, Labels(labels, len(first), tuning, first)


def _sort(coords: Array) -> tuple[Array, Array]:
    """Return the rows' numbers in order, and which of them differ from the one before."""
    size, payload_bits = len(coords), row_bits(len(coords))
    bounds = [(int(column.min()), int(column.max())) for column in coords.T]
    widths = [(high - low).bit_length() for low, high in bounds]
    if sum(widths) + payload_bits > 63:
        rows = np.lexsort(coords.T[::-1])
        ordered = coords.take(rows, axis=0)
        return rows, np.concatenate([[True], (ordered[1:] != ordered[:-1]).any(axis=1)])

    # In place, and letting integers wrap, since new memory takes longer than the arithmetic.
    words, spare, origin = np.zeros(size, np.uint64), np.arange(size, dtype=np.uint64), 0
    for column, (low, _), width in zip(coords.T, bounds, widths, strict=True):
        words <<= np.uint64(width)
        np.add(words, column, out=words, dtype=np.uint64, casting="unsafe")
        origin = (origin << width) + low
    words -= np.uint64(origin % (1 << 64))
    words <<= np.uint64(payload_bits)
    words |= spare
    words = words.view(np.int64)
    words.sort()
    keys = np.right_shift(words, payload_bits, out=spare.view(np.int64))
    words &= (1 << payload_bits) - 1
    return words, np.concatenate([[True], keys[1:] != keys[:-1]])
