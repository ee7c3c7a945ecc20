"""Turns spans of text into columns of names and of numbers."""

from typing import Any, NamedTuple

import numpy as np
from numpy import uint64

from coalesce._common.types import Array
from coalesce._kernels.runtime.jit import helper, kernel
from coalesce._kernels.sorting.sampling import GOLDEN
from coalesce.hic._read.text.fields import LENGTH_BITS, LENGTH_MASK
from coalesce.hic._read.text.numbers import EXACT, first_bytes, read_number

_EXACT_IN_FLOAT = 2**53
# Most columns have a few dozen names, so a small table comes first.
_FEW_SLOT_BITS = 11


class Names(NamedTuple):
    """A column of text: row `i` holds `distinct[codes[i]]`."""

    codes: Array
    distinct: list[str]


def decode(text: Array, span: int) -> str:
    """Return the text of one span. Read names need not be UTF-8."""
    start = span >> LENGTH_BITS
    return str(text.data[start : start + (span & LENGTH_MASK)], errors="replace")


def as_names(text: Array, spans: Array) -> Names:
    """Number the names in the order of their first appearance."""
    codes = np.empty(len(spans), np.int64)
    for bits in (_FEW_SLOT_BITS, len(spans).bit_length() + 1):
        slots, firsts = np.full(1 << bits, -1), np.empty((1 << bits - 1, 2), np.int64)
        if (count := _number_names(text, spans, 64 - bits, slots, firsts, codes)) >= 0:
            break
    return Names(codes, [decode(text, span) for span in firsts[:count, 0].tolist()])


@helper
def _word_of(text: Array, span: int, offset: int) -> uint64:
    left = (span & LENGTH_MASK) - offset
    word: uint64 = first_bytes(text, (span >> LENGTH_BITS) + offset, min(left, 8))
    return word


@helper
def _are_equal(text: Array, one: int, other: int) -> bool:
    """Compare two spans with equal hashes. Their first words are equal if the others are."""
    is_equal = (one ^ other) & LENGTH_MASK == 0
    for offset in range(8, one & LENGTH_MASK, 8):
        is_equal = is_equal and _word_of(text, one, offset) == _word_of(text, other, offset)
    return is_equal


@kernel
def _number_names(
    text: Array, spans: Array, shift: int, slots: Array, firsts: Array, codes: Array
) -> int:
    """Return how many names there are, or -1 if their spans and hashes overflow `firsts`."""
    count = 0
    for row in range(len(spans)):
        span = spans[row]
        mixed = _word_of(text, span, 0) * GOLDEN
        for offset in range(8, span & LENGTH_MASK, 8):
            mixed = (mixed ^ mixed >> uint64(32) ^ _word_of(text, span, offset)) * GOLDEN
        slot, digest = mixed >> uint64(shift), np.int64(mixed)
        code = slots[slot]
        while code >= 0:
            if firsts[uint64(code), 1] == digest and _are_equal(
                text, span, firsts[uint64(code), 0]
            ):
                break
            slot = (slot + uint64(1)) & uint64(len(slots) - 1)
            code = slots[slot]
        if code < 0:
            if count == len(firsts):
                return -1
            code = slots[slot] = count
            firsts[count, 0], firsts[count, 1] = span, digest
            count += 1
        codes[uint64(row)] = code
    return count


def whole_if_possible(numbers: Array) -> Array:
    """Return floats as int64 if that loses nothing, else as float64."""
    numbers = numbers.astype(np.float64, copy=False)
    if np.all((np.abs(numbers) <= _EXACT_IN_FLOAT) & (numbers == np.floor(numbers))):
        return numbers.astype(np.int64)
    return numbers


def as_numbers(text: Array, spans: Array) -> Array:
    """Return valid numbers as int64 if that loses nothing, else as float64."""
    integers = np.empty(len(spans), np.int64)
    if _read_integers(text, spans, integers):
        return integers
    # Arrow rounds correctly, which is hard.
    return whole_if_possible(as_text(text, spans).cast("float64").to_numpy())


def as_text(text: Array, spans: Array) -> Any:
    """Return ascending spans as an Arrow array of bytes."""
    # Imported here, as most jobs need not wait for it.
    from coalesce.hic._texts import as_texts, take

    starts = spans >> LENGTH_BITS
    bounds = np.append(np.column_stack([starts, starts + (spans & LENGTH_MASK)]), len(text))
    return take(as_texts(bounds, text), np.arange(0, 2 * len(spans), 2))


@kernel
def _read_integers(text: Array, spans: Array, out: Array) -> bool:
    for row in range(len(spans)):
        span = spans[row]
        start = span >> LENGTH_BITS
        form, out[row] = read_number(text, start, start + (span & LENGTH_MASK))
        if form != EXACT:
            return False
    return True
