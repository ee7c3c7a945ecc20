"""Gives the rows of a file of pairs whole: between tabs, and with their ends swapped if asked."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
from numpy import uint64

from coalesce._common.types import Array
from coalesce._kernels.runtime.intrinsics import copy_bytes
from coalesce._kernels.runtime.jit import helper, kernel
from coalesce.hic._read.text.dialect import TAB
from coalesce.hic._read.text.fields import WAY_BITS, split_line
from coalesce.hic._read.text.formats import POINTS, STRANDS, Layout
from coalesce.hic._read.text.lines import MAX_LINE_BYTES
from coalesce.hic._read.text.numbers import read_digits, read_number
from coalesce.hic._read.text.recognition import SYNONYMS
from coalesce.hic._read.text.table import Table

_STANDARD = ("readID", *POINTS, *STRANDS, "pair_type")
_POS1, _POS2, _PAIR_TYPE = map(_STANDARD.index, ("pos1", "pos2", "pair_type"))
_MAX_DIGITS = 19
# A copy of a fixed size needs no call, so short fields take a few bytes along.
_SHORT_FIELD = 16
_TAB, _LINE_FEED, _SPACE, _QUOTE, _APOSTROPHE, _ZERO = b"\t\n \"'0"


class Lines(NamedTuple):
    """Bytes, and how many of them each line has."""

    text: Array
    lengths: Array


def _labels(layout: Layout) -> int:
    return int(layout.names[:1] == ("",))


def column_names(layout: Layout | None) -> tuple[str, ...]:
    """Return a name for each field of a row of pairs, or refuse another format."""
    if not layout or layout.format != "pairs":
        form = f"{layout.format} file" if layout else "binned matrix"
        raise ValueError(f"--pairs needs rows in the pairs format, and this is a {form}")
    first = _labels(layout)
    if [layout.columns[name].position - first for name in POINTS] != [1, 2, 3, 4]:
        raise ValueError(f"--pairs needs {', '.join(POINTS)} in columns 2 to 5")
    given = [SYNONYMS.get(name.lower(), name.lower()) for name in layout.names[first:]]
    unnamed = (f"column{n + 1}" for n in range(len(_STANDARD), layout.width - first))
    usual = [*_STANDARD[: layout.width - first if layout.width else None], *unnamed]
    named = [
        name if name in _STANDARD else own
        for name, own in zip(given[5:], layout.names[first + 5 :], strict=True)
    ]
    return (*usual[:5], *named, *usual[5 + len(named) :])


def whole_rows(
    table: Table, layout: Layout, keep: Array, flips: Array, fixed: Collection[int]
) -> Lines:
    """Return the rows to `keep`. Where `flips` is 1 their ends swap, and at 2 their type's too.

    The columns at the positions `fixed` stay in place.
    """
    names, first = column_names(layout), _labels(layout)
    partners = np.arange(len(names))
    for one, name in enumerate(names):
        other = (
            names.index(twin) if name.endswith("1") and (twin := f"{name[:-1]}2") in names else one
        )
        if one + first not in fixed and other + first not in fixed and other != one:
            partners[one], partners[other] = other, one
    pair_type = (
        layout.columns["pair_type"].position - first if "pair_type" in layout.columns else -1
    )
    starts = table.row_starts.compress(keep)
    out = np.empty(len(table.text) + 2 * _MAX_DIGITS * len(starts), np.uint8)
    bounds = np.empty((min(len(table.text), MAX_LINE_BYTES) + 2, 2), np.int64)
    lengths = np.empty(len(starts), np.int32)
    columns = first, pair_type, int(table.dialect.separator != TAB)
    size = _copy_rows(table.text, starts, flips, partners, columns, bounds, out, lengths)
    return Lines(out[:size], lengths)


@helper
def _unpadded(text: Array, start: int, stop: int) -> tuple[int, int]:
    while start < stop and text[start] == _SPACE:
        start += 1
    while start < stop and text[stop - 1] == _SPACE:
        stop -= 1
    is_quoted = stop - start > 1 and text[start] == text[stop - 1] in (_QUOTE, _APOSTROPHE)
    return start + is_quoted, stop - is_quoted


@helper
def _write_digits(number: int, out: Array, start: int) -> int:
    stop, rest = start + 1, number // 10
    while rest:
        stop, rest = stop + 1, rest // 10
    for position in range(stop - 1, start - 1, -1):
        out[position], number = _ZERO + number % 10, number // 10
    return stop


@kernel
def _copy_rows(
    text: Array,
    starts: Array,
    flips: Array,
    partners: Array,
    columns: tuple[int, int, int],
    bounds: Array,
    out: Array,
    lengths: Array,
) -> int:
    (first, pair_type, may_be_quoted), size = columns, 0
    for row in range(len(starts)):
        way, before = starts[row] & (1 << WAY_BITS) - 1, size
        width = split_line(text, starts[row] >> WAY_BITS, way, bounds)[0] - first
        swapped = min(len(partners), width) if flips[row] else 0
        # Between tabs, a quote may be a base's quality, unless the chromosome has them too.
        is_padded = may_be_quoted or text[uint64(bounds[first + 1, 0])] <= _APOSTROPHE
        for field in range(width):
            source = field
            if field < swapped and partners[uint64(field)] < width:
                source = partners[uint64(field)]
            start, stop = bounds[uint64(first + source), 0], bounds[uint64(first + source), 1]
            may_strip = is_padded or 0 < field <= (_PAIR_TYPE if pair_type == _PAIR_TYPE else _POS2)
            if may_strip and min(text[uint64(start)], text[uint64(stop - 1)]) <= _APOSTROPHE:
                start, stop = _unpadded(text, start, stop)
            if field in (_POS1, _POS2) and read_digits(text, start, stop) < 0:
                # R writes 100000 as 1e+05.
                size = _write_digits(read_number(text, start, stop)[1], out, size)
            else:
                if stop - start <= _SHORT_FIELD:
                    copy_bytes(out, size, text, start, _SHORT_FIELD)
                else:
                    copy_bytes(out, size, text, start, stop - start)
                if field == pair_type and flips[row] == 2 and stop - start == 2:
                    out[size], out[size + 1] = text[start + 1], text[start]
                size += stop - start
            out[uint64(size)] = _TAB
            size += 1
        out[uint64(size - 1)], lengths[row] = _LINE_FEED, size - before
    return size
