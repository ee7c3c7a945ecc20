"""Writes pixels as a table: text or Parquet."""

import gzip
import json
from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import csv, parquet

from coalesce._common.types import Array
from coalesce.hic._bins import Bins
from coalesce.hic._parallel import run_ahead
from coalesce.hic._records import PIXEL_COLUMNS, Header, Pixels

_MAX_SLICES_AT_ONCE = 4
# By default, pyarrow reads no longer string from a file's footer, and no footer beyond 2 GB.
_MAX_TEXT_BYTES = 100_000_000
_MAX_LISTED_BINS = 40_000_000


def _table(coords: Array, counts: Array) -> Any:
    one, other = coords.T.astype(np.int64, order="C")
    return pa.table(dict(zip(PIXEL_COLUMNS, (one, other, counts), strict=True)))


def write_text(
    file: Any, chunks: Iterable[Pixels], *, compress: bool = False, bins: Bins | None = None
) -> None:
    """Write each pixel's ids, or given `bins`, its intervals, and its count, between tabs.

    Floats have the fewest digits that read back equal.
    """
    names = pa.array(map(str, bins.chromsizes if bins else ()), pa.string())
    options = csv.WriteOptions(include_header=False, delimiter="\t", quoting_style="none")

    def table_of(coords: Array, counts: Array) -> Any:
        if bins is None:
            return _table(coords, counts)
        ends = map(bins.intervals, coords.T)
        columns = [one for chrom, *span in ends for one in (names.take(chrom), *span)]
        return pa.table([*columns, counts], [*"1234567"])

    def render(pixels: Pixels) -> Any:
        if pixels.counts.dtype.kind == "f" and pixels.counts.min() < 0:
            raise ValueError(
                "the map has negative values, which text inputs may not have; "
                "write a .cool or .parquet instead"
            )
        sink = pa.BufferOutputStream()
        csv.write_csv(table_of(*pixels[:2]), sink, options)
        # Gzip members may follow one another, so each thread compresses its own.
        return gzip.compress(sink.getvalue(), 3, mtime=0) if compress else sink.getvalue()

    if compress:
        file.write(gzip.compress(b"", mtime=0))
    for text in run_ahead(render, chunks, _MAX_SLICES_AT_ONCE):
        write_all(file, text)
    file.flush()


def write_all(file: Any, data: Any) -> None:
    """Under PYTHONUNBUFFERED, standard output may take only part of a write."""
    rest = memoryview(data)
    while rest:
        rest = rest[file.write(rest) :]


def write_parquet(path: str, header: Header, chunks: Iterable[Pixels]) -> None:
    """Write the pixels, with the bins in the schema's metadata."""
    schema = _table(np.empty((0, 2)), np.empty(0, header.dtype)).schema
    # Arrow's copy of the schema would hold the bins a second time.
    with (
        open(path, "wb") as file,
        parquet.ParquetWriter(file, schema, compression="zstd", store_schema=False) as writer,
    ):
        writer.add_key_value_metadata(_describe_bins(header.bins))
        for pixels in chunks:
            writer.write_table(_table(*pixels[:2]))


def _describe_bins(bins: Bins) -> dict[str, str]:
    sizes = {str(name): length for name, length in bins.chromsizes.items()}
    fields: dict[str, Any] = {"chromsizes": sizes, "bin_size": bins.bin_size}
    if len(sizes) < len(bins.chromsizes):
        raise ValueError(f"a .parquet needs distinct chromosome names; got {list(bins.chromsizes)}")
    if bins.bin_size is None:
        if len(bins) > _MAX_LISTED_BINS:
            raise ValueError(
                f"{len(bins):,} uneven bins exceed the limit of {_MAX_LISTED_BINS:,} for a "
                ".parquet file; write a .cool"
            )
        columns = (column.tolist() for column in bins.intervals())
        fields |= zip(("chrom", "start", "end"), columns, strict=True)
    if len(text := json.dumps(fields)) <= _MAX_TEXT_BYTES:
        return {"bins": text}
    starts = range(0, len(text), _MAX_TEXT_BYTES)
    parts = {f"bins.{n}": text[start : start + _MAX_TEXT_BYTES] for n, start in enumerate(starts)}
    return {"bins": json.dumps({"parts": len(parts)}), **parts}
