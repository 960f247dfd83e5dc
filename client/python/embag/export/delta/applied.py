"""Reads a model as a server would serve it: with its deltas and erasures applied."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from embag.export import conventions, near_misses, sources
from embag.export.delta import stored
from embag.export.delta.base import NO_IDS, Base, is_model
from embag.export.delta.files import check_no_gap, deltas_in
from embag.export.delta.history import ERASED, History, read_histories
from embag.export.erased import erasures_for
from embag.export.errors import ExportError, quote
from embag.export.keys import int_keys
from embag.export.options import Options
from embag.export.table import Array, Source, Table, Tensor, byte_rows, row_ranges


def read(given: object, options: Options, scratch_folder: Path) -> Source:
    if not isinstance(given, str | os.PathLike):
        return sources.read(given, options)
    folder = Path(given).parent if Path(given).name == conventions.INDEX else Path(given)
    has_changes = deltas_in(folder) or (
        folder.exists() and is_model(folder) and erasures_for(folder)
    )
    if not has_changes:
        return sources.read(given, options, scratch_folder)
    base = Base(folder, options)
    near_misses.check(Source(base.tables, base.metadata))
    check_no_gap(folder, base.deltas, "restore it")
    histories = read_histories(base, scratch_folder)
    tables = {name: _applied(table, histories[name]) for name, table in base.tables.items()}
    notes = [f"its deltas are applied, up to number {base.revision}"] if base.deltas else []
    deltas = [folder / conventions.DELTAS, *map(Path, base.deltas.values())] if base.deltas else []
    return Source(
        without_erased(tables, folder, notes),
        {conventions.FORMAT_ENTRY: conventions.FORMAT_VERSION},  # So its tables keep their names.
        notes,
        [*base.files, *deltas],
    )


def without_erased(tables: Mapping[str, Table], path: Path, notes: list[str]) -> dict[str, Table]:
    """Drops the keys, and zeroes the dense rows, that are erased from the model at `path`."""
    result = dict(tables)
    for name, listed in erasures_for(path).items():
        if not (table := tables.get(name)) or not table.shape or not table.shape[0]:
            continue
        if table.keys:
            ids = np.intersect1d(listed, table.keys.ids)
        elif "id_mapping" in table.settings and not table.uses_farmhash:
            ids = np.unique(stored.places_of(int_keys(listed), table))
        else:
            ids = listed[(listed >= 0) & (listed < table.shape[0])]
        if len(ids):
            result[name] = _applied(table, History(ids, np.full(len(ids), ERASED), NO_IDS, []))
            notes.append(f"left out of {quote(name)}, as erased: {len(ids)} of its rows")
    return result


def check_is_whole(path: Path) -> None:
    """Refuses a single file of a model that has deltas, since erased keys would come back."""
    is_part = path.is_file() and path.name != conventions.INDEX and is_model(path)
    if is_part and deltas_in(path.parent):
        raise ExportError(
            f"it lacks the deltas beside it; export the folder {quote(path.parent)}, "
            "or to leave them out, a copy of the file"
        )


def _applied(table: Table, history: History) -> Table:
    if not len(history.ids):
        return table
    old, old_keys = table.values, table.keys
    keys = replace(int_keys(history.keys_of(table)), type=old_keys.type) if old_keys else None
    if keys and old_keys and (text := old_keys.text):
        keys = replace(keys, text=lambda: [*text(), *history.text])
    shape = (len(keys.ids), *old.shape[1:]) if keys else old.shape

    def rows_as_bytes() -> Iterator[Array]:
        end = kept = 0
        for block in byte_rows(old):
            start, end = end, end + len(block)
            offsets = history.find(old_keys.ids[start:end] if old_keys else np.arange(start, end))
            rows = block.copy()
            rows[offsets >= 0] = history.rows(offsets[offsets >= 0], old.row_bytes)
            rows[offsets == ERASED] = 0
            rows = rows[offsets != ERASED] if keys else rows
            kept += len(rows)
            yield rows
        if keys:
            inserted = history.find(keys.ids[kept:])
            for part in row_ranges((len(inserted), *shape[1:]), old.dtype):
                yield history.rows(inserted[part], old.row_bytes)

    def blocks() -> Iterator[Array]:
        for rows in filter(len, rows_as_bytes()) if old.row_bytes else []:
            yield rows.view(old.dtype).reshape(len(rows), *shape[1:])

    return replace(table, values=Tensor(old.dtype, shape, blocks), keys=keys)
