"""Word vectors as word2vec, GloVe and fastText write them: text, or word2vec's binary.

A file is read twice, for its words and then for its values, so that neither is held in memory.
"""

import io
import re
from collections import Counter, deque
from collections.abc import Iterator
from itertools import islice, takewhile
from typing import NamedTuple

import numpy as np

from embag.export.errors import ExportError, quote
from embag.export.keys import MISCUT_KEY, word_keys
from embag.export.sources.streams import (
    LONGEST_LINE,
    File,
    Line,
    head_of,
    is_utf16,
    lines_of,
    open_bytes,
)
from embag.export.table import Array, Source, Table, Tensor, row_ranges

_HEADER = re.compile(rb"\s*(\d{1,18})[ \t]+(\d{1,18})\s*")
_CONTROL = re.compile(rb"[\x00-\x08\x0e-\x1f]")
_QUOTED = re.compile(rb'"((?:[^"\\]|""|\\.)+)"')
_LONGEST_WORD = 1 << 16
_FLOAT32 = np.dtype("<f4")
# If this many values in a row have the same number of decimals, and at least _EVIDENT_DECIMALS, the
# file has a fixed format. A shorter last value then means that the file was truncated.
_EVIDENT_VALUES = 16
_EVIDENT_DECIMALS = 3


class _Header(NamedTuple):
    rows: int
    width: int


def header_in(head: list[Line], width: int | None) -> _Header | None:
    """Returns the header, if the first line gives the number of rows and the width."""
    if not (head and (match := _HEADER.fullmatch(head[0][1]))):
        return None
    header = _Header(int(match[1]), int(match[2]))
    # It may also be a word that is a number, and its one value; or a matrix of two columns.
    rows = [line.split() for _, line in head[1:3]]
    is_row = rows and all(len(row) == 2 and all(map(_is_number, row)) for row in rows)
    return None if header.width != 1 and (width == 1 or is_row) else header


def read_word2vec(path: File, key_type: str, width: int | None) -> Source:
    if width is not None and width < 1:
        raise ExportError(f"--width is {width}, but must be at least 1")
    head = head_of(path)
    header = header_in(head, width)
    if header and width and width != header.width:
        raise ExportError(f"--width is {width}, but the header says {header.width}")
    if header and not 0 < header.width * _FLOAT32.itemsize <= LONGEST_LINE:
        raise ExportError(f"the header gives vectors {header.width} values")

    notes: list[str] = []
    file: _TextFile | _BinaryFile
    if header and _is_binary(path, header.width):
        file = _BinaryFile(path, header)
    else:
        file = _TextFile(path, header, width, [line.rstrip() for _, line in head], notes)
    keys = word_keys(key_type, file.words, file.place)
    if isinstance(file, _TextFile) and file.start_unquoting():
        keys = word_keys(key_type, file.words, file.place)
    if key_type == "text" and all(word.isdigit() for word in file.words()):
        notes.append("its words are all digits, but are text keys; --key-type int makes them ids")
    shape = (len(keys.ids), file.width)
    if header and header.rows != shape[0]:
        cut = "it is cut short: " if shape[0] < header.rows else ""
        raise ExportError(f"{cut}the header promises {header.rows} vectors, but it has {shape[0]}")

    def blocks() -> Iterator[Array]:
        vectors = file.vectors()
        for rows in row_ranges(shape, _FLOAT32):
            yield np.array(list(islice(vectors, rows.stop - rows.start)), _FLOAT32)

    values = Tensor(_FLOAT32, shape, blocks)
    table = Table(values, keys, values_from="the numbers after each word", keys_from="the words")
    return Source({"": table}, notes=notes)


