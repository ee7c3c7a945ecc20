"""Cuts lines into fields, and reads the wanted ones, in one pass over the bytes.

Fields lie between tabs, where an empty one counts, or else between runs of white space. Any other
separator is first turned into tabs. A field that is not an integer is given as a span: its start
and its length in one number.
"""

import numpy as np
from numpy import uint64

from coalesce._common.types import Array
from coalesce._kernels.runtime.intrinsics import trailing_zeros, white_space_bits
from coalesce._kernels.runtime.jit import helper, kernel
from coalesce.hic._read.text.numbers import HUGE, NOT_A_NUMBER, WHOLE, read_digits, read_number

NAME, TAG, INTEGER, NUMBER = range(4)
BY_TABS, BY_RUNS, BY_EACH_SPACE = range(3)
WAY_BITS = 2
POINTS_ONLY = -1
"""In place of a decimal mark: the file can have no other than the point."""
LENGTH_BITS = 24
LENGTH_MASK = (1 << LENGTH_BITS) - 1
FAULT = np.dtype([(name, np.int64) for name in ("line", "width", "expected", "column", "span")])
"""A faulty line: its fields, how many it should have, and its first bad one, or -1."""

# Loads of whole words may reach this far beyond either end of the text.
_MARGIN = 64
_WINDOW = 64
_TAB, _LINE_FEED, _SPACE, _QUOTE, _APOSTROPHE, _COMMA, _POINT, _ZERO = b"\t\n \"',.0"


def padded(block: bytes) -> Array:
    """Return the bytes as the kernels take them: between margins, and ending in a line feed."""
    text = np.empty(len(block) + 2 * _MARGIN + 1, np.uint8)
    text[:_MARGIN], text[_MARGIN + len(block) :] = 0, 0
    text[_MARGIN : _MARGIN + len(block)] = np.frombuffer(block, np.uint8)
    text[_MARGIN + len(block)] = _LINE_FEED
    return text


@kernel
def count_lines(text: Array, size: int) -> int:
    """Count the lines of a padded block of `size` bytes. The last need not be finished."""
    count = 0
    for position in range(_MARGIN, _MARGIN + size - 1):
        count += text[uint64(position)] == _LINE_FEED
    return count + (size > 0)


@kernel
def separate_by_tabs(text: Array, separator: int) -> None:
    """Put a tab in the place of each separator that is not within quotes."""
    is_quoted = False
    for position in range(len(text)):
        byte = text[position]
        is_quoted = (is_quoted ^ (byte == _QUOTE)) & (byte != _LINE_FEED)
        if byte == _TAB:
            text[position] = _SPACE
        elif byte == separator and not is_quoted:
            text[position] = _TAB


@helper
def split_line(text: Array, start: int, way: int, bounds: Array) -> tuple[int, int]:
    """Store where each field starts and stops. Return their number, and the line's end."""
    width, window, last = 0, start, len(bounds) - 1
    while True:
        marks = white_space_bits(text, window)
        while marks:
            mark: int = window + np.int64(trailing_zeros(marks))  # type: ignore[assignment]
            marks &= marks - uint64(1)
            byte = text[uint64(mark)]
            if way != BY_TABS or byte in (_TAB, _LINE_FEED):
                slot = uint64(min(width, last))
                bounds[slot, 0], bounds[slot, 1] = start, mark
                width += (way != BY_RUNS) | (mark > start)
                start = mark + 1
            if byte == _LINE_FEED:
                return width, mark
        window += _WINDOW


@helper
def _is_padding(byte: int) -> bool:
    return byte <= _APOSTROPHE and byte in (_SPACE, _QUOTE, _APOSTROPHE)


@helper
def _is_blank(text: Array, start: int, stop: int) -> bool:
    while start < stop and (
        text[start] == _QUOTE or text[start] == _SPACE or 9 <= text[start] < 14
    ):
        start += 1
    return start >= stop


