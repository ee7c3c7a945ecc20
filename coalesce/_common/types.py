"""Type aliases that need no torch."""

import os
from typing import Any, Literal

from numpy.typing import NDArray

Array = NDArray[Any]
Order = Literal["C", "F"]
"""Whether a matrix lies in memory row by row, or column by column."""
Path = str | os.PathLike[str]
