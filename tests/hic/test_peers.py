"""The whole job, beside pairtools and cooler; and cooltools on its result."""

import gzip
import json
import pickle
import subprocess
from pathlib import Path

import cooler
import numpy as np
import plain_pairs as plain
import pytest
from hic_files import convert, pixels_of, run
from simulate_pairs import DEMO_GENOME, simulate
from support import ROOT, data_file

from coalesce.hic import read_contacts
from collate.hic import ContactWindows

PEERS = ROOT / ".venv-peers"
pytestmark = [
    pytest.mark.skipif(
        not (PEERS / "ready").exists(), reason="`make peers` installs pairtools and cooltools"
    ),
    pytest.mark.slow,
    pytest.mark.xdist_group("peers"),
]
FAR = "(chrom1 != chrom2 or abs(pos1 - pos2) >= 1000)"
GOOD = "int(mapq1) >= 30 and int(mapq2) >= 30"


def chain(pairs, lengths, condition, size, folder):
    """Return the .cool that pairtools and cooler make, and the statistics of its pairs."""
    (folder / "sizes").write_text("".join(f"{name}\t{end}\n" for name, end in lengths.items()))
    script = f"""set -eo pipefail; PATH={PEERS}/bin:$PATH
        pairtools select "{condition}" {pairs} | pairtools flip -c sizes |
        pairtools sort --nproc 1 | pairtools dedup --max-mismatch 0 --output-stats stats -o kept
        cooler cload pairs -c1 2 -p1 3 -c2 4 -p2 5 sizes:{size} kept theirs.cool"""
    subprocess.run(["bash", "-c", script], cwd=folder, check=True)
    stats = dict(line.split("\t") for line in (folder / "stats").read_text().splitlines())
    return str(folder / "theirs.cool"), stats


def shell(script):
    script = f"set -eo pipefail; PATH={PEERS}/bin:$PATH; {script}"
    return subprocess.check_output(["bash", "-c", script], text=True)


def raw_pairs(name):
    """Return a file, and write its chromosomes to `sizes`."""
    path = plain.save("raw.pairs", plain.raw_rows(5000)) if name == "chains" else data_file(name)
    lengths = read_contacts(path, bin_size="1Mb").bins.chromsizes
    Path("sizes").write_text("".join(f"{name}\t{end}\n" for name, end in lengths.items()))
    return path


@pytest.mark.parametrize("name", ["chains", "hic/yeast.raw.pairs.gz"])
@pytest.mark.parametrize(
    ("mismatch", "condition", "flags"),
    [
        *((mismatch, "True", "") for mismatch in (0, 1, 3, 100)),
        (3, f"{GOOD} and {FAR}", "--min-mapq 30 --min-distance 1kb"),
    ],
)
def test_pairs_and_statistics(here, name, mismatch, condition, flags):
    path = raw_pairs(name)
    shell(f"""pairtools select "{condition}" {path} | pairtools flip -c sizes |
        pairtools sort --nproc 1 | pairtools dedup --max-mismatch {mismatch} --chunksize 100000 \
        --output-stats theirs -o kept""")
    flags += f" --dedup --max-mismatch {mismatch}"
    for memory in ("2GB", "50kB"):
        convert(f"{path} {flags} --memory {memory} --pairs out --stats ours")
        # pairtools takes a barcode such as 009 for a number.
        assert [[*row[:-1], str(int(row[-1]))] for row in plain.rows_of("out")] == plain.rows_of(
            "kept"
        )
        assert plain.stats_of("ours") == pytest.approx(plain.stats_of("theirs"), nan_ok=True)


@pytest.mark.parametrize("name", ["chains", "hic/yeast.raw.pairs.gz"])
def test_other_tools_read_our_pairs_and_statistics(here, name):
    path = raw_pairs(name)
    convert(f"{path} --dedup --pairs ours.pairs.gz --stats ours.stats --bin-size 500 -o ours.cool")
    rows = plain.rows_of("ours.pairs.gz")
    query = f"open('ours.pairs.gz').querys2D('{rows[-1][1]}|{rows[-1][3]}')"
    found = shell(f"""pairtools merge ours.pairs.gz ours.pairs.gz -o twice.pairs
        pairtools stats --merge ours.stats ours.stats -o twice
        cooler cload pairs -c1 2 -p1 3 -c2 4 -p2 5 sizes:500 ours.pairs.gz theirs.cool
        multiqc --quiet --strict --no-version-check --no-ai ours.stats >&2
        python -c "import pypairix; pypairix.build_index('ours.pairs.gz')"
        python -c "import pypairix; print(len([*pypairix.{query}]))" """)
    assert sorted(plain.rows_of("twice.pairs")) == sorted(rows * 2)
    assert plain.stats_of("twice")["total_nodups"] == 2 * len(rows)
    assert pixels_of("theirs.cool") == pixels_of("ours.cool")
    assert int(found) == sum(row[1:4:2] == rows[-1][1:4:2] for row in rows)
    drawn = json.loads(Path("multiqc_data/multiqc_data.json").read_text())["report_plot_data"]
    assert len(drawn) >= 4


