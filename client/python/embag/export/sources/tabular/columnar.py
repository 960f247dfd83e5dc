"""Parquet, Arrow and Feather files, and Delta Lake tables."""

import json
import tempfile
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack
from itertools import chain, islice
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from embag.export import staging
from embag.export.sources.streams import File, open_stored
from embag.export.sources.tabular.part import SAMPLE_ROWS, UNNAMED_INDEX, Part, Request

_BUFFER_BYTES = 1 << 20
# Each open Parquet column holds a dictionary and a page, of a megabyte each by default.
_BAND_COLUMNS = 128


def parquet_part(file: File, scratch_folder: Path | None = None) -> Part:
    def batches(columns: list[str], rows: int) -> Generator[Any, None, None]:
        # Without a buffer size, a row group's whole column is read at once.
        buffer_size = max(_BUFFER_BYTES // len(columns), _BUFFER_BYTES // 32)
        with open_stored(file) as stored:
            reader = pq.ParquetFile(stored, buffer_size=buffer_size, pre_buffer=False)
            yield from reader.iter_batches(rows, columns=columns, use_threads=False)

    def bands(columns: list[str], rows: int) -> list[Generator[Any, None, None]]:
        starts = range(0, len(columns), _BAND_COLUMNS)
        return [batches(columns[start : start + _BAND_COLUMNS], rows) for start in starts]

    def first_rows(columns: list[str], rows: int) -> Any:
        firsts = []
        for band in bands(columns, rows):
            firsts.append(next(band, None))
            band.close()
        return None if firsts[0] is None else _side_by_side(firsts)

    def read(request: Request) -> Iterator[Any]:
        if request.batch_rows == 1:
            return iter([first_rows(_columns(request), 1)])
        return _joined(bands(_columns(request), request.batch_rows), scratch_folder)

    with open_stored(file) as stored:
        reader = pq.ParquetFile(stored)
        schema, rows = reader.schema_arrow, reader.metadata.num_rows
    return Part(
        schema,
        read,
        lambda: first_rows(list(dict.fromkeys(schema.names)), SAMPLE_ROWS),
        rows,
        implied=_range_index(schema),
    )


def _joined(bands: Sequence[Iterator[Any]], scratch_folder: Path | None) -> Iterator[Any]:
    """Joins groups of columns into whole rows. All groups but the last go to disk first."""
    with ExitStack() as files:
        kept = []
        for band in bands[:-1]:
            with staging.writing(scratch_folder or Path(tempfile.gettempdir())):
                file = files.enter_context(tempfile.TemporaryFile(dir=scratch_folder, prefix="."))
            with pa.ipc.new_stream(file, (first := next(band)).schema) as writer:
                for batch in chain([first], band):
                    writer.write_batch(batch)
            file.seek(0)
            kept.append(pa.ipc.open_stream(file))
        for batches in zip(*kept, bands[-1], strict=True):
            yield _side_by_side(batches) if kept else batches[0]


def _side_by_side(batches: Sequence[Any]) -> Any:
    names = [name for batch in batches for name in batch.schema.names]
    return pa.record_batch([column for batch in batches for column in batch.columns], names)


def arrow_part(file: File) -> Part:
    def batches(columns: list[str] | None) -> Iterator[Any]:
        fields = sorted(map(schema.get_field_index, columns or []))
        with open_stored(file) as stored:
            reader = _open_arrow(stored, pa.ipc.IpcReadOptions(included_fields=fields))
            is_file = isinstance(reader, pa.ipc.RecordBatchFileReader)
            yield from (
                map(reader.get_batch, range(reader.num_record_batches)) if is_file else reader
            )

    with open_stored(file) as stored:
        schema = _open_arrow(stored, None).schema
    return Part(
        schema,
        lambda request: batches(_columns(request)),
        lambda: next((_copy(batch[:SAMPLE_ROWS]) for batch in batches(None) if len(batch)), None),
        implied=_range_index(schema),
    )


def delta_part(table: File, scratch_folder: Path | None) -> Part:
    """The library gives the rows in another order on each scan, so one scan is kept on disk."""
    from deltalake import DeltaTable

    with staging.writing(scratch_folder or Path(tempfile.gettempdir())):
        scratch = tempfile.TemporaryDirectory(dir=scratch_folder, prefix=".")
    with scratch:
        folder = Path(scratch.name)
        if not isinstance(table, Path):
            table.copy_to(folder)
        scan = DeltaTable(table.absolute() if isinstance(table, Path) else folder.absolute()).scan()
        reader, rows = pa.RecordBatchReader.from_stream(scan), 0
        with pa.ipc.new_file(str(folder / "_rows"), reader.schema) as writer:
            for batch in reader:
                writer.write_batch(batch)
                rows += len(batch)
        kept = pa.ipc.open_file(open_stored(folder / "_rows"))  # It outlives its name.

    def batches(_: object = None) -> Iterator[Any]:
        return filter(len, map(kept.get_batch, range(kept.num_record_batches)))

    def sample() -> Any:
        """From several batches, since each may be of one partition."""
        first = [batch[: SAMPLE_ROWS // 8] for batch in islice(batches(), 8)]
        return pa.concat_batches(first) if first else None

    return Part(kept.schema, batches, sample, rows)


def _copy(batch: Any) -> Any:
    """A slice would keep its whole batch in memory."""
    return pa.concat_batches([batch, batch[:0]])


def _columns(request: Request) -> list[str]:
    return [*([request.key] if request.key is not None else []), *request.vectors]


def _open_arrow(stored: Any, options: Any) -> Any:
    is_file = stored.read(6) == b"ARROW1"
    stored.seek(0)
    return (pa.ipc.open_file if is_file else pa.ipc.open_stream)(stored, options=options)


def _range_index(schema: Any) -> dict[str, range | str]:
    indexes = json.loads((schema.metadata or {}).get(b"pandas", "{}")).get("index_columns", [])
    found: dict[str, range | str] = {}
    for index in indexes:
        if isinstance(index, dict):
            name = UNNAMED_INDEX if index["name"] is None else str(index["name"])
            if name not in schema.names:
                found[name] = range(index["start"], index["stop"], index["step"])
    return found