class _TextFile:
    """A line is a word and `width` numbers. Counting from the right lets a word hold spaces."""

    def __init__(
        self,
        path: File,
        header: _Header | None,
        width: int | None,
        head: list[bytes],
        notes: list[str],
    ) -> None:
        self._notes = notes
        self._path = path
        self._header_lines = 1 if header else 0
        self._is_width_given = width is not None
        self._quoting: Counter[str] = Counter()
        self._unquotes = False
        first_line = head[0] if head else b""
        self.width = header.width if header else width or _width_of(head)
        if not self.width:
            raise ExportError(
                "it is in no format that embag-export reads; as word vectors, its first line "
                f"{quote(first_line[:60])} would have to be a word and numbers, between spaces"
            )
        word = first_line.rsplit(None, self.width)[0]
        is_marked = b"\t" in first_line or _QUOTED.fullmatch(word)
        if not (header or width or is_marked) and re.search(rb"\S\s+\S*\d", word):
            raise ExportError(
                f"the first line has {quote(word.split()[-1])} where a number should be; "
                f"if its word is {quote(word)}, pass --width {self.width}"
            )
        self._rule = "the header says" if header else "--width is" if width else "the first has"

    def words(self) -> Iterator[bytes]:
        for number, line in self._records():
            word = self._split(number, line)[0]
            if b'"' not in word:
                self._quoting["spaced" if b" " in word else "plain"] += 1
            elif not (match := _QUOTED.fullmatch(word)):
                self._quoting["stray"] += 1
            elif self._unquotes:
                word = re.sub(rb'["\\](")', rb"\1", match[1])
            else:
                self._quoting["needed" if re.search(rb'[\s"]', match[1]) else "quoted"] += 1
            yield word

    def start_unquoting(self) -> bool:
        """Decides, after one pass, whether a CSV writer added the quotes around words.

        R quotes every word, and pandas only those with a separator or a quote in them.
        """
        seen = self._quoting
        is_minimal = seen["needed"] and not seen["quoted"]
        is_full = (seen["needed"] or seen["quoted"]) and not (seen["plain"] or seen["spaced"])
        self._unquotes = bool((is_minimal or is_full) and not seen["stray"])
        if self._unquotes:
            self._notes.append("the quotes around its words are removed")
        return self._unquotes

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
        """Looks for truncation in a file without a last newline: a cut number still parses."""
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
        is_long = not self._is_width_given and count_values(word) > 0
        if is_long and line[len(word) : len(word) + 1] == b"\t" and b"\t" not in word:
            is_long = False
        if is_long or len(fields) <= self.width:
            hint = f"; if its word is {quote(word)}, pass --width {self.width}" if is_long else ""
            raise ExportError(
                f"line {number} has {count_values(line)} values, "
                f"but {self._rule} {self.width}{hint}"
            )
        return word, fields[1:]


class _BinaryFile:
    """After the header, each word, a space and its float32 values; perhaps then a newline."""

    def __init__(self, path: File, header: _Header) -> None:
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
                        f"it is damaged at or before {self.place(row)}; if an earlier word holds a "
                        "space, which ends a word in this format, save the vectors as text"
                    )
                if byte != b" " or len(values) < size:
                    raise ExportError(f"it is cut short or damaged in {self.place(row)}")
                yield word, values
                row += 1


def _skip_header(file: io.BufferedReader) -> None:
    while file.readline(_LONGEST_WORD).isspace():
        pass


def _is_binary(path: File, width: int) -> bool:
    with open_bytes(path) as file:
        if is_utf16(file):
            return False
        _skip_header(file)
        sample = file.read(_LONGEST_WORD + 32 * width).lstrip()
    # A text file whose first vector is ragged must still be told so by line.
    count = max(map(count_values, sample.splitlines()[:3]), default=width)
    if count >= width:
        return False
    if _CONTROL.search(sample.partition(b" ")[2]):
        return True
    return not count and "\ufffd" in sample.decode(errors="replace")


def _width_of(head: list[bytes]) -> int:
    """In "apollo 11<tab>0.5<tab>0.25" the word ends at the tab, and in "a 0.1<tab>0.2" before."""
    width = count_values(head[0]) if head else 0
    words = [line.rsplit(None, width)[0] for line in head]
    if width and len(head) > 1 and all(re.match(MISCUT_KEY.encode(), word) for word in words):
        raise ExportError(
            f"every word has quotes or a separator, as {quote(words[0])} does; remove them, "
            f"or if they belong to the words, pass --width {width}"
        )
    if width > 2 and len(head) > 1 and b"\t" not in head[0]:
        rows = [
            [value.isdigit() for value in line.split()[-width:]] for line in head[:_EVIDENT_VALUES]
        ]
        if all(row[0] and not any(row[1:]) for row in rows):
            raise ExportError(
                f"the first word may be {quote(head[0].rsplit(None, width - 1)[0])}, or end before "
                f"the number; pass --width {width - 1} or --width {width}"
            )
    if not width or head[0].count(b"\t") < 2:
        return width
    starts = [line.partition(b"\t")[0] for line in head]
    if not count_values(starts[0]):
        return width
    ends = [start.split()[-1] for start in starts if count_values(start)]
    if len(ends) < len(starts) or all(end.isdigit() for end in ends):
        return width - count_values(starts[0])
    if any(end.isdigit() for end in ends):
        raise ExportError(
            f"the first word may be {quote(starts[0])}, or end before the number; "
            f"pass --width {width - count_values(starts[0])} or --width {width}"
        )
    return width


def count_values(line: bytes) -> int:
    """Counts the numbers at the end of a line. A single tab marks the end of the word."""
    fields = line.partition(b"\t")[2].split() if line.count(b"\t") == 1 else line.split()[1:]
    return sum(1 for _ in takewhile(_is_number, reversed(fields)))


def _is_number(field: bytes) -> bool:
    try:
        float(field)
    except ValueError:
        return False
    return True
