"""Reads `.hic`, through a helper process. `hictk_script.py` says why."""

import os
import pickle
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from subprocess import DEVNULL, PIPE, Popen
from typing import Any

import numpy as np

from coalesce._common.extras import check_installed
from coalesce._common.types import Array
from coalesce.hic._bins import Bins
from coalesce.hic._read.matrices import StoredPixels, choose_resolution, explaining
from coalesce.hic._read.text.table import whole_if_possible
from coalesce.hic._records import is_divisive

_BAND_BINS = 2048
_SCRIPT = os.path.join(os.path.dirname(__file__), "hictk_script.py")


class HicHelper:
    """One process for all the `.hic` files of a job. It starts at the first question."""

    def __init__(self) -> None:
        self._process: Any = None

    def ask(self, *request: Any) -> Iterator[Any]:
        """Yield the answers to one request."""
        if self._process is None:
            self._process = Popen(
                [sys.executable, _SCRIPT], stdin=PIPE, stdout=PIPE, stderr=DEVNULL
            )
        try:
            pickle.dump(request, self._process.stdin)
            self._process.stdin.flush()
            while (answer := pickle.load(self._process.stdout)) is not None:
                if isinstance(answer, OSError):
                    raise answer
                yield answer
        except BaseException:
            # The answers left would be taken for those of the next request.
            self.close()
            raise

    def close(self) -> None:
        """End the process, if there is one."""
        if process := self._process:
            self._process = None
            with suppress(BrokenPipeError), process:
                process.kill()


class Hic:
    """One resolution of a `.hic` file."""

    is_square = False

    def __init__(self, path: str, bin_size: int | None, helper: HicHelper) -> None:
        self.name, self.path = path, os.path.abspath(path)
        check_installed("hictkpy", "hic")
        self._helper: HicHelper | None = helper
        self._resolution = 0
        ((stored, chromsizes),) = self._ask("contents")
        self._resolution = choose_resolution(path, stored, bin_size)
        self.bins = Bins(chromsizes, self._resolution)

    def __getstate__(self) -> dict[str, Any]:
        # A Dask task asks one question, of a helper of its own.
        return {**vars(self), "_helper": None}

    def _ask(self, question: str, parts: Sequence[Any] = ()) -> Iterator[Any]:
        with ExitStack() as stack, explaining(self.name, ".hic", EOFError, pickle.UnpicklingError):
            helper = self._helper or stack.enter_context(closing(HicHelper()))
            yield from helper.ask(question, self.path, self._resolution, list(parts))

    def weights(self) -> dict[str, Array]:
        """Return the balancing weights, each to be applied as `is_divisive` says of its name."""
        with np.errstate(divide="ignore"):
            return {
                name: column if is_divisive(name) else 1 / column
                for name, column in self._ask("divisors")
            }

    def parts(self) -> list[Any]:
        """Return bands of rows, as `(chromosome number, start, end)`."""
        band = _BAND_BINS * self._resolution
        return [
            (number, start, min(start + band, length))
            for number, length in enumerate(self.bins.chromsizes.values())
            for start in range(0, length, band)
        ]

    def read(self, parts: Sequence[Any]) -> Iterator[StoredPixels]:
        """Yield the pixels of each band, a chromosome at a time."""
        for one, other, counts in self._ask("pixels", parts):
            yield [one.astype(np.int64), other.astype(np.int64)], whole_if_possible(counts)
