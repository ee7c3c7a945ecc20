"""The table of `pairtools dedup --output-stats`."""

from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from math import expm1, nan

import numpy as np

from coalesce._common.types import Array
from coalesce.hic._pipeline.coarsening import sum_pixels
from coalesce.hic._pipeline.distances import beyond_kilobases, by_orientation, summarize
from coalesce.hic._pipeline.reads import type_name

_BISECTIONS = 200


def count_types(codes: Array, rows: Array | None = None) -> Counter[str]:
    """Return the table's entries for the `type_codes` of some rows."""
    counts = np.bincount(codes, rows)
    return Counter(
        {
            f"pair_types/{type_name(code)}": int(counts[code])
            for code in np.flatnonzero(counts).tolist()
            if code
        }
    )


def count_chromosomes(chroms: Sequence[Array], rows: Array, names: Sequence[str]) -> Counter[str]:
    """Return the table's entries for the pairs of chromosomes."""
    pairs, counts, _ = sum_pixels(np.column_stack(chroms), rows)
    keys = (f"chrom_freq/{names[one]}/{names[other]}" for one, other in pairs.tolist())
    return Counter(dict(zip(keys, counts.tolist(), strict=True)))


def make_table(counted: Counter[str], distances: Array | int) -> dict[str, float]:
    """Complete the entries that were `counted`, in pairtools' order."""
    found, copies = summarize(distances), counted["total_dups"]
    distinct = found["cis"] + found["trans"]
    unmapped = {key: counted[key] for key in ("total_unmapped", "total_single_sided_mapped")}
    far = {f"cis_{size}kb+": count for size, count in beyond_kilobases(distances).items()}
    shares = {"cis": found["cis"], **far}
    typed = counted + Counter({"pair_types/DD": copies})
    listed = sorted(typed.items(), key=lambda entry: (-entry[1], entry[0]))
    starts, oriented = by_orientation(distances)
    ranges = [
        *(f"{low}-{high}" for low, high in pairwise(starts)),
        f"{starts[-1]}+",
    ]
    return {
        "total": sum(unmapped.values()) + distinct + copies,
        **unmapped,
        "total_mapped": distinct + copies,
        "total_dups": copies,
        "total_nodups": distinct,
        "cis": found["cis"],
        "trans": found["trans"],
        **{key: count for key, count in listed if key.startswith("pair_types/")},
        **far,
        **{f"summary/frac_{key}": distinct and count / distinct for key, count in shares.items()},
        "summary/frac_dups": (distinct + copies) and copies / (distinct + copies),
        "summary/complexity_naive": _complexity(distinct, copies),
        **{key: count for key, count in listed if key.startswith("chrom_freq/")},
        **{
            f"dist_freq/{name}/{strands}": int(counts[number])
            for number, name in enumerate(ranges)
            for strands, counts in oriented.items()
        },
    }


def _complexity(distinct: int, copies: int) -> float:
    """Return how many molecules give so many distinct reads, if each is as likely to be read."""
    if not (distinct and copies):
        return distinct and nan
    # With `depth` reads for each molecule, a share of (1 - exp(-depth)) / depth is distinct.
    share = distinct / (distinct + copies)
    low, high = 0.0, 1 / share
    for _ in range(_BISECTIONS):
        depth = (low + high) / 2
        low, high = (depth, high) if -expm1(-depth) > share * depth else (low, depth)
    return (distinct + copies) / high
