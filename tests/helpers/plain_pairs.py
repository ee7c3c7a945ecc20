"""Raw pairs with chains of near copies, and what a pipeline does with them, in plain Python."""

import gzip
import random
from collections import defaultdict
from pathlib import Path

# The order of the names is not that of the genome.
GENOME = {"chr2": 3000, "chr10": 2000, "chr1": 900}
COLUMNS = "readID chrom1 pos1 chrom2 pos2 strand1 strand2 pair_type mapq1 mapq2 sam1 sam2 barcode"
HEADER = "".join(
    [
        "## pairs format v1.0.0\n#shape: whole matrix\n#genome_assembly: toy\n",
        *(f"#chromsize: {name} {length}\n" for name, length in GENOME.items()),
        "#samheader: @PG\tID:bwa\tPN:bwa\n",
        f"#columns: {COLUMNS}\n",
    ]
)


def raw_rows(count, seed=0, cells=12):
    """Most rows repeat an earlier one, a few bases off, in either triangle."""
    rng, rows, ends = random.Random(seed), [], []

    def new_end():
        chrom = rng.choice([*GENOME])
        return (
            chrom,
            rng.choice([1, GENOME[chrom], *rng.sample(range(1, 900), 9)]),
            rng.choice("+-"),
        )

    def moved(chrom, position, strand):
        position += rng.choice([0, 0, 0, 1, -1, 2, -3, 4, 90])
        return chrom, min(max(position, 1), GENOME[chrom]), rng.choice([strand] * 9 + ["+"])

    for number in range(count):
        is_copy = ends and rng.random() < 0.6
        ends.append(
            [moved(*end) for end in rng.choice(ends)] if is_copy else [new_end(), new_end()]
        )
        pair = [(*end, rng.choice("UUUR"), rng.choice([60, 60, 5])) for end in ends[-1]]
        pair = [("!", 0, "-", "N", 0) if rng.random() < 0.08 else end for end in pair]
        (chrom1, pos1, *one), (chrom2, pos2, *other) = rng.sample(pair, 2)
        strands, types, qualities = zip(one, other, strict=True)
        sams = [rng.choice(["", "é\x19r", "x\x19" * rng.randrange(40) + "Yt:Z:UU"]) for _ in "12"]
        cell = f"{int(rng.random() ** 3 * cells):03}"
        fields = (
            f"r{number}",
            chrom1,
            pos1,
            chrom2,
            pos2,
            *strands,
            "".join(types),
            *qualities,
            *sams,
            cell,
        )
        rows.append([*map(str, fields)])
    return rows


def save(name, rows, header=HEADER):
    Path(name).write_text(header + "".join("\t".join(row) + "\n" for row in rows))
    return name


def rows_of(path):
    with (gzip.open if str(path).endswith(".gz") else open)(path, "rt") as file:
        return [line.rstrip("\n").split("\t") for line in file if line[0] != "#"]


def flipped_and_sorted(rows):
    def flip(row):
        one, other = (([*GENOME].index(row[at]), int(row[at + 1])) for at in (1, 3))
        swapped = [row[at] for at in (0, 3, 4, 1, 2, 6, 5, 7, 9, 8, 11, 10, 12)]
        return row if one <= other else [*swapped[:7], row[7][::-1], *swapped[8:]]

    mapped = [flip(row) for row in rows if "!" not in (row[1], row[3])]
    return sorted(mapped, key=lambda row: (row[1], row[3], int(row[2]), int(row[4]), row[7]))


def deduplicated(rows, mismatch, by_cell=False):
    """Keep the first of each cluster among sorted rows."""
    unseen, kept = defaultdict(set), []

    def alike(row):
        return unseen[row[1], row[3], row[5], row[6], by_cell and row[12]]

    for row in rows:
        alike(row).add((int(row[2]), int(row[4])))
    for row in rows:
        reached, left = [(int(row[2]), int(row[4]))], alike(row)
        if reached[0] in left:
            kept.append(row)
            for x, y in reached:
                near = {
                    (a, b) for a, b in left if abs(a - x) <= mismatch and abs(b - y) <= mismatch
                }
                left -= near
                reached += near
    return kept


def binned(rows, size=500):
    counts = [-(-length // size) for length in GENOME.values()]
    firsts = {name: sum(counts[:number]) for number, name in enumerate(GENOME)}
    pixels = defaultdict(int)
    for row in rows:
        pixels[tuple(firsts[row[at]] + (int(row[at + 1]) - 1) // size for at in (1, 3))] += 1
    return sorted((*pixel, count) for pixel, count in pixels.items())


def stats_of(path):
    lines = (line.split("\t") for line in Path(path).read_text().splitlines())
    return {key: float(value) for key, value in lines if "convergence" not in key}
