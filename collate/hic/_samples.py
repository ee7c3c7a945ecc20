"""Opens the maps of a data set, and holds them to one set of bins."""

import os
from collections.abc import Iterable, Mapping
from itertools import zip_longest
from typing import Any

from coalesce.hic import Bins, ContactFile, Contacts, open_contacts

Matrix = Contacts | ContactFile
Sample = Matrix | str | os.PathLike[str]
Samples = Sample | Iterable[Sample] | Mapping[str, Sample]
_PATHS = (str, os.PathLike)


def is_one_sample(given: Samples) -> bool:
    """Tell a sample from a list of them."""
    return isinstance(given, (Contacts, ContactFile, *_PATHS, bytes)) or not isinstance(
        given, Iterable
    )


def _by_name(given: Any, name: str) -> dict[str, Any]:
    if is_one_sample(given):
        return {name: given}
    listed = given.values() if isinstance(given, Mapping) else given
    return {f"{name}[{number}]": sample for number, sample in enumerate(listed)}


def open_samples(
    given: Samples, inputs: Samples | None, bin_size: int | str | None
) -> dict[str, Matrix]:
    """Return the targets and then the inputs, by what messages call them. No file stays open."""
    named = _by_name(given, "contacts_or_path")
    if not named:
        raise ValueError("contacts_or_path is empty; give at least one sample")
    if inputs is not None:
        if isinstance(given, Mapping) and isinstance(inputs, Mapping):
            if odd := sorted(given.keys() ^ inputs.keys(), key=str):
                raise ValueError(
                    f"samples and inputs are paired by name, but only one has {odd[0]!r}; "
                    "to pair them in order, pass lists"
                )
            inputs = [inputs[name] for name in given]
        shallow = _by_name(inputs, "inputs")
        if len(shallow) != len(named):
            raise ValueError(
                f"inputs has {len(shallow)} maps; it needs one for each of {len(named)} samples"
            )
        named |= shallow
    if bin_size is not None and not any(isinstance(one, _PATHS) for one in named.values()):
        raise ValueError("bin_size applies to a file; use Contacts.coarsen for contacts in memory")

    opened: dict[str, Matrix] = {}
    for name, sample in named.items():
        if isinstance(sample, _PATHS):
            name, sample = f"{name} ({sample})", open_contacts(sample, bin_size=bin_size)
        elif not isinstance(sample, (Contacts, ContactFile)):
            raise TypeError(f"{name} must be Contacts or a path; got {type(sample).__name__}")
        first_name, first = next(iter(opened.items()), (name, sample))
        if sample is not first and sample.bins != first.bins:
            ours, theirs = _difference(sample.bins, first.bins)
            raise ValueError(
                f"all samples need the same bins, but {name} has {ours} where {first_name} has "
                f"{theirs}; read_contacts(..., bins=) puts a map on other bins"
            )
        opened[name] = sample
    return opened


def _difference(one: Bins, other: Bins) -> list[str]:
    for pair in zip_longest(one.chromsizes.items(), other.chromsizes.items()):
        if pair[0] != pair[1]:
            return [
                f"the chromosome {chrom[0]!r} of {chrom[1]:,} bp"
                if chrom
                else "no more chromosomes"
                for chrom in pair
            ]
    return [
        f"a bin size of {bins.bin_size:,}" if bins.bin_size else f"{len(bins):,} uneven bins"
        for bins in (one, other)
    ]
