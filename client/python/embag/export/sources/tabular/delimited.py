"""CSV, TSV and other delimited text."""

import re
from collections.abc import Iterator, Mapping
from itertools import dropwhile, islice
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

from embag.export.errors import ExportError, about, quote
from embag.export.sources.streams import File, head_of, is_utf16, lines_of, open_bytes, open_stream
from embag.export.sources.tabular.cells import DECIMAL_COMMA, is_integer, is_number
from embag.export.sources.tabular.layout import Layout, decode, find_separator, is_header
from embag.export.sources.tabular.part import SAMPLE_ROWS, UNNAMED_INDEX, Part, Request

_BLOCK_BYTES = 1 << 21
_CELLS_PER_BATCH = 1 << 17


def delimited_parts(files: Mapping[str, File], header: bool | None) -> dict[str, Part]:
    """The first file with rows decides the columns. The others may repeat its header row."""
    parts: dict[str, Part] = {}
    first: _Reader | None = None
    for name, file in files.items():
        with about(quote(name) if name else None):
            head = head_of(file)
            separator = first.layout.dialect.separator if first else None
            if not (separator := separator or find_separator([decode(t) for _, t in head])):
                if len(head) > 1:
                    raise ExportError("no cell in its first lines holds a number or a list of them")
                continue  # At most a header row.
            if first and head:
                cells = next(first.layout.dialect.split(head))[1]
                is_named = len(cells) > 1 and is_header(cells, [])
                known = set(first.layout.names or [])
                is_repeated = {cell.strip() for cell in cells} | {""} == known | {""}
                header = bool(known and is_repeated) or (None if is_named else False)
            if head:
                reader = _Reader(file, Layout.of(head, separator, header), first)
                first = first or (reader if reader.layout.rows else None)
                parts[name] = reader.part()
    return parts


def delimited_part(file: File, layout: Layout) -> Part:
    return _Reader(file, layout, None).part()


