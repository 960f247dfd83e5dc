"""--keys-file: a key for each row of a matrix, in a file of their own."""

import json
import os
import re
from pathlib import Path
from typing import Any

import pyarrow as pa

from embag.export.errors import ExportError, about, explained, quote
from embag.export.keys import is_key_name
from embag.export.options import Options
from embag.export.sources import locate
from embag.export.sources.formats import identify
from embag.export.sources.numpy_files import read_npy
from embag.export.sources.streams import File, head_of, lines_of
from embag.export.sources.tabular import columnar
from embag.export.sources.tabular.columns import columns_of
from embag.export.sources.tabular.delimited import delimited_part
from embag.export.sources.tabular.json_lines import json_part
from embag.export.sources.tabular.key_choice import choose_key
from embag.export.sources.tabular.key_column import keys_of, keys_of_cells
from embag.export.sources.tabular.layout import Layout, decode, dialect_of
from embag.export.sources.tabular.part import KEYS_PER_BATCH, Part, Request
from embag.export.table import Keys

_CELLS = re.compile(rb'".*"|\S+[ ,;]\d+|\d+[ ,;]\S+')


def read_keys_file(
    given: str | os.PathLike[str], rows: int, options: Options, notes: list[str]
) -> Keys:
    with about("--keys-file"), explained(given):
        keys = _read(locate(given), rows, options, notes)
        if len(keys.ids) != rows:
            raise ExportError(f"it has {len(keys.ids)} keys, but the matrix has {rows} rows")
        return keys


def _read(file: File, rows: int, options: Options, notes: list[str]) -> Keys:
    kind, key_type = identify(file), options.get("key_type")
    if kind == "npy" and isinstance(file, Path):
        array = read_npy(file).tables[""].values.read()
        if array.size != len(array):
            raise ExportError(f"it has the shape {list(array.shape)}, but must have one axis")
        return keys_of(file.name, [pa.array(array.ravel())], key_type)
    if kind in ("parquet", "arrow"):
        part = columnar.parquet_part(file) if kind == "parquet" else columnar.arrow_part(file)
        return _from_column(part, options, notes)
    if kind != "text":
        raise ExportError("it must be text with a key a line, JSON, .npy, or a table of data")
    head, suffixes = head_of(file), Path(file.name.lower()).suffixes
    if ".jsonl" in suffixes:
        return _from_column(json_part(file), options, notes)
    if ".json" in suffixes:
        listed = _in_row_order(json.loads(b"".join(line for _, line in lines_of(file))))
        return keys_of(file.name, [pa.array(listed)], key_type)

    has_tabs = all(b"\t" in line.strip(b"\r\n") for _, line in head)
    if has_tabs or ".csv" in suffixes or options.get("key_column"):
        is_semicolons = all(b";" in line for _, line in head)
        separator = "\t" if has_tabs else ";" if is_semicolons else ","
        count = sum(1 for _ in dialect_of(head, separator).split(lines_of(file)))
        first = next(dialect_of(head, separator).split(head))[1]
        # An extra first row must look like a header. Otherwise every key might be off by one.
        has_header = count == rows + 1 and (len(first) > 1 or _is_title(first[0], options))
        return _from_column(
            delimited_part(file, Layout.of(head, separator, has_header)), options, notes
        )
    lines = [line.rstrip(b"\r\n") for _, line in lines_of(file)]
    if len(lines) == rows + 1 and _is_title(decode(lines[0]), options):
        notes.append(f"the first line of {quote(file.name)}, {quote(lines.pop(0))}, is a header")
    if not key_type and len(lines) > 1 and all(map(_CELLS.fullmatch, lines)):
        raise ExportError(
            f"every line has quotes or a number beside the key, as {quote(lines[0])} does; "
            "remove them, or if they belong to the keys, pass --key-type text"
        )
    return keys_of_cells(file.name, [pa.array(lines, pa.binary())], key_type, notes)


def _is_title(cell: str, options: Options) -> bool:
    return is_key_name(cell.strip()) or cell.strip() == options.get("key_column")


def _in_row_order(document: Any) -> list[Any]:
    """From a list of keys, or from a vocabulary that gives each key its row."""
    if isinstance(document, list):
        return document
    rows: list[Any] = list(document.values()) if isinstance(document, dict) else [None]
    if not all(isinstance(row, int) for row in rows) or sorted(rows) != list(range(len(rows))):
        raise ExportError(
            "it must be a list of keys, or give each key its row, from 0 without gaps"
        )
    return sorted(document, key=document.get)


def _from_column(part: Part, options: Options, notes: list[str]) -> Keys:
    if (sample := part.sample()) is None:
        raise ExportError("it has no rows")
    columns = columns_of(sample)
    given = columns[0].name if len(columns) == 1 else None
    for index_name, index in part.implied.items():
        if index != range(len(index)) and not options.get("key_column"):
            raise ExportError(
                f"its keys may be the index {quote(index_name)}; save that as a column"
            )
    name = choose_key(columns, options.get("key_column") or given, [])
    if name is None:
        raise ExportError("it has no column of keys")
    chunks = [batch[name] for batch in part.read(Request(name, [], KEYS_PER_BATCH))]
    if len(columns) > 1:
        notes.append(f"the keys are the column {quote(name)} of --keys-file")
    if part.is_delimited:
        return keys_of_cells(name, chunks, options.get("key_type"), notes)
    return keys_of(name, chunks, options.get("key_type"))
