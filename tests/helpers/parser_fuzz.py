"""Compares the text parser with plain Python on random lines. Run it with a seed and a count."""

import math
import random
import re
import sys

import numpy as np

from coalesce.hic._read.text.dialect import Dialect
from coalesce.hic._read.text.table import Column, parse

IS_NUMBER = re.compile(rb"(?i)[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|nan|inf|infinity)").fullmatch
LARGE = 10**15
ODD_FIELDS = [
    *b"- + . -. e 1e 1e+ .e1 1.2.3 --1 1- 0x10 1_0 1,5 nan -inf Infinity infinit NA / :".split(),
    *b"0 -0 007 +7 7. 7.0 .5 1e3 1E+05 25e-1 2500e-2 1e-400 1e400 0e999999999999".split(),
    *(b"%d" % (base + step) for base in (10**8, 10**16, 2**63) for step in (-1, 0)),
    *(b"", b" ", b"a b", b" 12 ", b'"12"', b"'chr1'", b'""', b"\xff\xfe", "染色体".encode()),
    *b'1,234 1.234 0,125 12,345 1,5e+07 1,000 "1,5" "a;b" 1.2,3 1234,567'.split(),
    b"x" * 200,
    b"0" * 70 + b"1",
]


def read_field(field, kind, dialect):
    """Return the value, or `None` if it is not one of this kind."""
    field = field.strip(b" \"'")
    if kind in ("name", "tag"):
        return field.decode(errors="replace") if field or kind == "tag" else None
    if dialect.separator == ";":
        thousands = re.fullmatch(rb"[1-9]\d{0,2}([.,])\d{3}", field)
        if thousands and thousands[1].decode() != dialect.decimal:
            return None
        field = field.replace(b",", b".")
    if not IS_NUMBER(field):
        return None
    digits = re.fullmatch(rb"[+-]?(\d+)\.?\d*", field)
    if kind == "number" and digits and int(digits[1]) >= 2**63:
        return None
    if re.fullmatch(rb"-?\d+", field) and abs(int(field)) < 2**63:
        return int(field)
    number = float(field)
    is_whole = number.is_integer() or (math.isinf(number) and b"n" not in field.lower())
    return number if kind == "number" or is_whole else None


def read_fields(fields, columns, dialect):
    fields = fields + [b""] * 20
    row = [read_field(fields[at], kind, dialect) for at, kind in columns]
    return None if None in row else row


def as_tabs(line, separator):
    if separator in "\t ":
        return line
    quoted_or_separator = rb'"[^"]*"?|' + re.escape(separator.encode())
    line = line.replace(b"\t", b" ")
    return re.sub(quoted_or_separator, lambda one: one[0] if b'"' in one[0] else b"\t", line)


def is_blank(text):
    return not text.replace(b'"', b"").split()


def read_line(line, columns, usual, dialect, exact, is_unfinished):
    needed = 1 + max(at for at, kind in columns if kind != "tag")
    fields = line.split() if dialect.separator == " " else line.split(b"\t")
    if len(fields) < usual and dialect.separator == " ":
        fields = by_each if len(by_each := re.split(rb"\s", line)) == usual else fields
    elif len(fields) < usual and dialect.separator == "\t":
        may_be_spaced = len(fields) == 1 or len(line.split()) == usual
        is_spaced = may_be_spaced and read_fields(line.split(), columns, dialect)
        fields = line.split() if is_spaced else fields
    is_long = exact and not is_blank(b"".join(fields[usual:]))
    if is_long or (is_unfinished and len(fields) == needed < usual):
        return None
    return read_fields(fields, columns, dialect)


def random_field(rng, kind, oddness):
    if rng.random() < oddness:
        noise = bytes(rng.choices(b'0123456789.,;e+- "x', k=rng.randrange(1, 9)))
        return rng.choice([noise, rng.choice(ODD_FIELDS)])
    if kind in ("name", "tag"):
        return rng.choice([b"", b"chr", b"scaffold_with_a_long_name_"]) + b"%d" % rng.randrange(
            3000
        )
    if kind == "number" and rng.random() < oddness:
        return repr(rng.random() * 10.0 ** rng.randrange(-9, 9)).encode()
    return b"%d" % rng.randrange(10 ** rng.randrange(1, 19))


def random_block(rng, kinds, separator):
    oddness, lines = rng.choice([0, 0.02, 0.3]), []
    for _ in range(rng.choices([0, 1, 20, 3000], [1, 20, 80, 1])[0]):
        fields = [random_field(rng, kind, oddness) for kind in kinds]
        if rng.random() < oddness:
            fields = (fields * 2)[: rng.randrange(len(kinds) + 3)]
        odd_separator = rng.choice([b"  ", b" \t", b"\t\t", b"\v", b",", b" ", b"\t"])
        lines.append((odd_separator if rng.random() < oddness else separator).join(fields))
    return b"\n".join(lines) + rng.choice([b"", b"\n"])


def assert_same(column, expected, kind):
    if kind in ("name", "tag"):
        assert [column.distinct[code] for code in column.codes] == expected
    elif kind == "integer":
        for got, wanted in zip(column.tolist(), expected, strict=True):
            is_inexact = isinstance(wanted, float) and min(abs(got), abs(wanted)) > LARGE
            assert got == wanted or is_inexact, (got, wanted)
    else:
        np.testing.assert_array_equal(column, np.array(expected, column.dtype))
        assert column.dtype == float or all(number % 1 == 0 for number in expected)


def compare(rng):
    """Check one block, and return how many of its lines were sound and how many faulty."""
    kinds = ["integer", *rng.choices(["name", "tag", "integer", "number"], k=rng.randrange(12))]
    chosen = {0, *rng.choices(range(len(kinds)), k=4)}
    columns, exact = [Column(at, kinds[at]) for at in chosen], rng.random() < 0.2
    dialect = Dialect(rng.choice("\t\t ,;|"), rng.choice(["", ".", ","]))
    block = random_block(rng, kinds, dialect.separator.encode())
    lines = [as_tabs(line, dialect.separator) for line in block.split(b"\n")]
    read = {
        number: read_line(line, columns, len(kinds), dialect, exact, number == len(lines) - 1)
        for number, line in enumerate(lines)
        if not is_blank(line)
    }
    sound, faulty = ([n for n, row in read.items() if bool(row) == is_] for is_ in (True, False))

    table = parse(block, {str(one): one for one in columns}, len(kinds), dialect, exact=exact)
    assert table.line_of_row.tolist() == sound, block
    assert (table.lines, table.malformed) == (len(lines) - (not lines[-1]), len(faulty)), block
    assert (table.first_fault and table.first_fault[1]) == (faulty[0] if faulty else None)
    for place, column in enumerate(columns):
        assert_same(table.columns[str(column)], [read[n][place] for n in sound], column.kind)
    return len(sound), len(faulty)


if __name__ == "__main__":
    seed, blocks = map(int, sys.argv[1:])
    generator = random.Random(seed)
    print(*np.sum([compare(generator) for _ in range(blocks)], axis=0))
