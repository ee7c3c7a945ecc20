"""Answers questions about `.hic` files, as a process of its own.

Once hictkpy is loaded, a forked child can deadlock in its logger, and users fork DataLoader
workers. So only this script loads it. Each request comes pickled on standard input, and its
answers leave pickled on standard output, with `None` after the last.
"""

import pickle
import sys
from collections.abc import Iterator
from importlib import import_module
from typing import Any

_BATCH_PIXELS = 1 << 19


def _answers(question: str, path: str, resolution: int, items: list[Any]) -> Iterator[Any]:
    hictkpy = import_module("hictkpy")
    if question == "contents":
        sizes = [int(size) for size in hictkpy.MultiResFile(path).resolutions()]
        file = hictkpy.File(path, max(sizes))
        yield sizes, file.chromosomes(), str(file.attributes().get("assembly") or "")
        return
    file = hictkpy.File(path, resolution)
    if question == "divisors":
        yield from (
            (name, file.weights(name, divisive=True)) for name in file.avail_normalizations()
        )
        return
    chromosomes = list(file.chromosomes().items())
    for number, start, end in items:
        rows = f"{chromosomes[number][0]}\t{start}\t{end}"
        for later, (name, length) in enumerate(chromosomes[number:]):
            columns = f"{name}\t{0 if later else start}\t{length}"
            found = file.fetch(rows, columns, count_type="float", query_type="BED")
            for batch in found.to_arrow().to_batches(_BATCH_PIXELS):
                yield [column.to_numpy() for column in batch.columns]


def _main() -> None:
    with open(sys.stdout.fileno(), "wb", closefd=False) as out:
        while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
            try:
                for answer in _answers(*pickle.load(sys.stdin.buffer)):
                    pickle.dump(answer, out)
            except Exception as error:
                pickle.dump(OSError(str(error) or type(error).__name__), out)
            pickle.dump(None, out)
            out.flush()


if __name__ == "__main__":
    _main()
