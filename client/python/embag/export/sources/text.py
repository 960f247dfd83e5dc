"""Lines of text however they were saved: gzipped, in UTF-16, with any line ending."""

import codecs
import gzip
import io
from collections.abc import Generator
from pathlib import Path

from embag.export.errors import ExportError

LONGEST_LINE = 1 << 24


def open_bytes(path: Path) -> io.BufferedReader | gzip.GzipFile:
    with path.open("rb") as file:
        is_compressed = file.read(2) == b"\x1f\x8b"
    return gzip.open(path, "rb") if is_compressed else path.open("rb")


def is_utf16(file: io.BufferedReader | gzip.GzipFile) -> bool:
    return file.peek(2)[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)


def lines_of(path: Path) -> Generator[tuple[int, bytes], None, None]:
    """The numbered lines that are not blank, with their ends. What is not UTF-8 passes as it is."""
    with open_bytes(path) as file:
        encoding = "utf-16" if is_utf16(file) else "utf-8-sig"
        with io.TextIOWrapper(file, encoding, "surrogateescape") as text:
            for number, line in enumerate(iter(lambda: text.readline(LONGEST_LINE), ""), 1):
                if len(line) == LONGEST_LINE:
                    raise ExportError(f"line {number} is longer than {LONGEST_LINE} characters")
                if not (data := line.encode(errors="surrogateescape")).isspace():
                    yield number, data
