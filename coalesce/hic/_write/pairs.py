"""Writes sorted pairs: their header, and their lines as text, bgzip, lz4 or zstd."""

import os
import re
import struct
import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import pyarrow as pa
from isal import isal_zlib

from coalesce._common.types import Array
from coalesce.hic._parallel import run_ahead
from coalesce.hic._write.tables import write_all

_MAX_SLICES_AT_ONCE = 8
_BGZF_HEAD = bytes.fromhex("1f8b0804 00000000 00ff0600 42430200")
_BGZF_END = _BGZF_HEAD + bytes.fromhex("1b000300 00000000 00000000")
_BGZF_TEXT_BYTES, _BGZF_MAX_BYTES, _BGZF_FRAME_BYTES = 0xFF00, 1 << 16, 26
_ARROW_CODECS = {".lz4": "lz4", ".zst": "zstd", ".zstd": "zstd"}
_is_restated = re.compile(r"(?i)## pairs format|#(sorted|shape|columns|genome_assembly):").match
_PROGRAM_IDS = re.compile(r"\t(ID|PP):[^\t]*")


def make_header(
    comments: Sequence[Sequence[str]],
    chromsizes: Mapping[str, int],
    assembly: str | None,
    columns: Sequence[str],
) -> bytes:
    """Join the `comments` of distinct headers, and state what holds for the lines that follow."""

    def first(start: str, default: str | None) -> str | None:
        return next((line for line in comments[0] if line.startswith(start)), default)

    kept: dict[str, None] = {}
    for number, own in enumerate(comments, 1):
        for line in own:
            if number > 1 and line.startswith("#samheader: @PG"):
                # A program's id must be its own, as after `pairtools merge`.
                line = _PROGRAM_IDS.sub(rf"\g<0>-{number}", line)
            kept[line] = None
    # Pairix calls chrom1 and chrom2 otherwise, and that may stay.
    own_columns = first("#columns: ", "") or ""
    is_complete = own_columns.replace(" chr1 ", " chrom1 ").replace(" chr2 ", " chrom2 ").split()[
        1:
    ] == [*columns]
    lines = [
        first("## pairs format", "## pairs format v1.0"),
        "#sorted: chr1-chr2-pos1-pos2",
        "#shape: upper triangle",
        f"#genome_assembly: {assembly}" if assembly else first("#genome_assembly: unknown", None),
        *(f"#chromsize: {name} {length}" for name, length in chromsizes.items()),
        *(line for line in kept if not _is_restated(line)),
        own_columns if is_complete else f"#columns: {' '.join(columns)}",
    ]
    return "".join(f"{line}\n" for line in lines if line).encode(errors="surrogateescape")


def write_pairs(
    file: Any, name: str, header: bytes, slices: Iterable[Array], text_of: Callable[[Array], Array]
) -> None:
    """Write the text of each slice, compressed as the end of `name` says."""
    suffix = os.path.splitext(name)[1].lower()
    is_bgzip = suffix in (".gz", ".bgz")

    def pack(text: Any) -> Any:
        # Frames may follow one another, so each thread compresses its own.
        if codec := _ARROW_CODECS.get(suffix):
            return pa.compress(text, codec, asbytes=True)
        return _bgzip(memoryview(text)) if is_bgzip else text

    write_all(file, pack(header))
    for data in run_ahead(lambda one: pack(text_of(one)), slices, _MAX_SLICES_AT_ONCE):
        write_all(file, data)
    write_all(file, _BGZF_END if is_bgzip else b"")
    file.flush()


def _bgzip(text: memoryview) -> bytes:
    parts = []
    for start in range(0, len(text), _BGZF_TEXT_BYTES):
        block = text[start : start + _BGZF_TEXT_BYTES]
        packed = isal_zlib.compress(block, 1, -15)
        if len(packed) + _BGZF_FRAME_BYTES > _BGZF_MAX_BYTES:
            packed = zlib.compress(block, 0, -15)
        size = struct.pack("<H", len(packed) + _BGZF_FRAME_BYTES - 1)
        parts += [_BGZF_HEAD, size, packed, struct.pack("<II", isal_zlib.crc32(block), len(block))]
    return b"".join(parts)
