"""Chooses an output's format by its name."""

from collections.abc import Iterable, Sequence

from coalesce.hic._bins import Bins
from coalesce.hic._records import Header, Pixels
from coalesce.hic._write import cool, tables

SUFFIXES = (".cool", ".mcool", ".tsv", ".tsv.gz", ".parquet")
WITH_WEIGHTS = (".cool", ".mcool")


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
        cool.check_fits(bins)
    if suffix == ".mcool" and bins.bin_size is None:
        raise ValueError("a .mcool needs bins of one size; pass --bin-size, or write a .cool")


def write_file(path: str, suffix: str, headers: Sequence[Header], chunks: Iterable[Pixels]) -> None:
    """Write matrices to `path`. Only a `.mcool` has more than one."""
    for header in headers:
        check_bins(suffix, header.bins)
    if suffix == ".parquet":
        tables.write_parquet(path, headers[0], chunks)
    elif suffix in (".tsv", ".tsv.gz"):
        with open(path, "wb") as file:
            tables.write_text(file, chunks, compress=suffix.endswith(".gz"))
    else:
        cool.write_cool(path, headers, chunks, is_multi=suffix == ".mcool")
