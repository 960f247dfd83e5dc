"""JSON lines: one object for each row."""

import json
import re
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.json as arrow_json

from embag.export.errors import ExportError
from embag.export.sources.formats import UnsupportedFormat
from embag.export.sources.streams import File, chunks_of, head_of
from embag.export.sources.tabular.part import Part, Request

_NAN = re.compile(rb"[\[,:]\s*-?(NaN|Infinity)")
_EXAMPLE = '{"id": 7, "v": [0.5, 1]}'
_DOCUMENT = (
    "one JSON document, not JSON lines; write an object a line, with jq -c '.[]' from an array "
    "of objects, or with jq -c 'to_entries[]' from anything else"
)


def json_part(file: File) -> Part:
    records: list[dict[str, Any]] = []
    for number, line in (head := head_of(file)):
        try:
            record = json.loads(line)
        except ValueError as error:
            if not records and line.lstrip()[:1] in b"[{" and line.rstrip()[-1:] != b"}":
                raise UnsupportedFormat(_DOCUMENT) from error
            raise ExportError(f"line {number} is not JSON: {error}") from error
        if not isinstance(record, dict):
            raise (
                UnsupportedFormat(_DOCUMENT)
                if len(head) == 1
                else ExportError(f"line {number} is JSON, but not an object such as {_EXAMPLE}")
            )
        records.append(record)
    if len(records) == 1 and all(isinstance(v, list | dict) for v in records[0].values()):
        raise UnsupportedFormat(_DOCUMENT)
    names = dict.fromkeys(name for record in records for name in record)
    sample = pa.record_batch({n: _column([record.get(n) for record in records]) for n in names})

    def read(request: Request) -> Iterator[Any]:
        fields = [(name, _with_floats(sample[name].type)) for name in request.vectors]
        if request.key is not None:
            fields.append((request.key, sample[request.key].type))
        options = arrow_json.ParseOptions(pa.schema(fields), unexpected_field_behavior="ignore")
        for chunk in chunks_of(file):
            try:
                yield from _parse(b"".join(line for _, line in chunk), options).to_batches()
            except pa.ArrowInvalid:
                for number, line in chunk:  # pyarrow does not always say where.
                    try:
                        _parse(line, options)
                    except pa.ArrowInvalid as error:
                        problem = str(error).removesuffix(" in row 0")
                        problem = "JSON has no NaN or infinity" if _NAN.search(line) else problem
                        raise ExportError(f"line {number}: {problem}") from error
                raise

    return Part(sample.schema, read, lambda: sample if records else None, is_text=True)


def _parse(text: bytes, options: Any) -> Any:
    whole = arrow_json.ReadOptions(use_threads=False, block_size=len(text) + 1)
    return arrow_json.read_json(pa.BufferReader(text), whole, options)


def _column(values: list[Any]) -> Any:
    """pyarrow's own inference would take text for dates, and round large integers."""
    is_unsigned = any(isinstance(value, int) and value >= 2**63 for value in values)
    try:
        return pa.array(values, pa.uint64() if is_unsigned else None)
    except (pa.ArrowException, OverflowError):
        # Values of mixed types are refused by their line, if the column is read.
        if any(isinstance(value, list) for value in values):
            return pa.array([[0.5]] * len(values))
        return pa.array(list(map(str, values)))


def _with_floats(kind: Any) -> Any:
    """JSON may write 1.0 as 1, so integers in the first rows say nothing about the others."""
    if pa.types.is_list(kind):
        return pa.list_(_with_floats(kind.value_type))
    if pa.types.is_struct(kind):
        fields = {field.name: _with_floats(field.type) for field in kind}
        if {"type", "values"} <= fields.keys():  # Spark leaves these out of a dense vector.
            fields |= {"size": pa.float64(), "indices": pa.list_(pa.float64())}
        return pa.struct(fields)
    return pa.float64() if pa.types.is_integer(kind) else kind
