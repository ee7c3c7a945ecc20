"""From files to `Contacts`."""

import os
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from inspect import signature
from typing import Any

import numpy as np

from coalesce._common.pickling import public
from coalesce._common.types import Path
from coalesce._common.units import DEFAULT_MEMORY, parse_bases
from coalesce.hic._bins import Bins
from coalesce.hic._in_memory import Contacts
from coalesce.hic._on_disk import ContactFile
from coalesce.hic._pipeline.job import Job
from coalesce.hic._pipeline.options import Options
from coalesce.hic._read import cool
from coalesce.hic._read.held import HeldMatrix
from coalesce.hic._read.hic import HicHelper
from coalesce.hic._read.inputs import binary_format
from coalesce.hic._read.matrices import Matrix
from coalesce.hic._read.text.formats import Choice

Source = Path | Contacts | ContactFile


@public("coalesce.hic")
def open_contacts(path: Path, *, bin_size: int | str | None = None) -> Contacts | ContactFile:
    r"""Leave a `.cool` on disk if it stores the wanted matrix as it is; else read the file.

    Args:
        path: Any input of `read_contacts` that has its own chromosome sizes.
        bin_size: For a file with several resolutions, or none.

    Returns:
        A `ContactFile`, or `Contacts` where the file had to be read.

    Raises:
        ValueError: An option or a row is not valid, or the inputs do not fit together.
        OSError: A file is missing, cut short or damaged.

    Example:
        >>> from pathlib import Path
        >>> _ = Path("in.pairs").write_text("#chromsize: a 20\nr a 1 a 11\nr a 12 a 2\n")
        >>> read_contacts("in.pairs", bin_size=10).save("out.cool")
        >>> type(open_contacts("out.cool")).__name__
        'ContactFile'
    """
    uri = os.fspath(path)
    size = None if bin_size is None else parse_bases(bin_size)
    if os.path.exists(cool.split_uri(uri)[0]) and binary_format(uri, Choice()) == "cool":
        matrix, *other_cells = cool.open_cool(uri, size, {})
        if matrix.is_square:
            # Adding the triangles of a full matrix would double it.
            return read_contacts(uri, bin_size=size, mirrored=True)
        if not other_cells and size in (None, matrix.bins.bin_size):
            return ContactFile(matrix)
    return read_contacts(uri, bin_size=size)


@public("coalesce.hic")
def open_cells(path: Path) -> Mapping[str, Contacts | ContactFile]:
    r"""List the cells of an `.scool`. Each is opened, as by `open_contacts`, when it is asked for.

    Args:
        path: The file.

    Returns:
        The cells by name, in order of name.

    Raises:
        ValueError: The file has no cells.
        OSError: It is missing, cut short or damaged.

    Example:
        >>> from pathlib import Path
        >>> from coalesce.cli import main
        >>> _ = Path("one.pairs").write_text("#chromsize: a 20\nr a 1 a 11\n")
        >>> main("contacts one.pairs --bin-size 10 -o cells.scool".split(), standalone_mode=False)
        >>> {name: cell.bins for name, cell in open_cells("cells.scool").items()}
        {'one': Bins(2 of 10 bp on 1 chromosomes)}
    """
    return Cells(os.fspath(path))


