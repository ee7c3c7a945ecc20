"""Chooses an output's format by its name."""

import sys
from collections.abc import Iterable, Sequence
from types import ModuleType

from coalesce.hic._bins import Bins
from coalesce.hic._records import Header, Pixels
from coalesce.hic._write import cool

SUFFIXES = (".cool", ".mcool", ".scool", ".tsv", ".tsv.gz", ".bg2", ".bg2.gz", ".parquet")
ANNOTATED = (".cool", ".mcool", ".scool")


def check_output(path: str, bin_sizes: Sequence[int]) -> str:
    """Return the suffix that decides the format of `path`; standard output is `.tsv`."""
    found = [suffix for suffix in SUFFIXES if path.lower().endswith(suffix)]
    if not found and path != "-":
        raise ValueError(f"cannot tell the format of {path}; end its name in {', '.join(SUFFIXES)}")
    if len(bin_sizes) > 1 and found != [".mcool"]:
        raise ValueError(f"{path} holds one bin size, not {len(bin_sizes)}; write a .mcool instead")
    return found[0] if found else ".tsv"


def check_bins(suffix: str, bins: Bins, resolution: int | None) -> None:
    """Refuse bins that the format cannot hold."""
    if suffix in ANNOTATED:
        cool.check_fits(bins)
    if suffix == ".mcool" and resolution is None:
        raise ValueError("a .mcool needs bins of one size; choose a bin size, or write a .cool")


def write_file(
    path: str,
    suffix: str,
    headers: Sequence[Header],
    chunks: Iterable[Pixels],
    sizes: Sequence[int] = (),
) -> None:
    """Write matrices to `path`. Only a `.mcool` has several, under `sizes` or their bins' own."""
    resolutions: Sequence[int | None] = sizes or [header.bins.bin_size for header in headers]
    for header, resolution in zip(headers, resolutions, strict=True):
        check_bins(suffix, header.bins, resolution)
    if suffix == ".scool":
        raise ValueError("an .scool holds cells, which `coalesce contacts` writes; save a .cool")
    if suffix == ".parquet":
        _tables().write_parquet(path, headers[0], chunks)
    elif suffix not in ANNOTATED:
        bins = headers[0].bins if suffix.startswith(".bg2") else None
        with open(path, "wb") as file:
            _tables().write_text(file, chunks, compress=suffix.endswith(".gz"), bins=bins)
    else:
        cool.write_cool(
            path, headers, chunks, [*filter(None, resolutions)] if suffix == ".mcool" else ()
        )


def write_standard_output(chunks: Iterable[Pixels]) -> None:
    """Write the pixels as in a `.tsv`."""
    _tables().write_text(sys.stdout.buffer, chunks)


def _tables() -> ModuleType:
    """Imported late, as a job that writes a `.cool` need not wait for Arrow."""
    from coalesce.hic._write import tables

    return tables
