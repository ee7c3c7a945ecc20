"""Type aliases that need no torch."""

from typing import Any, Literal

from numpy.typing import NDArray

Array = NDArray[Any]
Order = Literal["C", "F"]
"""Whether a matrix lies in memory row by row, or column by column."""
