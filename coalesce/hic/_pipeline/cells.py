"""Single cells. A cell's key leads its pixels, and is a hash, so that workers need not agree."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from hashlib import blake2b

import numpy as np

from coalesce.hic._read.inputs import Input, MatrixInput
from coalesce.hic._records import Pixels

_ENDINGS = re.compile(
    r"(?i)(\.(pairs|\w*validPairs|txt|tsv|bedpe|bg2|coo|matrix|m?cool|hic|parquet))?(\.(b?gz|lz4|zstd?))?$"
)


@lru_cache(1 << 17)
def cell_key(name: str) -> int:
    """Return 63 bits that stand for a name."""
    return int.from_bytes(blake2b(name.encode(errors="replace"), digest_size=8).digest()) >> 1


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


def by_cell(chunks: Iterable[Pixels], keys: Sequence[int]) -> Iterator[Pixels]:
    """Take the leading key off ascending pixels, and number their matrices as `keys` ascend."""
    numbers = {key: number for number, key in enumerate(keys)}
    for coords, counts, _ in chunks:
        starts = np.flatnonzero(np.diff(coords[:, 0], prepend=-1)).tolist()
        for start, stop in zip(starts, [*starts[1:], len(coords)], strict=True):
            yield Pixels(coords[start:stop, 1:], counts[start:stop], numbers[coords[start, 0]])
