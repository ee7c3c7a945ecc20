"""Tells a text file's format from its header, its first rows and its name."""

import os
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from math import gcd
from statistics import mode

from coalesce.hic._read.text.dialect import filled, is_number
from coalesce.hic._read.text.formats import (
    INTERVALS,
    JUICER_EXTRA_SHORT,
    PIXELS,
    POINTS,
    QUALITIES,
    SHAPES,
    STRANDS,
    Choice,
    Layout,
    fitting_shapes,
    make_columns,
    make_layout,
)
from coalesce.hic._read.text.lines import LineError

Rows = Sequence[list[str]]

SYNONYMS = {
    "counts": "count",
    "chr1": "chrom1",
    "chr2": "chrom2",
    "bin1_id": "bin1",
    "bin2_id": "bin2",
}


def _from_names(names: Sequence[str], choice: Choice) -> Layout | None:
    numbers = {SYNONYMS.get(name.lower(), name.lower()): n for n, name in enumerate(names, 1)}
    if choice.columns:
        numbers = {
            key: n for key, n in numbers.items() if key == "pair_type" and n not in choice.columns
        }
        numbers |= zip((*POINTS, "count"), choice.columns, strict=False)
    if (
        [numbers.get(name) for name in POINTS] == [2, 3, 4, 5]
        and len(names) < 8
        and 8 not in numbers.values()
    ):
        # As in pairs without a header, an unnamed column 8 is the pair type.
        numbers.setdefault("pair_type", 8)
    pixels = "hicpro-matrix" if choice.format == "hicpro-matrix" else "coo"
    intervals = "bedpe" if choice.format == "bedpe" or "count" not in numbers else "bg2"
    for format, needed, optional in (
        ("pairs", POINTS, ("pair_type", "count")),
        (intervals, INTERVALS, ("count",)),
        (pixels, PIXELS, ()),
    ):
        if set(needed) <= set(numbers) and (choice.columns or choice.format in (None, format)):
            used = [name for name in (*needed, *optional) if name in numbers]
            return make_layout(format, used, [numbers[name] for name in used])
    return None


def recognise(
    path: str, choice: Choice, names: Sequence[str], is_4dn: bool, sample: Rows
) -> Layout:
    """Return the layout of a file, given its column names, if any, and its first rows."""
    if not is_4dn and not choice.columns and _has_row_labels(names, sample):
        names = names[1:] if names[0] == "" else names
        return _shifted(recognise(path, choice, names, is_4dn, [row[1:] for row in sample]))
    if _ends_in_balanced_values(sample):
        layout = _vote_on_layout(path, choice, names, is_4dn, [row[:-1] for row in sample])
        layout = layout._replace(width=layout.width + 1)
    else:
        layout = _vote_on_layout(path, choice, names, is_4dn, sample)
    if 2 * sum(len(row) == len(names) for row in sample) > len(sample):
        # Fields that are empty count too.
        layout = layout._replace(width=len(names))
    is_own_table = names and not (is_4dn or choice.format or names[0].lower().startswith("readid"))
    if is_own_table and layout.format == "pairs":
        layout = layout._replace(origin=None)
    named = {
        name.lower(): n for n, name in enumerate(names, 1) if name.lower() in STRANDS + QUALITIES
    }
    if layout.format == "bedpe":
        named = _strands_of_bedpe(sample) | named
    extras = {**layout.extras, **make_columns(list(named), named.values())}
    return layout._replace(extras=extras, names=tuple(names))


def _strands_of_bedpe(sample: Rows) -> dict[str, int]:
    """A name and a score come before them, or as in sci-Hi-C, a name and two qualities."""
    for first, names in ((9, STRANDS), (8, QUALITIES + STRANDS)):
        numbers = {name: number for number, name in enumerate(names, first)}
        found = (row[numbers["strand1"] - 1 : numbers["strand2"]] for row in sample)
        if 2 * sum(len(pair) == 2 and {*pair} <= {*"+-."} for pair in found) >= len(sample):
            return numbers
    return {}


def _has_row_labels(names: Sequence[str], sample: Rows) -> bool:
    """R and pandas write a first column whose name is empty, or left out."""
    if not names or names[0] == "":
        return bool(names)
    labels = {row[0] for row in sample if len(row) == len(names) + 1 and row[0].isdecimal()}
    if len(names) < 3 or not 0 < len(sample) == len(labels):
        return False
    whole, unlabelled, cut = (
        sum(bool(fitting_shapes(row[part])) for row in sample)
        for part in (slice(None), slice(1, None), slice(-1))
    )
    are_numbered = all(int(row[0]) == number for number, row in enumerate(sample, 1))
    if not are_numbered and whole <= unlabelled <= cut > 0:
        raise LineError(
            "the rows have one field more than there are names, which may be their first or their "
            "last; name every column"
        )
    return unlabelled >= whole


def _shifted(layout: Layout) -> Layout:
    columns, extras = (
        {name: one._replace(position=one.position + 1) for name, one in part.items()}
        for part in (layout.columns, layout.extras)
    )
    return layout._replace(
        columns=columns, extras=extras, width=layout.width + 1, names=("", *layout.names)
    )


