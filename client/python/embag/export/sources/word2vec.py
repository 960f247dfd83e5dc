"""Word vectors as word2vec, GloVe and fastText write them: text, or word2vec's binary.

A file is read twice, for its words and then for its values, so that neither is held in memory.
"""

import gzip
import io
import re
from collections import deque
from collections.abc import Iterator
from contextlib import closing
from itertools import islice, takewhile
from pathlib import Path
from typing import NamedTuple

import numpy as np

from embag.export.errors import ExportError, quote
from embag.export.keys import word_keys
from embag.export.sources.text import LONGEST_LINE, is_utf16, lines_of, open_bytes
from embag.export.table import Array, Source, Table, Tensor, row_ranges

_HEADER = re.compile(rb"\s*(\d{1,18})[ \t]+(\d{1,18})\s*")
_CONTROL = re.compile(rb"[\x00-\x08\x0e-\x1f]")
_LONGEST_WORD = 1 << 16
_FLOAT32 = np.dtype("<f4")
# So many values before a file's last, each with this many decimals or more, show a fixed format.
_EVIDENT_VALUES = 16
_EVIDENT_DECIMALS = 3


class _Header(NamedTuple):
    rows: int
    width: int


def read_word2vec(path: Path, key_type: str, width: int | None) -> Source:
    if width is not None and width < 1:
        raise ExportError(f"--width is {width}, but must be at least 1")
    with closing(lines_of(path)) as lines:
        _, first_line = next(lines, (0, b""))
    first_line = first_line.rstrip()
    match = _HEADER.fullmatch(first_line)
    header = _Header(int(match[1]), int(match[2])) if match else None
    if header and width == 1 and header.width != 1:
        header = None  # A word that is a number, and its one value.
    if header and width and width != header.width:
        raise ExportError(f"--width is {width}, but the header says {header.width}")
    if header and not 0 < header.width * _FLOAT32.itemsize <= LONGEST_LINE:
        raise ExportError(f"the header gives vectors {header.width} values")

    notes: list[str] = []
    file: _TextFile | _BinaryFile
    if header and _is_binary(path, header.width):
        file = _BinaryFile(path, header)
    else:
        file = _TextFile(path, header, width, first_line, notes)
    keys = word_keys(key_type, file.words, file.place)
    shape = (len(keys.ids), file.width)
    if header and header.rows != shape[0]:
        cut = "it is cut short: " if shape[0] < header.rows else ""
        raise ExportError(f"{cut}the header promises {header.rows} vectors, but it has {shape[0]}")

    def blocks() -> Iterator[Array]:
        vectors = file.vectors()
        for rows in row_ranges(shape, _FLOAT32):
            yield np.array(list(islice(vectors, rows.stop - rows.start)), _FLOAT32)

    return Source({"": Table(Tensor(_FLOAT32, shape, blocks), keys)}, notes=notes)


