"""Cuts lines into fields, and reads the wanted ones, in one pass over the bytes.

Fields lie between any white space, unless a line reads better by its tabs alone, as one does whose
read name has a space. A field that is not an integer is given as a span: its start and its length
in one number.
"""

import numpy as np
from numpy import uint64

from coalesce._common.types import Array
from coalesce._kernels.runtime.intrinsics import trailing_zeros, white_space_bits
from coalesce._kernels.runtime.jit import helper, kernel
from coalesce.hic._read.text.numbers import NOT_A_NUMBER, WHOLE, read_digits, read_number

NAME, TAG, INTEGER, NUMBER = range(4)
LENGTH_BITS = 24
LENGTH_MASK = (1 << LENGTH_BITS) - 1
FAULT = np.dtype([(name, np.int64) for name in ("line", "width", "expected", "column", "span")])
"""A faulty line: its fields, how many it should have, and its first bad one, or -1."""

# Loads of whole words may reach this far beyond either end of the text.
_MARGIN = 64
_WINDOW = 64
_TAB, _LINE_FEED, _SPACE, _QUOTE, _APOSTROPHE = b"\t\n \"'"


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


@helper
def _split(text: Array, start: int, by_tabs: bool, bounds: Array) -> tuple[int, int]:
    """Store where each field starts and stops. Return their number, and the line's end."""
    width, window, last = 0, start, len(bounds) - 1
    while True:
        marks = white_space_bits(text, window)
        while marks:
            mark: int = window + np.int64(trailing_zeros(marks))  # type: ignore[assignment]
            marks &= marks - uint64(1)
            byte = text[uint64(mark)]
            if not by_tabs or byte in (_TAB, _LINE_FEED):
                slot = uint64(min(width, last))
                bounds[slot, 0], bounds[slot, 1] = start, mark
                width += by_tabs | (mark > start)
                start = mark + 1
            if byte == _LINE_FEED:
                return width, mark
        window += _WINDOW


@helper
def _is_padding(byte: int) -> bool:
    return byte <= _APOSTROPHE and byte in (_SPACE, _QUOTE, _APOSTROPHE)


@helper
def _read_row(
    text: Array, bounds: Array, width: int, columns: Array, out: Array, row: int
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
                form, whole = read_number(text, start, stop)
                is_valid = form >= WHOLE if kind == INTEGER else form != NOT_A_NUMBER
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
    bounds: Array,
    out: Array,
    line_of_row: Array,
    faults: Array,
) -> tuple[int, int]:
    """Read the `(position, kind)` of `columns` into `out`. Return the rows and the faulty lines.

    `widths` are the fewest fields that a row needs, their usual number, and the most that it may
    have. `bounds` has room for a field beyond the last wanted, and `faults` for the first fault.
    """
    (needed, usual, most), start, rows, faulty = widths, _MARGIN, 0, 0
    for line in range(len(line_of_row)):
        words, is_sound_by_space = 0, False
        # By white space, which nearly always settles it; then by tabs; then by white space again.
        for attempt in range(3):
            width, end = _split(text, start, attempt == 1, bounds)
            bad, span = _read_row(text, bounds, width, columns, out, rows)
            if attempt == 0:
                words, is_sound_by_space = width, bad < 0
                if not words or (is_sound_by_space and words == usual):
                    break
            # A line that has lost a field between two tabs must not have the others shift left.
            elif bad < 0 or (width >= needed and (words < usual or not is_sound_by_space)):
                break
        # The file may stop in the middle of a number that is used.
        is_cut = end == _MARGIN + size and width == needed < usual
        if words and bad < 0 and words <= most and not is_cut:
            line_of_row[uint64(rows)] = line
            rows += 1
        elif words:
            if not faulty:
                fault = faults[0]
                fault.line, fault.width, fault.column, fault.span = line, width, bad, span
                fault.expected = usual if is_cut else needed
            faulty += 1
        start = end + 1
    return rows, faulty
