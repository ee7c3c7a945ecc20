"""Writes pixels as a table: text or Parquet."""

import gzip
import json
from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import csv

from coalesce._common.types import Array
from coalesce.hic._parallel import run_ahead
from coalesce.hic._records import Header, Pixels

_MAX_SLICES_AT_ONCE = 4


def _table(coords: Array, counts: Array) -> Any:
    one, other = coords.T.astype(np.int64, order="C")
    return pa.table({"bin1_id": one, "bin2_id": other, "count": counts})


def write_text(file: Any, chunks: Iterable[Pixels], *, compress: bool = False) -> None:
    """Write `bin1 TAB bin2 TAB count` lines. Floats have the fewest digits that read back equal."""

    def render(pixels: Pixels) -> Any:
        sink = pa.BufferOutputStream()
        csv.write_csv(
            _table(*pixels[:2]), sink, csv.WriteOptions(include_header=False, delimiter="\t")
        )
        # Gzip members may follow one another, so each thread compresses its own.
        return gzip.compress(sink.getvalue(), 3, mtime=0) if compress else sink.getvalue()

    if compress:
        file.write(gzip.compress(b"", mtime=0))
    for text in run_ahead(render, chunks, _MAX_SLICES_AT_ONCE):
        rest = memoryview(text)
        # Under PYTHONUNBUFFERED, standard output may take only part of a write.
        while rest:
            rest = rest[file.write(rest) :]
    file.flush()


def write_parquet(path: str, header: Header, chunks: Iterable[Pixels]) -> None:
    """Write the pixels, with the bins in the schema's metadata."""
    # Imported here, as other outputs need not wait for it.
    from pyarrow import parquet

    bins: dict[str, Any] = {"chromsizes": header.bins.chromsizes, "bin_size": header.bins.bin_size}
    if header.bins.bin_size is None:
        columns = (column.tolist() for column in header.bins.intervals())
        bins |= zip(("chrom", "start", "end"), columns, strict=True)
    schema = _table(np.empty((0, 2)), np.empty(0, header.dtype)).schema
    schema = schema.with_metadata({"bins": json.dumps(bins)})
    with (
        open(path, "wb") as file,
        parquet.ParquetWriter(file, schema, compression="zstd") as writer,
    ):
        for pixels in chunks:
            writer.write_table(_table(*pixels[:2]))
