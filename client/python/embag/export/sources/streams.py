"""Reads a file's bytes or lines, whatever its compression, encoding and line endings."""

import codecs
import io
import re
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from embag.export.errors import ExportError

if TYPE_CHECKING:
    from embag.export.sources.cloud import CloudPath

File: TypeAlias = "Path | CloudPath"
Line: TypeAlias = tuple[int, bytes]

LONGEST_LINE = 1 << 24
_CHUNK_BYTES = 1 << 20
_HEAD_LINES = 1000
_CODECS = {
    "gzip": rb"\x1f\x8b\x08",
    "bz2": rb"BZh[1-9](1AY&SY|\x17rE8P)",
    "zstd": rb"\x28\xb5\x2f\xfd",
    "lz4": rb"\x04\x22\x4d\x18",
}


def codec_of(file: File) -> str | None:
    with file.open("rb") as raw:
        head = raw.read(10)
    if head[5:9] == b"\0\0\0{":  # The length of a safetensors header may start like any of them.
        return None
    return next((codec for codec, start in _CODECS.items() if re.match(start, head)), None)


def open_stored(file: File) -> Any:
    """Opens the file as a pyarrow file, which pyarrow's threads read without the GIL."""
    import pyarrow as pa

    return pa.OSFile(bytes(file)) if isinstance(file, Path) else file.open("rb")


def open_stream(file: File) -> Any:
    """As `open_stored`, but decompressed."""
    import pyarrow as pa

    return pa.input_stream(open_stored(file), compression=codec_of(file))


def open_bytes(file: File) -> io.BufferedReader:
    """Decompressed. A plain local file needs no pyarrow."""
    if isinstance(file, Path) and not codec_of(file):
        return file.open("rb")
    return io.BufferedReader(open_stream(file), _CHUNK_BYTES)


def is_utf16(stream: io.BufferedReader) -> bool:
    return stream.peek(2)[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)


def lines_of(file: File) -> Generator[Line, None, None]:
    """Yields the non-blank lines, numbered and with their endings. Invalid UTF-8 is kept as is."""
    with open_bytes(file) as stream:
        encoding = "utf-16" if is_utf16(stream) else "utf-8-sig"
        with io.TextIOWrapper(stream, encoding, "surrogateescape") as text:
            for number, line in enumerate(iter(lambda: text.readline(LONGEST_LINE), ""), 1):
                if len(line) == LONGEST_LINE:
                    raise ExportError(f"line {number} is longer than {LONGEST_LINE} characters")
                if not (data := line.encode(errors="surrogateescape")).isspace():
                    yield number, data


def chunks_of(file: File) -> Iterator[list[Line]]:
    """Its lines, about a megabyte at a time. Only the last chunk may have fewer than three."""
    chunk, size = [], 0
    for line in lines_of(file):
        chunk.append(line)
        size += len(line[1])
        if len(chunk) >= _HEAD_LINES or (size >= _CHUNK_BYTES and len(chunk) >= 3):
            yield chunk
            chunk, size = [], 0
    if chunk:
        yield chunk


def head_of(file: File) -> list[Line]:
    """Returns the first lines, from which the file's layout is inferred."""
    return next(chunks_of(file), [])
