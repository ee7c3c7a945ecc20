"""Reads `--bin-size`, in which cooler's `1000N` and `4DN` each stand for a ladder of sizes."""

from collections.abc import Iterable, Iterator
from itertools import count, takewhile
from typing import NamedTuple

from coalesce._common.units import parse_bases

# A ladder ends where the genome fits one of HiGlass's tiles.
_TILE_BINS = 256


class Ladder(NamedTuple):
    """Some `sizes`, and where any steps of 1, 2 and 5 start. The first size divides all."""

    sizes: tuple[int, ...]
    climbs_from: int | None = None

    def levels(self, bases: int) -> Iterator[int]:
        """Yield the sizes for a genome of this length."""
        yield from self.sizes
        if start := self.climbs_from:
            steps = (start * digit * 10**power for power in count() for digit in (1, 2, 5))
            yield from takewhile(lambda size: size <= -(-bases // _TILE_BINS), steps)


def parse_ladders(text: str | None) -> list[Ladder]:
    """Return an entry for each that the text lists."""
    ladders = []
    for entry in [] if text is None else text.split(","):
        if (word := entry.strip().lower()) == "4dn":
            ladders.append(Ladder((1000, 2000), 5000))
        elif word.endswith("n") and word[:1].isdigit():
            ladders.append(Ladder((size := parse_bases(word[:-1]),), size))
        else:
            ladders.append(Ladder((parse_bases(entry),)))
    return ladders


def levels_from(starts: Iterable[int], ladders: Iterable[Ladder], bases: int) -> set[int]:
    """Return `starts`, and the levels of the ladders that begin at one of them."""
    found = set(starts)
    return found.union(*(one.levels(bases) for one in ladders if one.sizes[0] in found))