class _TextFile:
    """A line is a word and `width` numbers. Counting from the right lets a word hold spaces."""

    def __init__(
        self,
        path: Path,
        header: _Header | None,
        width: int | None,
        first_line: bytes,
        notes: list[str],
    ) -> None:
        self._notes = notes
        self._path = path
        self._header_lines = 1 if header else 0
        self._is_width_given = width is not None
        self.width = header.width if header else width or _count_values(first_line)
        if not self.width:
            raise ExportError(
                "it is in no format that embag-export reads; as word vectors, its first line "
                f"{quote(first_line[:60])} would have to be a word and numbers, between spaces"
            )
        word = first_line.rsplit(None, self.width)[0]
        if not (header or width or b"\t" in first_line) and re.search(rb"\S\s+\S*\d", word):
            raise ExportError(
                f"the first line has {quote(word.split()[-1])} where a number should be; "
                f"if its word is {quote(word)}, pass --width {self.width}"
            )
        if not (header or width) and b"." in word and _is_number(word):
            raise ExportError(
                f"the first line starts with the number {quote(word)}, not a word; save a plain "
                f"matrix as .npy, or if that is its word, pass --width {self.width}"
            )
        self._rule = "the header says" if header else "--width is" if width else "the first has"

    def words(self) -> Iterator[bytes]:
        return (self._split(number, line)[0] for number, line in self._records())

    def vectors(self) -> Iterator[Array]:
        recent: deque[list[bytes]] = deque(maxlen=_EVIDENT_VALUES + 1)
        for number, line in self._records():
            recent.append(fields := self._split(number, line)[1])
            try:
                with np.errstate(over="raise"):
                    vector = np.array(list(map(float, fields))).astype(_FLOAT32)
            except ValueError:
                bad = next(field for field in fields if not _is_number(field))
                raise ExportError(
                    f"line {number} has {quote(bad)} where one of {self.width} numbers should be"
                ) from None
            except FloatingPointError:
                raise ExportError(f"line {number} has a value too large for float32") from None
            if not line[-1:].isspace():
                self._check_last_value(number, [field for row in recent for field in row])
            yield vector

    def place(self, row: int) -> str:
        return f"line {next(islice(self._records(), row, None))[0]}"

    def _check_last_value(self, number: int, fields: list[bytes]) -> None:
        """The file stops right after it. What is left of a cut number is still a number."""
        *others, last = (len(field.partition(b".")[2]) for field in fields)
        doubt = f"line {number} ends in {quote(fields[-1])} with no newline"
        is_fixed = len(others) >= _EVIDENT_VALUES and len(set(others)) == 1
        if is_fixed and others[0] >= _EVIDENT_DECIMALS and last < others[0]:
            raise ExportError(
                f"it is cut short: {doubt}, and the values before are longer, as "
                f"{quote(fields[-2])} is; if it is whole, add the newline"
            )
        if not is_fixed or others[0] < _EVIDENT_DECIMALS:
            self._notes.append(f"{doubt}, so the file may have been cut inside that number")

    def _records(self) -> Iterator[tuple[int, bytes]]:
        return islice(lines_of(self._path), self._header_lines, None)

    def _split(self, number: int, line: bytes) -> tuple[bytes, list[bytes]]:
        line = line.rstrip()
        fields = line.rsplit(None, self.width)
        if len(fields) == self.width and line[:1].isspace():
            # The word is itself white space, or empty.
            return line[: len(line) - len(line.lstrip()) - 1], fields
        word = fields[0]
        # "route 66 0.1 0.2" may as well be "route" with a value too many, unless a tab tells.
        is_long = not self._is_width_given and _count_values(word) > 0
        if is_long and line[len(word) : len(word) + 1] == b"\t" and b"\t" not in word:
            is_long = False
        if is_long or len(fields) <= self.width:
            way_out = (
                f"; if its word is {quote(word)}, pass --width {self.width}" if is_long else ""
            )
            raise ExportError(
                f"line {number} has {_count_values(line)} values, "
                f"but {self._rule} {self.width}{way_out}"
            )
        return word, fields[1:]


class _BinaryFile:
    """After the header, each word, a space and its float32 values; perhaps then a newline."""

    def __init__(self, path: Path, header: _Header) -> None:
        self._path = path
        self.width = header.width

    def words(self) -> Iterator[bytes]:
        return (word for word, _ in self._records())

    def vectors(self) -> Iterator[Array]:
        return (np.frombuffer(values, _FLOAT32) for _, values in self._records())

    def place(self, row: int) -> str:
        return f"vector {row + 1}"

    def _records(self) -> Iterator[tuple[bytes, bytes]]:
        size, row = self.width * _FLOAT32.itemsize, 0
        with open_bytes(self._path) as file:
            _skip_header(file)
            while True:
                word = b""
                while (byte := file.read(1)) not in (b" ", b"") and len(word) < _LONGEST_WORD:
                    word += byte
                word, values = word.lstrip(b"\r\n"), file.read(size)
                if not word and not values.strip():
                    return
                if b"\n" in word:  # The vector before began too early, and this is its end.
                    raise ExportError(
                        f"it is damaged by {self.place(row)}; if an earlier word holds a space, "
                        "which ends a word in this format, save the vectors as text"
                    )
                if byte != b" " or len(values) < size:
                    raise ExportError(f"it is cut short or damaged in {self.place(row)}")
                yield word, values
                row += 1


def _skip_header(file: io.BufferedReader | gzip.GzipFile) -> None:
    while file.readline(_LONGEST_WORD).isspace():
        pass


def _is_binary(path: Path, width: int) -> bool:
    with open_bytes(path) as file:
        if is_utf16(file):
            return False
        _skip_header(file)
        sample = file.read(_LONGEST_WORD + 32 * width).lstrip()
    # A text file whose first vector is ragged must still be told so by line.
    count = max(map(_count_values, sample.splitlines()[:3]), default=width)
    if count >= width:
        return False
    if _CONTROL.search(sample.partition(b" ")[2]):
        return True
    return not count and "\ufffd" in sample.decode(errors="replace")


def _count_values(line: bytes) -> int:
    """The numbers that end a line, after its word. A lone tab marks the word's end."""
    fields = line.partition(b"\t")[2].split() if line.count(b"\t") == 1 else line.split()[1:]
    return sum(1 for _ in takewhile(_is_number, reversed(fields)))


def _is_number(field: bytes) -> bool:
    try:
        float(field)
    except ValueError:
        return False
    return True