def _ends_in_balanced_values(sample: Rows) -> bool:
    """`cooler dump -b` adds a fraction to a pixel's 3 or 7 fields, or nothing if it is masked."""
    if {len(row) for row in sample} not in ({4}, {8}):
        return False
    last = [row[-1] for row in sample]
    if not all(field in ("", "nan") or is_number(field) for field in last):
        return False
    return 2 * sum(not field.isdecimal() for field in last) > len(sample)


def _vote_on_layout(
    path: str, choice: Choice, names: Sequence[str], is_4dn: bool, sample: Rows
) -> Layout:
    fits = Counter(fit for row in sample for fit in fitting_shapes(row))
    width = mode(len(filled(row)) for row in sample) if sample else 0
    if named := _from_names(names, choice):
        # A known shape says more than the names do, such as that a `score` is the count.
        agreeing = {
            fit: n
            for fit, n in fits.items()
            if named.columns.items() <= SHAPES[fit[0]][0].columns.items()
        }
        if is_4dn or choice.columns or choice.format or not agreeing:
            is_pairs = not choice.columns and (is_4dn or bool(agreeing))
            width = fits.most_common(1)[0][0][1] if fits else width
            return named._replace(width=width, origin=1 if is_pairs else None)
        fits = Counter(agreeing)

    stated = choice.format or ("pairs" if is_4dn or not sample else None)
    votes: Counter[int] = Counter()
    for (shape, _), count in fits.items():
        if stated in (None, SHAPES[shape][0].format):
            votes[shape] += count
    most = max(votes.values(), default=0)
    if stated == "juicer" and not most and width in JUICER_EXTRA_SHORT:
        return JUICER_EXTRA_SHORT[width]._replace(width=width)
    if stated and not most:
        return next(layout for layout, _ in SHAPES if layout.format == stated)._replace(width=width)
    if not stated and 2 * most < len(sample):
        raise LineError(
            f"no known format has rows like {' '.join(sample[0])[:60]!r}; "
            "pass --format or --columns C1,P1,C2,P2"
        )
    best = [
        SHAPES[shape][0]._replace(width=next(w for (s, w), _ in fits.most_common() if s == shape))
        for shape in sorted(votes)
        # A few faulty counts must be reported, not make the file pass for one without counts.
        if votes[shape] == most
        or ("count" in SHAPES[shape][0].columns and 2 * votes[shape] >= most)
    ]
    by_format = {layout.format: layout for layout in sorted(best, key=lambda one: len(one.columns))}
    layout = by_format[stated or _break_tie(path, choice, by_format, sample)]
    could_have_counts = layout.format == "bedpe" and "bg2" in by_format
    if could_have_counts and (_may_be_binned(choice, sample) or _intervals_tile(sample)):
        raise LineError(
            "this is named as BEDPE, whose rows count once, but looks like bins with counts in "
            "column 7; pass --format bg2 if it is that, or else --format bedpe"
        )
    return layout


def _intervals(sample: Rows) -> set[tuple[str, float, float]]:
    return {
        (row[start - 1], float(row[start]), float(row[start + 1]))
        for row in sample
        if len(row) > 5
        for start in (1, 4)
        if is_number(row[start]) and is_number(row[start + 1])
    }


def _intervals_tile(sample: Rows) -> bool:
    """Bins of any size, from 0 or from 1, never overlap and often touch. Reads seldom do both."""
    neighbours = pairwise(sorted(_intervals(sample)))
    gaps = [after[1] - before[2] for before, after in neighbours if before[0] == after[0]]
    return min(gaps, default=-1) in (0, 1)


def _may_be_binned(choice: Choice, sample: Rows) -> bool:
    """Return whether there is a bin table, or the intervals of the sample lie on one grid."""
    if choice.bed_ids is not None:
        return True
    spans = [span[1:] for span in _intervals(sample)]
    # A chromosome's last bin is short, so the grid is read from the starts.
    grid = gcd(*(int(min(start, 2**62)) for start, _ in spans))
    return all(end - start <= grid for start, end in spans) or not grid


def _break_tie(path: str, choice: Choice, fitting: dict[str, Layout], sample: Rows) -> str:
    if len(fitting) == 1:
        return next(iter(fitting))
    endings = os.path.basename(path).lower().split(".")[1:]
    endings = ["hicpro-matrix" if ending == "matrix" else ending for ending in endings]
    hinted = [ending for ending in endings if ending in fitting]
    if hinted and (hinted[-1] != "hicpro-matrix" or choice.bed_ids is not None):
        return hinted[-1]
    if "coo" in fitting and not choice.bed_ids and not path.endswith((".matrix", ".matrix.gz")):
        return "coo"
    is_seven_wide = set(fitting) == {"bedpe", "bg2"} and fitting["bg2"].width == 7
    if is_seven_wide and _may_be_binned(choice, sample):
        return "bg2"
    raise LineError(
        f"the formats {' and '.join(sorted(fitting))} both fit; "
        "choose with --format, or give --columns"
    )
