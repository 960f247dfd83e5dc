"""Reads the parts of a table twice: for the keys, and then a block at a time for the vectors."""

import math
import re
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from embag.export import table as model
from embag.export.errors import ExportError, about, quote, some_of
from embag.export.keys import describe_row
from embag.export.options import Options
from embag.export.sources.streams import File
from embag.export.sources.tabular import columnar
from embag.export.sources.tabular.columns import Column, columns_of
from embag.export.sources.tabular.delimited import delimited_parts
from embag.export.sources.tabular.json_lines import json_part
from embag.export.sources.tabular.key_choice import choose_key
from embag.export.sources.tabular.key_column import keys_of, keys_of_cells
from embag.export.sources.tabular.part import KEYS_PER_BATCH, UNNAMED_INDEX, Part, Request
from embag.export.sources.tabular.vector_choice import choose_vectors
from embag.export.sources.tabular.vectors import (
    Describe,
    listed_type,
    matrix_of,
    numpy_type,
    plain_type,
)
from embag.export.table import Array, Keys, Shape, Source, Table, Tensor

_BLOCKS_PER_BATCH = 4  # Fewer, larger batches cost less to pass between threads.
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


def read_tabular(
    kind: str, root: File, files: Mapping[str, File], options: Options, scratch: Path | None
) -> Source:
    if kind == "delta":
        parts = {"": columnar.delta_part(root, scratch)}
    elif kind == "delimited":
        parts = delimited_parts(files, options.get("header"))
    else:
        if isinstance(root, Path):
            _check_not_in_delta_table(root)
        open_part: dict[str, Callable[[File], Part]] = {
            "parquet": partial(columnar.parquet_part, scratch_folder=scratch),
            "arrow": columnar.arrow_part,
        }
        parts = {}
        for name, file in files.items():
            with about(quote(name) if name else None):
                parts[name] = open_part.get(kind, json_part)(file)
    source = _Reader(parts, options).source()
    if kind == "delta" and ("on_duplicate" in options or not source.tables[""].keys):
        keys = source.tables[""].keys
        if not keys or len(np.unique(keys.ids)) < len(keys.ids):
            raise ExportError(
                "the rows of a Delta table have no order, so each needs a key of its own"
            )
    return source


def _check_not_in_delta_table(path: Path) -> None:
    while path.is_dir() and "=" in path.name:
        if ((path := path.absolute().parent) / "_delta_log").is_dir():
            raise ExportError(
                f"it may hold deleted rows of the Delta table {quote(path)}; export that"
            )


def _implied_columns(parts: Mapping[str, Part]) -> list[Column]:
    """Returns the columns that are not stored: partitions, and a meaningful pandas index."""
    columns = []
    for name, first in next(iter(parts.values())).implied.items():
        values = [part.implied.get(name) for part in parts.values()]
        if isinstance(first, str):
            columns.append(Column(name, pa.array(values, pa.string()), is_implied=True))
            continue
        restarts = all(isinstance(v, range) and (v.start, v.step) == (0, 1) for v in values)
        if name != UNNAMED_INDEX or not (restarts or _counts_from_zero(values)):
            columns.append(Column(name, pa.array(first[:100], pa.int64()), is_implied=True))
    return columns


def _counts_from_zero(ranges: list[Any]) -> bool:
    end = 0
    for values in ranges:
        if not isinstance(values, range) or values != range(end, end := end + len(values)):
            return False
    return True


def _with_partitions(name: str, part: Part) -> Part:
    pairs = (folder.partition("=") for folder in name.split("/")[:-1] if "=" in folder)
    found = {unquote(k): unquote(v) for k, _, v in pairs if unquote(k) not in part.schema.names}
    return replace(part, implied=part.implied | found)


