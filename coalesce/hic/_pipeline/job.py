"""The one path from any inputs to sorted, merged pixels."""

import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from itertools import chain
from math import isclose
from typing import Any

import numpy as np

from coalesce._common.types import Array
from coalesce._common.units import parse_bytes
from coalesce._kernels.runtime import threads as _threads
from coalesce.hic._bins import Bins
from coalesce.hic._pipeline.binning import Rules
from coalesce.hic._pipeline.genome import Genome, list_names
from coalesce.hic._pipeline.inputs import Advance, Input, MatrixInput, open_inputs
from coalesce.hic._pipeline.tally import Tally
from coalesce.hic._read.text import formats, genome
from coalesce.hic._read.text.lines import STDIN, LineError
from coalesce.hic._write.output import PixelStream
from coalesce.stream import coalesce_chunks

Path = str | os.PathLike[str]


class Job:
    """Opened inputs with checked options, which are those of `read_contacts`."""

    def __init__(
        self,
        paths: Sequence[Path],
        bin_size: int | None,
        chromsizes: Path | Mapping[str, int] | None,
        bins: Path | None,
        format: str | None,
        columns: str | Sequence[int] | None,
        rules: Rules,
    ) -> None:
        self.uris = [os.fspath(path) for path in paths]
        if not self.uris or self.uris.count(STDIN) > 1:
            raise ValueError("give at least one input, and standard input at most once")
        if format not in (None, *formats.FORMATS):
            raise ValueError(
                f"--format must be one of {', '.join(formats.FORMATS)}; got {format!r}"
            )
        bed = None if bins is None else genome.read_bed(os.fspath(bins))
        self.genome, self.rules = Genome(_chromsizes(chromsizes), bed), rules
        own_ids = bed and bed.ids is not None and bool((bed.ids != np.arange(len(bed.ids))).any())
        choice = formats.Choice(
            format, None if columns is None else formats.parse_columns(columns), own_ids
        )

        self.inputs = [one for uri in self.uris for one in open_inputs(uri, choice, bin_size)]
        for source in self.inputs:
            self.genome.learn(source.chromsizes, source.name)
        self.genome.bin_size = bin_size
        try:
            if bin_size is None and bed is None:
                stored = [one for one in self.inputs if isinstance(one, MatrixInput)]
                self.genome.adopt([(one.name, one.matrix.bins) for one in stored])
            self.genome.target  # noqa: B018 (built now, so that its faults come before the work)
        except ValueError as error:
            raise ValueError(f"{self.inputs[0].name}: {error}") from None
        self.tally = Tally()

    @contextmanager
    def run(
        self,
        threads: int | None,
        memory: int | str,
        tmpdir: Path | None,
        scheduler: str | None,
        advance: Advance | None = None,
    ) -> Iterator[PixelStream]:
        """Read every input, and give the merged pixels to consume within the `with` block."""
        if threads is not None and threads < 1:
            raise ValueError(f"--threads must be at least 1; got {threads}")
        budget = parse_bytes(memory)
        with ExitStack() as stack:
            stack.enter_context(_threads.thread_limit(threads))
            if scheduler is None:
                merged = coalesce_chunks(self._read(advance), memory=budget, tmpdir=tmpdir)
            else:
                # Imported here, as Dask is optional and slow to import.
                from coalesce.hic._pipeline import cluster as _cluster

                client = stack.enter_context(_cluster.connect(scheduler, tmpdir))
                merged = _cluster.merge(client, self, budget, advance)
            stack.enter_context(closing(merged))
            # The first chunk comes once all input is read, when bins and totals are final.
            first = next(merged, None)
            self._check_something_is_left()
            chunks = chain([first] if first else [], merged)
            del first
            yield PixelStream(
                self.genome.target.bins, self.tally.total, chunks, self.weights, budget, tmpdir
            )

    def _read(self, advance: Advance | None) -> Iterator[tuple[Array, Array]]:
        for source in self.inputs:
            tally = Tally()
            try:
                for chunk in source.chunks(self.genome, self.rules, advance):
                    tally.add(chunk.tally)
                    yield chunk.coords, chunk.counts
            except LineError as error:
                raise error.within(source.name, tally.lines) from None
            self.account(source, tally)

    def account(self, source: Input, tally: Tally) -> None:
        """Add a finished input to the totals, and warn of what looks like a mistake."""
        self.tally.add(tally)
        is_symmetric = tally.below > 0 and isclose(tally.above, tally.below)
        may_mirror = isinstance(source, MatrixInput) or "count" in source.section.layout.columns
        if is_symmetric and may_mirror and not self.rules.mirrored:
            advice = (
                "both triangles have the same total and were added up; "
                "if they mirror each other, pass --mirrored"
            )
        elif self.rules.mirrored and tally.below and not is_symmetric:
            advice = "--mirrored dropped the lower triangle, but its total differs from the upper's"
        elif not tally.kept and tally.dropped["unlisted_chromosome"] and len(self.inputs) > 1:
            advice = f"no row is left; {self._both_sets_of_names(tally)}"
        else:
            return
        warnings.warn(f"{source.name}: {advice}", stacklevel=1)

    def _both_sets_of_names(self, tally: Tally) -> str:
        return (
            f"the rows name {list_names(sorted(tally.unlisted))}, "
            f"but the genome has {list_names(self.genome.target.names)}"
        )

    def _check_something_is_left(self) -> None:
        dropped = self.tally.dropped
        if not self.tally.kept and (dropped["unlisted_chromosome"] or dropped["unmapped"]):
            raise ValueError(
                f"{list_names([source.name for source in self.inputs])}: no row is left; "
                f"{self._both_sets_of_names(self.tally)}. Pass --chromsizes with the rows' names"
            )

    def weights(self, bins: Bins) -> dict[str, Array]:
        """Return the input's balancing weights, if the pixels in `bins` are still its own."""
        source, *others = self.inputs
        if others or not isinstance(source, MatrixInput):
            return {}
        if bins.bin_size != source.matrix.bins.bin_size and bins.bin_size:
            # A file of several resolutions may have weights for this one too.
            (source,) = open_inputs(self.uris[0], formats.Choice(), bins.bin_size)
        return _weights_in(source, bins, folded=not self.rules.mirrored)


def _weights_in(source: Any, bins: Bins, *, folded: bool) -> dict[str, Array]:
    stored: Bins = source.matrix.bins
    if (source.matrix.is_square and folded) or (
        stored.bin_size,
        len(stored),
        stored.chromsizes,
    ) != (bins.bin_size, len(bins), bins.chromsizes):
        return {}
    weights: dict[str, Array] = source.matrix.weights()
    if not weights or stored == bins:
        return weights
    chrom, start, _ = bins.intervals()
    same_bin = stored._locate(bins._numbers_in(stored)[chrom], start)
    return {name: column[same_bin] for name, column in weights.items()}


def _chromsizes(given: Path | Mapping[str, int] | None) -> dict[str, int] | None:
    if given is None:
        return None
    if isinstance(given, (str, os.PathLike)):
        return genome.read_chromsizes(os.fspath(given))
    for name, length in given.items():
        if not isinstance(length, (int, np.integer)) or length < 1:
            raise ValueError(f"chromsizes[{name!r}] must be a positive integer; got {length!r}")
    return {str(name): int(length) for name, length in given.items()}
