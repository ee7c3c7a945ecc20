"""Writes a simulated Hi-C sample in the 4DN pairs format. It is not real data."""

import argparse

import numpy as np
import pyarrow as pa
from isal import igzip
from pyarrow import compute, csv

DEMO_GENOME = {
    f"chr{n}": megabases * 10**6 for n, megabases in enumerate((24, 20, 17, 14, 11, 8), 1)
}
GRID = 10_000
DOMAIN, COMPARTMENT, LOOP_SPREAD = 1_000_000, 1_500_000, 25_000
TRANS_SHARE, LOOP_SHARE = 0.12, 0.004
COPY_SHARE, POOR_SHARE, CELL_SHARE = 0.2, 0.1, 0.7


class Genome:
    """The chromosomes laid end to end, with domains, compartments, loops and uneven coverage."""

    def __init__(self, lengths):
        # Samples of any seed share the structure, as replicates do.
        rng = np.random.default_rng(0)
        self.edges = np.cumsum([0, *lengths.values()])
        self.size = self.edges[-1]
        grid = np.arange(0, self.size, GRID)

        def wave(step):
            knots = np.arange(0, self.size + step, step)
            return np.interp(grid, knots, rng.uniform(-1, 1, len(knots)))

        borders = np.cumsum(rng.uniform(0.4, 1.8, 3 * self.size // DOMAIN + 2) * DOMAIN)
        strengths = np.cumsum([0, *rng.uniform(0.3, 1.2, len(borders))])
        self.insulation = strengths[np.searchsorted(borders, grid)]
        self.compartment = np.tanh(3 * wave(COMPARTMENT))
        self.coverage = 0.9 + 0.1 * wave(5 * GRID)
        self.loops = np.stack([borders[:-1], borders[1:]]).compress(borders[:-1] < self.size, 1)
        self.loops = self.loops[:, ::2] if self.loops.size else np.zeros((2, 1))

    def chromosome(self, places):
        return np.searchsorted(self.edges, places, "right") - 1

    def _candidates(self, rng, size):
        """Propose pairs that decay with distance, and keep those that the structure favours."""
        one, kind = rng.integers(self.size, size=size), rng.random(size)
        distance = 200 * (np.diff(self.edges).max() / 200) ** rng.random(size)
        other = one + distance * rng.choice([-1, 1], size)
        is_trans = kind < 2 * TRANS_SHARE
        ends = np.stack([one, np.where(is_trans, rng.integers(self.size, size=size), other)])
        looped = np.flatnonzero(kind > 1 - LOOP_SHARE)
        anchors = rng.choice(self.loops, len(looped), axis=1)
        ends[:, looped] = rng.normal(anchors, LOOP_SPREAD)
        is_inside = ((ends >= 0) & (ends < self.size)).all(axis=0)
        ends, is_trans = ends.compress(is_inside, 1).astype(np.int64), is_trans[is_inside]

        cells = ends // GRID
        crossed = abs(np.subtract(*self.insulation[cells]))
        chance = (0.25 + 0.75 * np.exp(-crossed)) * self.coverage[cells].prod(axis=0)
        chance *= 0.65 + 0.35 * self.compartment[cells].prod(axis=0)
        is_cis = np.equal(*self.chromosome(ends))
        return ends.compress((rng.random(len(chance)) < chance) & (is_cis | is_trans), 1)

    def contacts(self, rng, size):
        """Return the places of both ends, as a `(2, size)` array."""
        ends = np.empty((2, 0), np.int64)
        while (lacking := size - ends.shape[1]) > 0:
            ends = np.hstack([ends, self._candidates(rng, 2 * lacking + 100)])
        return ends[:, :size]


def _barcodes(rng, cells, size):
    """Most reads lie in cells, and the others in a hundred times as many empty droplets."""
    in_cell = rng.random(size) < CELL_SHARE
    return np.where(in_cell, rng.integers(cells, size=size), rng.integers(cells, 101 * cells, size))


def _rows(rng, genome, names, first, size, raw, cells):
    ends, strands = genome.contacts(rng, size), rng.integers(2, size=(2, size))
    further = {}
    if raw:
        mapq = np.where(rng.random((2, size)) < POOR_SHARE / 2, rng.integers(30, size=size), 60)
        ends = np.where(mapq < 30, rng.integers(genome.size, size=(2, size)), ends)
        distinct = size - int(COPY_SHARE * size)
        source = rng.permutation(
            np.append(range(distinct), rng.integers(distinct, size=size - distinct))
        )
        ends, strands = ends[:, source], strands[:, source]
        further = {"mapq1": mapq[0, source], "mapq2": mapq[1, source]}
        if cells:
            droplets = pa.array(_barcodes(rng, cells, size)[source]).cast(pa.string())
            further["barcode"] = compute.binary_join_element_wise("bc", droplets, "")
    chrom = genome.chromosome(ends)
    position = ends - genome.edges[chrom] + 1

    def text(choices, codes):
        return pa.array(choices).take(codes)

    numbers = pa.array(np.arange(first, first + size)).cast(pa.string())
    return pa.table(
        {
            "readID": compute.binary_join_element_wise("simulated", numbers, "."),
            "chrom1": text(names, chrom[0]),
            "pos1": position[0],
            "chrom2": text(names, chrom[1]),
            "pos2": position[1],
            "strand1": text(["+", "-"], strands[0]),
            "strand2": text(["+", "-"], strands[1]),
            "pair_type": text(["UU"], np.zeros(size, int)),
            **further,
        }
    )


def simulate(path, rows, lengths=DEMO_GENOME, seed=0, raw=False, cells=0):
    """With `raw`, a fifth of the rows are PCR copies, and a tenth have an end that is mismapped.

    With `cells` too, each row has a barcode.
    """
    rng, genome = np.random.default_rng(seed), Genome(lengths)
    columns = "readID chrom1 pos1 chrom2 pos2 strand1 strand2 pair_type" + " mapq1 mapq2" * raw
    columns += " barcode" * bool(raw and cells)
    header = ["## pairs format v1.0", "#genome_assembly: simulated"]
    header += [f"#chromsize: {name} {length}" for name, length in lengths.items()]
    header += [f"#columns: {columns}", ""]
    options = csv.WriteOptions(include_header=False, delimiter="\t", quoting_style="none")
    with (igzip.open if str(path).endswith(".gz") else open)(path, "wb") as file:
        file.write("\n".join(header).encode())
        for first in range(0, rows, 10**6):
            table = _rows(rng, genome, list(lengths), first, min(10**6, rows - first), raw, cells)
            csv.write_csv(table, file, options)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path")
    parser.add_argument("--rows", type=int, default=4_000_000)
    parser.add_argument("--cells", type=int, default=0, help="add barcodes of so many cells")
    options = parser.parse_args()
    simulate(options.path, options.rows, raw=True, cells=options.cells)
    print(f"{options.path}: {options.rows:,} simulated read pairs (not real data)")
