"""Type aliases that need no torch."""

from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]