class _Reader:
    def __init__(self, parts: Mapping[str, Part], options: Options) -> None:
        self._options, self._notes = options, list[str]()
        self._parts = {
            name: _with_partitions(name, part)
            for name, part in parts.items()
            if part.rows or (part.rows is None and part.sample() is not None)
        }
        if not self._parts:
            raise ExportError("it has no rows; a header row alone is no table")
        self._first = first = next(iter(self._parts.values()))
        self._columns = columns_of(first.sample()) + _implied_columns(self._parts)
        self._vectors = choose_vectors(self._columns, options, has_names=first.has_names)
        taken = set(self._vectors)
        self._others = [column for column in self._columns if column.name not in taken]
        given = "" if "keys_file" in options else options.get("key_column")
        partitions = [name for name, value in first.implied.items() if isinstance(value, str)]
        may_be_keys = self._others
        if given is None and any((part.rows or 0) > 1 for part in self._parts.values()):
            may_be_keys = [column for column in may_be_keys if column.name not in partitions]
            if partitions and not may_be_keys:
                raise ExportError(
                    f"it has no keys, and rows have no order across the partitions "
                    f"{some_of(partitions)}; to number them all the same, pass --key-column ''"
                )
        self._key = choose_key(may_be_keys, given, partitions)
        ranges = [part.implied.get(self._key or "") for part in self._parts.values()]
        if not given and "key_type" not in options and _counts_from_zero(ranges):
            self._others = [column for column in self._others if column.name != self._key]
            self._key = None

    def source(self) -> Source:
        dtype = self._check_parts()
        keys = self._keys() if self._key is not None else None
        rows = len(keys.ids) if keys else self._count_rows()
        name, part = next(iter(self._parts.items()))
        first_row = next(filter(len, self._batches(name, part, self._vectors, 1)))[:1]
        shape = matrix_of(first_row, self._vectors, None, lambda _: describe_row(keys, 0)).shape[1:]
        if (width := self._options.get("width")) and shape != (width,):
            raise ExportError(f"--width is {width}, but its columns give {math.prod(shape)} values")
        values = Tensor(
            dtype, (rows, *shape), lambda: _read_ahead(self._blocks(keys, rows, shape, dtype))
        )
        if keys and self._first.is_delimited:
            _check_no_total(keys, values)

        known = {column.name for column in self._columns} | {UNNAMED_INDEX}
        others = [
            c.name for c in self._others if c.name != self._key and c.values.type != pa.null()
        ]
        others += {n: 0 for p in self._parts.values() for n in p.schema.names if n not in known}
        if others:
            self._notes.append(f"left out the columns {some_of(others)}")
        first, *rest = map(quote, self._vectors)
        values_from = f"the {len(rest) + 1} columns {first} to {rest[-1]}" if rest else ""
        table = Table(
            values,
            keys,
            values_from=values_from or f"the column {first}",
            keys_from=self._describe_key() if keys else "",
        )
        types = dict(zip(self._first.schema.names, map(str, self._first.schema.types), strict=True))
        columns = {c.name: types.get(c.name, "not stored") for c in self._columns}
        return Source({"": table}, notes=self._notes, columns=columns)

    def _describe_key(self) -> str:
        if self._key == UNNAMED_INDEX:
            return "the unnamed index"
        implied = self._first.implied.get(self._key or "")
        kind = "column" if implied is None else "partition" if isinstance(implied, str) else "index"
        return f"the {kind} {quote(self._key or '')}"

    def _check_parts(self) -> np.dtype[Any]:
        """Checks that the parts have the same columns. Returns a type that fits all values."""
        dtypes, stem = set(), re.sub(r"\d+", "", self._vectors[-1])
        known = set(self._first.schema.names)
        for name, part in self._parts.items():
            types = dict(zip(part.schema.names, part.schema.types, strict=True))
            missing = [column for column in self._vectors if column not in types]
            if self._key is not None and self._key not in {*types, *part.implied}:
                missing.append(self._key)
            # A part with more dimensions, or with keys where the first has none.
            extra = [column for column in types if column not in known]
            if self._key is not None or "key_column" in self._options:
                extra = [c for c in extra if self._vectors[1:] and re.sub(r"\d+", "", c) == stem]
            if missing or extra:
                raise ExportError(f"{quote(name)} differs in the column {some_of(missing + extra)}")
            kinds = {types[column] for column in self._vectors}
            dtypes |= {numpy_type(listed_type(kind) or plain_type(kind)) for kind in kinds}
        is_written = any(c.texts for c in self._columns if c.name == self._vectors[0])
        if not (self._first.is_text or is_written):
            return np.result_type(*dtypes)
        asked = self._options.get("dtype")
        is_wide = "float64" in (asked.values() if isinstance(asked, Mapping) else [asked])
        return np.dtype(np.float64 if is_wide else np.float32)

    def _batches(self, name: str, part: Part, vectors: list[str], rows: int) -> Iterator[Any]:
        """Reads one part. In a CSV with keys, a row of empty cells is skipped as blank."""
        skips_blanks = part.is_delimited and self._key is not None and self._key not in part.implied
        key = self._key if skips_blanks or not vectors else None
        request = Request(key, vectors or self._vectors[:1] * skips_blanks, rows)
        with about(quote(name) if name else None):
            for batch in part.read(request):
                if skips_blanks and batch[key].null_count:
                    batch = batch.filter(_is_filled(batch))
                yield batch

    def _count(self, name: str, part: Part) -> int:
        if part.rows is not None:
            return part.rows
        # Without keys an empty row has a number, so only those at the end are passed over.
        rows = end = 0
        for batch in self._batches(name, part, self._vectors[:1], KEYS_PER_BATCH):
            filled = np.flatnonzero(_is_filled(batch)) if part.is_delimited else range(len(batch))
            end = rows + int(filled[-1]) + 1 if len(filled) else end
            rows += len(batch)
        if end < rows:
            self._notes.append(f"left out {rows - end} empty rows at the end")
        return end

    def _count_rows(self) -> int:
        return sum(self._count(name, part) for name, part in self._parts.items())

    def _keys(self) -> Keys:
        key, chunks = self._key or "", []
        for name, part in self._parts.items():
            if key not in part.implied:
                chunks += [batch[key] for batch in self._batches(name, part, [], KEYS_PER_BATCH)]
                continue
            value, rows = part.implied[key], self._count(name, part)
            if isinstance(value, str):
                chunks.append(
                    pa.array([None if value == _NULL_PARTITION else value] * rows, "string")
                )
            elif len(value) == rows:
                chunks.append(pa.array(np.arange(value.start, value.stop, value.step)))
            else:
                raise ExportError(
                    f"its index {quote(key)} is a range of {len(value)} keys, but it has {rows} "
                    "rows; save it with index=True, or choose another --key-column"
                )
        key_type = self._options.get("key_type")
        is_untyped = self._first.is_delimited or isinstance(self._first.implied.get(key), str)
        if is_untyped:
            return keys_of_cells(key, chunks, key_type, self._notes)
        return keys_of(key, chunks, key_type)

    def _blocks(
        self, keys: Keys | None, rows: int, shape: Shape, dtype: np.dtype[Any]
    ) -> Iterator[Array]:
        row_bytes = math.prod(shape) * dtype.itemsize
        first, batch_rows = 0, _BLOCKS_PER_BATCH * model.BLOCK_BYTES // row_bytes + 2

        def describe(row: int) -> str:
            return describe_row(keys if first + row < rows else None, first + row)

        for name, part in self._parts.items():
            blank = None
            for batch in filter(len, self._batches(name, part, self._vectors, batch_rows)):
                if part.is_delimited and not keys:
                    filled = np.flatnonzero(_is_filled(batch))
                    end = int(filled[-1]) + 1 if len(filled) else 0
                    if blank is not None and end:
                        raise ExportError(f"row {blank} is empty")
                    if end < len(batch):
                        batch, blank = batch[:end], first + end
                if len(batch):
                    matrix = matrix_of(batch, self._vectors, shape, describe)
                    yield _converted(matrix, dtype, describe)
                    first += len(batch)


