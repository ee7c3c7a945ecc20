"""What the readers of binned matrices have in common."""

import errno
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, Protocol

import numpy as np

from coalesce._common.types import Array
from coalesce.hic._bins import Bins
from coalesce.hic._read.text.spans import whole_if_possible
from coalesce.hic._records import MAX_TOTAL, Annotations

StoredPixels = tuple[list[Array], Array]
"""Two columns of bin ids and one of counts, as a file has them."""
_NOT_THE_FILES_FAULT = (errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.EACCES, errno.ENOENT)


class Resolutions(NamedTuple):
    """What a file of several resolutions holds."""

    sizes: list[int]
    are_factors: bool = False
    """Whether its bins are uneven, so that a size counts finest bins and not base pairs."""


class Matrix(Protocol):
    """One binned matrix in a file. It can be pickled, to be read in another process."""

    name: str
    path: str
    bins: Bins
    is_square: bool
    """Whether the file says that it stores both triangles."""

    def annotations(self, *, with_weights: bool = True) -> Annotations:
        """Return the file's attributes and balancing weights."""

    def other_pixel_columns(self) -> list[str]:
        """Return the columns beside ids and counts, which are not read."""

    def parts(self) -> list[Any]:
        """Return parts of the matrix that can be read independently."""

    def read(self, parts: Sequence[Any]) -> Iterator[StoredPixels]:
        """Yield the pixels of `parts`."""


def as_counts(values: Array) -> Array:
    """Return whole floats as integers, unless some are negative."""
    if values.dtype.kind == "f":
        return values.astype(float) if (values < 0).any() else whole_if_possible(values)
    if values.dtype == np.uint64 and values.max(initial=0) > MAX_TOTAL:
        raise ValueError(f"a count of {values.max()} is beyond the limit of 2**63 - 1")
    return values if values.dtype.kind == "i" else values.astype(np.int64)


def stored_pixels(one: Array, other: Array, counts: Array) -> StoredPixels:
    """Return a file's columns, with the ids in 64 bits."""
    ids = [one.astype(np.int64, copy=False), other.astype(np.int64, copy=False)]
    return ids, as_counts(counts)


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
        if (number := getattr(error, "errno", None)) in _NOT_THE_FILES_FAULT:
            raise OSError(number, os.strerror(number), name) from None
        reason = str(error).strip("'\"").partition("\n")[0]
        raise OSError(
            f"{name} is not a readable {kind} file ({reason}); fetch or write it again"
        ) from None
