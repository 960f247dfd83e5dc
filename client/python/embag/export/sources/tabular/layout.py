"""How a file of delimited text is laid out: its separator, its quotes and its header row."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from embag.export.errors import ExportError, quote
from embag.export.keys import is_key_name
from embag.export.sources.streams import LONGEST_LINE, Line
from embag.export.sources.tabular.cells import BRACKETS, MISSING, is_integer, is_number, is_value

_BARE_LIST = re.compile(r'"(?:[^"]|"")*"|([\[{]+\s*[-+]?\.?\d[-+\d\s.,;eE]*[\]}]+)')
_SPACED_DECIMAL_COMMAS = re.compile(r"\S+(?=.*,)( -?\d+(,\d+)?){2,}")
# The start of "a,1.5;2;3", whose semicolons are those of a list. "1,5;2;3" has a decimal comma.
_KEY_AND_LIST = re.compile(r"([^,]*[^-\d,][^,]*,|[^,]*,(?=.*\.))\s*-?[\d.]+")
_KEY_SPACE_AND_LIST = re.compile(r'\S+ +"?-?[\d.]+(e[-+]\d+)?')  # Of "a 1.5,2,3".
_ENOUGH_ROWS = 20


def decode(line: bytes) -> str:
    return line.decode(errors="surrogateescape")


@dataclass(frozen=True)
class Dialect:
    separator: str
    has_quotes: bool = True
    is_padded: bool = False
    """Spaces stand between a separator and a quote, or are themselves the separator."""

    def split(
        self, lines: Iterable[Line], *, strict: bool = False
    ) -> Iterator[tuple[int, list[str]]]:
        """Each row, after the number of its last line. A list in brackets is one cell."""
        number = 0

        def texts() -> Iterator[str]:
            nonlocal number
            for number, line in lines:  # noqa: B007
                text = decode(line)
                if self.has_quotes and ("[" in text or "{" in text) and text.count('"') % 2 == 0:
                    text = _BARE_LIST.sub(lambda m: f'"{m[1]}"' if m[1] else m[0], text)
                yield text.strip() + "\n" if self.separator == " " else text

        csv.field_size_limit(max(csv.field_size_limit(), LONGEST_LINE))
        quoting: Any = csv.QUOTE_MINIMAL if self.has_quotes else csv.QUOTE_NONE
        for row in csv.reader(
            texts(),
            delimiter=self.separator,
            skipinitialspace=self.is_padded,
            quoting=quoting,
            strict=strict,
        ):
            yield number, row

    def needs_splitting(self, head: list[Line]) -> bool:
        """Whether the file needs `split`, because pyarrow's faster parser would misread it."""
        text = "".join(decode(line) for _, line in head)
        lists = (match[1] or "" for match in _BARE_LIST.finditer(text))
        return self.is_padded or any(self.separator in cell for cell in lists)


def dialect_of(head: list[Line], separator: str) -> Dialect:
    padding = re.compile(re.escape(separator.encode()) + rb' +["[{][^",]')
    is_padded = separator == " " or any(padding.search(line) for _, line in head[:_ENOUGH_ROWS])
    dialect = Dialect(separator, is_padded=is_padded)
    # Text between tabs or spaces often has no quoting, and a word may then start with a quote.
    # But the lines may also stop inside a list that numpy has printed on several.
    if separator in " \t" and not any(b'"[' in line for _, line in head[:2]):
        try:
            list(dialect.split(head, strict=True))
        except csv.Error:
            return replace(dialect, has_quotes=False)
    return dialect


def find_separator(lines: list[str]) -> str | None:
    """Returns the first separator that splits most lines into cells that include a value."""
    lines = [
        _BARE_LIST.sub(lambda m: "[0]" if m[1] else m[0], t) for t in lines[: 5 * _ENOUGH_ROWS]
    ]
    head = [(0, line.encode(errors="surrogateescape")) for line in lines]
    has_decimal_commas = bool(lines and _SPACED_DECIMAL_COMMAS.fullmatch(lines[-1].strip()))
    for separator in "\t; " if has_decimal_commas else "\t;|, ":
        rows = [row for _, row in dialect_of(head, separator).split(head) if "".join(row).strip()]
        cut = [
            row for row in rows if len(list(filter(str.strip, row))) > 1 and any(map(is_value, row))
        ]
        is_common = cut and (separator == " " or 2 * len(cut) >= len(rows) - 1)
        if not is_common or (separator in ";|," and _is_inside_words(rows)):
            continue
        starts = [row[0] for row in cut]
        if separator in ";|" and all(map(_KEY_AND_LIST.fullmatch, starts)):
            continue
        is_list = separator == "," and all(map(_KEY_SPACE_AND_LIST.fullmatch, starts))
        if not (is_list and any("." in start.split()[-1] for start in starts)):
            return separator
    is_one_column = any(is_value(line.strip().strip('"')) for line in lines[:_ENOUGH_ROWS])
    return "\t" if is_one_column else None


