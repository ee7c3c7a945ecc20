"""From files to `Contacts`."""

import os
from collections.abc import Mapping, Sequence

import numpy as np

from coalesce._common.pickling import public
from coalesce._common.types import Path
from coalesce._common.units import DEFAULT_MEMORY, parse_bases
from coalesce.hic._contacts import ContactFile, Contacts
from coalesce.hic._pipeline.job import Options, open_job
from coalesce.hic._read import cool


@public("coalesce.hic")
def open_contacts(path: Path, *, bin_size: int | str | None = None) -> Contacts | ContactFile:
    """Leave a `.cool` on disk if it stores the wanted matrix as it is; else read the file."""
    uri = os.fspath(path)
    size = None if bin_size is None else parse_bases(bin_size)
    if os.path.exists(cool.split_uri(uri)[0]) and cool.is_cool(uri):
        matrix, *other_cells = cool.open_cool(uri, size)
        if matrix.is_square:
            # Adding the triangles of a full matrix would double it.
            return read_contacts(uri, bin_size=size, mirrored=True)
        if not other_cells and size in (None, matrix.bins.bin_size):
            return ContactFile(matrix)
    return read_contacts(uri, bin_size=size)


@public("coalesce.hic")
def read_contacts(
    paths: Path | Sequence[Path],
    *,
    bin_size: int | str | None = None,
    chromsizes: Path | Mapping[str, int] | None = None,
    bins: Path | None = None,
    format: str | None = None,
    columns: str | Sequence[int] | None = None,
    zero_based: bool = False,
    mirrored: bool = False,
    keep_pcr_duplicates: bool = False,
    skip_invalid: bool = False,
    threads: int | None = None,
    memory: int | str = DEFAULT_MEMORY,
    tmpdir: Path | None = None,
    scheduler: str | None = None,
) -> Contacts:
    """Bin, fold and merge any mix of Hi-C files, as `coalesce contacts` does.

    The options are that command's input flags. `chromsizes` may also be a dict, and `columns` a
    list. `memory` bounds the work but not the result, which is held in memory.
    """
    layout = bin_size, chromsizes, bins, format, columns
    rules = zero_based, mirrored, keep_pcr_duplicates, skip_invalid
    return collect(paths, Options(*layout, *rules, threads, memory, tmpdir, scheduler))


def collect(paths: Path | Sequence[Path], options: Options) -> Contacts:
    """Run a job, and gather its result in memory."""
    listed = [paths] if isinstance(paths, (str, os.PathLike)) else paths
    with open_job(listed, options) as job, job.run() as chunks:
        header = job.header(job.genome.target.bins)
        empty = np.empty((0, 2), np.int64), np.empty(0, header.dtype)
        coords, counts = map(np.concatenate, zip(empty, *chunks, strict=True))
    return Contacts(coords, counts, header.bins, job.tally.report(len(coords)), header.weights)
