"""Reads the `.parquet` files that we write."""

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import parquet

from coalesce.hic._bins import Bins
from coalesce.hic._read.matrices import StoredPixels, explaining, stored_pixels
from coalesce.hic._records import PIXEL_COLUMNS, Annotations

# Version 1 of the format could put more text in one place than Parquet's readers expect.
_MAX_TEXT_BYTES = 2**31 - 1


class Parquet:
    """A table of pixels whose metadata describes their bins."""

    is_square = False

    def __init__(self, path: str) -> None:
        self.name, self.path = path, os.path.abspath(path)
        with self._open() as file:
            metadata, self._row_groups = file.metadata.metadata or {}, file.num_row_groups
            types = {field.name: field.type for field in file.schema_arrow}
        self._columns = list(types)
        if b"bins" not in metadata or not types.keys() >= set(PIXEL_COLUMNS):
            raise ValueError(
                f"{path} lacks the columns {', '.join(PIXEL_COLUMNS)} or the metadata `bins`; "
                "only .parquet files that coalesce wrote can be read, so save it as text"
            )
        with explaining(path, ".parquet", KeyError, TypeError, ValueError, IndexError):
            *ids, counts = (types[name] for name in PIXEL_COLUMNS)
            is_number = pa.types.is_integer(counts) or pa.types.is_floating(counts)
            if not (is_number and all(map(pa.types.is_integer, ids))):
                raise OSError("its ids must be integers, and its counts numbers")
            self.bins = _read_bins(metadata)

    @contextmanager
    def _open(self) -> Iterator[Any]:
        with (
            explaining(self.name, ".parquet", pa.ArrowInvalid),
            parquet.ParquetFile(self.path, thrift_string_size_limit=_MAX_TEXT_BYTES) as file,
        ):
            yield file

    def annotations(self, *, with_weights: bool = True) -> Annotations:
        """The format has none."""
        return Annotations()

    def other_pixel_columns(self) -> list[str]:
        """Return the columns that were added to ours."""
        return [name for name in self._columns if name not in PIXEL_COLUMNS]

    def parts(self) -> list[Any]:
        """Return the numbers of the row groups."""
        return list(range(self._row_groups))

    def read(self, parts: Sequence[Any]) -> Iterator[StoredPixels]:
        """Yield the pixels of each row group."""
        with self._open() as file:
            for part in parts:
                table = file.read_row_group(part, list(PIXEL_COLUMNS), use_threads=False)
                if any(column.null_count for column in table.columns):
                    raise OSError("it has missing values")
                yield stored_pixels(*(table[name].to_numpy() for name in PIXEL_COLUMNS))


def _read_bins(metadata: dict[bytes, bytes]) -> Bins:
    bins = json.loads(metadata[b"bins"])
    if "parts" in bins:
        bins = json.loads(b"".join(metadata[b"bins.%d" % part] for part in range(bins["parts"])))
    if bins["bin_size"] is not None:
        return Bins(bins["chromsizes"], bins["bin_size"])
    table = (np.array(bins[name], np.int64) for name in ("chrom", "start", "end"))
    return Bins._from_table(bins["chromsizes"], *table)  # type: ignore[arg-type]