def _converted(matrix: Array, dtype: np.dtype[Any], describe: Describe) -> Array:
    with np.errstate(over="ignore"):
        result = np.ascontiguousarray(matrix, dtype)
    if dtype != matrix.dtype and np.isinf(result).any():
        lost = np.argwhere(np.isinf(result) & ~np.isinf(matrix))
        if len(lost):
            raise ExportError(
                f"{describe(int(lost[0][0]))} has a value too large for {dtype}; "
                "pass --dtype float64"
            )
    return result


def _is_filled(batch: Any) -> Any:
    filled = batch.column(0).is_valid()
    for column in batch.columns[1:] if batch.column(0).null_count else []:
        filled = pc.or_(filled, column.is_valid())
    return filled


def _check_no_total(keys: Keys, values: Tensor) -> None:
    """Refuses a spreadsheet's last row "Total", if it really is the sum of the others."""
    last = len(keys.ids) - 1
    key = keys.origin(last)[1]
    if last > 1 and isinstance(key, bytes) and re.fullmatch(rb"(?i)(grand )?totals?:?|sum", key):
        total, row = np.zeros(values.shape[1:]), np.zeros(0)
        for block in values.blocks():
            total, row = total + block.sum(axis=0, dtype=np.float64), block[-1]
        if np.allclose(total - row, row, rtol=1e-2, atol=1e-2):
            raise ExportError(f"{describe_row(keys, last)} is the total of the others; remove it")


def _read_ahead(blocks: Iterator[Array]) -> Iterator[Array]:
    """Decodes the next batch on another thread, while this one is written."""
    with ThreadPoolExecutor(1) as thread:
        waiting = thread.submit(next, blocks, None)
        while (batch := waiting.result()) is not None:
            waiting = thread.submit(next, blocks, None)
            yield from Tensor.of(batch).blocks()
