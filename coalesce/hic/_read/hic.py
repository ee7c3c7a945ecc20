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
from coalesce.hic._bins import Bins
from coalesce.hic._read.matrices import StoredPixels, choose_resolution, explaining, stored_pixels
from coalesce.hic._records import ASSEMBLY, Annotations, Weight, names_assembly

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


def read_contents(path: str, helper: HicHelper) -> tuple[list[int], dict[str, int], str]:
    """Return a file's resolutions, its chromosomes and its assembly."""
    check_installed("hictkpy", "hic")
    with explaining(path, ".hic", EOFError, pickle.UnpicklingError):
        ((sizes, chromsizes, assembly),) = helper.ask("contents", os.path.abspath(path), 0, [])
    return sorted(sizes), chromsizes, assembly


class Hic:
    """One resolution of a `.hic` file."""

    is_square = False

    def __init__(self, path: str, bin_size: int | None, helper: HicHelper) -> None:
        self.name, self.path = path, os.path.abspath(path)
        self._helper: HicHelper | None = helper
        stored, chromsizes, self._assembly = read_contents(path, helper)
        self._resolution = choose_resolution(path, stored, bin_size)
        self.bins = Bins(chromsizes, self._resolution)

    def __getstate__(self) -> dict[str, Any]:
        # A Dask task asks one question, of a helper of its own.
        return {**vars(self), "_helper": None}

    def _ask(self, question: str, parts: Sequence[Any] = ()) -> Iterator[Any]:
        with ExitStack() as stack, explaining(self.name, ".hic", EOFError, pickle.UnpicklingError):
            helper = self._helper or stack.enter_context(closing(HicHelper()))
            yield from helper.ask(question, self.path, self._resolution, list(parts))

    def annotations(self, *, with_weights: bool = True) -> Annotations:
        """Return the assembly and the balancing weights."""
        weights = {
            name: Weight(Weight(np.asarray(column), {"divisive_weights": True}).as_named(name), {})
            for name, column in (self._ask("divisors") if with_weights else ())
        }
        attributes = {ASSEMBLY: self._assembly} if names_assembly(self._assembly) else {}
        return Annotations(weights, attributes)

    def other_pixel_columns(self) -> list[str]:
        """The format has none."""
        return []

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
        yield from (stored_pixels(*columns) for columns in self._ask("pixels", parts))
