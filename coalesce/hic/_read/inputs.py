"""Opens a job's inputs: text files, and binned matrices."""

import os
from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from typing import NamedTuple

import h5py

from coalesce.hic._read import cool
from coalesce.hic._read.hic import Hic, HicHelper, read_contents
from coalesce.hic._read.matrices import Matrix, Resolutions
from coalesce.hic._read.text import lines
from coalesce.hic._read.text.formats import Choice, Layout
from coalesce.hic._read.text.lines import LineError
from coalesce.hic._read.text.sections import Piece, split_sections

Advance = Callable[[int], object]
"""Is told how much more of the work is done."""
_HEADER_BLOCK_BYTES = 1 << 16
_BY_SUFFIX = {
    ".cool": "cool",
    ".mcool": "cool",
    ".scool": "cool",
    ".hic": "hic",
    ".parquet": "parquet",
}


class TextInput:
    """A text file whose first header has been read."""

    def __init__(self, path: str, choice: Choice, block_bytes: int) -> None:
        self.name, self._choice, self._block_bytes = lines.label(path), choice, block_bytes
        is_file = path != lines.STDIN and os.path.isfile(path)
        self.path = os.path.abspath(path) if is_file else path
        self.bytes = os.path.getsize(path) if is_file else None
        blocks = lines.read_blocks(path, _HEADER_BLOCK_BYTES if is_file else block_bytes)
        pieces = split_sections(blocks, path, choice)
        first = next(pieces)
        if isinstance(first, LineError):
            raise first.within(self.name, 0)
        self.section, self.chromsizes = first.section, first.section.chromsizes
        # A pipe cannot be opened again. Files are, so that thousands can be merged.
        self._piped = None if is_file else chain([first], pieces)
        if is_file:
            blocks.close()

    def pieces(
        self, span: tuple[int, int] | None, advance: Advance | None
    ) -> Iterator[Piece | LineError]:
        """Yield the rows of the whole file, or of a range of its bytes, each with its header."""
        if self._piped:
            return self._piped
        blocks = lines.read_blocks(self.path, self._block_bytes, span, advance)
        section = self.section if span and span[0] else None
        return split_sections(blocks, self.path, self._choice, section)


class MatrixInput(NamedTuple):
    """A binned matrix, and its share of its file's bytes, for the progress bar."""

    matrix: Matrix
    name: str
    path: str
    chromsizes: dict[str, int]
    bytes: int


Input = TextInput | MatrixInput


def layout_of(source: Input) -> Layout | None:
    """Return the layout of a text file's first rows; a binned matrix has none."""
    return None if isinstance(source, MatrixInput) else source.section.layout


def binary_format(uri: str, choice: Choice) -> str | None:
    """Go by a file's first bytes, or else by its name, unless the user says that it is text."""
    path = cool.split_uri(uri)[0]
    if os.path.isfile(path):
        with open(path, "rb") as file:
            head = file.read(5)
        if head.startswith(b"HIC\0"):
            return "hic"
        # A read's name may start as Parquet does, but goes on with text.
        if head == b"PAR1\x15":
            return "parquet"
        if h5py.is_hdf5(path):
            return "cool"
    if choice.format or choice.columns:
        return None
    return _BY_SUFFIX.get(os.path.splitext(path)[1].lower())


def list_resolutions(uri: str, choice: Choice, helper: HicHelper) -> Resolutions | None:
    """Return what a file of several resolutions holds; `None` for any other."""
    found = binary_format(uri, choice) if os.path.isfile(cool.split_uri(uri)[0]) else None
    if found == "hic":
        return Resolutions(read_contents(cool.split_uri(uri)[0], helper)[0])
    return cool.list_resolutions(uri) if found == "cool" else None


def open_matrices(
    uri: str, choice: Choice, bin_size: int | None, helper: HicHelper, known: cool.KnownBins
) -> list[Matrix]:
    """Return the matrix that `uri` names, or each cell of an `.scool`; none for a text file."""
    match binary_format(uri, choice):
        case "cool":
            return [*cool.open_cool(uri, bin_size, known)]
        case "hic":
            return [Hic(cool.split_uri(uri)[0], bin_size, helper)]
        case "parquet":
            # Imported here, as other inputs need not wait for Arrow.
            from coalesce.hic._read.parquet import Parquet

            return [Parquet(uri)]
    return []


def open_inputs(
    uris: Sequence[str | Matrix],
    choice: Choice,
    bin_size: int | None,
    helper: HicHelper,
    block_bytes: int,
) -> list[Input]:
    """Return what `uris` hold. A matrix is open already."""
    inputs: list[Input] = []
    known: cool.KnownBins = {}
    for uri in uris:
        if not isinstance(uri, str):
            inputs.append(MatrixInput(uri, uri.name, uri.path, uri.bins.chromsizes, 0))
            continue
        path = cool.split_uri(uri)[0]
        if uri != lines.STDIN and not os.path.exists(path):
            raise FileNotFoundError(f"{path} does not exist; check the path")
        if os.path.isdir(path):
            raise IsADirectoryError(f"{path} is a folder; name the files in it")
        if matrices := open_matrices(uri, choice, bin_size, helper, known):
            share = os.path.getsize(path) // len(matrices)
            inputs += [MatrixInput(m, m.name, m.path, m.bins.chromsizes, share) for m in matrices]
        else:
            inputs.append(TextInput(uri, choice, block_bytes))
    return inputs