@public("coalesce.hic")
def read_contacts(
    paths: Source | Iterable[Source],
    *,
    bin_size: int | str | None = None,
    chromsizes: Path | Mapping[str, int] | None = None,
    bins: Path | Bins | None = None,
    format: str | None = None,
    columns: str | Sequence[int] | None = None,
    zero_based: bool = False,
    mirrored: bool | None = None,
    keep_pcr_duplicates: bool = False,
    skip_invalid: bool = False,
    threads: int | None = None,
    memory: int | str = DEFAULT_MEMORY,
    tmpdir: Path | None = None,
    scheduler: str | None = None,
    dedup: bool = False,
    min_mapq: int | None = None,
    min_distance: int | str | None = None,
    pair_types: str | Iterable[str] | None = None,
    one_based: bool = False,
    assembly: str | None = None,
    max_mismatch: int = 0,
) -> Contacts:
    r"""Bin, fold and merge any mix of Hi-C files, as `coalesce contacts` does.

    Args:
        paths: One input or several. `FILE::/GROUP` names one matrix within a file. Maps that are
            open already will do too, such as some values of `open_cells`.
        bin_size: Such as `10_000` or `"10kb"`; by default, that of the binned inputs.
        chromsizes: A file or a dict of names and lengths; by default, those that the inputs list.
        bins: `Bins`, or a BED file of bins. They may be uneven.
        format: The name of a text format; recognised if omitted.
        columns: For any other layout: chromosome, position, chromosome, position and optionally the
            count, numbered from 1.
        zero_based: Whether positions count from 0.
        mirrored: Whether each contact is in both triangles, so that one copy must go. By default, a
            square `.cool` is examined, and any other input whose counts mirror is an error.
        keep_pcr_duplicates: Count rows of pair type `DD` too.
        skip_invalid: Drop and count faulty rows instead of stopping.
        threads: By default, torch's thread count where it is loaded, else all usable CPUs.
        memory: Bounds the work, but not the result, which is held in memory.
        tmpdir: Where to spill; by default, the system's temporary folder.
        scheduler: The address of a Dask scheduler to run on, or `"local"`.
        dedup: Keep one of the rows, across all inputs, whose ends agree in position and strand.
        min_mapq: The least mapping quality of both ends.
        min_distance: The least distance between ends on one chromosome, such as `"1kb"`.
        pair_types: The types to keep, such as `"UU,UR,RU"` or a list of those.
        one_based: Whether positions count from 1, where the format would not take them so.
        assembly: The name that `save` stores; by default, that of the inputs.
        max_mismatch: With `dedup`, pairs whose ends both lie within so many bases are copies too.

    Returns:
        The merged upper triangle, with a report on every row read.

    Raises:
        ValueError: An option or a row is not valid, or the inputs do not fit together.
        OSError: A file is missing, cut short or damaged.

    Example:
        >>> from pathlib import Path
        >>> _ = Path("in.pairs").write_text("#chromsize: a 20\nr a 1 a 11\nr a 12 a 2\n")
        >>> contacts = read_contacts("in.pairs", bin_size=10)
        >>> contacts.coords.tolist(), contacts.counts.tolist()
        ([[0, 1]], [2])
    """
    options = Options(
        bin_size=bin_size,
        chromsizes=chromsizes,
        bins=bins,
        format=format,
        columns=columns,
        zero_based=zero_based,
        mirrored=mirrored,
        keep_pcr_duplicates=keep_pcr_duplicates,
        skip_invalid=skip_invalid,
        threads=threads,
        memory=memory,
        tmpdir=tmpdir,
        scheduler=scheduler,
        dedup=dedup,
        min_mapq=min_mapq,
        min_distance=min_distance,
        pair_types=pair_types,
        one_based=one_based,
        assembly=assembly,
        max_mismatch=max_mismatch,
    )
    return collect(paths, options)


class Cells(Mapping[str, Contacts | ContactFile]):
    """What `open_cells` returns. It pickles as its path."""

    def __init__(self, uri: str) -> None:
        path, group = cool.split_uri(uri)
        if not os.path.exists(path):
            raise FileNotFoundError(f"{path} does not exist; check the path")
        self._path, self._group = os.path.abspath(path), group.rstrip("/")
        self._bins: Bins | None = None
        self._names = dict.fromkeys(cool.list_cells(path, group))
        if not self._names:
            raise ValueError(f"{uri} has no cells; open_contacts opens a single matrix")

    def __getitem__(self, name: str) -> Contacts | ContactFile:
        if name not in self._names:
            raise KeyError(name)
        matrix = cool.describe(self._path, f"{self._group}/cells/{name}", self._bins or {})
        self._bins = matrix.bins
        return (
            read_contacts(matrix.name, mirrored=True) if matrix.is_square else ContactFile(matrix)
        )

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def __reduce__(self) -> tuple[Any, ...]:
        return open_cells, (f"{self._path}::{self._group}",)


def _as_input(source: Source, number: int) -> Path | Matrix:
    if isinstance(source, ContactFile):
        return source._matrix
    if isinstance(source, Contacts):
        source = source._checked()
        return HeldMatrix(f"paths[{number}]", source.coords, source.counts, source._header())
    return os.fspath(source)


def collect(paths: Source | Iterable[Source], options: Options) -> Contacts:
    """Run a job, and gather its result in memory."""
    paths = paths.values() if isinstance(paths, Mapping) else paths
    is_one = isinstance(paths, (str, os.PathLike, Contacts, ContactFile))
    listed = [_as_input(one, n) for n, one in enumerate([paths] if is_one else paths)]  # type: ignore[arg-type]
    try:
        with closing(HicHelper()) as helper:
            job = Job(listed, options, helper, _warn)
            with job.run() as chunks:
                header = job.header(job.genome.target.bins)
                empty = np.empty((0, 2), np.int64), np.empty(0, header.dtype)
                coords, counts = map(np.concatenate, zip(empty, *chunks, strict=True))
    except ValueError as error:
        if type(error) is ValueError:
            error.args = (_with_keywords(str(error)),)
        raise
    return Contacts._from_header(coords, counts, header, job.tally.report(len(coords)))


def _warn(message: str) -> None:
    warnings.warn(_with_keywords(message), stacklevel=1)


def _with_keywords(message: str) -> str:
    """Messages name the command's flags, so say what each is in Python."""
    keywords = [
        f"{name}={'True' if default is False or name == 'mirrored' else '...'}"
        for name, default in Options._field_defaults.items()
        if f"--{name.replace('_', '-')}" in message and name in signature(read_contacts).parameters
    ]
    keywords += ["read_contacts(..., mirrored=False)"] * ("--no-mirrored" in message)
    return f"{message} (in Python: {', '.join(keywords)})" if keywords else message