@helper
def _use_point(text: Array, start: int, stop: int, decimal: int) -> bool:
    """Make a comma a point. Return false for such as `1,234`, unless that is the decimal mark."""
    mark = text[uint64(stop - 4)]
    if (
        5 <= stop - start <= 7
        and mark != decimal
        and mark in (_COMMA, _POINT)
        and text[uint64(start)] != _ZERO
        and min(read_digits(text, start, stop - 4), read_digits(text, stop - 3, stop)) >= 0
    ):
        return False
    for position in range(start, stop):
        if text[position] == _COMMA:
            text[position] = _POINT
    return True


@helper
def _read_row(
    text: Array, bounds: Array, width: int, columns: Array, decimal: int, out: Array, row: int
) -> tuple[int, int]:
    """Fill a row of `out`. Return its first bad column, or -1, and that field's span."""
    for column in range(len(columns)):
        position, kind = columns[column, 0], columns[column, 1]
        start = stop = _MARGIN
        if position < width:
            start, stop = bounds[uint64(position), 0], bounds[uint64(position), 1]
        value = read_digits(text, start, stop) if kind == INTEGER else -1
        if value < 0:
            while start < stop and _is_padding(text[uint64(start)]):
                start += 1
            while start < stop and _is_padding(text[uint64(stop - 1)]):
                stop -= 1
            value = span = start << LENGTH_BITS | stop - start
            is_valid = start < stop or kind == TAG
            if kind in (INTEGER, NUMBER):
                is_valid = decimal == POINTS_ONLY or _use_point(text, start, stop, decimal)
                form, whole = read_number(text, start, stop)
                is_valid &= form >= WHOLE if kind == INTEGER else form not in (NOT_A_NUMBER, HUGE)
                value = whole if kind == INTEGER else span
            if not is_valid:
                return column, span
        out[column, uint64(row)] = value
    return -1, 0


@kernel
def read_rows(
    text: Array,
    size: int,
    columns: Array,
    widths: tuple[int, int, int],
    dialect: tuple[int, int, int],
    bounds: Array,
    out: Array,
    line_of_row: Array,
    row_starts: Array,
    faults: Array,
) -> tuple[int, int]:
    """Read the `(position, kind)` of `columns` into `out`. Return the rows and the faulty lines.

    `widths` are the fewest fields that a row needs, their usual number, and the most that it may
    have. `dialect` is the way to split, the way to try on a short line, and the decimal mark.
    `bounds` has room for a field beyond the last wanted, and `faults` for the first fault.
    `row_starts` gets each row's first byte, and in `WAY_BITS` below it, how the row was split.
    """
    (needed, usual, most), (way, other_way, decimal) = widths, dialect
    start, rows, faulty = _MARGIN, 0, 0
    for line in range(len(line_of_row)):
        has_no_tab = False
        # A short line may have spaces for tabs, or an empty field that would shift the others.
        for attempt in range(3):
            used = other_way if attempt == 1 else way
            width, end = split_line(text, start, used, bounds)
            bad, span = _read_row(text, bounds, width, columns, decimal, out, rows)
            if attempt == 0:
                has_no_tab = way == BY_TABS and width == 1
                if width >= usual or other_way == way:
                    break
            elif (width == usual or has_no_tab) and (bad < 0 or way == BY_RUNS):
                break
        is_long = width > most and not _is_blank(text, bounds[most, 0], end)
        # The file may stop in the middle of a number that is used.
        is_cut = end == _MARGIN + size and width == needed < usual
        if bad < 0 and not (is_long or is_cut):
            line_of_row[uint64(rows)], row_starts[uint64(rows)] = line, start << WAY_BITS | used
            rows += 1
        elif not _is_blank(text, start, end):
            if not faulty:
                fault = faults[0]
                fault.line, fault.width, fault.column, fault.span = line, width, bad, span
                fault.expected = usual if is_cut else needed
            faulty += 1
        start = end + 1
    return rows, faulty
