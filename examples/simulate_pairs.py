"""Writes a simulated Hi-C sample in the 4DN pairs format. It is not real data."""

import argparse

import numpy as np
import pyarrow as pa
from pyarrow import compute, csv

DEMO_GENOME = {
    f"chr{n}": megabases * 10**6 for n, megabases in enumerate((24, 20, 17, 14, 11, 8), 1)
}
DOMAIN = 1_300_000


def _rows(rng, genome, first, size):
    """Contacts that fall off with distance, within domains, and a fifth between chromosomes."""
    lengths = np.array(list(genome.values()))
    chrom1, elsewhere = rng.choice(len(lengths), (2, size), p=lengths / lengths.sum())
    pos1 = rng.integers(lengths[chrom1])
    kind = rng.random(size)
    distance = np.exp(rng.uniform(np.log(1000), np.log(lengths[chrom1]))).astype(np.int64)
    pos2 = pos1 + distance * rng.choice([-1, 1], size)
    pos2 = np.where(kind < 0.15, pos1 - pos1 % DOMAIN + rng.integers(DOMAIN, size=size), pos2)
    is_far = (kind > 0.8) | (pos2 < 0) | (pos2 >= lengths[chrom1])
    chrom2 = np.where(is_far, elsewhere, chrom1)
    pos2 = np.where(is_far, rng.integers(lengths[chrom2]), pos2)

    def text(choices, codes):
        return pa.array(choices).take(codes)

    numbers = pa.array(np.arange(first, first + size)).cast(pa.string())
    return pa.table(
        {
            "readID": compute.binary_join_element_wise("simulated", numbers, "."),
            "chrom1": text(list(genome), chrom1),
            "pos1": pos1 + 1,
            "chrom2": text(list(genome), chrom2),
            "pos2": pos2 + 1,
            "strand1": text(["+", "-"], rng.integers(2, size=size)),
            "strand2": text(["+", "-"], rng.integers(2, size=size)),
            "pair_type": text(["UU"], np.zeros(size, int)),
        }
    )


def simulate(path, rows, genome=DEMO_GENOME, seed=0):
    rng = np.random.default_rng(seed)
    header = ["## pairs format v1.0", "#genome_assembly: simulated"]
    header += [f"#chromsize: {name} {length}" for name, length in genome.items()]
    header += ["#columns: readID chrom1 pos1 chrom2 pos2 strand1 strand2 pair_type", ""]
    options = csv.WriteOptions(include_header=False, delimiter="\t", quoting_style="none")
    with pa.output_stream(path) as file:
        file.write("\n".join(header).encode())
        for first in range(0, rows, 10**6):
            csv.write_csv(_rows(rng, genome, first, min(10**6, rows - first)), file, options)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path")
    parser.add_argument("--rows", type=int, default=2_000_000)
    options = parser.parse_args()
    simulate(options.path, options.rows)
    print(f"{options.path}: {options.rows:,} simulated contacts (not real data)")
