"""Reads a text file, compressed or not, in blocks of whole lines."""

import codecs
import os
import sys
from collections.abc import Callable, Generator
from contextlib import ExitStack
from typing import Any

from isal import igzip, isal_zlib

MAX_LINE_BYTES = 1_000_000
BLOCK_BYTES = 4 << 20
STDIN = "-"
_CODECS = {".gz": "gzip", ".bgz": "gzip", ".lz4": "lz4", ".zst": "zstd", ".zstd": "zstd"}
_BGZF_END = bytes.fromhex("1f8b0804 00000000 00ff0600 42430200 1b000300 00000000 00000000")


class LineError(ValueError):
    """A fault on a line, counted from 0 at the start of the block that has it."""

    def __init__(self, message: str, line: int = 0) -> None:
        super().__init__(message, line)
        self.message, self.line = message, line

    def within(self, path: str, lines_before: int) -> ValueError:
        """Return the error for users, given how many lines precede the block."""
        return ValueError(f"{label(path)}, line {lines_before + self.line + 1}: {self.message}")


def label(path: str) -> str:
    """Return what to call `path` in a message."""
    return "standard input" if path == STDIN else path


def codec_of(path: str) -> str | None:
    """Return the compression that the name of `path` announces."""
    return _CODECS.get(os.path.splitext(path)[1].lower())


def read_blocks(
    path: str,
    size: int = BLOCK_BYTES,
    span: tuple[int, int] | None = None,
    advance: Callable[[int], object] | None = None,
) -> Generator[bytes, None, None]:
    """Yield blocks that end in a line feed, except for an unfinished last line.

    Args:
        path: A file, or `-`.
        size: The bytes to read at a time.
        span: Only the lines that start within these bytes of an uncompressed file.
        advance: Told how many more bytes of the file have been read.
    """
    with ExitStack() as stack:
        raw: Any = sys.stdin.buffer if path == STDIN else stack.enter_context(open(path, "rb"))
        codec = codec_of(path)
        if codec == "gzip" and raw.seekable():
            _check_bgzip_is_whole(raw, path)
        stream = _decompressed(raw, codec) if codec else raw
        left = sys.maxsize
        if span:
            start, stop = (_line_start(raw, position) for position in span)
            left = stop - raw.seek(start)
        rest, told = b"", 0
        while data := _read(stream, min(size, left), path):
            left -= len(data)
            if advance:
                position = raw.tell() if raw.seekable() else told + len(data)
                advance(position - told)
                told = position
            # A carriage return at the very end may be half of a CRLF.
            end = (data.rfind(b"\n") if b"\n" in data else data.rfind(b"\r", 0, -1)) + 1
            if end:
                yield _normalized(b"".join([rest, memoryview(data)[:end]]))
                rest = b""
            rest += data[end:]
            if len(rest) > MAX_LINE_BYTES:
                break
        if rest:
            yield _normalized(rest)


def _decompressed(file: Any, codec: str) -> Any:
    if codec == "gzip":
        return igzip.IGzipFile(fileobj=file)
    # Imported here, as most jobs need not wait for it.
    import pyarrow

    return pyarrow.CompressedInputStream(file, codec)


def _check_bgzip_is_whole(file: Any, path: str) -> None:
    """Each block is a whole gzip file, so only the empty last one shows that none is lost."""
    head = file.read(len(_BGZF_END))
    if head[:4] == _BGZF_END[:4] and head[12:16] == _BGZF_END[12:16]:
        file.seek(max(file.seek(0, os.SEEK_END) - len(_BGZF_END), 0))
        if file.read() != _BGZF_END:
            raise OSError(
                f"{path}: this bgzip (BGZF) file lacks its end-of-file block, so it is truncated; "
                "fetch or write it again"
            )
    file.seek(0)


def _line_start(file: Any, position: int) -> int:
    if position:
        file.seek(position - 1)
        position += len(file.readline(MAX_LINE_BYTES + 2)) - 1
    return position


def _read(stream: Any, size: int, path: str) -> bytes:
    try:
        data: bytes = stream.read(size)
    except (OSError, EOFError, isal_zlib.error) as error:  # type: ignore[misc]
        raise OSError(
            f"{label(path)}: cannot be read to its end ({error}); "
            "it is truncated, damaged or not what its name says, so fetch or write it again"
        ) from None
    return data


def _normalized(block: bytes) -> bytes:
    if b"\r" in block:
        block = block.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    if b"\xef" in block:
        # Files joined with `cat` have a byte order mark each.
        block = block.removeprefix(codecs.BOM_UTF8).replace(b"\n" + codecs.BOM_UTF8, b"\n")
    return block


def check_block(block: bytes, path: str) -> None:
    """Refuse binary data, and lines beyond the limit."""
    if (position := block.find(b"\0")) >= 0:
        remedy = "decompress it or name it .gz, .lz4 or .zst"
        if path == STDIN or not os.path.isfile(path):
            remedy = "decompress it on the way, as in `gzip -dc FILE |`, or pass FILE itself"
        raise LineError(
            f"not UTF-8 text; save it as that, or if it is compressed, {remedy}",
            block.count(b"\n", 0, position),
        )
    start = 0
    while len(block) - start > MAX_LINE_BYTES:
        end = block.rfind(b"\n", start, start + MAX_LINE_BYTES + 1)
        if end < 0:
            raise LineError(
                f"longer than the limit of {MAX_LINE_BYTES:,} bytes; check that this is a file "
                "of contacts, and drop any long columns",
                block.count(b"\n", 0, start),
            )
        start = end + 1