def _is_inside_words(rows: list[list[str]]) -> bool:
    """Whether the lines are word vectors such as "user|7 0.5 0.25" and "1,000 0.5 0.25"."""
    ends = [row[-1].split() for row in rows]
    if not all(len(end) > 1 and is_number(end[-1]) for end in ends):
        return False
    is_ragged = len(set(map(len, ends))) > 1 and len({len("_".join(r).split()) for r in rows}) == 1
    if is_ragged or any(len(row) == 1 for row in rows):
        return True
    has_fractions = not all(is_integer(value) for end in ends for value in end)
    return has_fractions and all(is_integer(end[0]) for end in ends)


def is_header(first: list[str], rows: list[list[str]]) -> bool | None:
    """Whether the first row names the columns. None if it may as well be data."""
    numbers = [cell for cell in first if is_value(cell)]
    if not numbers:
        is_empty = first[1:] and not first[-1].strip(BRACKETS) and first[0].strip()
        if is_empty and any(is_value(row[-1]) for row in rows[:_ENOUGH_ROWS]):
            return False  # A key without its vector.
        return not any(re.match(MISSING, cell) for cell in first[1:])
    # pandas calls the columns of a matrix 0, 1, 2 and so on.
    if not all(cell.strip().isdigit() and cell.isascii() for cell in numbers):
        counts = [[f"{start + at}.0" for at in range(len(numbers))] for start in (0, 1)]
        return None if numbers[1:] and numbers in counts and is_key_name(first[0]) else False
    labels = sorted(map(int, numbers))
    if len(set(labels)) < len(labels):
        return False
    is_count = labels[0] <= 1 and labels[-1] - labels[0] == len(labels) - 1
    words = [cell for cell in first if not is_value(cell)]
    is_labelled = any(is_key_name(word) for word in words) or not first[0].strip()
    if is_count and is_labelled and (labels[0] == 0 or len(labels) > 1):
        return True
    below = [
        cell
        for row in rows[:_ENOUGH_ROWS]
        for cell, above in zip(reversed(row), reversed(first), strict=False)
        if is_number(above)
    ]
    integers = sum(map(is_integer, below))
    has_only_fractions = bool(below) and not integers
    if len(labels) < (2 if is_count and not labels[0] else 3):
        is_odd = is_count and has_only_fractions and (labels != [1] or is_labelled or not words)
        return None if is_odd else False
    if is_count and (has_only_fractions or (integers < len(below) and len(labels) > 3)):
        return True
    return None if is_count or has_only_fractions else False


@dataclass(frozen=True)
class Layout:
    dialect: Dialect
    names: list[str] | None
    """None without a header row."""
    skipped_lines: int
    width: int
    """Cells in a row."""
    rows: list[list[str]]
    """The first few."""

    @staticmethod
    def of(head: list[Line], separator: str, header: bool | None) -> "Layout":
        dialect = dialect_of(head, separator)
        numbered = [(n, row) for n, row in dialect.split(head) if "".join(row).strip()]
        if len(head) > len(numbered) > 2 and sum(line.count(b'"') for _, line in head) % 2:
            numbered.pop()  # The lines stop inside a cell.
        if not numbered:
            raise ExportError("it has no rows")
        (end, first), rows = numbered[0], [row for _, row in numbered[1:]]
        width = Counter(map(len, rows or [first])).most_common(1)[0][0]
        if header is None and (header := is_header(first, rows)) is None:
            raise ExportError(
                f"line {end}, {quote(separator.join(first)[:60])}, may be a header row or a row "
                "of the matrix; pass --header or --no-header"
            )
        if header and first[0].startswith("#") and len(first) >= width:  # As numpy.savetxt does.
            first = [first[0].lstrip("# "), *first[1:]][len(first) - width :]
        elif header and len(first) == width - 1 > 0:
            has_end = not any(row[-1].strip() for row in rows)
            if has_end:
                first = [*first, ""]
            elif not any("." in row[0] and is_number(row[0]) for row in rows[:1]):
                first = ["", *first]  # R does not name its row names.
        if len(first) != width:
            raise ExportError(
                f"line {end}, {quote(separator.join(first)[:60])}, has {len(first)} cells, but "
                f"most lines have {width}; remove any title or comment above the table"
            )
        rows = [row for row in (rows if header else [first, *rows]) if len(row) == width]
        names = [name.strip() for name in first] if header else None
        return Layout(dialect, names, end if header else 0, width, rows)