class _Reader:
    def __init__(self, file: File, layout: Layout, first: "_Reader | None") -> None:
        self._file, self.layout = file, layout
        names = layout.names or (first.names if first else None)
        self._has_names: bool = bool(layout.names or (first and first._has_names))
        if names and len(names) != layout.width:
            raise ExportError(f"it has {layout.width} columns, but the first part has {len(names)}")
        self.names: list[str] = [
            name or (f"column {at + 1}" if at else UNNAMED_INDEX)
            for at, name in enumerate(names or map(str, range(1, layout.width + 1)))
        ]
        columns = [set(column) - {""} for column in zip(*layout.rows[:SAMPLE_ROWS], strict=True)]
        commas = sum(any(map(DECIMAL_COMMA.fullmatch, cells)) for cells in columns)
        has_points = any("." in cell and is_number(cell) for cells in columns for cell in cells)
        # One column of "3,5" may be a list.
        needed = 1 if layout.dialect.separator == ";" else 2
        self._decimal = "," if commas >= needed and not has_points else "."

    def part(self) -> Part:
        sample = None
        if rows := self.layout.rows[:SAMPLE_ROWS]:
            columns = [self._typed(list(cells)) for cells in zip(*rows, strict=True)]
            sample = pa.record_batch(columns, self.names)
        return Part(
            sample.schema if sample else pa.schema([]),
            self._read,
            lambda: sample,
            None if sample else 0,
            is_text=True,
            is_delimited=True,
            has_names=self._has_names,
        )

    def _typed(self, cells: list[str]) -> Any:
        """Infers a column's type. A few bad cells leave it numeric, so reading reports them."""
        texts = [cell.strip().replace(self._decimal, ".") for cell in cells]
        if not (filled := list(filter(None, texts))):
            return pa.nulls(len(cells))
        if all(is_integer(text) and abs(int(text)) < 2**63 for text in filled):
            return pa.array([int(text) if text else None for text in texts], pa.int64())
        numbers = list(filter(is_number, filled))
        if 2 * len(numbers) >= len(filled) and any("." in n or "e" in n.lower() for n in numbers):
            return pa.array([float(text) if is_number(text) else None for text in texts])
        return pa.array([c.encode(errors="replace").decode() or None for c in cells], pa.string())

    def _read(self, request: Request) -> Iterator[Any]:
        kind = pa.float64() if len(request.vectors) > 1 else pa.string()
        types = dict.fromkeys(request.vectors, kind)
        if request.key is not None:
            types[request.key] = pa.binary()
        head = head_of(self._file)
        with open_bytes(self._file) as stream:
            needs_splitting = (
                is_utf16(stream)
                or self.layout.width == 1
                or self.layout.dialect.needs_splitting(head)
            )
        longest = max(len(line) for _, line in head)
        for batch in self._split(types) if needs_splitting else self._parse(types, longest):
            if request.key is not None:
                self._check_quotes(batch[request.key])
            if kind == pa.string() and self._decimal == "," and request.vectors:
                at = batch.schema.get_field_index(name := request.vectors[0])
                batch = batch.set_column(at, name, pc.replace_substring(batch[name], ",", "."))
            yield batch

    def _check_quotes(self, keys: Any) -> None:
        """Catches a stray quote, which joins all rows up to the next quote into one cell."""
        pattern = rf"\{self.layout.dialect.separator} *[-.0-9][^\r\n]*[0-9\]][\r\n]"
        if (row := pc.match_substring_regex(keys, pattern).index(True).as_py()) >= 0:
            raise ExportError(
                f"the key {quote(keys[row].as_py()[:60])} runs on into the next rows; "
                'write a quote in a key as "" inside quotes'
            )

    def _parse(self, types: dict[str, Any], longest_line: int) -> Iterator[Any]:
        dialect, ragged = self.layout.dialect, []

        def on_ragged(row: Any) -> str:
            if not row.text.replace(dialect.separator, "").strip():
                return "skip"
            ragged.append(self._ragged(quote(row.text[:60]), row.actual_columns))
            return "error"

        try:
            with open_stream(self._file) as stream:
                yield from arrow_csv.open_csv(
                    stream,
                    arrow_csv.ReadOptions(
                        use_threads=False,
                        block_size=max(_BLOCK_BYTES, 4 * longest_line),
                        skip_rows=self.layout.skipped_lines,
                        column_names=self.names,
                    ),
                    arrow_csv.ParseOptions(
                        delimiter=dialect.separator,
                        quote_char=dialect.has_quotes and '"',
                        newlines_in_values=dialect.has_quotes,
                        invalid_row_handler=on_ragged,
                    ),
                    arrow_csv.ConvertOptions(
                        column_types=types,
                        include_columns=list(types),
                        null_values=[""],
                        strings_can_be_null=True,
                        decimal_point=self._decimal,
                    ),
                )
        except pa.ArrowInvalid as error:
            if ragged:
                raise ragged[0] from error
            pattern = r"column #(\d+): Row #(\d+).*invalid value '(.*)'"
            if bad := re.search(pattern, str(error), re.DOTALL):
                raise _not_a_number(f"line {bad[2]}", self.names[int(bad[1])], bad[3]) from error
            raise

    def _split(self, types: dict[str, Any]) -> Iterator[Any]:
        layout = self.layout
        lines = dropwhile(lambda line: line[0] <= layout.skipped_lines, lines_of(self._file))
        rows = layout.dialect.split(lines)
        places = {name: at for at, name in enumerate(self.names)}
        while chunk := list(islice(rows, _CELLS_PER_BATCH // layout.width + 1)):
            for number, row in chunk:
                if len(row) != layout.width:
                    raise self._ragged(str(number), len(row))
            columns = list(zip(*(row for _, row in chunk), strict=True))
            yield pa.record_batch(
                {n: self._cast(n, columns[places[n]], kind, chunk) for n, kind in types.items()}
            )

    def _cast(self, name: str, cells: tuple[str, ...], kind: Any, chunk: list[Any]) -> Any:
        if kind != pa.float64():
            return pa.array([cell.encode(errors="surrogateescape") or None for cell in cells], kind)
        texts = [cell.strip().replace(self._decimal, ".") or None for cell in cells]
        try:
            return pa.array(texts, pa.string()).cast(kind)
        except (pa.ArrowInvalid, UnicodeError) as error:
            at = next(at for at, text in enumerate(texts) if text and not is_number(text))
            raise _not_a_number(f"line {chunk[at][0]}", name, cells[at]) from error

    def _ragged(self, line: str, count: int) -> ExportError:
        return ExportError(
            f"the line {line} has {count} cells, but the first has {self.layout.width}"
        )


def _not_a_number(place: str, column: str, cell: str) -> ExportError:
    return ExportError(
        f"{place} has {quote(cell)} in the column {quote(column)}, where a number should be"
    )
