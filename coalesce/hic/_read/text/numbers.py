"""Reads decimal numbers out of text, inside kernels."""

from numpy import int64, uint64

from coalesce._common.types import Array
from coalesce._kernels.runtime.intrinsics import branchless_where, load_word
from coalesce._kernels.runtime.jit import helper

NOT_A_NUMBER, REAL, WHOLE, HUGE, EXACT = range(5)
"""`WHOLE` is written as a float, such as `7.0` or `1e+05`. `EXACT` is digits that fit in int64, and
`HUGE` digits that do not."""

_EACH_BYTE = 0x0101010101010101
_ZEROS, _BEYOND_NINE, _TOP_BITS, _LOWER_CASE = (
    uint64(byte * _EACH_BYTE) for byte in (ord("0"), 0x80 - 10, 0x80, 0x20)
)
_NAN, _INF, _INFINITY = (
    uint64(int.from_bytes(word, "little")) for word in (b"nan", b"inf", b"infinity")
)
_ZERO, _PLUS, _MINUS, _POINT, _E = b"0+-.e"
_MAX_INT64 = uint64(2**63 - 1)
# Whatever is too large to be exact is beyond every chromosome, and is refused as that.
_MAX_WHOLE = 2.0**62
_MAX_EXPONENT = 10**7


@helper
def first_bytes(text: Array, start: int, count: int) -> uint64:
    """Return 0 to 8 bytes as a word."""
    half = uint64(4 * count)
    word: uint64 = load_word(text, start) & ((uint64(1) << half << half) - uint64(1))
    return word


@helper
def _last_digits(text: Array, stop: int, count: int) -> tuple[int, bool]:
    """Return the value of the 0 to 8 bytes before `stop`, and whether all are digits."""
    half = uint64(4 * (8 - count))
    word = (load_word(text, stop - 8) ^ _ZEROS) & (~uint64(0) << half << half)
    are_digits = ((word + _BEYOND_NINE) | word) & _TOP_BITS == 0
    # Neighbours join into numbers of two digits, then of four, then of eight.
    word = (word * uint64(10) + (word >> uint64(8))) & uint64(0x00FF00FF00FF00FF)
    word = (word * uint64(100) + (word >> uint64(16))) & uint64(0x0000FFFF0000FFFF)
    word = (word * uint64(10_000) + (word >> uint64(32))) & uint64(0xFFFFFFFF)
    return int64(word), are_digits  # type: ignore[return-value]


@helper
def read_digits(text: Array, start: int, stop: int) -> int:
    """Return the value of 1 to 16 digits, without a branch, or -1 for any other field."""
    length = stop - start
    low, is_low_valid = _last_digits(text, stop, min(length, 8))
    high, is_high_valid = _last_digits(text, stop - 8, min(max(length - 8, 0), 8))
    is_valid = is_low_valid & is_high_valid & (uint64(length - 1) < 16)
    value: int = branchless_where(is_valid, high * 10**8 + low, -1)
    return value


@helper
def _is_digit(byte: int) -> bool:
    return _ZERO <= byte <= _ZERO + 9


@helper
def _is_sign(byte: int) -> bool:
    return byte in (_PLUS, _MINUS)


@helper
def _is_nan_or_infinite(text: Array, start: int, stop: int) -> bool:
    word = load_word(text, start) | _LOWER_CASE
    short = word & uint64(0xFFFFFF)
    return bool(
        short in (_NAN, _INF) if stop - start == 3 else stop - start == 8 and word == _INFINITY
    )


@helper
def _read_mantissa(text: Array, start: int, stop: int) -> tuple[uint64, int, int]:
    """Return the leading digits, the power of ten that scales them, and where they all end."""
    digits, power, has_point = uint64(0), 0, False
    while start < stop:
        if _is_digit(text[start]):
            if digits < uint64(10**18):
                digits = digits * uint64(10) + uint64(text[start] - _ZERO)
            else:
                power += 1
            power -= has_point
        elif text[start] == _POINT and not has_point:
            has_point = True
        else:
            break
        start += 1
    return digits, power, start


@helper
def _read_exponent(text: Array, start: int, stop: int) -> tuple[int, bool]:
    """Read such text as `e-05`, and say whether it is that."""
    first, exponent = start + 1 + _is_sign(text[start + 1]), 0
    for position in range(first, stop):
        if not _is_digit(text[position]):
            return 0, False
        exponent = min(10 * exponent + text[position] - _ZERO, _MAX_EXPONENT)
    is_valid = text[start] | 0x20 == _E and first < stop
    return -exponent if text[start + 1] == _MINUS else exponent, is_valid


@helper
def read_number(text: Array, start: int, stop: int) -> tuple[int, int]:
    """Return a field's form, and its value if that is `WHOLE`, `HUGE` or `EXACT`."""
    first = start + _is_sign(text[start])
    sign = -1 if text[start] == _MINUS else 1
    digits, power, end = _read_mantissa(text, first, stop)
    if end - first <= (text[first] == _POINT):
        return REAL if _is_nan_or_infinite(text, first, stop) else NOT_A_NUMBER, 0
    is_plain = end == stop and text[start] != _PLUS and text[stop - 1] != _POINT
    if is_plain and not power and digits <= _MAX_INT64:
        return EXACT, sign * int64(digits)  # type: ignore[return-value]
    if end == stop and (power > 0 or (not power and digits > _MAX_INT64)):
        return HUGE, sign * int(_MAX_WHOLE)
    if end < stop:
        exponent, is_valid = _read_exponent(text, end, stop)
        if not is_valid:
            return NOT_A_NUMBER, 0
        power += exponent
    # Without its trailing zeros, a number of up to 15 digits is rounded only once.
    while digits and not digits % uint64(10):
        digits, power = digits // uint64(10), power + 1
    scale = 10.0 ** float(abs(power)) if digits else 1.0
    value = min(digits * scale if power > 0 else digits / scale, _MAX_WHOLE)
    return WHOLE if value == int(value) else REAL, sign * int(value)
