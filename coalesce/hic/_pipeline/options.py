"""A job's options as users give them, and their checks."""

import os
from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from coalesce._common.types import Path
from coalesce._common.units import DEFAULT_MEMORY, parse_bytes, parse_distance
from coalesce.hic._bins import Bins
from coalesce.hic._pipeline.rules import Rules
from coalesce.hic._read.text.genome import read_chromsizes
from coalesce.hic._read.text.lines import BLOCK_BYTES

if TYPE_CHECKING:
    from coalesce.hic._pipeline.cells import CellChoice

# A smaller number without a unit is more likely megabytes, as job schedulers take it.
_MIN_BARE_BYTES = 10**7


class Options(NamedTuple):
    """The keywords of `read_contacts`, then what only the command or a test sets."""

    bin_size: int | str | None = None
    chromsizes: Path | Mapping[str, int] | None = None
    bins: Path | Bins | None = None
    format: str | None = None
    columns: str | Sequence[int] | None = None
    zero_based: bool = False
    mirrored: bool | None = None
    keep_pcr_duplicates: bool = False
    skip_invalid: bool = False
    threads: int | None = None
    memory: int | str = DEFAULT_MEMORY
    tmpdir: Path | None = None
    scheduler: str | None = None
    dedup: bool = False
    min_mapq: int | None = None
    min_distance: int | str | None = None
    pair_types: str | Iterable[str] | None = None
    one_based: bool = False
    assembly: str | None = None
    max_mismatch: int = 0
    cell_column: str | None = None
    min_cell_contacts: int | None = None
    cells: Path | None = None
    has_matrices: bool = False
    """Whether the output has a matrix for each cell or group."""
    needs_bins: bool = True
    keeps_lines: bool = False
    counts_stats: bool = False
    measures_distances: bool = False
    measures_strands: bool = False
    block_bytes: int = BLOCK_BYTES

    def budget(self) -> int:
        """Check and return `memory`, in bytes."""
        budget = parse_bytes(self.memory)
        if budget < _MIN_BARE_BYTES and str(self.memory).strip()[-1].isdigit():
            raise ValueError(f"--memory has no unit; write {budget}MB, or {budget}B for bytes")
        return budget

    def rules(self) -> Rules:
        """Check and return the options for reading rows."""
        if self.zero_based and self.one_based:
            raise ValueError("--zero-based and --one-based contradict each other; pass one")
        distance = self.min_distance
        mismatch = _checked_number(self.max_mismatch, "--max-mismatch", 0) or 0
        if mismatch and not self.dedup:
            raise ValueError("--max-mismatch says how far copies may differ, so it needs --dedup")
        if self.keeps_lines and self.zero_based:
            raise ValueError(
                "--pairs copies rows whole, and pairs count from 1, unlike --zero-based"
            )
        if self.keeps_lines and self.scheduler is not None:
            raise ValueError("--pairs keeps its lines on this machine; leave out --scheduler")
        same = {name: value for name, value in self._asdict().items() if name in Rules._fields}
        return Rules(**same)._replace(
            max_mismatch=mismatch,
            min_mapq=_checked_number(self.min_mapq, "--min-mapq", 0),
            min_distance=None if distance is None else parse_distance(distance, "--min-distance"),
            pair_types=_parse_pair_types(self.pair_types),
            cell_column=_parse_cell_columns(self.cell_column),
            min_cell_contacts=_checked_number(self.min_cell_contacts, "--min-cell-contacts", 0)
            or 0,
            cells=self._cell_choice(),
        )

    def _cell_choice(self) -> "CellChoice | None":
        given = self.cell_column, self.min_cell_contacts, self.cells
        if not self.has_matrices and given == (None, None, None):
            return None
        # Imported here, as other jobs need not wait for Arrow.
        from coalesce.hic._pipeline.cells import CellChoice

        return CellChoice(self.cells, self.has_matrices)


def with_even_bins_as_sizes(options: Options) -> Options:
    """Bins of one size may be far too many for a table."""
    bins = options.bins
    if not isinstance(bins, Bins):
        return options
    bins._check()
    if bins.bin_size is None or options.bin_size is not None or options.chromsizes is not None:
        return options
    return options._replace(bins=None, bin_size=bins.bin_size, chromsizes=bins.chromsizes)


def checked_chromsizes(given: Path | Mapping[str, int] | None) -> dict[str, int] | None:
    """Return the lengths that a file or a mapping lists."""
    if given is None:
        return None
    if isinstance(given, (str, os.PathLike)):
        return read_chromsizes(os.fspath(given))
    for name, length in given.items():
        if not isinstance(length, (int, np.integer)) or length < 1:
            raise ValueError(f"chromsizes[{name!r}] must be a positive integer; got {length!r}")
    return {str(name): int(length) for name, length in given.items()}


def _checked_number(value: object, flag: str, least: int) -> int | None:
    """Require `None`, or a whole number of at least `least`."""
    if value is not None and not (isinstance(value, Integral) and least <= int(value) < 2**31):
        raise ValueError(f"{flag} must be a whole number from {least}; got {value!r}")
    return None if value is None else int(value)


def _parse_cell_columns(given: str | None) -> tuple[int | str, ...]:
    parts = [] if given is None else [part.strip() for part in given.split(",")]
    columns = tuple(int(part) if part.removeprefix("-").isdecimal() else part for part in parts)
    if not all(one if isinstance(one, str) else 0 < one < 10**6 for one in columns):
        raise ValueError(f"--cell-column must list names, or numbers from 1; got {given!r}")
    return columns


def _parse_pair_types(given: str | Iterable[str] | None) -> frozenset[str] | None:
    """Return the types of a list, or of text such as `UU,UR,RU`."""
    if given is None:
        return None
    types = [str(one).strip() for one in (given.split(",") if isinstance(given, str) else given)]
    if not types or not all(len(one.split()) == 1 for one in types):
        raise ValueError(f"--pair-types must list types such as UU,UR,RU; got {given!r}")
    return frozenset(types)
