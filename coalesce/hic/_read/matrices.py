"""What the readers of binned matrices have in common."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Protocol

from coalesce._common.types import Array
from coalesce.hic._bins import Bins

StoredPixels = tuple[list[Array], Array]
"""Two columns of bin ids and one of counts, as a file has them."""


class Matrix(Protocol):
    """One binned matrix in a file. It can be pickled, to be read in another process."""

    name: str
    path: str
    bins: Bins
    is_square: bool
    """Whether the file says that it stores both triangles."""

    def weights(self) -> dict[str, Array]:
        """Return the balancing weights, each to be applied as `is_divisive` says of its name."""

    def parts(self) -> list[Any]:
        """Return parts of the matrix that can be read independently."""

    def read(self, parts: Sequence[Any]) -> Iterator[StoredPixels]:
        """Yield the pixels of `parts`."""


def choose_resolution(name: str, stored: Sequence[int], wanted: int | None) -> int:
    """Return the coarsest stored resolution that can give the wanted one."""
    listed = ", ".join(map(str, sorted(stored)))
    if wanted is None and len(stored) > 1:
        raise ValueError(f"{name} has the resolutions {listed}; choose with --bin-size")
    if usable := [size for size in stored if wanted is None or wanted % size == 0]:
        return max(usable)
    raise ValueError(
        f"{name} cannot give a bin size of {wanted}; use a multiple of what it stores: {listed}"
    )


@contextmanager
def explaining(name: str, kind: str, *errors: type[Exception]) -> Iterator[None]:
    """Turn a library's complaint about a file into one line that names the file."""
    caught: tuple[type[Exception], ...] = (OSError, RuntimeError, *errors)
    try:
        yield
    except caught as error:
        reason = str(error).strip("'\"").splitlines()[0]
        raise OSError(
            f"{name} is not a readable {kind} file ({reason}); fetch or write it again"
        ) from None
