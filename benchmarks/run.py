"""Runs the benchmarks and prints Markdown tables. Use an otherwise idle machine."""

import argparse
import os
import platform
from pkgutil import resolve_name

import torch

from coalesce._kernels.runtime import cold_start

# As `module.function`. Each is imported when it runs, so that the others' peers need not be there.
ANY_DEVICE = {
    "merge": "merging.main",
    "awkward": "merging.awkward",
    "reuse": "merging.reuse",
    "segments": "segments.main",
    "compiled": "segments.compiled",
    "messages": "message_passing.passes",
    "sizes": "training_steps.forward",
    "calls": "training_steps.other_calls",
    "backward": "training_steps.backward",
}
CPU_ONLY = {
    "first": "first_calls.main",
    "counts": "device_counts.main",
    "functions": "scatter_functions.main",
    "layers": "message_passing.steps",
    "small": "segments.small_calls",
    "costs": "merging.costs",
    "thresholds": "thresholds.main",
    "released": "released.main",
    "join": "joining.main",
    "graphs": "graph_batches.main",
    "loaders": "loaders.epochs",
    "padding": "loaders.padding",
    "stores": "loaders.stores",
    "hic": "hic_jobs.against_cooler",
    "raw": "hic_jobs.against_the_chain",
    "pairs": "hic_jobs.pairs_files",
    "cells": "hic_jobs.barcodes",
    "windows": "hic_windows.main",
    "spill": "hic_jobs.beyond_memory",
    "dask": "cluster.main",
}


def main():
    sections = ANY_DEVICE | CPU_ONLY
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"any of: {', '.join(sections)}")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--chart", metavar="PNG", help="where to draw the section `sizes`")
    options = parser.parse_args()
    offered = sections if options.device == "cpu" else ANY_DEVICE
    if unknown := set(options.sections) - set(offered):
        parser.error(f"no section {', '.join(unknown)} on {options.device}")
    if options.device.startswith("cuda") and not torch.cuda.is_available():
        parser.error("torch finds no CUDA device")

    print(
        f"{platform.machine()}, {torch.get_num_threads()} threads, torch {torch.__version__} on "
        f"{options.device}, THP_MEM_ALLOC_ENABLE={os.environ.get('THP_MEM_ALLOC_ENABLE', 'unset')}"
    )
    # Only the section `first` is about the wait for Numba, and it starts processes of its own.
    cold_start.end()
    for name in options.sections or offered:
        torch.manual_seed(0)
        results = resolve_name(sections[name])(options.device)
        if name == "sizes" and options.chart:
            resolve_name("chart.draw")(results, options.chart)


if __name__ == "__main__":
    main()