def ask_cooltools(uri, expression):
    script = (
        "import cooler, cooltools, numpy, pickle, sys\n"
        f"matrix = cooler.Cooler({uri!r})\n"
        f"sys.stdout.buffer.write(pickle.dumps(({expression}).tolist()))"
    )
    return np.array(pickle.loads(subprocess.check_output([PEERS / "bin/python", "-c", script])))


@pytest.fixture(scope="module")
def sample(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sample")
    simulate(folder / "raw.pairs.gz", 200_000, raw=True)
    command = (
        "raw.pairs.gz --dedup --min-mapq 30 --min-distance 1kb --bin-size 50kb,250kb,1Mb "
        "--balance -o ours.mcool --report qc.json"
    )
    assert run(*command.split(), cwd=folder).returncode == 0
    theirs, stats = chain("raw.pairs.gz", DEMO_GENOME, f"{GOOD} and {FAR}", 50_000, folder)
    cooler.zoomify_cooler(theirs, str(folder / "theirs.mcool"), [250_000, 1_000_000], 10**6)
    return folder, stats


def matrices(sample, size):
    return [f"{sample[0]}/{name}.mcool::/resolutions/{size}" for name in ("ours", "theirs")]


@pytest.mark.parametrize("size", [50_000, 250_000, 1_000_000])
def test_pixels_and_weights(sample, size):
    ours, theirs = matrices(sample, size)
    assert pixels_of(ours) == pixels_of(theirs)
    weights, _ = cooler.balance_cooler(cooler.Cooler(theirs))
    np.testing.assert_allclose(cooler.Cooler(ours).bins()["weight"][:], weights, rtol=1e-9)


def test_the_report(sample):
    folder, stats = sample
    report = json.loads((folder / "qc.json").read_text())
    assert report["rows_dropped"]["duplicate"] == int(stats["total_dups"])
    ours = [report["qc"][key] for key in ("cis", "trans", "cis_beyond_1kb", "cis_beyond_20kb")]
    assert ours == [int(stats[key]) for key in ("cis", "trans", "cis_1kb+", "cis_20kb+")]


def test_cooltools_gives_what_it_does_on_coolers_file(sample):
    ours, theirs = matrices(sample, 250_000)
    cooler.balance_cooler(cooler.Cooler(theirs), store=True)
    expression = """numpy.concatenate([
        cooltools.expected_cis(matrix)["balanced.avg"],
        cooltools.insulation(matrix, [1_000_000])["log2_insulation_score_1000000"],
        *cooltools.coverage(matrix)])"""
    found = ask_cooltools(ours, expression)
    assert np.isfinite(found).mean() > 0.9
    np.testing.assert_allclose(found, ask_cooltools(theirs, expression), rtol=1e-6, atol=1e-9)


@pytest.mark.parametrize(
    ("name", "condition", "options"),
    [
        ("test_4dn.pairs.gz", FAR, {"min_distance": "1kb"}),
        ("chr21_22.nontriangle.pairs.gz", "True", {"chromsizes": "hg19.chrom.sizes"}),
    ],
)
def test_real_pairs(here, name, condition, options):
    if "chromsizes" in options:
        options = {"chromsizes": data_file("hic") / options["chromsizes"]}
    ours = read_contacts(data_file("hic") / name, bin_size="100kb", dedup=True, **options)
    # pairtools insists on its own header and eight columns.
    header = "## pairs format v1.0\n#shape: whole matrix\n" + "".join(
        f"#chromsize: {name} {length}\n" for name, length in ours.bins.chromsizes.items()
    )
    header += "#columns: readID chrom1 pos1 chrom2 pos2 strand1 strand2 pair_type\n"
    with gzip.open(data_file("hic") / name, "rt") as file:
        rows = ["\t".join([*line.split()[:7], "UU\n"]) for line in file if line[0] != "#"]
    (here / "in.pairs").write_text(header + "".join(rows))
    theirs, _ = chain("in.pairs", ours.bins.chromsizes, condition, 100_000, here)
    assert pixels_of(ours) == pixels_of(theirs)


@pytest.mark.parametrize(("balance", "column"), [(True, "balanced.avg"), (False, "count.avg")])
def test_observed_over_expected(balance, column):
    uri, weights = str(data_file("hic/yeast.10kb.cool")), "weight" if balance else None
    options = f"smooth=False, aggregate_smoothed=False, ignore_diags=0, clr_weight_name={weights!r}"
    means = ask_cooltools(uri, f"cooltools.expected_cis(matrix, {options})[{column!r}]")
    plain, divided = (
        ContactWindows(uri, 32, max_distance=64, balance=balance, dense=True, normalize=normalize)
        for normalize in (None, "oe")
    )
    for one, other in zip(plain, divided, strict=True):
        info, (rows, columns) = one["info"], one["target"][0].numpy().nonzero()
        distances = abs(info["bin2"] + columns - info["bin1"] - rows)
        expected = means[cooler.Cooler(uri).offset(info["chrom"]) + distances]
        ratios = (one["target"] / other["target"])[0, rows, columns]
        np.testing.assert_allclose(ratios, expected, rtol=1e-6)
