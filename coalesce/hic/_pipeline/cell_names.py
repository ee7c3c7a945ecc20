"""Names the cell that a whole input is."""

import os
import re
from collections.abc import Sequence

from coalesce.hic._read.inputs import Input, MatrixInput

_ENDINGS = re.compile(
    r"(?i)(\.(pairs|\w*validPairs|txt|tsv|bedpe|bg2|coo|matrix|m?cool|hic|parquet))?(\.(b?gz|lz4|zstd?))?$"
)


def is_cell_name(name: str) -> bool:
    """Return whether HDF5 can give a group this name."""
    return name not in ("", ".") and "/" not in name


def name_inputs(inputs: Sequence[Input]) -> list[str]:
    """Name each input's cell after its file, and if that does not tell them apart, its folders."""
    parts = [_name_parts(source) for source in inputs]
    for length in range(1, max(map(len, parts)) + 1):
        names = ["_".join(one[-length:]) for one in parts]
        if len(set(names)) == len(names) and all(map(is_cell_name, names)):
            return names
    repeated = max(names, key=names.count)
    raise ValueError(f"two inputs would both be the cell {repeated!r}; merge or rename them")


def _name_parts(source: Input) -> list[str]:
    *folders, file = os.fsencode(source.path).decode(errors="replace").split(os.sep)
    group = getattr(source.matrix, "group", "") if isinstance(source, MatrixInput) else ""
    cell = [group.rpartition("/")[2]] if "/cells/" in group else []
    return [*filter(None, folders), _ENDINGS.sub("", file, count=1), *cell]
