"""Reads sizes as people type them."""

import re
from fractions import Fraction

DEFAULT_MEMORY = "2GB"
"""The budget of a Hi-C job."""

_SIZE = re.compile(r"\s*(\d{1,30}(?:\.\d{1,30})?(?:e\+?\d{1,2})?)\s*([a-z]*)\s*")
_NO_BASES = re.compile(r"\s*0+(\.0+)?\s*[kmg]?(bp?)?\s*")
_PREFIXES = {"": 0, "k": 1, "m": 2, "g": 3, "t": 4}
_BASES = {p + tail: 1000**n for p, n in _PREFIXES.items() for tail in ("", "b", "bp")}
_BYTES = {p + tail: 1000**n for p, n in _PREFIXES.items() for tail in ("", "b")}
_BYTES |= {p + "ib": 1024**n for p, n in _PREFIXES.items() if p}


def _amount(size: object, units: dict[str, int]) -> Fraction:
    found = _SIZE.fullmatch(str(size).lower())
    return Fraction(found[1]) * units.get(found[2], 0) if found else Fraction(0)


def parse_bases(size: int | str) -> int:
    """Return a bin size such as `10000`, `10k` or `10kb` in base pairs."""
    bases = _amount(size, _BASES)
    if not 0 < bases < 2**62 or bases.denominator != 1:
        raise ValueError(
            f"the bin size must be a positive whole number of bases, such as 10000 or 10kb; "
            f"got {size!r}"
        )
    return int(bases)


def parse_distance(size: int | str, name: str) -> int:
    """Return a distance in base pairs, which unlike a bin size may be 0."""
    try:
        return 0 if _NO_BASES.fullmatch(str(size).lower()) else parse_bases(size)
    except ValueError:
        raise ValueError(
            f"{name} must be a whole number of bases, such as 1kb; got {size!r}"
        ) from None


def parse_bytes(size: int | str) -> int:
    """Return a memory size such as `500MB` or `2GiB` in bytes."""
    if (amount := _amount(size, _BYTES)) < 1000:
        raise ValueError(f"memory must be a size of 1KB or more, such as 500MB; got {size!r}")
    return int(amount)
