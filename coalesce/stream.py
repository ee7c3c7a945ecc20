"""Coalesces more rows than fit in memory."""

import os
from collections.abc import Generator, Iterable
from typing import Any

from coalesce._common.reductions import Reduce
from coalesce._common.types import Array
from coalesce._common.units import parse_bytes
from coalesce._out_of_core.merger import Merger

__all__ = ["coalesce_chunks"]


def coalesce_chunks(
    chunks: Iterable[tuple[Array, Any]],
    *,
    reduce: Reduce = "sum",
    memory: int | str = "1GB",
    tmpdir: str | os.PathLike[str] | None = None,
) -> Generator[tuple[Array, Any], None, None]:
    """Merge the equal rows of all `chunks` within a memory budget.

    Args:
        chunks: NumPy `(coords, values)` as `coalesce` takes them, all of one structure.
        reduce: As for `coalesce`, except `mode`.
        memory: The budget, in bytes or such as `"500MB"`; the chunk being passed in is extra.
            What does not fit is spilled to a nameless file that no exit can leave behind.
        tmpdir: Where to spill; by default, the system's temporary folder.

    Returns:
        Ascending, disjoint `(coords, values)`, the first once all input has been read. Together
        they equal `coalesce` of all the input, up to the rounding of float arithmetic.

    Raises:
        TypeError: A chunk is not a pair of NumPy arrays, or its dtypes cannot join earlier ones.
        ValueError: Shapes do not match, or `reduce` or `memory` is not valid.
        OSError: `tmpdir` is not a folder, or has no room.

    Example:
        >>> chunks = [(np.array([[2], [1]]), np.array([1, 2])), (np.array([[2]]), np.array([4]))]
        >>> [(coords.tolist(), sums.tolist()) for coords, sums in coalesce_chunks(chunks)]
        [([[1], [2]], [2, 5])]
    """
    return Merger(reduce, parse_bytes(memory), tmpdir).merged(chunks)
