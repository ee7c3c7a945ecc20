"""Writes a stream of merged pixels in each output format."""

import gzip
import json
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow import csv

from coalesce._common.types import Array
from coalesce.hic._bins import Bins
from coalesce.hic._parallel import run_ahead
from coalesce.hic._pipeline.binning import Rules, Target, bin_pixels
from coalesce.hic._read import matrices as _matrices
from coalesce.hic._write import cool as _cool_writer
from coalesce.stream import coalesce_chunks

SUFFIXES = (".cool", ".mcool", ".tsv", ".tsv.gz", ".parquet")
_SLICE_ROWS = 1 << 20


class PixelStream(NamedTuple):
    """Sorted, distinct pixels that can be read once, and what writing them needs."""

    bins: Bins
    total: float
    """The sum of the counts: an `int` if all are whole."""
    chunks: Iterable[tuple[Array, Array]]
    weights: Callable[[Bins], dict[str, Array]]
    memory: int
    tmpdir: Any

    @property
    def dtype(self) -> type[Any]:
        """The dtype that holds every count."""
        return np.float64 if isinstance(self.total, float) else np.int64

    def slices(self) -> Iterator[tuple[Array, Array]]:
        """Yield non-empty pieces small enough to convert without a second budget."""
        for coords, counts in self.chunks:
            for start in range(0, len(coords), _SLICE_ROWS):
                rows = slice(start, start + _SLICE_ROWS)
                yield coords[rows], counts[rows].astype(self.dtype, copy=False)


def check_output(path: str, bin_sizes: Sequence[int]) -> str:
    """Return the suffix that decides the format of `path`; standard output is `.tsv`."""
    found = [suffix for suffix in SUFFIXES if path.lower().endswith(suffix)]
    if not found and path != "-":
        raise ValueError(f"cannot tell the format of {path}; end its name in {', '.join(SUFFIXES)}")
    if len(bin_sizes) > 1 and found != [".mcool"]:
        raise ValueError(f"{path} holds one bin size, not {len(bin_sizes)}; write a .mcool instead")
    return found[0] if found else ".tsv"


def check_bins(suffix: str, bins: Bins) -> None:
    """Refuse bins that the format cannot hold."""
    if suffix.endswith("cool"):
        _cool_writer.check_fits(bins)
    if suffix == ".mcool" and bins.bin_size is None:
        raise ValueError("a .mcool needs bins of one size; pass --bin-size, or write a .cool")


def write_file(path: str, suffix: str, stream: PixelStream, bin_sizes: Sequence[int] = ()) -> None:
    """Write `stream` to `path`. `bin_sizes` are a `.mcool`'s, multiples of the stream's."""
    check_bins(suffix, stream.bins)
    if suffix == ".parquet":
        _write_parquet(path, stream)
    elif suffix in (".tsv", ".tsv.gz"):
        with open(path, "wb") as file:
            write_text(file, stream, compress=suffix.endswith(".gz"))
    else:
        with _cool_writer.creating(path) as root:
            if suffix == ".mcool":
                _write_mcool(root, stream, bin_sizes)
            else:
                _write_group(root, stream)


def _table(coords: Array, counts: Array) -> Any:
    one, other = coords.T.astype(np.int64, order="C")
    return pa.table({"bin1_id": one, "bin2_id": other, "count": counts})


def write_text(file: Any, stream: PixelStream, *, compress: bool = False) -> None:
    """Write `bin1 TAB bin2 TAB count` lines. Floats have the fewest digits that read back equal."""

    def render(pixels: tuple[Array, Array]) -> Any:
        sink = pa.BufferOutputStream()
        csv.write_csv(_table(*pixels), sink, csv.WriteOptions(include_header=False, delimiter="\t"))
        # Gzip members may follow one another, so each thread compresses its own.
        return gzip.compress(sink.getvalue(), 3, mtime=0) if compress else sink.getvalue()

    if compress:
        file.write(gzip.compress(b"", mtime=0))
    for text in run_ahead(render, stream.slices(), 4):
        rest = memoryview(text)
        # Under PYTHONUNBUFFERED, standard output may take only part of a write.
        while rest:
            rest = rest[file.write(rest) :]
    file.flush()


def _write_parquet(path: str, stream: PixelStream) -> None:
    # Imported here, as other outputs need not wait for it.
    from pyarrow import parquet

    bins: dict[str, Any] = {"chromsizes": stream.bins.chromsizes, "bin_size": stream.bins.bin_size}
    if stream.bins.bin_size is None:
        columns = (column.tolist() for column in stream.bins.intervals())
        bins |= zip(("chrom", "start", "end"), columns, strict=True)
    schema = _table(np.empty((0, 2)), np.empty(0, stream.dtype)).schema
    schema = schema.with_metadata({"bins": json.dumps(bins)})
    with (
        open(path, "wb") as file,
        parquet.ParquetWriter(file, schema, compression="zstd") as writer,
    ):
        for pixels in stream.slices():
            writer.write_table(_table(*pixels))


def _write_group(root: Any, stream: PixelStream) -> None:
    weights = stream.weights(stream.bins)
    _cool_writer.write_cool(root, stream.bins, stream.slices(), stream.total, weights)


def _write_mcool(root: Any, stream: PixelStream, bin_sizes: Sequence[int]) -> None:
    """Write each resolution from the coarsest written one that divides it."""
    root.attrs.update({"format": "HDF5::MCOOL", "format-version": 2})
    base = stream.bins.bin_size or 0
    with ExitStack() as stack:
        if base in bin_sizes or not bin_sizes:
            written = {base: root.create_group(f"resolutions/{base}")}
        else:
            scratch = stack.enter_context(tempfile.TemporaryFile(dir=stream.tmpdir))
            written = {base: stack.enter_context(_cool_writer.creating(scratch))}
        _write_group(written[base], stream)
        for size in sorted(set(bin_sizes) - {base}):
            finer = max(known for known in written if size % known == 0)
            source, bins = (Bins(stream.bins.chromsizes, step) for step in (finer, size))
            chunks = _rebinned(written[finer], source, Target(bins))
            written[size] = root.create_group(f"resolutions/{size}")
            with closing(
                coalesce_chunks(chunks, memory=stream.memory, tmpdir=stream.tmpdir)
            ) as merged:
                _write_group(written[size], stream._replace(bins=bins, chunks=merged))


def _rebinned(group: Any, source: Bins, target: Target) -> Iterator[tuple[Array, Array]]:
    columns = _matrices.pixel_columns(group)
    for start in range(0, len(columns[0]), _matrices.CHUNK_PIXELS):
        pixels = _matrices.read_pixels(columns, slice(start, start + _matrices.CHUNK_PIXELS))
        yield bin_pixels(*pixels, source, target, Rules())[:2]
